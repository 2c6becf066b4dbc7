"""Putting a finished SavedModel where a server looks, without ever showing it half of one."""

import contextlib
import errno
import os
import posixpath
import random
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from ca_keras import files
from ca_keras.errors import InputError
from ca_keras.serving import metadata


@contextlib.contextmanager
def staging(to: str, versioned: bool) -> Iterator[Path]:
    """A place to write the model: on the target's own disk, under a name that Serving ignores."""
    if tf.io.gfile.exists(to) and not tf.io.gfile.isdir(to):
        raise InputError(f"{to} is a file. Give --to a folder for the model's versions.")
    if tf.io.gfile.exists(posixpath.join(to, metadata.GRAPH)):
        raise InputError(f"{to} already is one exported version. Give --to the folder above it.")
    parent = None if "://" in to else Path(to) if versioned else Path(to).parent
    with files.needing_room(parent or tempfile.gettempdir()):
        if parent is not None:
            parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=files.SCRATCH_PREFIX, dir=parent) as scratch:
            yield Path(scratch) / "model"


def publish(staged: Path, to: str, versioned: bool) -> tuple[str, int | None]:
    """Moves the model to the next free version, or to `to` itself. Returns path and number."""
    if "://" in to:
        number = _claim_version(to) if versioned else None
        target = to if number is None else posixpath.join(to, str(number))
        _upload(staged, target)
        return target, number
    for path in staged.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
    while True:
        number = _next_version(to) if versioned else None
        target = to if number is None else os.path.join(to, str(number))
        try:
            staged.rename(target)
            return target, number
        except OSError as error:  # Another export took the number first.
            if not versioned or error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise


def _next_version(repository: str) -> int:
    return max(metadata.versions(repository), default=0) + 1


def _claim_version(repository: str) -> int:
    """Object stores cannot rename, so a number goes to the export that finds only its own claim."""
    claims, number = posixpath.join(repository, "claims"), _next_version(repository)
    tf.io.gfile.makedirs(claims)
    while True:
        with tf.io.gfile.GFile(posixpath.join(claims, f"{number}-{uuid.uuid4().hex}"), "w") as file:
            file.write("claimed\n")
        if len(tf.io.gfile.glob(posixpath.join(claims, f"{number}-*"))) == 1:
            return number
        number += 1
        time.sleep(random.SystemRandom().uniform(0, 0.2))


def _upload(staged: Path, target: str) -> None:
    """Copies the graph last, since Serving cannot load a folder without it."""
    paths = (path.relative_to(staged).as_posix() for path in staged.rglob("*") if path.is_file())
    for name in sorted(paths, key=lambda name: name == metadata.GRAPH):
        tf.io.gfile.makedirs(posixpath.dirname(posixpath.join(target, name)))
        tf.io.gfile.copy(str(staged / name), posixpath.join(target, name), overwrite=True)
