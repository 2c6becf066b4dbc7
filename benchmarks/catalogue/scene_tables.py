"""The tables on finding products in whole photos."""

from typing import Any

import numpy as np

from benchmarks.catalogue.product_tables import racks
from benchmarks.tabling import Rows, half_interval, ratios, records, signed, table


def _scenes(prefix: str) -> list[dict[str, Any]]:
    entries = (own for key, own in records("scenes").items() if key.startswith(prefix))
    return [scene for entry in entries for scene in entry["by_scene"].values()]


def _average_precision(scenes: list[dict[str, Any]]) -> float:
    """As `overlap.average_precision`, which would import TensorFlow."""
    scores = np.array([float(own) for scene in scenes for own in scene["scores"].split()])
    is_true = scores[np.argsort(-np.abs(scores), kind="stable")] > 0
    precisions = np.cumsum(is_true) / np.arange(1, len(scores) + 1)
    best = np.maximum.accumulate(precisions[::-1])[::-1]
    return best[is_true].sum() / sum(scene["boxes"] for scene in scenes)


@table
def scene_boxes() -> Rows:
    yield "Finder", "Scenes", "Boxes", "AP50", "Boxes found", "Items that are false"
    for title, prefix in (
        ("Racks, fitted to the other racks' boxes", "report, boxed"),
        ("Racks, from a catalogue that has seen no box", "report, unboxed"),
        ("The fridge", "fridge"),
    ):
        scenes, rng = _scenes(prefix), np.random.default_rng(0)
        draws = [_average_precision(list(rng.choice(scenes, len(scenes)))) for _ in range(500)]
        signs = np.array([not own.startswith("-") for s in scenes for own in s["scores"].split()])
        boxes, found = sum(own["boxes"] for own in scenes), _average_precision(scenes)
        shares = f"{signs.sum() / boxes:.0%}", f"{1 - signs.mean():.0%}"
        yield title, len(scenes), boxes, f"{found:.3f} ± {1.96 * np.std(draws):.3f}", *shares


@table
def scene_names() -> Rows:
    yield "Photos", "Figure", "Value"
    found, given = sum(own["right"] for own in _scenes("report, boxed")), racks("today", "names")
    figure = f"Found and rightly named: {found}, against {given[:, 1].sum()} from the true boxes"
    yield "Racks", figure, f"{found / given[:, 1].sum():.2f}"
    precision, recall = (records("scenes")["fridge"][key] for key in ("precision", "recall"))
    figure = f"F1 of the named items, of precision {precision:.2f} and recall {recall:.2f}"
    yield "The fridge", figure, f"{2 * precision * recall / (precision + recall):.2f}"
    right = {
        key: np.array([*records("scenes")["clutter"][key]], int)
        for key in ("framed", "whole", "found")
    }
    yield "Covers", "Accuracy on the framed photos", f"{100 * right['framed'].mean():.1f}"
    for key, how in (("whole", "without a finder"), ("found", "with the finder")):
        gains = 100 * (right[key] - right["framed"])
        yield (
            "",
            f"Change on clutter, {how}",
            f"{signed(gains.mean())} ± {half_interval(gains):.1f}",
        )
    nothing = records("scenes")["nothing"]
    figure = "Accepted items, of {items} in {photos} photos".format(**nothing)
    yield "Mini-ImageNet", figure, nothing["accept"]


@table
def scene_cost() -> Rows:
    (entry,) = records("scene_cost").values()
    seconds, (small, huge) = entry["seconds"], entry["megabytes"]
    yield "What", "Result"
    yield "One pass of the finder's network", f"{np.median(seconds['network']):.2f} s"
    yield "Its speed, over that of PyTorch", ratios(seconds["pytorch"], seconds["network"])
    yield (
        "The largest difference between their boxes",
        f"{entry['largest_difference']:.0e} of a side",
    )
    yield f"A scene with {entry['crops']} crops", f"{np.median(seconds['scene']):.2f} s"
    yield (
        "Its time, over that of its finder and its crops",
        ratios(seconds["scene"], seconds["parts"]),
    )
    yield "Peak memory of the export after that scene", f"{small:,} MiB"
    yield "After the same at 48 megapixels, stored sideways", f"{huge:,} MiB"
