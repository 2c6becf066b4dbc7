"""`ca-keras catalog ...`. The commands written here need no TensorFlow, so they start at once."""

from absl import flags

import ca_keras as ca
from ca_keras.catalog.editor import Editor
from ca_keras.cli import catalog_basics
from ca_keras.cli.catalog_basics import size
from ca_keras.cli.command import Command, Flags, Result
from ca_keras.errors import InputError


def _define_photos(values: Flags) -> None:
    catalog_basics.define(values)
    text = "A photo: its file, or its name in `catalog list --photos`."
    flags.DEFINE_multi_string("photo", [], text, values)
    text = "Whose --photo is meant, if it is enrolled for several products."
    flags.DEFINE_multi_string("product", None, text, values)


def _define_remove(values: Flags) -> None:
    _define_photos(values)
    text = "Erases them for good, also from the history and the feature cache. It cannot be undone."
    flags.DEFINE_bool("erase", False, text, values)
    flags.DEFINE_string("origin", None, "Takes back the photos from this origin.", values)
    text = "Takes back the photos that were enrolled on this day, such as 2026-03-31."
    flags.DEFINE_string("date", None, text, values)


def _define_rename(values: Flags) -> None:
    catalog_basics.define(values)
    flags.DEFINE_bool("merge", False, "Joins OLD to NEW, which is a product already.", values)


def _define_list(values: Flags) -> None:
    catalog_basics.define(values)
    flags.DEFINE_bool("photos", False, "Lists each product's photos too.", values)


def _remove(values: Flags, names: list[str]) -> Result:
    catalog = Editor(values.catalog)
    if values.origin is not None or values.date is not None:
        if names or values.photo or values.product or values.erase:
            raise InputError("--origin and --date go with no product, --photo or --erase.")
        count, after = catalog.take_back(origin=values.origin, date=values.date), size(catalog)
        return Result(
            {**after.data, "removed": count}, [f"Removed {count} photo(s).", *after.lines]
        )
    if not names and not values.photo:
        raise InputError("Name the products to remove, or give --photo, --origin or --date.")
    if values.erase:
        if values.product:
            raise InputError(
                "--erase takes a photo from all products that have it. Drop --product."
            )
        count, after = ca.Catalog(values.catalog).erase(*names, photos=values.photo), size(catalog)
        line = f"Erased {count} photo(s). Export again, and delete the versions that hold them."
        return Result({**after.data, "erased": count}, [line, *after.lines])
    catalog.remove(*names, photos=values.photo, product=values.product)
    return size(catalog)


def _rename(values: Flags, names: list[str]) -> Result:
    if len(names) != 2:
        raise InputError("Give two names, OLD and NEW. Put quotes around a name with spaces.")
    catalog = Editor(values.catalog)
    catalog.rename(*names, merge=values.merge)
    return size(catalog)


def _move(values: Flags, names: list[str]) -> Result:
    if len(names) != 1:
        raise InputError("Name one product to move to. Put quotes around a name with spaces.")
    catalog = Editor(values.catalog)
    catalog.move(values.photo, names[0], product=values.product)
    return size(catalog)


def _undo(values: Flags, _: list[str]) -> Result:
    catalog = Editor(values.catalog)
    edit, after = catalog.undo(), size(catalog)
    return Result({**after.data, "undone": edit}, [f"Took back: {edit}.", *after.lines])


def _list(values: Flags, _: list[str]) -> Result:
    catalog = Editor(values.catalog)
    counts, details, whole = catalog.products(), catalog.details(), size(catalog)
    photos = catalog.all_photos() if values.photos else {}
    words, lines = catalog.names(), []
    for name, count in counts.items():
        entries = f", {words[name]}" if name in words else ""
        entries += "".join(f", {key}: {value}" for key, value in details.get(name, {}).items())
        lines.append("\n  ".join([f"{name} ({count}){entries}", *photos.get(name, ())]))
    origins = catalog.origins()
    lines += (
        "{photos} photo(s) of {date} from {origin!r}".format(**own)
        for own in origins
        if own["date"]
    )
    calibration, of_scenes = catalog.calibration(), catalog.calibration(scene=True)
    last = [catalog_basics.spelled(of_scenes, True)] if of_scenes else []
    data = {**whole.data, "names": list(counts), "photo_counts": counts, "photo_names": photos}
    return Result(
        {
            **data,
            "product_names": words,
            "details": details,
            "origins": origins,
            "calibration": calibration,
            "scene_calibration": of_scenes,
            "weights": catalog.weights(),
        },
        [*lines, *whole.lines, catalog_basics.spelled(calibration), *last],
    )


REMOVE = Command(_define_remove, _remove, "NAME...")
RENAME = Command(_define_rename, _rename, "OLD NEW")
MOVE = Command(_define_photos, _move, "PRODUCT")
UNDO = Command(catalog_basics.define, _undo)
LIST = Command(_define_list, _list)
