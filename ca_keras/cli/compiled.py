"""Keeping XLA's compiled programs between commands. They are machine code, so they stay private."""

import contextlib
import hashlib
import importlib.metadata
import os
import re
import shutil
from pathlib import Path

from google.protobuf import empty_pb2
from google.protobuf.message import DecodeError

from ca_keras import files

_FLAGS, _FLAG = "TF_XLA_FLAGS", "--tf_xla_persistent_cache_directory"
_MOST_BYTES = 2**28


def keep_programs() -> None:
    """Gives XLA a folder for this processor and TensorFlow, unless it has one or none is safe."""
    if _FLAG not in (given := os.environ.get(_FLAGS, "")):
        with contextlib.suppress(OSError):
            if folder := _folder():
                os.environ[_FLAGS] = f'{given} {_FLAG}="{folder}"'.strip()


def _folder() -> Path | None:
    root = files.cache_folder().absolute() / f"programs-{os.getuid()}"
    root.parent.mkdir(0o700, parents=True, exist_ok=True)
    root.mkdir(0o700, exist_ok=True)
    status = root.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077 or re.search(r'["\\]', str(root)):
        return None
    _trim(root)
    (folder := root / _key()).mkdir(exist_ok=True)
    # XLA would end the training if it could not write a program.
    has_room = os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > _MOST_BYTES
    return folder if has_room else None


def _key() -> str:
    processor = re.findall(
        r"(?m)^(?:model name|flags|Features).*", Path("/proc/cpuinfo").read_text()
    )
    names = "tensorflow", "tensorflow-cpu"
    versions = [own.version for n in names for own in importlib.metadata.distributions(name=n)]
    driver = Path("/proc/driver/nvidia")
    cards = [
        own.read_text() for own in (*driver.glob("version"), *driver.glob("gpus/*/information"))
    ]
    described = sorted({*processor, *cards}), versions, os.environ.get("XLA_FLAGS")
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]


def _trim(root: Path) -> None:
    """The oldest programs go first, and any that a crash has left unfinished, which XLA refuses."""
    total, found = 0, {path: path.stat() for path in root.glob("*/*.pb")}
    for path in sorted(found, key=lambda path: -found[path].st_mtime):
        if (total := total + found[path].st_size) > _MOST_BYTES or not _is_whole(path):
            path.unlink(missing_ok=True)


def _is_whole(path: Path) -> bool:
    try:
        return empty_pb2.Empty().ParseFromString(path.read_bytes()) > 0
    except DecodeError:
        return False
