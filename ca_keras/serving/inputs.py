"""What a caller gives `predict`, as the arrays and image files that a request holds."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ca_keras import files
from ca_keras.data import archives, encoded, folders, images, notices
from ca_keras.data.encoded import Encoded
from ca_keras.data.examples import Examples, as_model_inputs
from ca_keras.data.reading import SHEET_SUFFIXES
from ca_keras.errors import InputError, some
from ca_keras.serving.served import Served

Inputs = files.PathLike | bytes | Sequence[files.PathLike | bytes] | np.ndarray | Examples
Values = np.ndarray | list[Encoded]
_BYTES_IN_A_BATCH = 2**25


def gathered(
    inputs: Any, model: Served, input_key: str | None
) -> tuple[Sequence[str | int], Values]:
    """What to call each of the `Inputs`, and those as an array or as image files."""
    columns = tuple(model.described["columns"])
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
    given: Any = [inputs] if isinstance(inputs, str | bytes | os.PathLike) else inputs
    if len(given) and all(map(archives.is_archive, given)):
        arrays = [archives.read_inputs(path, model.example_shape, input_key) for path in given]
        pairs = zip(given, arrays, strict=True)
        return [f"{p}:{row}" for p, a in pairs for row in range(len(a))], np.concatenate(arrays)
    notices.unused_flags("anything but an .npz file", input_key=input_key)
    if len(given) and not encoded.is_file(given[0]):
        array = np.asarray(given)
        if array.shape[1:] != model.example_shape:
            raise InputError(
                f"The model takes a batch of shape (n, {str(model.example_shape)[1:]}, "
                f"but got {array.shape}."
            )
        return range(len(array)), array
    if not model.takes_images and len(given):
        tables = [_table(Path(path), columns) for path in given]
        return [name for names, _ in tables for name in names], np.concatenate(
            [t for _, t in tables]
        )
    found = [image for item in given for image in _images(item)]
    return [image if isinstance(image, str) else i for i, image in enumerate(found)], found


def batches(
    values: Values, size: int, is_split: bool = True
) -> Iterator[tuple[np.ndarray, list[str]]]:
    """Rows for requests, `float32` or image files, each with the reason why it cannot be opened.

    A file is sent as it is. Only a box, or a format that no server reads, is made into a PNG.
    Unless `is_split` is false, large files make smaller batches.
    """
    if isinstance(values, np.ndarray):
        for rows in (values[start : start + size] for start in range(0, len(values), size)):
            yield as_model_inputs(rows), [""] * len(rows)
        return
    contents, errors = [], []
    for count, image in enumerate(values, 1):
        try:
            content, error = images.content(image), ""
        except OSError as failure:
            content, error = b"", failure.strerror or str(failure)
        contents.append(content)
        errors.append(error)
        is_large = is_split and sum(map(len, contents)) > _BYTES_IN_A_BATCH
        if is_large or len(contents) == size or count == len(values):
            yield np.array(contents, object), errors
            contents, errors = [], []


def as_files(rows: np.ndarray) -> np.ndarray:
    """A batch for a signature that takes only files. Pixels become PNGs, or empty if not finite."""
    if rows.dtype == object:
        return rows
    found = np.full(len(rows), b"", object)
    for row in np.flatnonzero(np.isfinite(rows).all(axis=(1, 2, 3))):
        pixels = np.rint(255 * rows[row].clip(0, 1)).astype(np.uint8)
        found[row] = tf.io.encode_png(pixels, compression=0).numpy()
    return found


def _images(item: files.PathLike | Encoded) -> Sequence[Encoded]:
    if not isinstance(item, str | os.PathLike):
        return [item]
    if os.path.isdir(item):
        if found := [str(path) for path in folders.image_files(Path(item))]:
            return found
        raise InputError(f"There are no images in {item}.")
    if Path(item).suffix.lower() in SHEET_SUFFIXES:
        from ca_keras.data import boxes, sheets, tables  # Only now: they may be slow to import.

        sheet = sheets.read_sheet(files.existing(item, "The manifest"), ["path"])
        sheet.name_unused(["path", *boxes.columns(sheet)])
        return tables.listed_files(sheet)
    return [str(item)]


def _table(path: Path, columns: Sequence[str]) -> tuple[list[str], np.ndarray]:
    if not columns or path.suffix.lower() not in SHEET_SUFFIXES:
        takes = "CSV tables" if columns else ".npz files"
        raise InputError(f"This model takes {takes}, which {path} is not.")
    from ca_keras.data import sheets

    sheet = sheets.read_sheet(files.existing(path, "The table"), columns)
    sheet.name_unused(columns)
    return [f"{path}:{line}" for line in sheet.lines], sheet.numbers(columns)
