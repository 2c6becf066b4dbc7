"""The names that both a flag and the library take. They are here so that `--help` is quick."""

BASELINES = ("nearest_mean", "fine_tuned")
CHECKPOINTS = ("best", "trained", "last", "start")
CHECKPOINT_HELP = (
    "best is what validation chose, which may be a baseline. The others are the learner at its "
    "best validation, at its end and before training."
)
DATASETS = (
    "glyphs",
    "omniglot",
    "mini_imagenet",
    "cub",
    "calories",
    "energy",
    "grocery",
    "tfds:NAME",
)
TEMPORAL_NETWORKS = ("temporal", "temporal_full")
NETWORKS = ("conv4", "conv4_pool", "strokes", "mlp", "linear", "resnet18_tcn", *TEMPORAL_NETWORKS)
EXECUTIONS = ("auto", "concurrent", "batched", "graph")

CATALOGUE_BACKBONE = "siglip2-base+dinov2-small"
BACKBONE_HELP = (
    "siglip2-base, dinov2-small, dinov2-base, resnet18, resnet50, inception_v3, a keras-hub handle "
    "or a .keras file. Join several with +. End the whole name in :fast for 8-bit "
    "integers, on a processor with VNNI."
)
