"""The tables on running a catalogue: its decisions, its audit, and publishing an edit."""

from typing import Any

from benchmarks.tabling import Rows, records, signed, table

_NAMES = {
    "grocery": "Grocery",
    "grocery_with_stock": "Grocery, with stock photos",
    "grozi": "GroZi",
}


def _entries(benchmark: str) -> dict[str, Any]:
    """The test protocols' entries by their titles."""
    found = {tuple(key.split(", ")): entry for key, entry in records(benchmark).items()}
    return {
        _NAMES[name] + f", `{backbone}`" * ("+" not in backbone): entry
        for (name, backbone), entry in found.items()
        if name in _NAMES
    }


def _percent(entry: dict[str, Any], key: str) -> str:
    return "{:.1f} ± {:.1f}".format(*(100 * value for value in entry[key])) if key in entry else ""


def _fraction(entry: dict[str, Any], key: str) -> str:
    return "{:.3f} ± {:.3f}".format(*entry[key]) if key in entry else ""


def _outcomes(own: dict[str, Any]) -> tuple[str, ...]:
    kept = own["draws"] - own["missed"] - own["refused"]
    figures = (_percent(own, figure) for figure in ("precision", "coverage"))
    return f"{kept}, {own['missed']}, {own['refused']}", *figures


@table
def catalogue_acceptance() -> Rows:
    yield "Photos", "Asked for", "Halved by", "Kept, missed, refused", "Precision", "Coverage"
    for title, entry in _entries("decisions").items():
        for key in sorted(key for key in entry if " by " in key):
            own, (precision, unit) = entry[key], key.split(" by ")
            yield title, f"{float(precision):.0%}", unit.capitalize(), *_outcomes(own)


@table
def catalogue_hints() -> Rows:
    yield "Photos", "Asked for", "Flag", "Kept, missed, refused", "Precision", "Coverage"
    for title, entry in _entries("decisions").items():
        for key in (key for key in entry if " with " in key):
            precision, hint = key.split(" with ")
            flag = "None" if hint == "plain" else f"`--{hint}`"
            yield title, f"{float(precision):.0%}", flag, *_outcomes(entry[key])


@table
def confidence_features() -> Rows:
    yield "Without", "Loss in the AUROC for strangers", "For wrong answers"
    (entry,) = records("confidence_features").values()
    for name, own in entry.items():
        if isinstance(own, dict):
            pairs = (own[key] for key in ("auroc", "auroc_of_right"))
            cells = (f"{signed(100 * mean)} ± {100 * half:.1f}" for mean, half in pairs)
            yield ", ".join(f"`{feature}`" for feature in name.split("+")), *cells


@table
def catalogue_confidence() -> Rows:
    known = "Enrolled called known", "Strangers called known"
    yield "Photos", "Confidence", "Calibration error", "Its floor", "AUROC", *known
    for title, entry in _entries("decisions").items():
        for state, key in (("As built", "uncalibrated"), ("Calibrated", "calibrated")):
            yield (
                *(title, state),
                _fraction(entry[key], "calibration_error"),
                f"{entry[key]['calibration_floor'][0]:.3f}",
                _fraction(entry[key], "auroc"),
                *(_percent(entry[key], f"{kind}_known") for kind in ("members", "strangers")),
            )
        best = _fraction(entry["uncalibrated"], "auroc_of_best_score")
        yield title, "Stage one's best score alone", "", "", best, "", ""


@table
def catalogue_audit() -> Rows:
    yield "Photos", "Enrolled", "In the worst 4%", "Listed with their true product", "Photos listed"
    for title, entry in _entries("audits").items():
        yield title, entry["photos"], *(_percent(entry, k) for k in ("found", "mended", "listed"))


@table
def catalogue_publishing() -> Rows:
    yield "Size", "Add one product", "Rename", "Undo", "Open", "Then export", "Audit"
    for size, row in records("publishing").items():
        yield (
            size,
            *(f"{row[edit]:.2f} s" for edit in ("add", "rename", "undo")),
            f"{row['open']:.0f} s, {row['load_backbone']:.0f} of them for the backbone",
            f"{row['export']:.0f} s, {row['verify']:.0f} of them to verify",
            f"{row['audit'] / 60:.0f} minutes" + ", extrapolated" * (row["audit_every"] > 1),
        )
