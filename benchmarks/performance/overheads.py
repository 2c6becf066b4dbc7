"""What building and reviewing cost beside embedding their photos, in the processor's seconds.

Each job has a process and an empty feature cache of its own.
"""

import os
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from absl import app, flags
from PIL import Image

import ca_keras as ca
from benchmarks import recording
from benchmarks.catalogue import protocols, scale
from benchmarks.performance.turns import Clock, apart, use_onednn
from ca_keras import choices
from ca_keras.networks import embedding

REVIEWED, OF_A_PRODUCT, TIMED = 10_000, 10, 64
RANGES = {
    "grocery": lambda data: protocols.spread(protocols.grocery(data, "train"), 5)[:200],
    "covers": lambda data: protocols.covers(data).enrolled,
    "joined": lambda data: protocols.joined(data).enrolled,
}

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "Holds the data sets.", required=True)
flags.DEFINE_string("catalog", "runs/waits/today/54000/catalog", "As `waits` leaves it.")
flags.DEFINE_list("jobs", [*RANGES, "review"], "The ranges to build, and the review.")


def building(scratch: Path, photos: protocols.Photos) -> dict[str, Any]:
    """The backbone is loaded beforehand. Augmented copies count as fitting."""
    backbone, examples = ca.load_backbone(choices.CATALOGUE_BACKBONE), protocols.examples(photos)
    embed_all, clock = embedding.embed_all, Clock()

    def timed(network: Any, own: ca.Examples) -> embedding.Embedded:
        with clock.timing("embedding" if isinstance(own.store[0], str) else "copies"):
            return embed_all(network, own)

    with mock.patch.object(embedding, "embed_all", timed), clock.timing("rest"):
        ca.Catalog.build(examples, scratch / "catalog", backbone=backbone)
    found = {"embedding": clock["embedding"], "rest": clock["rest"] - clock["embedding"]}
    return found | {"photos": len(examples), "products": len(examples.class_names)}


def reviewing(scratch: Path, folder: str) -> dict[str, Any]:
    """The embeddings are synthetic, and the time of embedding is scaled up from a few photos."""
    rng, paths = np.random.default_rng(0), [scratch / f"{row}.png" for row in range(REVIEWED)]
    for path in paths:
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(path)
    photos = ca.Examples.from_arrays(paths, np.arange(REVIEWED) // OF_A_PRODUCT)
    catalog, clock = ca.Catalog(folder), Clock()
    with scale.synthetic(0), clock.timing("rest"):
        groups = catalog.review(photos, report=scratch / "review.html")["missing"]
    backbone = catalog.recogniser().backbone
    for first, name in ((0, "warming up"), (TIMED, "embedding")):
        with clock.timing(name):
            embedding.embed_all(backbone, photos.take(first + np.arange(TIMED)))
    found = {"embedding": clock["embedding"] * REVIEWED / TIMED, "rest": clock["rest"]}
    found["groups"] = len(groups)
    return found | {"photos": REVIEWED, "products": len(catalog.products())}


def measured(job: Any, given: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CA_KERAS_CACHE"] = f"{scratch}/cache"
        return job(Path(scratch), given) | {"megabytes": recording.megabytes("VmHWM")}


def main(_: list[str]) -> None:
    use_onednn()
    for name in FLAGS.jobs:
        if name == "review":
            recording.record("overheads", name, apart(measured, reviewing, FLAGS.catalog))
        else:
            photos = RANGES[name](Path(FLAGS.data))
            recording.record("overheads", name, apart(measured, building, photos))


if __name__ == "__main__":
    app.run(main)
