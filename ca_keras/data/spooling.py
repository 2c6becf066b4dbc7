"""Arrays too large for memory, kept in temporary files that go with the process.

A write to a memory map on a full disk kills the process, so room is always claimed first.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator

import numpy as np

from ca_keras import files
from ca_keras.errors import DiskFullError, InputError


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


@contextlib.contextmanager
def _needing_room() -> Iterator[None]:
    try:
        with files.needing_room(tempfile.gettempdir()):
            yield
    except DiskFullError as error:
        raise DiskFullError(f"{error} Or set TMPDIR to a folder on a larger disk.") from error
