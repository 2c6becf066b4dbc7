"""The tables on speed."""

import re
from typing import Any

import numpy as np

from benchmarks.speed_rows import EAGER
from benchmarks.tabling import Rows, records, table

_FORMS = {
    "ca_keras": "ca_keras",
    "higher": "`higher`",
    "func loop": "`torch.func`, looped",
    "func vmap": "`torch.func`, `vmap`",
}


def _rate(entry: dict[str, Any]) -> str:
    turns = entry["tasks_per_second"]
    spelled = (f"{x:.{x < 10:d}f}" for x in (np.median(turns), min(turns), max(turns)))
    return "{} ({}–{})".format(*spelled)


def _ratio(row: dict[str, Any], peers: tuple[str, ...]) -> float:
    """Our median rate over the fastest peer's."""
    ours, *others = (np.median(row[form]["tasks_per_second"]) for form in ("ca_keras", *peers))
    return ours / max(others)


def _start(entry: dict[str, Any]) -> str:
    return f"{entry['first_step_s']:.0f} s, {entry['peak_mb']:,}"


@table
def speed() -> Rows:
    yield "Workload", *_FORMS.values(), "Ratio to the fastest", "Share of the matmul rate"
    for title, row in records("speed").items():
        share = f"{row['ca_keras']['share_of_matmul']:.0%}"
        yield title, *(_rate(row[form]) for form in _FORMS), f"{_ratio(row, EAGER):.1f}×", share


@table
def start() -> Rows:
    yield "Workload", *_FORMS.values(), "Largest gap between gradients"
    for title, row in records("speed").items():
        gap = max(records("gradients")[title].get(form, 0) for form in _FORMS)
        yield title, *(_start(row[form]) for form in _FORMS), f"{gap:.0e}"


@table
def compiling() -> Rows:
    row = next(row for row in records("speed").values() if "plain graph" in row)
    plain = np.median(row["plain graph"]["tasks_per_second"])
    yield "Form", "Tasks per second", "Ratio", "Time to the first step, and peak megabytes"
    for form, title in {"plain graph": "`--execution=graph`", "ca_keras": "Compiled"}.items():
        ratio = np.median(row[form]["tasks_per_second"]) / plain
        yield title, _rate(row[form]), f"{ratio:.1f}×", _start(row[form])


@table
def commands() -> Rows:
    found = records("robustness")
    yield "What", "Result", "Machine"
    for part, title, result in (
        ("overhead", "`train` on Omniglot's 32,460 files, to its first step", "{first_step_s} s"),
        (
            "overhead",
            "Its rate, as a share of the bare step's",
            "{share_of_bare_rate:.0%}; the bare rate was {bare_tasks_per_second[0]:.0f} tasks per "
            "second before and {bare_tasks_per_second[1]:.0f} after",
        ),
        (
            "overhead",
            "`predict` on one image, median of five",
            "{predict_s} s, of which importing TensorFlow takes {import_s}",
        ),
        (
            "scale",
            "A step, with 20,000 and with 200,000 examples",
            "{20000 examples[step_ms]} and {200000 examples[step_ms]} ms",
        ),
        (
            "scale",
            "All else in `train`, with as many",
            "{20000 examples[all_else_s]} and {200000 examples[all_else_s]} s",
        ),
        ("memory", "Megabytes after each 1,000 steps", "{steps_mb}; traces: {traces}"),
        (
            "adaptations",
            "Megabytes after each 100 adaptations",
            "{adaptations_mb}; traces: {traces}",
        ),
        (
            "many",
            "Peak memory of `predict` on 10,000 and on 100,000 images",
            "{10000 images} and {100000 images} MB",
        ),
        (
            "kills",
            "A run with the adversary, killed at 20 random moments, against one that was not",
            "The largest difference of a weight is {largest_difference:g}",
        ),
        (
            "video",
            "One step of Reptile with the adversary on the full video network, tracing included",
            "{step_s} s and {peak_mb:,} MB",
        ),
    ):
        machine = "X" if "Xeon" in found[part]["machine"] else "E"
        yield title, re.sub(r"[][]", "", result.format_map(found[part])), machine
