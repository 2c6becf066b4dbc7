"""The `catalog` commands that need TensorFlow."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from absl import flags

import ca_keras as ca
from ca_keras import choices, files
from ca_keras.catalog import database
from ca_keras.cli import catalog_basics, data_flags
from ca_keras.cli.catalog_basics import size
from ca_keras.cli.command import Command, Flags, Result, require
from ca_keras.data import notices
from ca_keras.errors import InputError
from ca_keras.recognition.decision import percent

_BUILDING = (
    "backbone",
    "image_size",
    "fine_tune_epochs",
    "head",
    "shortlist",
    "full_context",
    "seed",
    "nocontext",
    "skip_unreadable",
    "unlabelled",
    "scenes",
)
_FINDINGS_PRINTED = 5
_DRIFTED = 3  # The exit status. 1 is for an error, and 2 for a mistake in the flags.


def _define_with_data(values: Flags) -> None:
    catalog_basics.define(values)
    flags.DEFINE_string("data", None, f"Labelled photos. {data_flags.FORMS}", values)
    flags.DEFINE_string("dataset", None, "A known source, of which --data is a copy.", values)
    data_flags.define_keys(values)


def _define_add(values: Flags) -> None:
    _define_with_data(values)
    text = "A folder of photos like those to be recognised, if the enrolled ones are stock photos."
    flags.DEFINE_multi_string("unlabelled", None, text, values)
    text = "The manifest's columns to keep with each product, such as barcode,price."
    flags.DEFINE_list("details", [], text, values)
    text = "Where the photos came from, for catalog remove --origin. Default: --data, as typed."
    flags.DEFINE_string("origin", None, text, values)


def _define_scenes(values: Flags) -> None:
    text = "Gives it a finder for whole photos, fitted to the enrolled boxes if there are any."
    flags.DEFINE_bool("scenes", False, text, values)


def _define_refit(values: Flags) -> None:
    catalog_basics.define(values)
    _define_scenes(values)


def _define_build(values: Flags) -> None:
    _define_add(values)
    _define_scenes(values)
    flags.DEFINE_string("backbone", choices.CATALOGUE_BACKBONE, choices.BACKBONE_HELP, values)
    flags.DEFINE_bool("nocontext", False, "Ignores contexts, such as stock and shop.", values)
    for name, default, text in (
        ("image_size", 224, "The side to which photos are resized."),
        ("fine_tune_epochs", None, "The most passes that tune f and g. Default: 10 with SigLIP."),
        ("shortlist", None, "How many products stage two picks among. Default: 5, 10 or 20."),
        ("seed", 0, "Picks the held-out photos and the initial weights."),
    ):
        flags.DEFINE_integer(name, default, text, flag_values=values)
    flags.DEFINE_enum("head", "auto", ["auto", "linear", "cosine"], "The first stage.", values)
    flags.DEFINE_bool("full_context", False, "Uses full context embeddings.", values)


def _define_evaluate(values: Flags) -> None:
    _define_with_data(values)
    flags.DEFINE_bool(
        "scene", False, "Finds the products itself, and scores its boxes too.", values
    )
    text = "The page of confusions. By default evaluation.html in the catalogue's folder."
    flags.DEFINE_string("report", None, text, values)


def _define_calibrate(values: Flags) -> None:
    _define_with_data(values)
    text = "Calibrates only the items that are found in whole photos, as by predict --scene."
    flags.DEFINE_bool("scene", False, text, values)
    text = "The share of accepted answers that must be right. Default: as last time, or 0.95."
    flags.DEFINE_float("precision", None, text, flag_values=values)
    text = (
        "The share of enrolled products' photos whose choices must hold the truth. Default: as "
        "last time, or the highest up to 0.99 that takes three choices or fewer."
    )
    flags.DEFINE_float("recall", None, text, flag_values=values)
    text = (
        "The share of traffic that is not enrolled, or 0 for a complete range. Default: as last "
        "time, or their share of the photos, or 0.1 if those show none."
    )
    flags.DEFINE_float("strangers", None, text, flag_values=values)


def _define_audit(values: Flags) -> None:
    catalog_basics.define(values)
    text = "The page of findings. By default audit.html in the catalogue's folder."
    flags.DEFINE_string("report", None, text, values)


def _define_review(values: Flags) -> None:
    catalog_basics.define(values)
    require(values, "data", "Unlabelled photos from service: a folder, or a manifest of paths.")
    flags.DEFINE_bool("scene", False, "Reviews the items that it finds in whole photos.", values)
    text = "The page of work. By default review.html in the catalogue's folder."
    flags.DEFINE_string("report", None, text, values)


def _described(values: Flags) -> tuple[ca.Examples | None, dict[str, Any]]:
    """The photos, and a manifest's names and details. A sheet without paths gives only those."""
    from ca_keras.data import reading, sheets, tables

    if values.dataset or Path(values.data or "").suffix.lower() not in reading.SHEET_SUFFIXES:
        if values.details:
            raise InputError("--details names a manifest's columns. Give a CSV file as --data.")
        return data_flags.read(values, values.data), {}
    keys = ("same_classes", "image_key", "label_key")
    notices.unused_flags("a CSV file", **{key: values[key].present for key in keys})
    sheet = sheets.read_sheet(files.existing(values.data, "The data"), ["label", *values.details])
    name = ["name"] if "name" in sheet else []
    if "path" not in sheet and not values.details and (not name or "image" in sheet):
        sheet = sheets.read_sheet(sheet.path, ["path", "label"])  # It may have another heading.
    texts = {
        "details": tables.read_details(sheet, values.details),
        "names": {label: own["name"] for label, own in tables.read_details(sheet, name).items()},
    }
    if "path" in sheet and name:  # A row with a name and no path enrols its product by that name.
        rows = zip(sheet.text("path"), sheet.text("name"), strict=True)
        sheet = sheet.take([bool(path or not words) for path, words in rows])
    if "path" in sheet and sheet.lines:
        return tables.read_manifest(sheet, (), (), None, [*name, *values.details]), texts
    sheet.name_unused(["path", "label", *name, *values.details])
    return None, texts


def _origin(values: Flags) -> str:
    return values.origin or values.dataset or values.data or ""


def _build(values: Flags, _: list[str]) -> Result:
    examples, texts = _described(values)
    if examples is None and not texts["names"]:
        raise InputError(f"{values.data} has no column path, to name the photos. Add it.")
    options = {name: getattr(values, name) for name in _BUILDING}
    return size(
        ca.Catalog.build(examples, values.catalog, **texts, **options, origin=_origin(values))
    )


def _add(values: Flags, _: list[str]) -> Result:
    catalog, has_data = ca.Catalog(values.catalog), values.data or values.dataset or values.details
    examples, texts = _described(values) if has_data else (None, {})
    options = {"skip_unreadable": values.skip_unreadable, "unlabelled": values.unlabelled}
    catalog.add(examples, **texts, **options, origin=_origin(values))
    return size(catalog)


def _refit(values: Flags, _: list[str]) -> Result:
    catalog = ca.Catalog(values.catalog)
    catalog.refit(scenes=values.scenes)
    return size(catalog)


def _calibrate(values: Flags, _: list[str]) -> Result:
    catalog, has_data = ca.Catalog(values.catalog), values.data or values.dataset
    examples = data_flags.read(values, values.data) if has_data else None
    given = "recall", "strangers", "skip_unreadable", "scene"
    options = {name: getattr(values, name) for name in given}
    found = catalog.calibrate(examples, values.precision, **options)
    lines = [catalog_basics.spelled(found, values.scene), *_curve(found)]
    if "scenes" in found:
        lines += [catalog_basics.spelled(found["scenes"], True), *_curve(found["scenes"])]
    return Result(found, lines)


def _curve(calibration: dict[str, Any]) -> list[str]:
    rows = (
        (
            percent(own["precision"]),
            f"{own['coverage']:.1%}" if own["coverage"] else "cannot be shown",
        )
        for own in calibration["curve"]
    )
    return [
        f"  {precision:>9}  {coverage}"
        for precision, coverage in [("precision", "coverage"), *rows]
    ]


def _audit(values: Flags, _: list[str]) -> Result:
    page = values.report or str(Path(values.catalog) / database.AUDIT_PAGE)
    found, lines = ca.Catalog(values.catalog).audit(report=page), []
    for key, title, form in (
        (
            "suspect_photos",
            "photos may be mislabelled",
            "{photo} of {product} is like {looks_like}",
        ),
        ("shared_photos", "pictures belong to several products", "{photo}"),
        ("look_alikes", "pairs of products look alike", "{products[0]} and {products[1]}"),
        ("weak_products", "products need more photos", "{product}: {reason}"),
    ):
        shown = found[key][:_FINDINGS_PRINTED]
        lines.append(f"{len(found[key])} {title}{', worst first:' if shown else '.'}")
        lines += (f"  {form.format(**finding)}" for finding in shown)
    return Result({**found, "report": page}, [*lines, f"Pictures and remedies: {page}"])


def _review(values: Flags, _: list[str]) -> Result:
    from ca_keras.catalog.review import verdict

    page = values.report or str(Path(values.catalog) / database.REVIEW_PAGE)
    files.require_no_input(page, "--report", [values.data], kind=".html")
    found = ca.Catalog(values.catalog).review(values.data, report=page, scene=values.scene)
    lines = [
        "Of {0} photos: {accept} accept, {choose} choose, {retake} retake.".format(
            found["photos"], **found["decisions"]
        ),
        f"{len(found['missing'])} groups may show products that are not enrolled, and "
        f"{len(found['uncertain'])} photos are worth confirming.",
        *verdict(found["drift"]),
        f"Answer them here: {page}",
    ]
    return Result({**found, "report": page}, lines, _DRIFTED if found["drift"]["drifted"] else 0)


def _evaluate(values: Flags, _: list[str]) -> Result:
    from ca_keras.meta.scoring import spell

    catalog = ca.Catalog(values.catalog)
    page = values.report or str(Path(values.catalog) / database.EVALUATION_PAGE)
    files.require_no_input(page, "--report", [values.data], kind=".html")
    examples = data_flags.read(values, values.data)
    options = {"skip_unreadable": values.skip_unreadable, "scene": values.scene}
    found = catalog.evaluate(examples, report=page, **options)
    if values.scene:
        return Result({**found, "report": page}, [*_of_scenes(found), f"Report: {page}"])
    lines = [
        f"accuracy {spell('accuracy', found['accuracy'], found['ci95'])} (95% interval over "
        f"{found['photos']} photos), shortlist recall {found['shortlist_recall']:.1%}",
        f"{found['known']:.1%} of them are called known",
        _accepted(found),
        "{recall:.1%} have their product among the choices, of which there are {mean_choices:.2f} "
        "on average, and {retaken:.1%} are to be taken again".format(**found),
        f"stage one alone {found['first_stage']:.1%}, "
        f"matching on its features {found['baseline_matching']:.1%}",
        f"baselines on raw features: classifier {found['baseline_classifier']:.1%}, "
        f"matching {found['baseline_embeddings']:.1%}",
        f"Report: {page}",
    ]
    return Result({**found, "report": page}, lines)


def _of_scenes(found: dict) -> list[str]:
    precision = found["accepted_precision"]
    seen = found["calibration_scenes"]
    whose = "of the scenes that did not calibrate it " * bool(seen)
    whose = "of these scenes, which calibrated it, " if seen == found["scenes"] else whose
    accepted = f"{found['coverage']:.1%} of the items {whose}are accepted"
    accepted += "" if precision is None else f", and {precision:.1%} of those are right"
    return [
        "{scenes} scenes with {boxes} boxes: {missed} missed, {false} false, {misnamed} misnamed, "
        "AP50 {box_ap50:.3f}".format(**found),
        "rightly named items: precision {precision:.1%}, recall {recall:.1%}".format(**found),
        accepted if found["calibrated"] else "nothing is accepted, since no calibration holds",
    ]


def _accepted(found: dict) -> str:
    if not found["calibrated"]:
        return "nothing is accepted, since no calibration holds"
    precision = "none" if found["precision"] is None else f"{found['precision']:.1%}"
    seen, total = found["calibration_photos"], found["photos"]
    total += found.get("strangers", {}).get("photos", 0)
    whose = f"the {total - seen} photos that did not calibrate it" if seen else "all photos"
    whose = "these photos, which calibrated it," if seen == total else whose
    return f"{found['coverage']:.1%} of {whose} are accepted, and {precision} of those are right"


BUILD = Command(_define_build, _build)
ADD = Command(_define_add, _add)
REFIT = Command(_define_refit, _refit)
CALIBRATE = Command(_define_calibrate, _calibrate)
AUDIT = Command(_define_audit, _audit)
EVALUATE = Command(_define_evaluate, _evaluate)
REVIEW = Command(_define_review, _review)
