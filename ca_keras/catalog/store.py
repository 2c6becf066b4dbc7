"""A catalogue's database. SQLite's transactions make edits whole, and put writers in turn."""

import contextlib
import io
import json
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ca_keras import files
from ca_keras.catalog import migrations
from ca_keras.errors import InputError, some
from ca_keras.matching.fitting import Enrolled, Fit
from ca_keras.matching.gallery import Gallery

FORMAT_VERSION = 2
DATABASE, BACKBONE = "catalog.sqlite", "backbone.keras"
_WAIT_SECONDS = 900
# A photo spans several small pages, of which only the last has room to waste.
_SCHEMA = f"""
PRAGMA page_size = 1024;
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE photos (
    id INTEGER PRIMARY KEY, product TEXT, name TEXT, digest BLOB, context TEXT, embedding BLOB,
    patches BLOB, UNIQUE (product, digest));
CREATE TABLE unlabelled (name TEXT, digest BLOB UNIQUE, embedding BLOB);
CREATE TABLE state (revision INTEGER, recipe TEXT, fitted_products INTEGER, layout TEXT);
CREATE TABLE fit (arrays BLOB);
"""


class Photo(NamedTuple):
    """One enrolled photo. `digest` stands for its content, and `context` may be empty."""

    product: str
    name: str
    digest: bytes
    context: str
    features: np.ndarray
    patches: np.ndarray


class Layout(NamedTuple):
    """What the stored embeddings are. The defaults hold for a catalogue of version 1.

    Attributes:
        backbone: The digest of the backbone's file, if it was recorded.
        precision: The NumPy type of a stored feature.
        widths: How many features each joined backbone gave, unless there is just one.
        patches: How many patches a photo has, and how many bytes each.
    """

    backbone: str = ""
    precision: str = "<f4"
    widths: tuple[int, ...] = ()
    patches: tuple[int, int] = (0, 0)


class Store:
    """One transaction on a catalogue."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection

    def state(self) -> tuple[int, dict[str, Any], int]:
        """The count of edits, the recipe, and the number of products at the last fit."""
        query = "SELECT revision, recipe, fitted_products FROM state"
        revision, recipe, fitted = self._sql.execute(query).fetchone()
        return revision, json.loads(recipe), fitted

    def layout(self) -> Layout:
        """How the embeddings are stored."""
        return Layout(**json.loads(self._sql.execute("SELECT layout FROM state").fetchone()[0]))

    def set_layout(self, layout: Layout) -> None:
        """Records how the embeddings are stored."""
        self._sql.execute("UPDATE state SET layout = ?", [json.dumps(layout._asdict())])

    def counts(self) -> dict[str, int]:
        """Each product's number of photos, in the order of their names."""
        return dict(self._sql.execute("SELECT product, count(*) FROM photos GROUP BY 1 ORDER BY 1"))

    def context_sizes(self) -> dict[str, int]:
        """How many products have photos in each context."""
        query = "SELECT context, count(DISTINCT product) FROM photos GROUP BY 1 ORDER BY 1"
        return dict(self._sql.execute(query))

    def spelling(self, product: str) -> str:
        """The name under which a product is kept, whatever Unicode form it was typed in."""
        forms = [product, *(unicodedata.normalize(form, product) for form in ("NFC", "NFD"))]
        query = "SELECT 1 FROM photos WHERE product = ?"
        return next((n for n in forms if self._sql.execute(query, [n]).fetchone()), forms[1])

    def photo_names(self, product: str) -> list[str]:
        """One product's photos, in the order of their enrolment."""
        query = "SELECT name FROM photos WHERE product = ? ORDER BY id"
        if not (names := [name for (name,) in self._sql.execute(query, [self.spelling(product)])]):
            raise InputError(f"The catalogue has no product {product!r}. See catalog list.")
        return names

    def owners(self, digests: Iterable[bytes]) -> dict[bytes, list[str]]:
        """For those of these photos that are enrolled, the products that they are enrolled for."""
        wanted, found = set(digests), dict[bytes, list[str]]()
        for product, digest in self._sql.execute("SELECT product, digest FROM photos ORDER BY 1"):
            if digest in wanted:
                found.setdefault(digest, []).append(product)
        return found

    def latest(self, count: int) -> list[tuple[str, bytes, np.ndarray]]:
        """The name, digest and features of the photos that were enrolled last."""
        query = "SELECT name, digest, embedding FROM photos ORDER BY id DESC LIMIT ?"
        rows, precision = self._sql.execute(query, [count]).fetchall(), self.layout().precision
        return [(name, digest, np.frombuffer(value, precision)) for name, digest, value in rows]

    def enrolled(self) -> tuple[list[str], Enrolled]:
        """The products' names, and all that is kept of the photos."""
        counts, layout = self.counts(), self.layout()
        if not counts:
            raise InputError("The catalogue is empty. Add products to it.")
        total, width = sum(counts.values()), len(self.latest(1)[0][2])
        vectors = np.empty((total, width), layout.precision)
        patches = np.empty((total, *layout.patches), np.uint8)
        contexts, names = np.empty(total, object), dict[str, str]()
        ends = dict(zip(counts, np.cumsum([0, *counts.values()]).tolist(), strict=False))
        query = "SELECT product, context, embedding, patches FROM photos ORDER BY id"
        for product, context, vector, bits in self._sql.execute(query):
            row, ends[product] = ends[product], ends[product] + 1
            vectors[row] = np.frombuffer(vector, layout.precision)
            patches[row] = np.frombuffer(bits, np.uint8).reshape(layout.patches)
            contexts[row] = names.setdefault(context, context)
        query = "SELECT embedding FROM unlabelled ORDER BY rowid"
        loose = b"".join(vector for (vector,) in self._sql.execute(query))
        unlabelled = np.frombuffer(loose, layout.precision).reshape(-1, width)
        labels = np.repeat(range(len(counts)), list(counts.values()))
        gallery = Gallery.of(vectors, labels, tuple(layout.widths))
        return list(counts), Enrolled(gallery, patches, contexts, unlabelled)

    def fit(self) -> Fit:
        """What the recogniser has learned."""
        try:
            (content,) = self._sql.execute("SELECT arrays FROM fit").fetchone()
            return migrations.current_fit(dict(np.load(io.BytesIO(content), allow_pickle=False)))
        except Exception:  # zipfile and NumPy each raise several kinds.
            return {}

    def set_fit(self, fit: Fit, products: int) -> None:
        """Replaces what the recogniser has learned."""
        content = io.BytesIO()
        np.savez_compressed(content, allow_pickle=False, **fit)
        self._sql.execute("REPLACE INTO fit (rowid, arrays) VALUES (1, ?)", [content.getvalue()])
        self._sql.execute("UPDATE state SET fitted_products = ?", [products])

    def insert(self, photos: Iterable[Photo]) -> int:
        """Adds photos, except those whose content their product has already. Counts the new."""
        precision = self.layout().precision
        columns = "product, name, digest, context, embedding, patches"
        return self._sql.executemany(
            f"INSERT OR IGNORE INTO photos ({columns}) VALUES (?, ?, ?, ?, ?, ?)",
            ((*p[:4], p.features.astype(precision).tobytes(), p.patches.tobytes()) for p in photos),
        ).rowcount

    def set_contexts(self, photos: Iterable[Photo]) -> int:
        """Gives enrolled photos the contexts that are named for them now. Counts the changes."""
        return self._sql.executemany(
            "UPDATE photos SET context = ?1 WHERE product = ?2 AND digest = ?3 AND context != ?1",
            ((photo.context, photo.product, photo.digest) for photo in photos if photo.context),
        ).rowcount

    def insert_unlabelled(self, photos: Iterable[Photo]) -> int:
        """Adds photos of no known product. Counts the new."""
        precision = self.layout().precision
        return self._sql.executemany(
            "INSERT OR IGNORE INTO unlabelled VALUES (?, ?, ?)",
            ((p.name, p.digest, p.features.astype(precision).tobytes()) for p in photos),
        ).rowcount

    def delete_product(self, product: str) -> None:
        """Removes a product with all its photos."""
        self.photo_names(product)
        self._sql.execute("DELETE FROM photos WHERE product = ?", [self.spelling(product)])

    def delete_photo(self, name: str, digest: bytes, product: str | None) -> str | None:
        """Removes the photo with this name or, failing that, this content. Gives its product."""
        query = "SELECT id, product FROM photos WHERE {} = ? AND product = coalesce(?, product)"
        owner = product and self.spelling(product)
        found = self._sql.execute(query.format("name"), [name, owner]).fetchall()
        same = self._sql.execute(query.format("digest"), [digest, owner]).fetchall()
        found = [row for row in found if row in same] or found or same
        if len(owners := dict.fromkeys(owner for _, owner in found)) > 1:
            raise InputError(f"{name} is a photo of {some(owners)}. Name one with --product.")
        if found:
            self._sql.executemany("DELETE FROM photos WHERE id = ?", [row[:1] for row in found[:1]])
            return found[0][1]
        query = "DELETE FROM unlabelled WHERE name = ? OR digest = ?"
        if product or not self._sql.execute(query, [name, digest]).rowcount:
            holder = f"The product {product!r}" if product else "The catalogue"
            raise InputError(f"{holder} has no photo {name}. See catalog list --photos.")
        return None


@contextlib.contextmanager
def opened(folder: Path, *, writes: bool = False) -> Iterator[Store]:
    """One unchanging view of a catalogue. Edits count only if the block ends without an error."""
    if not (folder / DATABASE).is_file():
        raise InputError(f"{folder} is not a catalogue. Check --catalog, or run catalog build.")
    with (
        _explaining(folder / DATABASE),
        contextlib.closing(sqlite3.connect(folder / DATABASE, _WAIT_SECONDS)) as sql,
        sql,
    ):
        sql.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        (version,) = sql.execute("PRAGMA user_version").fetchone()
        files.require_format(f"The catalogue {folder}", version, FORMAT_VERSION)
        if version == 1:
            for statement in migrations.UPGRADE_1 if writes else migrations.VIEW_1:
                sql.execute(statement)
        yield Store(sql)
        if writes:
            sql.execute("UPDATE state SET revision = revision + 1")


@contextlib.contextmanager
def created(folder: Path, recipe: dict[str, Any], layout: Layout) -> Iterator[Store]:
    """A new database, which appears only if the block ends without an error."""
    with (
        _explaining(folder / DATABASE),
        files.atomic(folder / DATABASE) as scratch,
        contextlib.closing(sqlite3.connect(scratch)) as sql,
        sql,
    ):
        sql.executescript(_SCHEMA)
        sql.execute("INSERT INTO state VALUES (0, ?, 0, NULL)", [json.dumps(recipe)])
        Store(sql).set_layout(layout)
        yield Store(sql)


@contextlib.contextmanager
def _explaining(database: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
        kind = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
        if kind in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
            raise files.disk_full(database) from error
        is_damaged = kind in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
        remedy = "Restore it from a backup, or build anew." if is_damaged else "It is unchanged."
        raise InputError(f"{database} cannot be used: {error}. {remedy}") from error
