"""The names that both a flag and the library take. They are here so that `--help` is quick."""

BASELINES = ("nearest_mean", "fine_tuned")
CHECKPOINTS = ("best", "last")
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
EXECUTIONS = ("auto", "concurrent", "batched", "graph")

CATALOGUE_BACKBONE = "siglip2-base+dinov2-small"
BACKBONE_HELP = (
    "siglip2-base, dinov2-small, dinov2-base, resnet18, resnet50, inception_v3, a keras-hub handle "
    "or a .keras file. Join several with +. End the whole name in :fast for 8-bit "
    "integers, on a processor with VNNI."
)
