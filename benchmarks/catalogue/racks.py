"""Some 350 drinks on real shelves. Each rack is asked about, with all the others enrolled.

It uses the public API alone, so with an earlier release on the path it measures that one.
"""

import functools
import tempfile
from pathlib import Path

import numpy as np
from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from benchmarks.catalogue import protocols

METHODS = "accuracy", "first_stage", "baseline_matching", "shortlist_recall"

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "Holds racks.", required=True)
flags.DEFINE_enum("half", "report", ["tune", "report"], "Every second rack, from the 1st or 2nd.")
flags.DEFINE_list(
    "labels",
    ["names", "numbers", "30", "100", "300"],
    "The labels as they are, or as numbers, or as they are for a range of this many products.",
)
flags.DEFINE_string("code", "today", "What to call the code that is on the path.")
flags.DEFINE_string("backbone", "siglip2-base+dinov2-small", "Give another one its own --code.")

backbone = functools.cache(lambda: ca.load_backbone(FLAGS.backbone))


def at_most(size: int, labels: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """A mask of the boxes of so many random products, first among those that are asked about."""
    products = np.random.default_rng(0).permutation(np.unique(labels))
    first = np.argsort(~np.isin(products, labels[asked]), kind="stable")
    return np.isin(labels, products[first[:size]])


def main(_: list[str]) -> None:
    paths, names, racks = protocols.racks(Path(FLAGS.data))
    numbers = np.unique_inverse(names)[1]
    for kind in FLAGS.labels:
        labels = np.char.mod("%03d", numbers) if kind == "numbers" else names
        for rack in np.unique(racks)[FLAGS.half == "report" :: 2]:
            key, enrolled = f"{FLAGS.half}, {FLAGS.code}, {kind}, {rack}", racks != rack
            asked = ~enrolled & np.isin(labels, labels[enrolled])
            if kind.isdigit():
                kept = at_most(
                    int(kind), labels[enrolled], np.isin(labels[enrolled], labels[asked])
                )
                enrolled[enrolled] = kept
                asked &= np.isin(labels, labels[enrolled])
            if key in recording.read("racks") or not asked.any():
                continue
            known, fresh = (
                ca.Examples.from_arrays(paths[own].tolist(), labels[own])
                for own in (enrolled, asked)
            )
            with tempfile.TemporaryDirectory() as scratch:
                found = ca.Catalog.build(known, scratch, backbone=backbone()).evaluate(fresh)
            number_of = dict(zip(labels, numbers.tolist(), strict=True))
            by_product = sorted(
                [number_of[label], own["photos"], *(round(own[m] * own["photos"]) for m in METHODS)]
                for label, own in found["by_product"].items()
            )
            # For each product: its number, its photos, and each method's right answers.
            rows = [" ".join(map(str, row)) for row in by_product]
            recording.record("racks", key, {"products": len(known.class_names), "rows": rows})


if __name__ == "__main__":
    app.run(main)
