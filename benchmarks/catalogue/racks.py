"""Some 350 drinks on real shelves. Each rack is asked about, with all the others enrolled.

It uses the public API alone, so with an earlier release on the path it measures that one.
"""

import csv
import functools
import tempfile
from pathlib import Path

import numpy as np
from absl import app, flags

import ca_keras as ca
from benchmarks import recording

METHODS = "accuracy", "first_stage", "baseline_matching", "shortlist_recall"

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "Holds racks.", required=True)
flags.DEFINE_enum("half", "report", ["tune", "report"], "Every second rack, from the 1st or 2nd.")
flags.DEFINE_list("labels", ["names", "numbers"], "The labels as they are, or as numbers.")
flags.DEFINE_string("code", "today", "What to call the code that is on the path.")

backbone = functools.cache(lambda: ca.load_backbone("siglip2-base+dinov2-small"))


def boxes(folder: Path) -> tuple[np.ndarray, ...]:
    """Each product's box, its label and its rack."""
    found = []
    for row in csv.DictReader((folder / "boxes.csv").read_text(encoding="utf-8").splitlines()):
        left, top, right, bottom = (int(row[key]) for key in ("xmin", "ymin", "xmax", "ymax"))
        box = f"{folder / row['path']}#xywh={left},{top},{right - left},{bottom - top}"
        found += [(box, row["label"], int(row["rack"][4:]))] * (row["label"] != "__UNKNOWN")
    return tuple(map(np.array, zip(*found, strict=True)))


def main(_: list[str]) -> None:
    paths, names, racks = boxes(Path(FLAGS.data) / "racks")
    numbers = np.unique_inverse(names)[1]
    for kind in FLAGS.labels:
        labels = names if kind == "names" else numbers.astype(str)
        for rack in np.unique(racks)[FLAGS.half == "report" :: 2]:
            key, enrolled = f"{FLAGS.half}, {FLAGS.code}, {kind}, {rack}", racks != rack
            asked = ~enrolled & np.isin(labels, labels[enrolled])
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
