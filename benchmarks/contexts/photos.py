"""Do context labels pay on real photos? Trains over a backbone, with and without them.

Every combination of the lists in the flags is run, except those that are recorded already. Test
classes are new, and an episode's support and queries come from different contexts.
"""

import functools
import itertools
from pathlib import Path
from typing import Any
from unittest import mock

from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from benchmarks.contexts import photo_splits
from ca_keras import algebra
from ca_keras.training import trainer

# A fifth of the preset's iterations, for every variant. The training loss is near zero by then.
SHARED: dict[str, Any] = {"iterations": 100, "validation_episodes": 100, "across_contexts": True}
SHARED |= {"execution": "graph"}  # Compiling would take longer than so short a run.
_NOTHING = {"within_context": 0.0, "erase_context": False}
VARIANTS: dict[str, dict[str, Any]] = {
    "baseline": {"nocontext": True},
    "narrow_whitening": {"nocontext": True},
    "copies": {"nocontext": True, "augment": ("tilt", "crop", "blur", "light")},
    "many_ways": {"nocontext": True, "train_ways": 12, "meta_batch": 2},
    "default": {},
    "erase_and_within": {"erase_context": True, "within_context": 1.0},
    "within": _NOTHING | {"within_context": 1.0},
    "swap": _NOTHING | {"swap_context": 0.5},
    "erase": _NOTHING | {"erase_context": True},
    "adversary": _NOTHING | {"context_weight": 1.0},
}

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The folder that holds the sets' folders.", required=True)
flags.DEFINE_string("out", "runs/real_contexts", "The folder for the runs.")
flags.DEFINE_string("backbone", "dinov2-small", "The frozen network.")
flags.DEFINE_list("sets", list(photo_splits.SETS), "The data sets.")
flags.DEFINE_list("regimes", ["confounded"], f"Of {', '.join(photo_splits.REGIMES)}.")
flags.DEFINE_list("variants", ["default"], f"Each runs with its baseline: {', '.join(VARIANTS)}.")
flags.DEFINE_list("seeds", ["0", "1", "2"], "The splits.")

_loaded_once = functools.cache(ca.load_backbone)


def recorded(key: str) -> dict[str, Any]:
    """An entry, measured first if it is missing."""
    if key not in recording.read("real_contexts"):
        recording.record("real_contexts", key, measure(key))
    return recording.read("real_contexts")[key]


def measure(key: str) -> dict[str, Any]:
    """Trains and scores one run, unless its plan makes it the baseline's."""
    _, regime, name, variant, seed = key.split("/")
    data = photo_splits.draw(photo_splits.photos(Path(FLAGS.data), name), regime, int(seed))
    settings = SHARED | {"backbone": FLAGS.backbone, "seed": int(seed)} | VARIANTS[variant]
    overall = (lambda _, own: own) if variant == "narrow_whitening" else algebra.overall_whitening
    with (
        mock.patch.object(algebra, "overall_whitening", overall),
        mock.patch.object(trainer, "load_backbone", _loaded_once),
    ):
        run = ca.train(data, Path(FLAGS.out) / key, baselines=False, **settings)
    if variant == "default" and run.plan and not run.plan.changes:
        return {"same_as": "baseline"}
    ways = len(run.test_examples.class_names)
    test = ca.evaluate(run, ways=ways, episodes=100, baselines=False)
    return {
        "accuracy": test.mean,
        "validation": run.summary()["validation"],
        "seconds": run.summary()["seconds"],
    }


def main(_: list[str]) -> None:
    lists = FLAGS.seeds, FLAGS.regimes, FLAGS.sets, FLAGS.variants
    for seed, regime, name, variant in itertools.product(*lists):
        if "same_as" not in recorded(f"{FLAGS.backbone}/{regime}/{name}/{variant}/{seed}"):
            # Without labels, shuffling them changes nothing.
            rival = "confounded" if regime == "shuffled" else regime
            recorded(f"{FLAGS.backbone}/{rival}/{name}/baseline/{seed}")


if __name__ == "__main__":
    app.run(main)
