"""The one safe write, and the version check that every stored format shares."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from ca_keras.errors import InputError

PathLike = str | os.PathLike[str]
SCRATCH_PREFIX, _LOCK, _MARK = ".writing-", ".ca_keras.lock", ".ca_keras"


@contextlib.contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path that replaces `path`, whole or not at all, when the block ends."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=target.parent) as folder:
        scratch = Path(folder) / target.name
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)


@contextlib.contextmanager
def claimed(folder: Path, *, wait: bool, writes: bool = True) -> Iterator[None]:
    """Makes this process a folder's only writer, and clears what a killed one left half written."""
    if not writes:
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=wait)
    except filelock.Timeout as error:
        raise InputError(f"Another process is writing {folder}. Let it end, or stop it.") from error
    with lock:
        for scratch in folder.glob(SCRATCH_PREFIX + "*"):
            shutil.rmtree(scratch)
        yield


def require_unused(folder: Path, flag: str) -> None:
    """Refuses a place that holds anything but hidden files, or an earlier attempt's beginnings."""
    if folder.is_file() or (any(folder.glob("[!.]*")) and not (folder / _MARK).exists()):
        raise InputError(f"{folder} already holds other files. Choose a new folder for {flag}.")


def write_text(path: PathLike, text: str) -> None:
    """Writes UTF-8 text atomically."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: PathLike, content: object) -> None:
    """Writes JSON atomically."""
    write_text(path, json.dumps(content, indent=1) + "\n")


def read_json(path: PathLike) -> Any:
    """Reads a JSON file that this library wrote."""
    try:
        return json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a backup.") from error


def write_arrays(path: PathLike, arrays: Mapping[str, Any], notes: Mapping[str, Any]) -> None:
    """Writes named arrays and JSON notes as one checksummed `.npz` file, atomically."""
    with atomic(path) as scratch:
        np.savez(scratch, notes=np.frombuffer(json.dumps(notes).encode(), np.uint8), **arrays)


def read_arrays(path: PathLike) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Reads what `write_arrays` wrote. Nothing in the file is run as code."""
    with open(path, "rb") as file:
        try:
            arrays = dict(np.load(file, allow_pickle=False))
            return arrays, json.loads(arrays.pop("notes").tobytes())
        except Exception as error:  # zipfile and NumPy each raise several kinds.
            raise InputError(f"{path} is damaged ({type(error).__name__}).") from error


def require_format(what: str, found: int, newest: int) -> None:
    """Refuses a stored format that only a later release can read."""
    if found > newest:
        raise InputError(
            f"{what} has format version {found}, and this release reads up to {newest}. "
            "Upgrade ca_keras to open it."
        )


def is_same(first: PathLike, second: PathLike) -> bool:
    """Whether two paths lead to one place."""
    return Path(first).resolve() == Path(second).resolve()


def existing(path: PathLike, what: str) -> Path:
    """Returns the path, or says that it is missing."""
    if not Path(path).exists():
        raise InputError(f"{what} {path} does not exist. Check the path.")
    return Path(path)
