"""What a network made of each photo before. A cache that fails costs time, and nothing else."""

import contextlib
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ca_keras import files
from ca_keras.errors import log

_WAIT_SECONDS = 60
# A GPU multiplies in TF32, which moves a probe by 4e-4 of its largest number.
ROUNDING = 5e-3
# Where checksums start. Those from 0 are of photos that were decoded without their colour profile.
_DECODER = 1
_NAMED_AS_UNUSABLE: set[Path] = set()
_SCHEMA = """
CREATE TABLE IF NOT EXISTS networks (id INTEGER PRIMARY KEY, probe BLOB);
CREATE TABLE IF NOT EXISTS outputs (
    network INTEGER, photo BLOB, value BLOB, checksum INTEGER, PRIMARY KEY (network, photo));
"""


class Cache:
    """One network's outputs by the digest of a photo, in `CA_KERAS_CACHE` or `~/.cache/ca_keras`.

    Args:
        weights: The digest of the network's weights.
        probe: What the network makes of one fixed image. That tells architectures with equal
            weights apart, and is compared loosely since processors round differently.
        tolerance: The share of its largest number by which the probe may differ.
    """

    def __init__(self, weights: str, probe: np.ndarray, tolerance: float = ROUNDING) -> None:
        self._path = files.cache_folder() / f"features-2-{weights}.sqlite"
        self._sql: sqlite3.Connection | None = None
        self._network, self._has_failed = -1, False
        with self._forgiving():
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            if not self._path.exists():
                self._path.touch(0o600)
            if not os.environ.get("CA_KERAS_CACHE"):  # A folder that the user names is theirs.
                self._path.parent.chmod(0o700)
            self._sql = sqlite3.connect(self._path, _WAIT_SECONDS)
            self._sql.executescript(_SCHEMA)
            self._network = _number_of(self._sql, probe.astype(np.float32).ravel(), tolerance)

    def get(self, photos: Sequence[bytes], are_plain: bool = True) -> dict[bytes, bytes]:
        """The outputs that are there, and whole. For plain photos any decoder's will do."""
        starts = (_DECODER, 0) if are_plain else (_DECODER,)
        if self._sql is not None and self._network >= 0:
            query = "SELECT photo, value, checksum FROM outputs WHERE network = ? AND photo = ?"
            with self._forgiving():
                rows = (row for p in photos for row in self._sql.execute(query, [self._network, p]))
                return {
                    photo: value
                    for photo, value, crc in rows
                    if any(zlib.crc32(value, start) == crc for start in starts)
                }
        return {}

    def put(self, outputs: Mapping[bytes, bytes]) -> None:
        """Keeps outputs for later."""
        if self._sql is not None and not self._has_failed:
            rows = (
                (self._network, photo, v, zlib.crc32(v, _DECODER)) for photo, v in outputs.items()
            )
            with self._forgiving(), self._sql:
                self._sql.executemany("REPLACE INTO outputs VALUES (?, ?, ?, ?)", rows)

    def close(self) -> None:
        """Ends the use of this cache."""
        if self._sql is not None:
            self._sql.close()

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if self._path not in _NAMED_AS_UNUSABLE:
                _NAMED_AS_UNUSABLE.add(self._path)
                log.warning(
                    "The feature cache %s cannot be used (%s), so photos are embedded anew. "
                    "Delete it, or name another folder in CA_KERAS_CACHE.",
                    *(self._path, getattr(error, "strerror", None) or error),
                )
            self._has_failed = True


def erase(digests: Iterable[bytes]) -> None:
    """Removes what any network made of these photos, and leaves no copy in the cache's files.

    A file that cannot be rewritten, being damaged, locked or on a full disk, is deleted.
    """
    query = "DELETE FROM outputs WHERE network IN (SELECT id FROM networks) AND photo = ?"
    photos = [(digest,) for digest in digests]
    for path in files.cache_folder().glob("features-*.sqlite"):
        try:
            with contextlib.closing(sqlite3.connect(path, _WAIT_SECONDS)) as sql:
                sql.execute("PRAGMA secure_delete = ON")
                with sql:
                    erased = sql.executemany(query, photos).rowcount
                if erased:  # Earlier writes may have left copies in unused parts of pages.
                    sql.execute("VACUUM")
        except sqlite3.Error:
            path.unlink(missing_ok=True)
            path.with_name(f"{path.name}-journal").unlink(missing_ok=True)


def erase_all(name: str) -> None:
    """Deletes the caches of the networks whose names start like this."""
    for path in files.cache_folder().glob(f"features-2-{name}*"):
        path.unlink(missing_ok=True)


def _number_of(sql: sqlite3.Connection, probe: np.ndarray, tolerance: float) -> int:
    for number, content in sql.execute("SELECT id, probe FROM networks").fetchall():
        if len(content) == probe.nbytes:
            difference = np.abs(np.frombuffer(content, np.float32) - probe).max()
            if difference <= tolerance * np.abs(probe).max():
                return number
    with sql:
        return (
            sql.execute("INSERT INTO networks VALUES (NULL, ?)", [probe.tobytes()]).lastrowid or 0
        )
