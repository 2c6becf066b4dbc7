"""What a caller gives `predict`, as the arrays and image files that a request holds."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from ca_keras import files
from ca_keras.data import archives, arrays, held, images, limits, notices
from ca_keras.data.encoded import Encoded
from ca_keras.data.examples import Examples, as_model_inputs
from ca_keras.data.reading import SHEET_SUFFIXES, image_paths
from ca_keras.errors import InputError, some
from ca_keras.serving.served import Served

Picture = files.PathLike | bytes | bytearray | memoryview | IO[bytes] | Image.Image | np.ndarray
Inputs = Picture | Sequence[Picture] | Examples
Values = np.ndarray | list[Encoded]


def gathered(
    inputs: Any, model: Served, input_key: str | None
) -> tuple[Sequence[str | int], Values]:
    """What to call each of the `Inputs`, and those as an array or as image files."""
    columns, shape = tuple(model.described["columns"]), model.example_shape
    if isinstance(inputs, Examples):
        examples = inputs.with_columns(columns)
        inputs = examples.files if examples.is_encoded else examples.store[examples.rows]
    if columns and hasattr(inputs, "columns"):  # A DataFrame goes by name, as a table does.
        by_name = {str(name): name for name in inputs.columns}
        if missing := [name for name in columns if name not in by_name]:
            raise InputError(f"The data lacks the input column(s) {some(missing)}. Add them.")
        notices.passed_over([name for name in by_name if name not in columns], "column(s)")
        inputs = inputs[[by_name[name] for name in columns]].to_numpy(float)
    elif hasattr(inputs, "to_numpy"):
        inputs = inputs.to_numpy()
    given: Any = [inputs] if held.is_picture(inputs) else inputs
    given = list(given) if isinstance(given, Iterator) else given
    if len(given) and all(map(archives.is_archive, given)):
        read = [archives.read_inputs(path, shape, input_key) for path in given]
        pairs = zip(given, read, strict=True)
        return [f"{p}:{row}" for p, a in pairs for row in range(len(a))], np.concatenate(read)
    notices.unused_flags("anything but an .npz file", input_key=input_key)
    if len(given) and not held.are_crops(given):
        array = np.asarray(given)
        if array.shape[1:] == shape:
            return range(len(array)), array
        if not model.takes_images or array.ndim not in (2, 3, 4):
            raise arrays.wrong_shape(shape, array.shape[1:])
        is_listed = isinstance(given, list | tuple) and hasattr(given[0], "shape")
        is_batch = is_listed or array.ndim == 4 or (*array.shape[1:], 1) == shape
        given = given if is_batch else [array]
    if not model.takes_images and len(given):
        if not all(isinstance(path, str | os.PathLike) for path in given):
            raise InputError(f"This model takes numbers of shape {shape}, and no pictures.")
        names, rows = zip(*(_table(Path(path), columns) for path in given), strict=True)
        return [name for own in names for name in own], np.concatenate(rows)
    found = [image for item in given for image in _images(item)]
    return [image if isinstance(image, str) else i for i, image in enumerate(found)], found


def batches(
    values: Values, model: Served, size: int, is_split: bool = True
) -> Iterator[tuple[np.ndarray, list[str]]]:
    """Rows for requests, `float32` or image files, each with the reason why it cannot be used.

    A file is sent as it is. Only a box, or a format that no server reads, is made into a PNG.
    Unless `is_split` is false, large files make smaller batches.
    """
    if not isinstance(values, np.ndarray):
        yield from images.batches(values, size, images.BYTES_IN_A_BATCH if is_split else np.inf)
        return
    for rows in (values[start : start + size] for start in range(0, len(values), size)):
        if model.takes_images:
            rows = held.scaled(rows)
            unscaled = np.flatnonzero(np.isnan(rows).any((1, 2, 3))).tolist()
            unfit = dict.fromkeys(unscaled, held.OTHER_SCALE)
        else:
            rows, known = as_model_inputs(rows), limits.Limits.read(model.described)
            unfit = limits.problems(known, rows, model.described["columns"])
        rows[list(unfit)] = np.nan  # Every export calls such a row invalid.
        yield rows, [unfit.get(row, "") for row in range(len(rows))]


def _images(item: Any) -> Sequence[Encoded]:
    return image_paths(item) if isinstance(item, str | os.PathLike) else [held.as_file(item)]


def _table(path: Path, columns: Sequence[str]) -> tuple[list[str], np.ndarray]:
    from ca_keras.data import sheets

    if not columns or path.suffix.lower() not in SHEET_SUFFIXES:
        takes = "CSV tables" if columns else ".npz files"
        raise InputError(f"This model takes {takes}, which {path} is not.")
    sheet = sheets.read_sheet(files.existing(path, "The table"), columns)
    sheet.name_unused(columns)
    return [f"{path}:{line}" for line in sheet.lines], sheet.numbers(columns)
