"""Columns as programs hold them: lists, arrays, tensors and pandas objects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ca_keras.data import held
from ca_keras.data.contexts import as_name, is_unknown
from ca_keras.data.split_names import part_named
from ca_keras.errors import InputError, some

Column = Sequence[Any] | np.ndarray
"""One value per example. A pandas Series or DataFrame, or a tensor, will do too."""
LARGEST = 1e18
"""The square of a larger number may not fit `float32`."""


def as_store(inputs: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    """The inputs as `Examples.store`, and the names of their columns if they are a DataFrame's."""
    if isinstance(inputs, Mapping):
        raise InputError(
            f"The inputs are a dictionary ({some(inputs)}), but a model here takes one array. "
            "Join them into one, with numpy.concatenate or as a DataFrame."
        )
    inputs = [inputs] if held.is_picture(inputs) else inputs
    if not len(inputs):
        raise InputError("There are no examples.")
    if hasattr(inputs, "columns"):
        if text := [name for name, dtype in inputs.dtypes.items() if dtype.kind not in "biuf"]:
            if inputs.shape[1] == 1:
                return as_store(inputs.iloc[:, 0])
            raise InputError(f"The input column(s) {some(text)} are not numbers. Drop them.")
        return finite(inputs, "input"), column_names(inputs)
    values = _plain(inputs)
    if held.are_crops(values):
        for row, image in enumerate(values):
            if not (held.is_picture(image) or np.ndim(image)):
                raise InputError(
                    f"The input of example {row} is no image file. Fill it in or drop it."
                )
        return held.as_files(values), ()
    try:
        array = values if isinstance(values, np.memmap) else np.asarray(values)
    except ValueError as error:
        raise InputError("The inputs differ in shape. Cut or pad them to one.") from error
    if array.dtype != np.uint8:
        array = (_bounded if isinstance(array, np.memmap) else finite)(array, "input")
    return array[:, None] if array.ndim == 1 else held.as_pixels(array), ()


def wrong_shape(wanted: Sequence[int], given: Sequence[int], what: str = "these") -> InputError:
    """The error for inputs that each have another shape than a model takes."""
    remedy = "The first axis must count the examples."
    if len(given) > 1 and sorted(given) == sorted(wanted):
        remedy = "Their axes are swapped: put time first, and the channels last."
    return InputError(
        f"The model takes inputs of shape {tuple(wanted)}, but {what} have {tuple(given)}. {remedy}"
    )


def column_names(values: Any) -> tuple[str, ...]:
    """The names that a DataFrame or a Series gives its columns."""
    names = list(getattr(values, "columns", [getattr(values, "name", None)]))
    is_named = hasattr(values, "iloc") and all(isinstance(name, str) for name in names)
    return tuple(names) if is_named else ()


def by_name(columns: Any, default: str) -> dict[str, Column]:
    """No column, one, or several in a dictionary or DataFrame, as a dictionary."""
    if isinstance(columns, Mapping) or hasattr(columns, "columns"):
        return {str(name): column for name, column in columns.items()}
    return {} if columns is None else {default: columns}


def as_values(column: Any, what: str) -> Column:
    """One plain value per example, from a column that may have the shape `[examples, 1]`."""
    values = _plain(column)
    if np.ndim(values[0]) and np.size(values[0]) != 1:
        raise InputError(
            f"Each {what} must be one name or number, not a row of {np.size(values[0])}. "
            "For one-hot rows, pass their argmax."
        )
    return [np.ravel(value)[0] for value in values] if np.ndim(values[0]) else values


def as_names(column: Any, what: str) -> Column:
    """`as_values`, of which none may be missing."""
    values = as_values(column, what)
    for row in (row for row, value in enumerate(values) if is_unknown(value)):
        raise InputError(f"The {what} of example {row} is missing. Fill it in or drop it.")
    return values


def as_parts(column: Any) -> np.ndarray:
    """Each example's part, from any of its usual spellings."""
    names = [as_name(v) if isinstance(v, bytes) else str(v) for v in as_values(column, "part")]
    parts = {name: part_named(name) for name in dict.fromkeys(names)}
    if unknown := [repr(name) for name, part in parts.items() if not part]:
        raise InputError(f"A split is train, val or test, not {some(unknown)}.")
    return np.array([parts[name] for name in names], str)


def as_times(column: Any) -> np.ndarray:
    """Numbers or dates as `float64`, since `float32` could not tell Unix times apart."""
    values = np.ravel(column)
    if values.dtype.kind not in "iufmM" or len(values) != len(column):
        raise InputError(f"The order must be one number or date per example, not {values.dtype}.")
    for row in np.flatnonzero(~np.isfinite(values)):
        raise InputError(f"The order of example {row} is missing. Fill it in or drop it.")
    return values.astype(np.float64)


def finite(values: Any, what: str) -> np.ndarray:
    """The values as `float32`. One that is no number, or too large to square, is refused."""
    try:
        if hasattr(values, "isna"):
            values = values.to_numpy(np.float32, na_value=np.nan)
        array = np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"Each {what} must be numbers, of one shape ({error}).") from error
    return _bounded(array, what)


def _bounded(array: np.ndarray, what: str) -> np.ndarray:
    if not -LARGEST <= float(array.min(initial=0)) <= float(array.max(initial=0)) <= LARGEST:
        row = np.argwhere(~(np.abs(array) <= np.float32(LARGEST)))[0, 0]
        raise InputError(
            f"The {what} of example {row} is NaN or infinite, or beyond {LARGEST:g}. "
            "Fill it in or drop it."
        )
    return array


def _plain(values: Any) -> Column:
    """A list or an array that is indexed by position, with None for what pandas calls missing."""
    if hasattr(values, "isna"):
        if getattr(getattr(values, "dtype", None), "name", "") == "category":
            is_float = values.dtype.categories.dtype.kind == "f"
            values = values.astype("string") if is_float else values  # Not continuous.
        return values.astype(object).where(values.notna(), None).to_numpy().tolist()
    return values.numpy() if hasattr(values, "numpy") else values
