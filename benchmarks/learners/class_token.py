"""Does DINOv2's class token alone serve `train` better than all that the backbone gives?

Each is scored on validation classes by the nearest mean, as it is and after `train`'s closed-form
start. Episodes are 5-way 1-shot, with the support from one context and the queries from others.
"""

from pathlib import Path

import keras
import numpy as np
from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from benchmarks.contexts import photo_splits
from ca_keras.networks import bodies
from ca_keras.networks.embedding import embed
from ca_keras.training import whitening

_COLUMNS = {"whole": slice(None), "token": slice(384)}
_SPLITS, _EPISODES = 5, 200

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The folder that holds the sets' folders.", required=True)
flags.DEFINE_list("sets", list(photo_splits.SETS), "The data sets.")


def scores(features: ca.Examples, seed: int) -> dict[str, float]:
    """The accuracy of each choice of columns and of map, on the same episodes of one split."""
    train, val, _ = ca.split(photo_splits.draw(features, "crossed", seed))
    batch = ca.Episodes(val, meta_batch=_EPISODES, seed=seed, across_contexts=True).batch(0)
    found = {}
    for name, columns in _COLUMNS.items():
        own, checked = (part.with_inputs(part.inputs()[:, columns]) for part in (train, val))
        rows, sample = checked.inputs(), own.inputs()
        start = bodies.linear(sample, whitening.choose(sample, own.labels, checked))
        for kind, mapped in (("plain", rows), ("start", np.asarray(start(rows)))):
            unit = keras.utils.normalize(mapped)
            cosines = unit[batch["query_rows"]] @ unit[batch["support_rows"]].swapaxes(1, 2)
            right = cosines.argmax(-1) == batch["query_targets"].argmax(-1)
            found[f"{name}/{kind}"] = float(right.mean())
    return found


def main(_: list[str]) -> None:
    backbone = ca.load_backbone("dinov2-small")
    for name in FLAGS.sets:
        features = embed(backbone, photo_splits.photos(Path(FLAGS.data), name))
        splits = [scores(features, seed) for seed in range(_SPLITS)]
        recording.record("class_token", name, {"splits": splits})


if __name__ == "__main__":
    app.run(main)
