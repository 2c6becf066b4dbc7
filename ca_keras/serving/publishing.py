"""Putting a finished SavedModel where a server looks, without ever showing it half of one."""

import contextlib
import errno
import os
import posixpath
import random
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock
import tensorflow as tf

from ca_keras import files
from ca_keras.errors import InputError, log
from ca_keras.serving import metadata, repository

_CLAIMS, _IN_USE, _MODEL = "claims", "in-use.lock", "model"
_OWN_NAMES = {metadata.GRAPH, "fingerprint.pb", "variables", "assets", "assets.extra"}
Listing = dict[str, int]
"""The size of each file."""


@contextlib.contextmanager
def staging(to: str, versioned: bool) -> Iterator[Path]:
    """A place to write the model: on the target's own disk, under a name that Serving ignores."""
    if tf.io.gfile.exists(to) and not tf.io.gfile.isdir(to):
        raise InputError(f"{to} is a file. Give --to a folder for the model's versions.")
    if tf.io.gfile.exists(posixpath.join(to, metadata.GRAPH)):
        raise InputError(f"{to} already is one exported version. Give --to the folder above it.")
    parent = None if "://" in to else Path(to) if versioned else Path(to).parent
    with files.writing(parent or tempfile.gettempdir()):
        if parent is not None:
            parent.mkdir(parents=True, exist_ok=True)
            _clear_abandoned(parent)
        with (
            tempfile.TemporaryDirectory(prefix=files.SCRATCH_PREFIX, dir=parent) as scratch,
            filelock.FileLock(Path(scratch, _IN_USE)),
        ):
            yield Path(scratch, _MODEL)


def _clear_abandoned(parent: Path) -> None:
    """Removes what killed exports staged. A live one holds its lock before it writes a model."""
    for model in parent.glob(f"{files.SCRATCH_PREFIX}*/{_MODEL}"):
        lock = filelock.FileLock(model.with_name(_IN_USE))
        with contextlib.suppress(OSError), lock.acquire(blocking=False):  # Timeout is an OSError.
            shutil.rmtree(model.parent)


def leftovers(to: str) -> dict[str, Listing]:
    """The highest versions that are empty or half copied, unless an export has claimed them."""
    found, claimed = {}, _claims(to).values()
    for number, version in repository.versions(to).items():
        if not tf.io.gfile.isdir(version) or repository.is_whole(version):
            break
        if number not in claimed and _OWN_NAMES.issuperset(repository.names_in(version)):
            found[version] = _listing(version)
    return found


def clear(earlier: dict[str, Listing]) -> None:
    """Removes the `leftovers` that have not changed since. Others are slow uploads."""
    for version, listing in earlier.items():
        if tf.io.gfile.isdir(version) and _listing(version) == listing and _remove(version):
            log.warning("Removed %s, which was empty or half copied.", version)


def _listing(version: str) -> Listing:
    return {path: tf.io.gfile.stat(path).length for path in repository.files_below(version)}


def publish(staged: Path, to: str, versioned: bool) -> tuple[str, int | None]:
    """Moves the model to the next free version, or to `to` itself. Returns path and number."""
    if "://" in to:
        if versioned:
            return _upload_as_next(staged, to)
        repository.copy_tree(staged, to)
        return to, None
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


def _next_version(folder: str) -> int:
    """A number is never used twice, not even that of a version that was withdrawn."""
    return max(repository.versions(folder, repository.WITHDRAWN), default=0) + 1


def _upload_as_next(staged: Path, folder: str) -> tuple[str, int]:
    """Publishes on an object store, and then clears what earlier uploads left unfinished.

    A killed upload looks like a slow one. So an export clears a lower version by taking its claim
    away and then finding no graph, while the version's own export writes the graph and then looks
    for its claim. If that is gone, it starts again with a higher number.
    """
    while True:
        number, claim = _claim_version(folder)
        target, is_whole = posixpath.join(folder, str(number)), False
        try:
            repository.copy_tree(staged, target)
            is_whole = tf.io.gfile.exists(claim)
        except tf.errors.OpError:
            if tf.io.gfile.exists(claim):
                raise
        finally:
            if not is_whole:
                _remove(target)
            _remove(claim)
        if is_whole:
            _clear_below(folder, number)
            return target, number


def _claim_version(folder: str) -> tuple[int, str]:
    """Object stores cannot rename, so a number goes to the export that finds only its own claim."""
    tf.io.gfile.makedirs(posixpath.join(folder, _CLAIMS))
    while True:
        number = max(max(_claims(folder).values(), default=0) + 1, _next_version(folder))
        claim = posixpath.join(folder, _CLAIMS, f"{number}-{uuid.uuid4().hex}")
        with tf.io.gfile.GFile(claim, "w") as file:
            file.write("claimed\n")
        rivals = [path for path, taken in _claims(folder).items() if taken == number]
        # A rival whose claim has gone meanwhile has left a version of this number or a higher one.
        if rivals == [claim] and number >= _next_version(folder):
            return number, claim
        _remove(claim)
        time.sleep(random.SystemRandom().uniform(0, 0.2))


def _claims(folder: str) -> dict[str, int]:
    """The number that each claim's file is for."""
    folder = posixpath.join(folder, _CLAIMS)
    found = (re.fullmatch(r"([0-9]+)-[0-9a-f]+", name) for name in repository.names_in(folder))
    return {posixpath.join(folder, name[0]): int(name[1]) for name in found if name}


def _clear_below(folder: str, published: int) -> None:
    """Removes the claims to lower numbers, and those of their versions that have no graph."""
    for claim, number in _claims(folder).items():
        version = posixpath.join(folder, str(number))
        if number < published and _remove(claim):
            is_whole = tf.io.gfile.exists(posixpath.join(version, metadata.GRAPH))
            if not is_whole and tf.io.gfile.exists(version) and _remove(version):
                log.info("Removed %s, whose upload was not finished.", version)


def _remove(path: str) -> bool:
    """Whether a file or folder is gone now. A bucket may let an export write and not delete."""
    try:
        (tf.io.gfile.rmtree if tf.io.gfile.isdir(path) else tf.io.gfile.remove)(path)
    except tf.errors.OpError as error:
        if tf.io.gfile.exists(path):
            log.warning("%s is left over, and cannot be removed (%s).", path, error.message)
            return False
    return True
