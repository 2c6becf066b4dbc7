"""Boxes in a manifest: each names a part of its photo, which is then an input by itself."""

import functools
import re
from collections.abc import Iterable, Sequence

import numpy as np

from ca_keras.data import encoded, transcoding
from ca_keras.data.sheets import Sheet
from ca_keras.errors import InputError, log, some

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SYNONYMS = (_CORNERS, ("x1", "y1", "x2", "y2"), ("left", "top", "right", "bottom"))
_SIZES = [(f"{of}width", f"{of}height") for of in ("image", "img", "original", "")]
# Tools disagree on whether such columns mean a corner or the centre, and a size or a corner.
_OTHER_FORMS = re.compile(
    r"b?box(es)?([xywh]\w*|left|top)?|regionshapeattributes|c[xy]|[xy]c|[xy]cent..|cent..[xy]"
)
_WHOLE_SIDE = {"pixels": np.nan, "fractions": 1, "percent": 100, "thousandths": 1000}
_NAME_THE_UNIT = f"Add a column box_unit with one of {some(_WHOLE_SIDE)}."
# Labelling tools count from 0 or from 1, and round outwards.
_PIXELS_OF_SLACK = 1


def columns(sheet: Sheet) -> list[str]:
    """The sheet's columns that say where its boxes are."""
    corners = _corner_columns(sheet)
    return [*corners, *_first_of(sheet, _SIZES), "box_unit"] if corners else []


def with_boxes(sheet: Sheet, paths: Sequence[str]) -> list[str]:
    """Each row's path with its box. A row whose four cells are empty is the whole photo."""
    inputs, names = list(paths), _corner_columns(sheet)
    typed = list(zip(*map(sheet.text, names), strict=True))
    if not (rows := [row for row, cells in enumerate(typed) if any(cells)]):
        return inputs

    def refuse(wrong: np.ndarray, why: str) -> None:
        for at in np.flatnonzero(wrong)[:1]:
            size = "{:.0f} by {:.0f} pixels".format(*sizes[at]) if sizes[at, 0] > 0 else "any size"
            line, box = sheet.lines[rows[at]], ", ".join(typed[rows[at]])
            raise InputError(f"{sheet.path}, line {line}: the box {box} {why.format(size)}")

    size_of = functools.cache(_size)
    sizes = np.array([size_of(paths[row]) for row in rows], float)
    given = sheet.numbers_or_nan(names)[rows]
    remedy = "Give four plain numbers, or empty all four cells."
    refuse(np.isnan(given).any(axis=1), f"is not four numbers. {remedy}")
    extent = given[:, 2:] - given[:, :2]
    remedy = "xmax and ymax are its right and lower edges, and not its width and height."
    refuse((extent <= 0).any(axis=1), f"is empty. {remedy}")

    drawn_on = _stated_sizes(sheet, rows, extent, sizes)
    scale = sizes / drawn_on
    refuse(
        np.abs(drawn_on * scale[:, ::-1] - sizes).max(axis=1) > 2 * scale.max(axis=1).clip(1),
        "was drawn on a photo of another shape, by the row's width and height: the upright photo "
        "has {}. The tool may have ignored its EXIF rotation. Draw the box on the upright photo, "
        "or rename those columns if they mean something else.",
    )
    units = sheet.text("box_unit") if "box_unit" in sheet else [""] * len(paths)
    unit = np.array([units[row].lower() for row in rows])
    refuse(~np.isin(unit, ["", *_WHOLE_SIDE]), f"has no box_unit out of {some(_WHOLE_SIDE)}.")
    refuse((unit == "") & (given.max(axis=1) < 2), f"seems to be in fractions. {_NAME_THE_UNIT}")
    if (open_ := (unit == "") & (sizes[:, 0] > 0)).any():
        doubt = _doubt(given[open_], drawn_on[open_])
        refuse(open_ & bool(doubt), f"and the others {doubt} {_NAME_THE_UNIT}")
    whole = np.array([[_WHOLE_SIDE[name or "pixels"]] for name in unit])
    if resized := (np.isnan(whole[:, 0]) & (np.abs(scale - 1) > 0).any(axis=1)).sum():
        log.warning("Scaled %d boxes from the width and height in %s.", resized, sheet.path)
    # A photo that cannot be read has no bounds, and is named when it is decoded.
    limits = np.tile(np.nan_to_num(sizes, nan=2**31), 2)
    scale = np.where(whole > 0, limits / whole, np.tile(np.nan_to_num(scale, nan=1), 2))
    corners = given * scale
    slack = _PIXELS_OF_SLACK * np.where(whole > 0, 1, scale.clip(1))
    refuse(
        ((corners < -slack) | (corners > limits + slack)).any(axis=1),
        "leaves the upright photo of {}. Check that x runs to the right and y down, and that the "
        "photo was not turned or resized. Correct the row, or delete it.",
    )
    corners = corners.clip(0, limits).round().astype(int)
    corners[:, 2:] -= corners[:, :2]
    refuse((corners[:, 2:] <= 0).any(axis=1), "is empty, being less than a pixel across.")
    for row, box in zip(rows, corners.tolist(), strict=True):
        inputs[row] = encoded.boxed(paths[row], box)
    return inputs


def _free_columns(sheet: Sheet) -> dict[str, str]:
    """The columns that no flag names, by their letters alone."""
    return {re.sub("[_.]", "", name): name for name in sheet.columns if name not in sheet.required}


def _first_of(sheet: Sheet, forms: Iterable[Sequence[str]]) -> list[str]:
    free = _free_columns(sheet)
    return next(([free[n] for n in form] for form in forms if set(form) <= free.keys()), [])


def _corner_columns(sheet: Sheet) -> list[str]:
    """The four columns of a box, or none. A box in any other form is refused."""
    if found := _first_of(sheet, _SYNONYMS):
        return found
    free = _free_columns(sheet)
    if free.keys() & set(_CORNERS):
        missing = some(corner for corner in _CORNERS if corner not in free)
        raise InputError(f"{sheet.path} has boxes without {missing}. Add the column(s).")
    starts, ends = ("x y", "x0 y0", "x1 y1", "left top"), ("w h", "width height", "x1 y1")
    forms = (f"{start} {end}".split() for start in starts for end in ends if start != end)
    other = [free[name] for name in free if _OTHER_FORMS.fullmatch(name) and name != "box"]
    if other := other or _first_of(sheet, forms):
        raise InputError(
            f"{sheet.path} seems to have boxes as {some(sheet.headings[name] for name in other)}. "
            f"Give their edges as {some(_CORNERS)}, or rename these columns to use whole photos."
        )
    return []


def _stated_sizes(
    sheet: Sheet, rows: list[int], extent: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """The size of the photo that each box was drawn on: the sheet's own, or else the file's."""
    if not (names := _first_of(sheet, _SIZES)):
        return sizes
    stated = sheet.numbers_or_nan(names)[rows]
    is_of_box = (np.abs(stated - extent) <= _PIXELS_OF_SLACK).all(axis=1)
    return np.where(((stated > 0).all(axis=1) & ~is_of_box)[:, None], stated, sizes)


def _doubt(corners: np.ndarray, sizes: np.ndarray) -> str:
    """Why boxes that fit their photos as pixels are likely to mean something else, if they are."""
    if corners.max() <= 100 + _PIXELS_OF_SLACK:
        chance = np.minimum((100 + _PIXELS_OF_SLACK) / sizes, 1).prod()
        if chance < (1 if (corners % 1).any() else 0.2):
            return "seem to be in per cent, since none goes past 100."
    if len(np.unique(corners, axis=0)) >= 8 and (corners[:, 2:] / sizes).max() < 0.55:
        return (
            "all lie in the top left quarter, as if they were in thousandths or were drawn on "
            "smaller copies, whose size the columns width and height can give."
        )
    return ""


def _size(path: str) -> tuple[float, float]:
    try:
        return transcoding.upright_size(encoded.stored(path).data)
    except OSError:
        return np.nan, np.nan
