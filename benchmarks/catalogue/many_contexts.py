"""Building a catalogue of 400 products in 100 stores, at two sizes, from synthetic embeddings."""

import tempfile
import time

import numpy as np
from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from benchmarks.catalogue.scale import synthetic
from benchmarks.performance import turns

PRODUCTS, STORES = 400, 100
flags.DEFINE_list("photos", ["4000", "40000"], "The catalogues' sizes.")


def build(photos: int) -> dict[str, float]:
    rows, backbone = np.arange(photos), ca.load_backbone("dinov2-small")
    products = rows * PRODUCTS // photos
    examples = ca.Examples.from_arrays(
        [b"photo %d" % row for row in rows], products, contexts=(rows + products) % STORES
    )
    before, started = recording.megabytes(), time.process_time()
    with tempfile.TemporaryDirectory() as scratch, synthetic(0):
        ca.Catalog.build(examples, scratch, backbone=backbone)
    seconds = round(time.process_time() - started, 1)
    return {"seconds": seconds, "megabytes": recording.megabytes("VmHWM") - before}


def main(_: list[str]) -> None:
    for photos in flags.FLAGS.photos:
        recording.record("many_contexts", f"{photos} photos", turns.apart(build, int(photos)))


if __name__ == "__main__":
    app.run(main)
