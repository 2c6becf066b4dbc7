"""The tables on running a catalogue: its decisions, its review, its audit, and its edits."""

from typing import Any

import numpy as np

from benchmarks.tabling import Rows, half_interval, records, signed, table

_NAMES = {"grocery": "Grocery", "grocery_with_stock": "Grocery, with stock photos"}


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


def _draws(protocol: str, case: str, figure: str) -> np.ndarray:
    """`[catalogues, draws]`, with NaN where a draw has no such figure."""
    entries = (own for key, own in records("decisions").items() if key.startswith(protocol))
    return np.array([own[case].get(figure, "nan").split() for own in entries], float)


def _mean(values: np.ndarray, scale: float = 100, digits: int = 1) -> str:
    """Its interval is over the catalogues or, if there is one, over the draws."""
    if np.isnan(values).all():
        return ""
    rows = [own[~np.isnan(own)] for own in values if not np.isnan(own).all()]
    units = scale * (rows[0] if len(rows) == 1 else np.array([own.mean() for own in rows]))
    margin = f" ± {half_interval(units):.{digits}f}" if len(units) > 1 else ""
    return f"{units.mean():.{digits}f}{margin}"


def _acceptance(protocol: str, case: str) -> list[str]:
    missed, refused = (_draws(protocol, case, name) for name in ("missed", "refused"))
    counts = missed.size - missed.sum() - refused.sum(), missed.sum(), refused.sum()
    figures = (_mean(_draws(protocol, case, name)) for name in ("precision", "coverage"))
    asked = f"{float(case.split()[0]):.0%}"
    return [asked, ", ".join(f"{own:.0f}" for own in counts), *figures]


@table
def catalogue_acceptance() -> Rows:
    yield "Range", "Asked for", "Kept, missed, refused", "Precision", "Coverage"
    for title, protocol, case in (
        ("Complete", "complete", "0.95 by photo"),
        ("", "complete", "0.99 by photo"),
        ("The same, calibrated on 300 photos", "complete", "0.95 by few"),
        ("A fifth are strangers", "strangers", "0.95 by photo"),
        ("", "strangers", "0.9 by photo"),
        ("The same, calibrated on 300 photos", "strangers", "0.9 by few"),
        ("That fifth is listed by name and stock photo", "listed", "0.95 by photo"),
        ("Strangers that the calibration never saw", "strangers", "0.95 by stranger"),
        ("None among the held-back photos, and `--strangers=0.2`", "strangers", "0.95 by assumed"),
    ):
        yield title, *_acceptance(protocol, case)
    without = _mean(_draws("listed", "0.95 by photo", "coverage_unlisted"))
    yield "Listed, and counting no accepted photo of a listed product", "95%", "", "", without


@table
def racks_acceptance() -> Rows:
    yield "Range", "Halved by", "Asked for", "Kept, missed, refused", "Precision", "Coverage"
    for title, protocol in (
        ("Complete", "racks, complete"),
        ("With strangers", "racks, strangers"),
    ):
        for unit, precision in ((u, p) for u in ("photo", "scene") for p in (0.7, 0.8, 0.9)):
            name = "Box" if unit == "photo" else "Scene"
            yield title, name, *_acceptance(protocol, f"{precision} by {unit}")


@table
def catalogue_choices() -> Rows:
    yield "Photos", "Promised", "Kept, missed", "Recall", "Mean choices", "Retaken"
    for title, protocol, case in (
        ("Grocery, complete, `--recall=0.99`", "complete", "0.95 by photo"),
        ("The same on 300 photos, by default", "complete", "0.95 by few"),
        ("Grocery with strangers, by default", "strangers", "0.95 by photo"),
        ("Racks halved by box, by default", "racks, complete", "0.8 by photo"),
        ("Racks halved by scene, by default", "racks, complete", "0.8 by scene"),
    ):
        own = {name: _draws(protocol, case, name) for name in ("promised", "recall", "retaken")}
        missed, sizes = (_draws(protocol, case, name) for name in ("recall_missed", "mean_choices"))
        counts = f"{np.sum(missed == 0)}, {np.sum(missed == 1)}"
        promised = f"{100 * np.nanmean(own['promised']):.1f}"
        yield (
            title,
            promised,
            counts,
            _mean(own["recall"]),
            _mean(sizes, 1, 2),
            _mean(own["retaken"]),
        )


@table
def confidence_parts() -> Rows:
    yield (
        "Confidence",
        "Asked for",
        "Kept, missed, refused",
        "Precision",
        "Coverage",
        "Calibration error",
    )
    for title, case in (
        ("As it is", "photo"),
        ("Without the products' biases", "photo without biases"),
        ("Without the scores of tuned f and g", "photo without tuned"),
        ("As it is, for strangers that it never saw", "stranger"),
        ("The same without the biases", "stranger without biases"),
    ):
        error = _mean(_draws("strangers", f"0.95 by {case}", "calibration_error"), 1, 3)
        yield title, *_acceptance("strangers", f"0.95 by {case}"), error


def _traffic(prefix: str) -> dict[str, np.ndarray]:
    entries = [own for key, own in records("traffic").items() if key.startswith(prefix)]
    return {name: np.array([own[name] for own in entries]) for name in entries[0]}


@table
def review_missing() -> Rows:
    own = _traffic("missing")
    yield "Catalogue", *range(1, 1 + len(own["found"])), "Mean"
    yield "Missing products", *own["missing"], f"{own['missing'].mean():.1f}"
    yield "Those among the first 25 groups", *own["found"], _mean(own["found"][None], 1)
    purity = own["pure"] / own["photos"]
    yield "Purity of those groups", *(f"{100 * x:.1f}" for x in purity), _mean(purity[None])


@table
def review_confirming() -> Rows:
    own = _traffic("confirming")

    def gain(name: str, over: str) -> str:
        points = 100 * (own[name] - own[over])
        return f"{signed(points.mean())} ± {half_interval(points):.1f}"

    yield "Added to the stock photos", "Accuracy", "Gain", "Over the random ones"
    yield "Nothing", f"{100 * own['before'].mean():.1f}", "", ""
    found = f"{own['slips_listed'].mean():.1f} of them among {own['listed'].mean():.0f} photos"
    for name, title in (
        ("random", "100 random photos"),
        ("chosen", "The 100 that `review` chose"),
        ("slipped", f"The same with five wrong clicks. The audit lists {found}."),
    ):
        paired = gain(name, "random") if name != "random" else ""
        yield title, _mean(own[name][None]), gain(name, "before"), paired


@table
def review_drift() -> Rows:
    alarms = records("traffic")["drift"]["alarms"]
    cameras = sorted({key.split()[0] for key in alarms})
    yield "Calibrated on", *(f"`{own}`" for own in cameras)
    for then in cameras:
        yield f"`{then}`", *(alarms[f"{then} to {now}"] for now in cameras)


@table
def catalogue_audit() -> Rows:
    yield "Photos", "Enrolled", "In the worst 4%", "Listed with their true product", "Photos listed"
    for title, entry in _entries("audits").items():
        yield title, entry["photos"], *(_percent(entry, k) for k in ("found", "mended", "listed"))


@table
def catalogue_publishing() -> Rows:
    yield "Size", "Add one product", "Rename", "Undo", "Audit"
    for size, row in records("publishing").items():
        yield (
            size,
            *(f"{row[edit]:.2f} s" for edit in ("add", "rename", "undo")),
            f"{row['audit'] / 60:.0f} minutes" + ", extrapolated" * (row["audit_every"] > 1),
        )
