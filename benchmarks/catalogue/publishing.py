"""What a small edit costs in a large catalogue: adding, renaming, undoing and auditing.

The catalogue is fitted to its first few products and then filled, since what it has learned does
not change these costs. Times are the processor's seconds.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from benchmarks.catalogue.scale import enrol
from benchmarks.performance.turns import Clock
from ca_keras.catalog import database
from ca_keras.recognition import label_errors

FITTED = 10
FLAGS = flags.FLAGS
flags.DEFINE_integer("audit_every", 1, "Compares only every nth row, and scales that time up.")


def filled(folder: Path, products: int) -> ca.Catalog:
    options: Any = {"head": "linear", "shortlist": 20 if products > 500 else 5}
    enrol(lambda photos: ca.Catalog.build(photos, folder, **options), 0, FITTED)
    with database.editing(folder, "fill") as stored:
        stored.state.set_fit(stored.state.fit(), products)  # So that growing fits nothing.
    return ca.Catalog(folder)


def audit(catalog: ca.Catalog, clock: Clock) -> None:
    nearest, every = label_errors._nearest, FLAGS.audit_every

    def sampled(vectors: Any, rows: Any, *others: Any) -> Iterator:
        with clock.timing("compared"):
            yield from nearest(vectors, rows[::every], *others)

    with mock.patch.object(label_errors, "_nearest", sampled), clock.timing("audit"):
        catalog.audit(report=catalog.path / "audit.html")
    clock["audit"] += (every - 1) * clock.pop("compared")


def measure(scratch: Path, products: int) -> dict[str, float]:
    catalog, clock = filled(scratch / "catalog", products), Clock()
    enrol(catalog.add, FITTED, products - FITTED)
    with clock.timing("add"):
        enrol(catalog.add, products, 1)
    with clock.timing("rename"):
        catalog.rename("0", "first")
    with clock.timing("undo"):
        catalog.undo()
    audit(catalog, clock)
    return {name: round(seconds, 2) for name, seconds in clock.items()}


def main(_: list[str]) -> None:
    for products in FLAGS.products:
        with tempfile.TemporaryDirectory() as scratch:
            found = {**measure(Path(scratch), int(products)), "audit_every": FLAGS.audit_every}
        recording.record("publishing", f"{products} products", found)


if __name__ == "__main__":
    app.run(main)
