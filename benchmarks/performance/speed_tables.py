"""The tables on speed."""

import re
from typing import Any

import numpy as np

from benchmarks.performance.workloads import COMPILED, EAGER, ROWS
from benchmarks.tabling import Rows, ratios, records, table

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


def _fastest_eager(row: dict[str, Any]) -> dict[str, Any]:
    entries = (row[form] for form in EAGER)
    return max(entries, key=lambda entry: np.median(entry["tasks_per_second"]))


def _ratio(ours: dict[str, Any], theirs: dict[str, Any]) -> str:
    return f"{np.median(ours['tasks_per_second']) / np.median(theirs['tasks_per_second']):.1f}×"


def _workloads(processor: str) -> dict[str, Any]:
    own = {k.split("/")[0]: row for k, row in records("speed").items() if processor in k}
    return {row.title: own[row.title] for row in ROWS if row.title in own}


def _start(entry: dict[str, Any]) -> str:
    return f"{entry['first_step_s']:.0f} s, {entry['peak_mb']:,}"


@table
def speed() -> Rows:
    peers = "Over eager PyTorch", "Over `torch.compile`", "Over JAX"
    yield "Workload", "Processor", "Tasks per second", *peers, "Share of the matmul rate"
    for letter, processor in (("E", "EPYC"), ("I", "Xeon")):
        for title, row in _workloads(processor).items():
            ours, eager = row["ca_keras"], _fastest_eager(row)
            others = (_ratio(ours, row[form]) if form in row else "" for form in COMPILED)
            shares = f"{ours['share_of_matmul']:.0%} against {eager['share_of_matmul']:.0%}"
            yield title, letter, _rate(ours), _ratio(ours, eager), *others, shares


@table
def start() -> Rows:
    yield "Workload", *_FORMS.values(), "Largest gap between gradients"
    for title, row in _workloads("EPYC").items():
        gap = max(records("gradients")[title].get(form, 0) for form in _FORMS)
        yield title, *(_start(row[form]) for form in _FORMS), f"{gap:.0e}"


@table
def compiling() -> Rows:
    row = next(row for row in _workloads("EPYC").values() if "plain graph" in row)
    yield "Form", "Tasks per second", "Ratio", "Time to the first step, and peak megabytes"
    for form, title in {"plain graph": "`--execution=graph`", "ca_keras": "Compiled"}.items():
        yield title, _rate(row[form]), _ratio(row[form], row["plain graph"]), _start(row[form])


@table
def commands() -> Rows:
    found = records("robustness")
    yield "What", "Result", "Machine"
    for part, title, result in (
        (
            "overhead",
            "The rate of `train` with Conv-4, as a share of the bare step's",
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


@table
def embedding() -> Rows:
    forms = {"onnx": "ONNX Runtime", "enrolling": "`Catalog.add`", "serving": "`serving_default`"}
    forms |= {"fast enrolling": "`Catalog.add`, `:fast`", "fast serving": "The export, `:fast`"}
    yield "Backbone", "Processor", "Photos at a time", "PyTorch, photos per second", *forms.values()
    for backbone, found in records("embedding").items():
        letter = "I" if "Xeon" in found["machine"] else "A"
        for size, theirs in found["pytorch"].items():
            cells = (ratios(found[form][size], theirs) for form in forms)
            yield f"`{backbone}`", letter, size, f"{np.median(theirs):.1f}", *cells


@table
def starting() -> Rows:
    yield "Command", "Seconds"
    for part, key, title in (
        ("quick", "yardstick", "Importing TensorFlow, for comparison"),
        ("quick", "listing", "`catalog list`"),
        ("quick", "help", "`train --help`"),
    ):
        turns = records("starting")[part][key]
        yield title, f"{np.median(turns):.1f} ({min(turns):.1f}–{max(turns):.1f})"


@table
def waits() -> Rows:
    yield "Wait", "The release, seconds", "Today", "Ratio"
    for key, title in (
        ("opening 54000", "Opening 54,000 products, with the backbone"),
        ("publishing 54000", "`export` of those, after one product was added"),
        ("publishing 40", "The same for 40 products"),
        ("training", "`train` on `glyphs` to its first step, from the second run on"),
    ):
        then, now = (records("waits")[key][code] for code in ("396b114", "today"))
        yield title, f"{np.median(then):.1f}", f"{np.median(now):.1f}", ratios(now, then)


@table
def answering() -> Rows:
    yield "For 16 photos", "Milliseconds", "Beside", "Milliseconds", "Ratio of the times"
    for key, found in records("answering").items():
        title, own, rival, other = f"The shortlist among {key}", "shortlist", "FAISS", "faiss"
        if key == "stages":
            title, own = (
                f"All that follows the backbone, among {found['products']} products",
                "rest",
            )
            rival, other = "The backbone", "backbone"
        else:
            other = min("faiss", "faiss_blas", key=lambda name: np.median(found[name]))
        times = (f"{1000 * np.median(found[name]):,.0f}" for name in (own, other))
        yield title, next(times), rival, next(times), ratios(found[own], found[other])


@table
def overheads() -> Rows:
    yield "Job", "Products", "Photos", "Embedding them", "All else", "Its share", "Peak memory"
    for key, title in (
        ("grocery", "`build`, five photos of each grocery"),
        ("covers", "`build`, one photo of each DVD cover"),
        ("joined", "`build`, all data sets joined"),
        ("review", "`review`"),
    ):
        if own := records("overheads").get(key):
            sizes = (f"{own[name]:,}" for name in ("products", "photos"))
            seconds = (f"{own[name]:,.0f} s" for name in ("embedding", "rest"))
            share, peak = own["rest"] / own["embedding"], own["megabytes"] / 1024
            yield title, *sizes, *seconds, f"{share:.0%}", f"{peak:.1f} GiB"
