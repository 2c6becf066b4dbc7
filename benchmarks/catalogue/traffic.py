"""What `catalog review` learns from unlabelled photos: missing products, confirmations and drift.

Each result is recorded as it comes, and the same command again goes on with the rest.
"""

import collections
import functools
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from benchmarks.catalogue import protocols
from benchmarks.catalogue.protocols import Photos
from ca_keras import choices

Entries = Iterator[tuple[str, dict[str, Any]]]
GROUPS, CONFIRMED, WRONG, POOLS, DRAWS = 25, 100, 5, 8, 10

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "Holds grocery and covers.", required=True)
flags.DEFINE_list("protocols", "missing,confirming,drift", "Which to run.")

backbone = functools.cache(lambda: ca.load_backbone(choices.CATALOGUE_BACKBONE))


def built(photos: Photos, folder: Path) -> ca.Catalog:
    return ca.Catalog.build(protocols.examples(photos), folder, backbone=backbone())


def is_done(key: str) -> bool:
    return key in recording.read("traffic")


def missing(data: Path, scratch: Path) -> Entries:
    """A fifth of grocery's products are not enrolled, and all test photos are reviewed."""
    enrolled, asked, *_ = protocols.grocery_all(data)
    truth = {str(own.path): own.product for own in asked}
    for number, absent in enumerate(protocols.FIFTHS):
        if not is_done(key := f"missing, {number}"):
            kept = [own for own in enrolled if own.product not in absent]
            groups = built(kept, scratch / key).review(list(truth))["missing"][:GROUPS]
            counts = [collections.Counter(map(truth.get, own["photos"])) for own in groups]
            products, sizes = zip(*(own.most_common(1)[0] for own in counts), strict=True)
            found = {"missing": len(absent), "found": len(set(products) & set(absent))}
            photos = sum(own.total() for own in counts)
            yield key, found | {"groups": len(groups), "photos": photos, "pure": sum(sizes)}


def confirming(data: Path, scratch: Path) -> Entries:
    """Stock photos are enrolled, and random halves of the training photos stand for a day's."""
    train, test = (
        protocols.grocery(data, "train"),
        protocols.examples(protocols.grocery(data, "test")),
    )
    if is_done(f"confirming, {POOLS - 1}"):
        return
    catalog = built(protocols.grocery(data, "stock"), scratch / "stock")
    before = catalog.evaluate(test)["accuracy"]

    def after(photos: Photos) -> tuple[float, list[str]]:
        catalog.add(protocols.examples([own._replace(context="service") for own in photos]))
        found = catalog.evaluate(test)["accuracy"], catalog.audit()["suspect_photos"]
        catalog.undo()
        return found[0], [own["photo"] for own in found[1]]

    for number in range(POOLS):
        if is_done(key := f"confirming, {number}"):
            continue
        rng = np.random.default_rng(number)
        pool = {str(train[row].path): train[row] for row in rng.permutation(len(train))[::2]}
        uncertain = catalog.review(list(pool))["uncertain"][:CONFIRMED]
        chosen = [pool[own["photo"]] for own in uncertain]
        # A slip is a click on the likeliest of the wrong choices.
        slipped, slips = list(chosen), rng.choice(CONFIRMED, WRONG, replace=False)
        for row in slips:
            others = (
                int(own) for own in uncertain[row]["choices"] if int(own) != chosen[row].product
            )
            slipped[row] = chosen[row]._replace(product=next(others))
        accuracy, suspects = after(slipped)
        yield (
            key,
            {
                "before": before,
                "chosen": after(chosen)[0],
                "random": after(list(pool.values())[:CONFIRMED])[0],
                "slipped": accuracy,
                "slips_listed": sum(str(chosen[row].path) in suspects for row in slips),
                "listed": len(suspects),
            },
        )


def drift(data: Path, scratch: Path) -> Entries:
    """Half of the titles from one camera calibrate, and the other titles are reviewed."""
    stock, others = protocols.listed(data / "covers", "reference")
    cameras, rng = sorted({own.context for own in others}), np.random.default_rng(0)
    if is_done("drift"):
        return
    catalog, alarms = built(stock, scratch / "covers"), collections.Counter[str]()
    for camera, _ in itertools.product(cameras, range(DRAWS)):
        titles = rng.permutation(len(stock))[::2]
        held = [own for own in others if own.context == camera and own.product in titles]
        catalog.calibrate(protocols.examples(held), 0.5, strangers=0)
        for other in cameras:
            today = [
                own.path for own in others if own.context == other and own.product not in titles
            ]
            alarms[f"{camera} to {other}"] += catalog.review(today)["drift"]["drifted"]
    yield "drift", {"draws": DRAWS, "alarms": dict(alarms)}


def main(_: list[str]) -> None:
    known = {run.__name__: run for run in (missing, confirming, drift)}
    for name in FLAGS.protocols:
        with tempfile.TemporaryDirectory() as scratch:
            for key, entry in known[name](Path(FLAGS.data), Path(scratch)):
                recording.record("traffic", key, entry)


if __name__ == "__main__":
    app.run(main)
