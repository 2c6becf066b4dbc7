"""NumPy's `.npz` files: named arrays that have one row for each example. Nothing is unpickled."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ca_keras import files
from ca_keras.data import notices
from ca_keras.data.arrays import wrong_shape
from ca_keras.data.examples import Examples, as_model_inputs
from ca_keras.errors import InputError, log, some

_NUMBERS = "biuf"
# An array of one of these names gives the order, if no other is named.
_ORDERS = "order", "time", "timestamp", "segment"


def is_archive(path: object) -> bool:
    """Whether this is the path of an `.npz` file, by its name."""
    return isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".npz"


def read_archive(
    path: Path,
    *,
    input_key: str | None,
    label_key: str,
    targets: Sequence[str],
    contexts: Sequence[str],
    condition: str | None,
    order: str | None,
) -> Examples:
    """The examples in the named arrays. With `targets`, the first context names the tasks."""
    with _opened(path) as archive:
        contexts = contexts or ["context"] * ("context" in archive.names)
        answers = {name: archive.get(name, "--target") for name in targets}
        labels = None if targets else archive.names_in(label_key, "--label_key, or --target")
        named = {name: archive.get(name, "--context") for name in contexts}
        for name in contexts[:1]:
            named[name] = archive.names_in(name, "--context")
        order = order or archive.first_column(_ORDERS)
        optional = {
            "conditions": archive.names_in(condition, "--condition") if condition else None,
            "order": archive.get(order, "--order") if order else None,
            "parts": archive.get("split", "") if "split" in archive.names else None,
        }
        input_key = input_key or archive.only_inputs()
        inputs = archive.inputs(input_key)
        for name, count in archive.used.items():
            if count != len(inputs):
                raise InputError(
                    f"In {path}, {input_key} has {len(inputs)} rows but {name} has {count}. Every "
                    "array needs one row for each example, along its first axis."
                )
        archive.name_unused("--context, --order and --condition name further arrays.")
    examples = Examples.from_arrays(
        inputs,
        next(iter(named.values()), None) if targets else labels,
        targets=np.column_stack(list(answers.values())) if targets else None,
        contexts=named,
        **optional,
    )
    keys = {"input_key": input_key, "label_key": None if targets else label_key, "order": order}
    keys |= {"context": next(iter(contexts), None), "condition": condition}
    found = {flag: name for flag, name in keys.items() if name}
    return dataclasses.replace(examples, target_names=tuple(targets), keys=found)


def read_inputs(path: files.PathLike, shape: Sequence[int], key: str | None = None) -> np.ndarray:
    """The array to predict for: the named one, or else the only one whose rows have this shape."""
    with _opened(files.existing(path, "The data")) as archive:
        inputs = archive.inputs(key or archive.only_inputs(tuple(shape)))
        archive.name_unused()
    inputs = inputs[:, None] if inputs.ndim == 1 else inputs
    if inputs.shape[1:] != tuple(shape):
        raise wrong_shape(shape, inputs.shape[1:], f"those in {path}")
    return as_model_inputs(inputs)


def keys_in(path: files.PathLike, keys: Mapping[str, str]) -> dict[str, str]:
    """Those of `Examples.keys` that name an array of this file too."""
    with _opened(files.existing(path, "The data")) as archive:
        return {flag: name for flag, name in keys.items() if name in archive.names}


class _Archive:
    """Reads arrays by name, and notes the length of each that was `used`."""

    def __init__(self, path: Path, arrays: Any) -> None:
        self.path, self._arrays, self.names = path, arrays, list(arrays.files)
        self.used: dict[str, int] = {}

    def get(self, name: str, flag: str) -> np.ndarray:
        if name not in self.names:
            raise InputError(
                f"{self.path} has no array {name!r}. It has {some(self.names, 12) or 'none'}. "
                f"Name the right one with {flag}."
            )
        array = self._loaded(name)
        if array is None:
            raise InputError(
                f"The array {name} of {self.path} holds Python objects, which are never loaded "
                "since that could run code. Save names with astype(str), and cut or pad sequences "
                "to one length."
            )
        if not array.ndim:
            raise InputError(f"In {self.path}, {name} is one value, not one for each example.")
        self.used[name] = len(array)
        return array

    def names_in(self, name: str, flag: str) -> np.ndarray:
        """An array of names. MATLAB and pandas save those that are whole numbers as floats."""
        array = self.get(name, flag)
        if array.dtype.kind != "f" or (array[np.isfinite(array)] % 1).any():
            return array
        known = np.isfinite(array)
        return np.where(known, np.where(known, array, 0).astype(np.int64).astype(object), None)  # type: ignore[call-overload]

    def inputs(self, name: str) -> np.ndarray:
        array = self.get(name, "--input_key")
        if array.dtype.kind not in _NUMBERS:
            raise InputError(
                f"The inputs must be real numbers, but {name} in {self.path} is {array.dtype}. "
                "Name another array with --input_key, or convert it."
            )
        return array

    def only_inputs(self, shape: tuple[int, ...] | None = None) -> str:
        """The name of the one unused array that could be the inputs."""
        found = {name: self._loaded(name) for name in self.names if name not in self.used}
        shapes = {name: a.shape[1:] for name, a in found.items() if a is not None and a.ndim > 1}
        fitting = [name for name in shapes if shapes[name] == shape] or list(shapes)
        fitting = fitting or [name for name, array in found.items() if array is None]
        if len(fitting) != 1:
            raise InputError(
                f"{self.path} has the arrays {some(self.names, 12) or 'none'}. Name the one that "
                "holds the inputs with --input_key."
            )
        return fitting[0]

    def first_column(self, names: Sequence[str]) -> str | None:
        """The first of these that is unused, and has a number or date for each example."""
        shape = (next(iter(self.used.values())),)
        for name in names:
            array = self._loaded(name) if name in self.names and name not in self.used else None
            if array is not None and array.shape == shape and array.dtype.kind in "iufMm":
                log.info("The array %s gives the examples' order in time.", name)
                return name
        return None

    def name_unused(self, remedy: str = "") -> None:
        unused = [name for name in self.names if name not in self.used]
        notices.passed_over(unused, f"array(s) of {self.path}", remedy)

    def _loaded(self, name: str) -> np.ndarray | None:
        """None for an array that only unpickling could give."""
        try:
            return np.asarray(self._arrays[name])
        except MemoryError as error:
            raise InputError(f"The array {name} of {self.path} does not fit in memory.") from error
        except Exception as error:  # zipfile, zlib and NumPy each raise several kinds.
            if "allow_pickle" in str(error) and "Object arrays" in str(error):
                return None
            raise InputError(f"{self.path} is damaged at {name}. Save it again.") from error


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[_Archive]:
    with path.open("rb") as file:
        try:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
        except Exception as error:
            raise InputError(
                f"{path} is not a whole .npz file. Write it with numpy.savez."
            ) from error
        yield _Archive(path, arrays)
