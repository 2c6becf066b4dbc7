"""Prints the tables of docs/results.md from the committed records: python -m benchmarks.tables

To add a table, write a function with `@table` that yields its header and then its rows, and put
`<!-- table: ITS_NAME -->` and `<!-- end -->` on two lines of the page. TensorFlow is not needed.
"""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import context_table, recording
from benchmarks.context_table import PLANTED, Gain, signed
from ca_keras import files

Rows = Iterator[Sequence[object]]
PAGE = Path(__file__).parents[1] / "docs" / "results.md"
TABLES: dict[str, Callable[[], Rows]] = {}

_BLOCK = re.compile(r"^(<!-- table: (\w+) -->\n).*?^(?=<!-- end -->)", re.DOTALL | re.MULTILINE)
_LEARNERS = {"maml": "MAML", "maml++": "MAML++", "reptile": "Reptile"}
_FORMS = {
    "ca_keras": "ca_keras",
    "higher": "`higher`",
    "func loop": "`torch.func`, looped",
    "func vmap": "`torch.func`, `vmap`",
}


def table(rows: Callable[[], Rows]) -> Callable[[], Rows]:
    """Lets the page ask for a table by its function's name."""
    TABLES[rows.__name__] = rows
    return rows


def filled(page: str) -> str:
    """The page with each marked block printed anew."""

    def block(found: re.Match[str]) -> str:
        header, *rows = (f"| {' | '.join(map(str, row))} |\n" for row in TABLES[found[2]]())
        return "".join([found[1], header, "|---" * (header.count(" | ") + 1), "|\n", *rows, "\n"])

    return _BLOCK.sub(block, page)


@functools.cache
def records(benchmark: str) -> dict[str, Any]:
    """A benchmark's committed entries."""
    return recording.read(benchmark, recording.COMMITTED)


def _gain(
    setting: str,
    variant: str,
    learner: str = "maml",
    against: str = "baseline",
    part: str = "final",
) -> Gain:
    group = f"{part}/{setting}/{learner}/1000/{variant}"
    return context_table.gain(records("context"), group, against)


@table
def planted() -> Rows:
    yield "Learner", "Tint", "Background texture", "Stroke width", "Mean gain", "Time"
    for learner, name in _LEARNERS.items():
        levels = (_gain(kind, "default", learner).levels() for kind in PLANTED)
        mean = _gain("planted", "default", learner)
        yield name, *(f"{without:.1f} → {own:.1f}" for without, own in levels), mean, mean.cost()


@table
def colour() -> Rows:
    yield "Learner, on tint", "`--augment=colour`", "Context labels", "Gain from the labels"
    for learner, name in _LEARNERS.items():
        found = _gain("tint", "default", learner, against="colour")
        yield name, *(f"{level:.1f}" for level in found.levels()), found


@table
def natural() -> Rows:
    yield (
        "Context handling",
        "Alphabets",
        "Learner",
        "Splits where it was on",
        "Gain",
        "Worst split",
    )
    rows = [("Forced on", "within_and_swap", "5", "maml")]
    rows += [("The default", "default", n, learner) for n in ("5", "10") for learner in _LEARNERS]
    for title, variant, setting, learner in rows:
        found = _gain(setting, variant, learner)
        share = f"{len(found.pairs)} of {len(found.by_split)}"
        yield title, setting, _LEARNERS[learner], share, found, signed(min(found.by_split))


@table
def parts() -> Rows:
    yield "Part (`--variants`)", "Tint", "Texture", "Stroke", "Planted mean", "Natural, 5 alphabets"
    for variant, title in {
        "within_all": "Episodes within contexts",
        "swap": "Swapping",
        "within_and_swap": "Both",
        "adversary": "The adversary at λ = 0.1",
        "adversary_1": "At λ = 1",
        "adversary_10": "At λ = 10",
        "chosen": "Chosen on validation",
    }.items():
        cells = (
            (spell(found) if (found := _gain(setting, variant)).by_split else "Not run")
            for setting, spell in [*((k, Gain.mean) for k in PLANTED), ("planted", str), ("5", str)]
        )
        yield f"{title} (`{variant}`)", *cells


@table
def paper() -> Rows:
    yield "λ", "Without the adversary", "With it", "Gain", "Time"
    for weight in (0.1, 0.5, 1, 2, 10):
        found = _gain("5", f"paper_{weight}")
        yield weight, *(f"{level:.1f}" for level in found.levels()), found, found.cost()


@table
def paper_long() -> Rows:
    yield "Split", "Best-validated checkpoint", "Last checkpoint", "Minutes of training"
    found = context_table.gain(records("context"), "final/5/maml/30000/paper_1")
    for split, (own, rival) in enumerate(found.pairs):
        scores = (f"{100 * rival[key]:.1f} → {100 * own[key]:.1f}" for key in ("accuracy", "last"))
        yield split, *scores, f"{rival['seconds'] / 60:.0f} → {own['seconds'] / 60:.0f}"


@table
def leads() -> Rows:
    yield "Form", "Splits", "Gain"
    for variant, title in {
        "within_all": "No adversary",
        "within_half": "No adversary, and half the episodes within contexts",
        "within_and_adversary": "λ = 0.1",
        "ramp": "λ ramped up to 1",
        "scaled": "The update scaled to 0.3 of the task's",
        "before_adam": "Added to the gradient before Adam",
        "confusion": "A confusion loss in place of reversal",
        "converged": "The reader solved anew at each step",
    }.items():
        found = _gain("5", variant, part="reserved")
        yield title, len(found.by_split), found


def _rate(entry: dict[str, Any]) -> str:
    turns = entry["tasks_per_second"]
    spelled = (f"{x:.{x < 10:d}f}" for x in (np.median(turns), min(turns), max(turns)))
    return "{} ({}–{})".format(*spelled)


def _start(entry: dict[str, Any]) -> str:
    return f"{entry['first_step_s']:.0f} s, {entry['peak_mb']:,}"


@table
def speed() -> Rows:
    yield "Workload", *_FORMS.values(), "Ratio to the fastest", "Share of the matmul rate"
    for title, row in records("speed").items():
        share = f"{row['ca_keras']['share_of_matmul']:.0%}"
        yield title, *(_rate(row[form]) for form in _FORMS), f"{row['ratio']:.1f}×", share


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


_DEFAULT = "siglip2-base+dinov2-small"
# Each stock-photo protocol's title, and the group whose figure counts.
_FROM_STOCK = {
    "grocery_mixed": ("Grocery, mixed", "harmonic"),
    "grozi_mixed": ("GroZi, mixed: the new products", "new"),
    "grocery_stock": ("Grocery, stock photos alone", "all"),
    "covers": ("DVD covers, from the reference", "all"),
    "office": ("Office-31, from one `amazon` photo", "all"),
}
_FROM_SHOP = {
    "grocery_all": ("Grocery, all training photos", "all"),
    "grocery_five": ("Grocery, five photos, new products among themselves", "all"),
}


def _products(protocol: str, backbone: str = _DEFAULT) -> dict[str, Any]:
    return records("products").get(f"{protocol}, {backbone}", {})


def _figure(entry: dict[str, Any], method: str, group: str, interval: bool = True) -> str:
    if method not in entry:
        return "Not run"
    mean, half = (100 * value for value in entry[method][group])
    return (signed(mean) if "gain" in method else f"{mean:.1f}") + f" ± {half:.1f}" * interval


@table
def product_accuracy() -> Rows:
    yield "Protocol", "Photos", "Both stages", "Stage one", "Matching on its features", "Recall"
    for protocol, (title, group) in (_FROM_STOCK | _FROM_SHOP).items():
        entry = _products(protocol)
        others = ("first_stage", "baseline_matching", "shortlist_recall")
        cells = (_figure(entry, method, group, interval=False) for method in others)
        yield title, entry.get("photos", ""), _figure(entry, "accuracy", group), *cells


@table
def product_groups() -> Rows:
    yield "Protocol", "Queries", "Accuracy", "Without contexts"
    for protocol in ("grocery_mixed", "grozi_mixed"):
        entry, title = _products(protocol), _FROM_STOCK[protocol][0].partition(":")[0]
        for group in ("new", "old"):
            cells = (_figure(entry, method, group) for method in ("accuracy", "no_context"))
            yield title, f"Of {group} products", *cells
    for protocol in ("covers", "office"):
        for name, (accuracy, photos) in _products(protocol).get("by_context", {}).items():
            yield _FROM_STOCK[protocol][0], f"{photos} from `{name}`", f"{100 * accuracy:.1f}", ""


@table
def product_parts() -> Rows:
    methods = "no_context", "context_gain", "second_stage", "second_stage_gain"
    yield "Protocol", "Without contexts", "Gain from contexts", "Stage two alone", "Its gain"
    done = [(_products(p), group) for p, (_, group) in _FROM_STOCK.items() if _products(p)]
    for protocol, (title, group) in _FROM_STOCK.items():
        yield title, *(_figure(_products(protocol), m, group, "gain" in m) for m in methods)
    if done:
        pairs = {m: np.array([entry[m][group] for entry, group in done]) for m in methods}
        mean = {
            m: {"": (v[:, 0].mean(), np.linalg.norm(v[:, 1]) / len(v))} for m, v in pairs.items()
        }
        yield "Mean", *(_figure(mean, method, "", "gain" in method) for method in methods)


@table
def product_backbones() -> Rows:
    yield "Backbone", "Grocery, mixed", "Its stage one", "GroZi, from web photos", "Its stage one"
    for backbone in ("dinov2-small", "siglip2-base", _DEFAULT):
        yield (
            f"`{backbone}`",
            *(
                _figure(_products(protocol, backbone), method, group, method == "accuracy")
                for protocol, group in (
                    ("grocery_validation", "harmonic"),
                    ("grozi_validation", "all"),
                )
                for method in ("accuracy", "first_stage")
            ),
        )


@table
def catalogue_cost() -> Rows:
    yield "Size", "Build", "Export", "Open", "Add one product", "A photo on disk", "Both stages"
    for size, row in records("catalog").items():
        match, backbone = (row["batch_16_s"][part] for part in ("match", "backbone"))
        yield (
            size,
            *(
                f"{row[f'{job}_s']:.0f} s, {row[f'{job}_peak_mb'] / 1024:.1f} GiB"
                for job in ("build", "export")
            ),
            f"{row['open_s']:.0f} s",
            f"{row['add_one_s'][0]:.2f} s",
            f"{row['photo_bytes']:,} bytes",
            f"{1000 * match:.0f} ms, {match / backbone:.1%} of the backbone's time",
        )


@table
def serving_cost() -> Rows:
    def cell(times: dict[str, float], key: str) -> str:
        ratio = f", {times[key] / times['backbone']:.2f}× the backbone" * (key == "export")
        return f"{1000 * times[key]:,.0f} ms{ratio}"

    yield "Request", *records("catalog")
    for title, group, key in (
        ("16 small photos", "batch_16_s", "export"),
        ("One small photo", "one_photo_s", "export"),
        ("One 12-megapixel JPEG", "one_photo_s", "export_12mp"),
        ("Decoding that JPEG at reduced scale, as exports do", "one_photo_s", "decode_12mp"),
        ("Decoding it at full scale", "one_photo_s", "decode_12mp_at_full_scale"),
    ):
        yield title, *(cell(row[group], key) for row in records("catalog").values())


if __name__ == "__main__":
    files.write_text(PAGE, filled(PAGE.read_text(encoding="utf-8")))
