"""The tables on the catalogue's accuracy and cost."""

import collections
from typing import Any

import numpy as np

from benchmarks.tabling import Rows, records, signed, table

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
    "grocery_unpictured": ("Grocery, names alone", "all"),
}


def _products(protocol: str, backbone: str | None = None) -> dict[str, Any]:
    """Today's defaults or, for a backbone, the runs in which backbones were compared."""
    entries = records("backbones" if backbone else "products")
    return entries.get(f"{protocol}, {backbone or _DEFAULT}", {})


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
        cells = [_figure(entry, method, group, interval=False) for method in others]
        if protocol == "grocery_unpictured":  # It has no photos to match.
            cells[1] = ""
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
    gains = "context_gain", "copies_gain", "second_stage_gain"
    yield "Protocol", "Contexts", "Augmented copies", "Stage two", "Stage two alone is right for"
    for protocol, (title, group) in (_FROM_STOCK | _FROM_SHOP).items():
        if protocol != "grocery_unpictured":
            entry = _products(protocol)
            cells = (_figure(entry, gain, group) if gain in entry else "" for gain in gains)
            yield title, *cells, _figure(entry, "second_stage", group, interval=False)
    done = [(_products(protocol), group) for protocol, (_, group) in _FROM_STOCK.items()]
    means = {}
    for gain in gains:
        pairs = np.array([entry[gain][group] for entry, group in done if gain in entry])
        means[gain] = {"": (pairs[:, 0].mean(), np.linalg.norm(pairs[:, 1]) / len(pairs))}
    yield "Mean of the first five", *(_figure(means, gain, "") for gain in gains), ""


@table
def product_names() -> Rows:
    yield "Protocol", "With names", "Their gain", "Their weight"
    for protocol, (title, group) in (_FROM_STOCK | _FROM_SHOP).items():
        if "named" in (entry := _products(protocol)):
            cells = (_figure(entry, method, group) for method in ("named", "names_gain"))
            yield title, *cells, f"{entry['weights']['names']:.1f}"


@table
def product_weights() -> Rows:
    terms = "shortlist", "tuned", "patches", "vectors"
    yield "Protocol", "Head", "Shortlist", "Stage one", "Tuned f and g", "Patches", "Whole photos"
    for protocol, (title, _) in (_FROM_STOCK | _FROM_SHOP).items():
        if first := (weights := _products(protocol)["weights"])["shortlist"]:
            cells = (f"{weights['fusion'].get(name, 0):.1f}" for name in terms)
            yield title.partition(":")[0], first["head"], first["length"], *cells


@table
def product_joined() -> Rows:
    entry = _products("joined")
    yield "Queries", "Photos", "Accuracy"
    for name, (accuracy, photos) in entry["by_context"].items():
        yield f"`{name}`", photos, f"{100 * accuracy:.1f}"
    yield (
        f"All, among {entry['products']} products",
        entry["photos"],
        _figure(entry, "accuracy", "all"),
    )


def racks(code: str, labels: str) -> np.ndarray:
    """For each product, its photos and each method's right answers, over the reported racks."""
    prefix, sums = f"report, {code}, {labels},", collections.defaultdict(int)
    for key, entry in records("racks").items():
        for row in entry["rows"] if key.startswith(prefix) else ():
            product, *counts = map(int, row.split())
            sums[product] += np.array(counts)
    return np.array([sums[product] for product in sorted(sums)])


def _resampled(counts: np.ndarray) -> np.ndarray:
    """Each method's accuracy: first as measured, and then with the products drawn anew."""
    chances = np.full(len(counts), 1 / len(counts))
    draws = np.random.default_rng(0).multinomial(len(counts), chances, 2000)
    weights = np.vstack([np.ones(len(counts)), draws])
    return 100 * (weights @ counts[:, 1:]) / (weights @ counts[:, :1])


def _spread(values: np.ndarray, is_gain: bool = False) -> str:
    return f"{signed(values[0]) if is_gain else f'{values[0]:.1f}'} ± {1.96 * values[1:].std():.1f}"


@table
def product_racks() -> Rows:
    others = "Stage one", "Matching on its features", "Recall"
    yield "Catalogue", "Both stages", "Over the release", *others, "Over the better of those two"
    released = _resampled(racks("396b114", "names"))
    for title, own in (
        ("The release `396b114`", released),
        ("Labels replaced by numbers", _resampled(racks("today", "numbers"))),
        ("Labels as they are", _resampled(racks("today", "names"))),
    ):
        gain = _spread(own[:, 0] - released[:, 0], True) * (own is not released)
        second = _spread(own[:, 0] - own[:, 1 + own[0, 1:3].argmax()], True)
        yield title, _spread(own[:, 0]), gain, *(f"{value:.1f}" for value in own[0, 1:]), second


@table
def product_sizes() -> Rows:
    yield "Products", "Photos", "Both stages", "Stage one", "Recall"
    for title, labels in ((30, "30"), (100, "100"), (300, "300"), ("All, 290 to 340", "names")):
        own = _resampled(counts := racks("today", labels))
        yield title, counts[:, 0].sum(), _spread(own[:, 0]), f"{own[0, 1]:.1f}", f"{own[0, 3]:.1f}"


@table
def many_contexts() -> Rows:
    yield "Size", "Processor time", "Added memory"
    for size, row in records("many_contexts").items():
        yield size, f"{row['seconds']:.0f} s", f"{row['megabytes']:,} MiB"


@table
def product_fast() -> Rows:
    yield "Protocol", "Exact", "Its stage one", "`:fast`", "Its stage one"
    for protocol, (title, group) in _FROM_STOCK.items():
        entries = _products(protocol, _DEFAULT), _products(protocol, f"{_DEFAULT}:fast")
        if all(entries):
            methods = ("accuracy", True), ("first_stage", False)
            yield title, *(_figure(e, method, group, ci) for e in entries for method, ci in methods)


@table
def racks_fast() -> Rows:
    yield "Racks", "Both stages", "Stage one", "Recall"
    exact, fast = (_resampled(racks(code, "names")) for code in ("today", "fast"))
    for title, own in (("Exact", exact), ("`:fast`", fast), ("Difference", fast - exact)):
        yield title, *(_spread(own[:, column], title == "Difference") for column in (0, 1, 3))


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
