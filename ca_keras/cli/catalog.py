"""`ca-keras catalog ...`."""

from pathlib import Path

from absl import flags

from ca_keras import files
from ca_keras.catalog.catalog import Catalog
from ca_keras.cli import data_flags
from ca_keras.cli.command import Command, Flags, Result, require
from ca_keras.errors import InputError
from ca_keras.meta.scoring import spell
from ca_keras.networks import backbones

_BUILDING = (
    "backbone",
    "image_size",
    "fine_tune_epochs",
    "head",
    "shortlist",
    "full_context",
    "seed",
    "nocontext",
)


def _define(values: Flags) -> None:
    require(values, "catalog", "The catalogue's folder.")


def _define_with_data(values: Flags) -> None:
    _define(values)
    flags.DEFINE_string("data", None, f"Labelled photos. {data_flags.FORMS}", values)
    flags.DEFINE_string("dataset", None, "A known source, of which --data is a copy.", values)
    data_flags.define_keys(values)


def _define_add(values: Flags) -> None:
    _define_with_data(values)
    text = "A folder of photos like those to be recognised, if the enrolled ones are stock photos."
    flags.DEFINE_multi_string("unlabelled", None, text, values)


def _define_build(values: Flags) -> None:
    _define_add(values)
    flags.DEFINE_string("backbone", backbones.FOR_CATALOGUES, backbones.HELP, values)
    flags.DEFINE_bool("nocontext", False, "Ignores contexts, such as stock and shop.", values)
    for name, default, text in (
        ("image_size", 224, "The side to which photos are resized."),
        ("fine_tune_epochs", 0, "Passes over the data-rich products that train the backbone."),
        ("shortlist", 5, "How many products the Matching Network picks among."),
        ("seed", 0, "Picks the held-out photos and the initial weights."),
    ):
        flags.DEFINE_integer(name, default, text, flag_values=values)
    flags.DEFINE_enum("head", "linear", ["linear", "cosine"], "The first stage.", values)
    flags.DEFINE_bool("full_context", False, "Uses full context embeddings.", values)


def _define_remove(values: Flags) -> None:
    _define(values)
    text = "A photo to remove: its file, or its name in `catalog list --photos`."
    flags.DEFINE_multi_string("photo", [], text, values)
    text = "Whose --photo to remove, if it is enrolled for several products."
    flags.DEFINE_string("product", None, text, values)


def _define_list(values: Flags) -> None:
    _define(values)
    flags.DEFINE_bool("photos", False, "Lists each product's photos too.", values)


def _define_evaluate(values: Flags) -> None:
    _define_with_data(values)
    text = "The page of confusions. By default evaluation.html in the catalogue's folder."
    flags.DEFINE_string("report", None, text, values)


def _size(catalog: Catalog) -> Result:
    counts = catalog.products()
    data = {"products": len(counts), "photos": sum(counts.values())}
    return Result(data, [f"{catalog.path} has {len(counts)} products and {data['photos']} photos."])


def _build(values: Flags, _: list[str]) -> Result:
    options = {
        name: getattr(values, name) for name in (*_BUILDING, "skip_unreadable", "unlabelled")
    }
    return _size(Catalog.build(data_flags.read(values, values.data), values.catalog, **options))


def _add(values: Flags, _: list[str]) -> Result:
    catalog = Catalog(values.catalog)
    examples = data_flags.read(values, values.data) if values.data or values.dataset else None
    catalog.add(examples, skip_unreadable=values.skip_unreadable, unlabelled=values.unlabelled)
    return _size(catalog)


def _remove(values: Flags, names: list[str]) -> Result:
    if not names and not values.photo:
        raise InputError("Name the products to remove, or give --photo.")
    catalog = Catalog(values.catalog)
    catalog.remove(*names, photos=values.photo, product=values.product)
    return _size(catalog)


def _refit(values: Flags, _: list[str]) -> Result:
    catalog = Catalog(values.catalog)
    catalog.refit()
    return _size(catalog)


def _list(values: Flags, _: list[str]) -> Result:
    catalog = Catalog(values.catalog)
    counts, size = catalog.products(), _size(catalog)
    photos = {name: catalog.photos(name) for name in counts if values.photos}
    lines = [
        "\n  ".join([f"{name} ({count})", *photos.get(name, ())]) for name, count in counts.items()
    ]
    data = {**size.data, "names": list(counts), "photo_counts": counts, "photo_names": photos}
    return Result(data, [*lines, *size.lines])


def _evaluate(values: Flags, _: list[str]) -> Result:
    catalog = Catalog(values.catalog)
    page = values.report or str(Path(values.catalog) / "evaluation.html")
    files.require_no_input(page, "--report", [values.data], kind=".html")
    examples = data_flags.read(values, values.data)
    found = catalog.evaluate(examples, report=page, skip_unreadable=values.skip_unreadable)
    lines = [
        f"accuracy {spell('accuracy', found['accuracy'], found['ci95'])} (95% interval over "
        f"{found['photos']} photos), shortlist recall {found['shortlist_recall']:.1%}",
        f"{found['known']:.1%} of them are called known",
        f"stage one alone {found['first_stage']:.1%}, "
        f"matching on its features {found['baseline_matching']:.1%}",
        f"baselines on raw features: classifier {found['baseline_classifier']:.1%}, "
        f"matching {found['baseline_embeddings']:.1%}",
        f"Report: {page}",
    ]
    return Result({**found, "report": page}, lines)


BUILD = Command(_define_build, _build)
ADD = Command(_define_add, _add)
REMOVE = Command(_define_remove, _remove, "NAME...")
REFIT = Command(_define, _refit)
LIST = Command(_define_list, _list)
EVALUATE = Command(_define_evaluate, _evaluate)
