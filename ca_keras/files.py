"""The one safe write, and the checks that every stored format shares."""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import filelock
import msgspec
import numpy as np

from ca_keras.errors import DiskFullError, InputError, UnwritableError

PathLike = str | os.PathLike[str]
Record = TypeVar("Record")
SCRATCH_PREFIX, _LOCK, _OWN_FOLDER_MARK = ".writing-", ".ca_keras.lock", ".ca_keras"
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_DENIED = errno.EROFS, errno.EACCES, errno.EPERM


@contextlib.contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path that replaces `path`, whole or not at all, when the block ends."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder. Name a file to write.")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=target.parent) as folder:
            scratch = Path(folder) / target.name
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(target)


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Gives the true cause if the block cannot write `path`: no room, or no right to."""
    with needing_room(path), _explaining(path, _DENIED, unwritable):
        yield


def needing_room(path: PathLike) -> contextlib.AbstractContextManager[None]:
    """Names the disk that holds `path` if the block runs out of room."""
    return _explaining(path, _NO_ROOM, disk_full)


@contextlib.contextmanager
def _explaining(
    path: PathLike, codes: Iterable[int], explain: Callable[[PathLike, int], InputError]
) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # TensorFlow and h5py have errors of their own, which quote the system's words.
        code = next((code for code in codes if os.strerror(code) in str(error)), None)
        if code is None:
            raise
        raise explain(path, code) from error


def unwritable(path: PathLike, code: int = errno.EACCES) -> UnwritableError:
    """The error for a path on a read-only disk, or one that this user may not write."""
    cause = "its disk is read-only" if code == errno.EROFS else "you lack the permission"
    return UnwritableError(f"{path} cannot be written: {cause}. Change that, or use another place.")


def disk_full(path: PathLike, code: int = errno.ENOSPC) -> DiskFullError:
    """The error for a path on whose disk there is no room."""
    place = Path(path).resolve()
    disk = next(folder for folder in (place, *place.parents) if os.path.ismount(folder))
    error = DiskFullError(
        f"The disk at {disk} has no room for {path} ({os.strerror(code)}). "
        "Free some space there, and run the same command again."
    )
    error.errno = code
    return error


@contextlib.contextmanager
def claimed(folder: Path, *, wait: bool, writes: bool = True) -> Iterator[None]:
    """Makes this process a folder's only writer, and clears what a killed one left half written."""
    if not writes:
        yield
        return
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _OWN_FOLDER_MARK).touch()
        try:
            lock = filelock.FileLock(folder / _LOCK).acquire(blocking=wait)
        except filelock.Timeout as error:
            busy = f"Another process is writing {folder}. Let it end, or stop it."
            raise InputError(busy) from error
    with lock:
        for scratch in folder.glob(SCRATCH_PREFIX + "*"):
            shutil.rmtree(scratch)
        yield


def require_unused(folder: Path, flag: str, beginnings: Iterable[str] = ("*",)) -> None:
    """Refuses a place that holds anything but hidden files, or an earlier attempt's beginnings.

    `beginnings` are patterns of the names that such an attempt may have written.
    """
    others = set(folder.glob("[!.]*"))
    if (folder / _OWN_FOLDER_MARK).exists():
        others -= {path for pattern in beginnings for path in folder.glob(pattern)}
    if folder.is_file() or others:
        raise InputError(f"{folder} already holds other files. Choose a new folder for {flag}.")


def require_no_input(
    output: PathLike, flag: str, inputs: Iterable[object], *, kind: str | None = None
) -> None:
    """Refuses an output that would replace an input, under any of its names.

    Args:
        output: What is about to be written.
        flag: What the user named it with.
        inputs: Files and folders that are read. What is not a path is passed over.
        kind: The suffix of an earlier output, which may be replaced inside an input's folder.
    """
    target = Path(output)
    if not target.exists():
        return
    above = {*target.resolve().parents, *(target.parent.resolve() / target.name).parents}
    for source in inputs:
        if not isinstance(source, str | os.PathLike):
            continue
        if os.path.exists(source) and target.samefile(source):
            raise InputError(f"{output} is the input {source}. Give {flag} another name.")
        if target.is_file() and target.suffix != kind and Path(source).resolve() in above:
            raise InputError(f"{output} is part of the input {source}. Give {flag} another name.")


def write_text(path: PathLike, text: str) -> None:
    """Writes UTF-8 text atomically."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: PathLike, content: object) -> None:
    """Writes JSON atomically."""
    write_text(path, json.dumps(content, indent=1) + "\n")


def read_json(path: PathLike, remedy: str = "Restore it from a backup.") -> Any:
    """Reads a JSON file that this library wrote."""
    try:
        return json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). {remedy}") from error


def as_record(
    content: Any, kind: type[Record], source: PathLike, remedy: str, newest: int | None = None
) -> Record:
    """Stored JSON as a dataclass or `TypedDict`, whose annotations it must meet.

    Given the `newest` format version that this release reads, a later one is refused first.
    """
    version = content.get("format_version") if isinstance(content, dict) else None
    if newest and isinstance(version, int):
        require_format(str(source), version, newest)
    try:
        return msgspec.convert(content, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{source} is damaged ({error}). {remedy}".strip()) from error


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


def digest(path: PathLike) -> str:
    """Stands for a file's content."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def existing(path: PathLike, what: str) -> Path:
    """Returns the path, or says that it is missing."""
    if not Path(path).exists():
        raise InputError(f"{what} {path} does not exist. Check the path.")
    return Path(path)


def cache_folder() -> Path:
    """Where all is kept that can be made again."""
    return Path(os.environ.get("CA_KERAS_CACHE") or Path.home() / ".cache" / "ca_keras")
