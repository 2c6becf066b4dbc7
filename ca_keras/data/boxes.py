"""Boxes in a manifest: each names a part of its photo, which is then an input by itself."""

import functools
from collections.abc import Sequence

import numpy as np

from ca_keras.data import images, transcoding
from ca_keras.data.sheets import Sheet
from ca_keras.errors import InputError, some

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# Labelling tools count from 0 or from 1, and round outwards.
_PIXELS_OF_SLACK = 1


def columns(sheet: Sheet) -> list[str]:
    """The sheet's four columns of a box, or none."""
    found = {name.replace("_", ""): name for name in sheet.columns}
    missing = [corner for corner in _CORNERS if corner not in found]
    if 0 < len(missing) < len(_CORNERS):
        raise InputError(f"{sheet.path} has boxes without {some(missing)}. Add the column(s).")
    return [] if missing else [found[corner] for corner in _CORNERS]


def with_boxes(sheet: Sheet, paths: Sequence[str]) -> list[str]:
    """Each row's path with its box. A row whose four cells are empty is the whole photo."""
    if not (names := columns(sheet)):
        return list(paths)
    typed = zip(*map(sheet.text, names), strict=True)
    size_of = functools.cache(_size)
    inputs = []
    rows = zip(sheet.lines, paths, typed, sheet.numbers_or_nan(names), strict=True)
    for line, path, cells, corners in rows:
        where = f"{sheet.path}, line {line}: the box {', '.join(cells)}"
        inputs.append(
            images.boxed(path, _box(corners, size_of(path), where)) if any(cells) else path
        )
    return inputs


def _box(corners: np.ndarray, size: tuple[float, float], where: str) -> transcoding.Box:
    if np.isnan(corners).any():
        raise InputError(f"{where} is not four numbers. Correct it, or empty all four cells.")
    if corners.max() <= 1 and corners.any():
        raise InputError(f"{where} is in fractions of the photo. Give it in pixels.")
    limits = np.tile(size, 2)
    if corners.min() < -_PIXELS_OF_SLACK or (corners > limits + _PIXELS_OF_SLACK).any():
        of = f" of {size[0]} by {size[1]} pixels" if np.isfinite(size[0]) else ""
        raise InputError(f"{where} leaves the upright photo{of}. Correct it, or delete the row.")
    left, top, right, bottom = map(round, corners.clip(0, limits).tolist())
    if right <= left or bottom <= top:
        raise InputError(f"{where} is empty. Make xmax more than xmin, and ymax more than ymin.")
    return left, top, right - left, bottom - top


def _size(path: str) -> tuple[float, float]:
    """The upright photo's. One that cannot be read has no bounds, and is named when decoded."""
    try:
        return transcoding.upright_size(images.identity(path))
    except OSError:
        return np.inf, np.inf
