"""Arrays and image files too large for memory, kept in temporary files that go with the process.

A write to a memory map on a full disk kills the process, so room is always claimed first.
"""

import contextlib
import itertools
import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from ca_keras import files
from ca_keras.errors import DiskFullError, InputError


class Spool:
    """Takes any number of files' contents in turn, and gives back a stand-in for each."""

    def __init__(self) -> None:
        with _needing_room():
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, content: bytes) -> "Spooled":
        """Writes the content to disk."""
        start, rest = self._file.tell(), memoryview(content)
        with _needing_room():
            while rest:
                rest = rest[self._file.write(rest) :]
        return Spooled(self, start, len(content))

    def read(self, start: int, size: int) -> bytes:
        """Uses no memory map, whose pages would count as the process's own, and no position."""
        return os.pread(self._file.fileno(), size, start)


class Spooled:
    """Content in a `Spool`, which `bytes` reads. It compares and pickles as that content."""

    __slots__ = ("_size", "_spool", "_start")

    def __init__(self, spool: Spool, start: int, size: int) -> None:
        self._spool, self._start, self._size = spool, start, size

    def __bytes__(self) -> bytes:
        return self._spool.read(self._start, self._size)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, bytes | Spooled) and bytes(self) == bytes(other)

    def __hash__(self) -> int:
        return hash(bytes(self))

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return bytes, (bytes(self),)


def mapped_zeros(shape: tuple[int, ...], dtype: type | np.dtype) -> np.ndarray:
    """Zeros that are paged in and out as needed."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    with _needing_room(), tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        else:
            file.writelines(bytes(2**20) for _ in range(0, size, 2**20))
        return np.memmap(file, dtype, "r+", shape=shape)


def spooled(arrays: Iterator[np.ndarray]) -> np.ndarray:
    """Stacks at least one array, and any number more of its shape, on disk."""
    first = next(arrays)
    with _needing_room(), tempfile.TemporaryFile() as file:
        file.write(first.tobytes())
        for array in arrays:
            if array.shape != first.shape:
                raise InputError(
                    f"The inputs differ in shape: {first.shape} and {array.shape}. "
                    "Resize them, or pass image files."
                )
            file.write(array.tobytes())
        file.flush()
        return np.memmap(file, first.dtype, "r").reshape(-1, *first.shape)


def as_column(values: Iterator[Any]) -> list[Spooled] | np.ndarray:
    """A data set's inputs on disk: image files, `uint8` pixels, or other numbers as `float32`."""
    if (first := next(values, None)) is None:
        raise InputError("There are no examples.")
    values = itertools.chain([first], values)
    if isinstance(first, bytes):
        return list(map(Spool().add, values))
    arrays = map(np.atleast_1d, values)
    return spooled(a if a.dtype == np.uint8 else a.astype(np.float32) for a in arrays)


@contextlib.contextmanager
def _needing_room() -> Iterator[None]:
    try:
        with files.writing(tempfile.gettempdir()):
            yield
    except DiskFullError as error:
        raise DiskFullError(f"{error} Or set TMPDIR to a folder on a larger disk.") from error
