"""A catalogue's database. SQLite's transactions make edits whole, and put writers in turn."""

import contextlib
import io
import json
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ca_keras import files
from ca_keras.errors import InputError, some
from ca_keras.matching.fitting import Fit
from ca_keras.matching.gallery import Gallery

FORMAT_VERSION = 1
DATABASE, BACKBONE = "catalog.sqlite", "backbone.keras"
_WAIT_SECONDS = 900
_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE photos (
    id INTEGER PRIMARY KEY, product TEXT, name TEXT, digest BLOB, embedding BLOB,
    UNIQUE (product, digest));
CREATE TABLE state (revision INTEGER, recipe TEXT, fitted_products INTEGER);
CREATE TABLE fit (arrays BLOB);
"""

Photo = tuple[str, str, bytes, np.ndarray]
"""A product, the photo's name, a digest of its content, and its embedding."""


class Store:
    """One transaction on a catalogue."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection

    def state(self) -> tuple[int, dict[str, Any], int]:
        """The count of edits, the recipe, and the number of products at the last fit."""
        revision, recipe, fitted = self._sql.execute("SELECT * FROM state").fetchone()
        return revision, json.loads(recipe), fitted

    def counts(self) -> dict[str, int]:
        """Each product's number of photos, in the order of their names."""
        return dict(self._sql.execute("SELECT product, count(*) FROM photos GROUP BY 1 ORDER BY 1"))

    def photo_names(self, product: str) -> list[str]:
        """One product's photos, in the order of their enrolment."""
        query = "SELECT name FROM photos WHERE product = ? ORDER BY id"
        if not (names := [name for (name,) in self._sql.execute(query, [product])]):
            raise InputError(f"The catalogue has no product {product!r}. See catalog list.")
        return names

    def gallery(self) -> tuple[list[str], Gallery]:
        """The products' names and all embeddings."""
        counts = self.counts()
        if not counts:
            raise InputError("The catalogue is empty. Add products to it.")
        (size,) = self._sql.execute("SELECT length(embedding) FROM photos").fetchone()
        vectors = np.empty((sum(counts.values()), size // 4), np.float32)
        ends = dict(zip(counts, np.cumsum([0, *counts.values()]).tolist(), strict=False))
        for product, content in self._sql.execute(
            "SELECT product, embedding FROM photos ORDER BY id"
        ):
            vectors[ends[product]] = np.frombuffer(content, "<f4")
            ends[product] += 1
        return list(counts), Gallery(vectors, np.repeat(range(len(counts)), list(counts.values())))

    def fit(self) -> Fit:
        """What the recogniser has learned."""
        (content,) = self._sql.execute("SELECT arrays FROM fit").fetchone()
        return dict(np.load(io.BytesIO(content), allow_pickle=False))

    def set_fit(self, fit: Fit, products: int) -> None:
        """Replaces what the recogniser has learned."""
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **fit)
        self._sql.execute("REPLACE INTO fit (rowid, arrays) VALUES (1, ?)", [content.getvalue()])
        self._sql.execute("UPDATE state SET fitted_products = ?", [products])

    def insert(self, photos: Iterable[Photo]) -> None:
        """Adds photos, except those whose content their product has already."""
        self._sql.executemany(
            "INSERT OR IGNORE INTO photos VALUES (NULL, ?, ?, ?, ?)",
            ((*rest, vector.astype("<f4").tobytes()) for *rest, vector in photos),
        )

    def delete_product(self, product: str) -> None:
        """Removes a product with all its photos."""
        self.photo_names(product)
        self._sql.execute("DELETE FROM photos WHERE product = ?", [product])

    def delete_photo(self, name: str, digest: bytes) -> None:
        """Removes the one photo with this name or, failing that, this content."""
        query = "SELECT id, product FROM photos WHERE {} = ?"
        found = self._sql.execute(query.format("name"), [name]).fetchall()
        same = self._sql.execute(query.format("digest"), [digest]).fetchall()
        found = [row for row in found if row in same] or found or same
        if not found:
            raise InputError(f"The catalogue has no photo {name}. See catalog list --photos.")
        if len(found) > 1:
            raise InputError(
                f"{name} could be a photo of {some(product for _, product in found)}. "
                "Give its file, or its name in catalog list --photos."
            )
        self._sql.execute("DELETE FROM photos WHERE id = ?", [found[0][0]])


@contextlib.contextmanager
def opened(folder: Path, *, writes: bool = False) -> Iterator[Store]:
    """One unchanging view of a catalogue. Edits count only if the block ends without an error."""
    if not (folder / DATABASE).is_file():
        raise InputError(f"{folder} is not a catalogue. Check --catalog, or run catalog build.")
    try:
        with contextlib.closing(sqlite3.connect(folder / DATABASE, _WAIT_SECONDS)) as sql, sql:
            sql.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            (version,) = sql.execute("PRAGMA user_version").fetchone()
            files.require_format(f"The catalogue {folder}", version, FORMAT_VERSION)
            yield Store(sql)
            if writes:
                sql.execute("UPDATE state SET revision = revision + 1")
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{folder / DATABASE} cannot be used: {error}. It is unchanged."
        ) from error


@contextlib.contextmanager
def created(folder: Path, recipe: dict[str, Any]) -> Iterator[Store]:
    """A new database, which appears only if the block ends without an error."""
    with (
        files.atomic(folder / DATABASE) as scratch,
        contextlib.closing(sqlite3.connect(scratch)) as sql,
        sql,
    ):
        sql.executescript(_SCHEMA)
        sql.execute("INSERT INTO state VALUES (0, ?, 0)", [json.dumps(recipe)])
        yield Store(sql)
