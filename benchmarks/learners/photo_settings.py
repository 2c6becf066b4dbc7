"""Which settings suit photos without a backbone? Scores validation classes only.

Every variant sees 80 photos in an iteration. Those that are recorded already are not run again.
"""

import itertools
from pathlib import Path
from typing import Any

from absl import app, flags

import ca_keras as ca
from benchmarks import recording

_POOLED = {"network": "conv4_pool", "filters": 32, "first_order": True, "image_size": 32}
_POOLED |= {"augment": ("mirror", "shift"), "train_ways": 5, "meta_batch": 4, "queries": 3}
_MANY = _POOLED | {"train_ways": 20, "meta_batch": 1}
VARIANTS: dict[str, dict[str, Any]] = {
    "strided": _POOLED | {"network": "conv4", "filters": 64, "first_order": False, "augment": ()},
    "pooled": _POOLED,
    "unmirrored": _POOLED | {"augment": ("shift",)},
    "many_ways": _MANY,
    "strokes": _MANY | {"network": "strokes", "filters": 64},
}

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The folder that holds mini_imagenet and cub.", required=True)
flags.DEFINE_string("out", "runs/photo_settings", "The folder for the runs.")
flags.DEFINE_list("sets", ["mini_imagenet", "cub"], "The data sets.")
flags.DEFINE_list("variants", list(VARIANTS), "The settings.")
flags.DEFINE_integer("iterations", 2000, "For each run.")


def main(_: list[str]) -> None:
    for variant, name in itertools.product(FLAGS.variants, FLAGS.sets):
        if (key := f"{name}/{FLAGS.iterations}/{variant}") not in recording.read("photo_settings"):
            photos = ca.load_dataset(name, Path(FLAGS.data, name))
            settings = VARIANTS[variant] | {"split": "context", "nocontext": True}
            settings |= {"iterations": FLAGS.iterations, "validate_every": FLAGS.iterations}
            settings |= {"validation_episodes": 4, "baselines": False}
            run = ca.train(photos, Path(FLAGS.out) / key, **settings)
            val = run.copies.part("val")
            scores = [ca.evaluate(run, val, shots=shots, baselines=False) for shots in (1, 5)]
            found = {f"{score.shots}-shot": [score.mean, score.ci95] for score in scores}
            recording.record("photo_settings", key, found | {"seconds": run.summary()["seconds"]})


if __name__ == "__main__":
    app.run(main)
