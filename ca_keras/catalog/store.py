"""What a catalogue keeps, and the queries that read and change it."""

import io
import json
import sqlite3
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ca_keras.errors import InputError, log, some
from ca_keras.matching.acceptance import Calibration
from ca_keras.matching.gallery import Enrolled, Fit, Gallery

_MOST_VARIABLES = 30_000


class Photo(NamedTuple):
    """One enrolled photo. `digest` stands for its content, and `context` may be empty."""

    product: str
    name: str
    digest: bytes
    context: str
    features: np.ndarray
    patches: np.ndarray


class Row(NamedTuple):
    """Where an enrolled photo is kept, and whose it is."""

    id: int
    product: str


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
        product = storable(product)
        forms = [product, *(unicodedata.normalize(form, product) for form in ("NFC", "NFD"))]
        query = "SELECT 1 FROM photos WHERE product = ?"
        return next((n for n in forms if self._sql.execute(query, [n]).fetchone()), forms[1])

    def existing(self, product: str) -> str:
        """The `spelling` of a product that must be there."""
        if not self.photo_names(name := self.spelling(product)):
            raise InputError(f"The catalogue has no product {product!r}. See catalog list.")
        return name

    def photo_names(self, product: str) -> list[str]:
        """One product's photos, in the order of their enrolment."""
        query = "SELECT name FROM photos WHERE product = ? ORDER BY id"
        return [name for (name,) in self._sql.execute(query, [product])]

    def find_photo(self, name: str, digest: bytes, product: str | None) -> Row | None:
        """The photo with this name or, failing that, this content."""
        query = "SELECT id, product FROM photos WHERE {} = ? AND product = coalesce(?, product)"
        name, owner = storable(name), product and self.spelling(product)
        found = self._sql.execute(query.format("name"), [name, owner]).fetchall()
        same = self._sql.execute(query.format("digest"), [digest, owner]).fetchall()
        found = [row for row in found if row in same] or found or same
        if len(owners := dict.fromkeys(owner for _, owner in found)) > 1:
            raise InputError(f"{name} is a photo of {some(owners)}. Name one with --product.")
        return Row(*found[0]) if found else None

    def owners(self, digests: Iterable[bytes]) -> dict[bytes, list[str]]:
        """For those of these photos that are enrolled, the products that they are enrolled for."""
        wanted, found = list(set(digests)), dict[bytes, list[str]]()
        for start in range(0, len(wanted), _MOST_VARIABLES):
            part = wanted[start : start + _MOST_VARIABLES]
            query = (
                f"SELECT product, digest FROM photos WHERE digest IN (?{',?' * (len(part) - 1)})"
            )
            for product, digest in sorted(self._sql.execute(query, part)):
                found.setdefault(digest, []).append(product)
        return found

    def latest(self, count: int) -> list[tuple[str, bytes, np.ndarray]]:
        """The name, digest and features of the photos that were enrolled last."""
        query = "SELECT name, digest, embedding FROM photos ORDER BY id DESC LIMIT ?"
        rows, precision = self._sql.execute(query, [count]).fetchall(), self.layout().precision
        return [(name, digest, np.frombuffer(value, precision)) for name, digest, value in rows]

    def enrolled(self, with_patches: bool = True) -> tuple[list[str], Enrolled]:
        """The products' names, and all that is kept of the photos."""
        counts, layout = self.counts(), self.layout()
        if not counts:
            raise InputError("The catalogue is empty. Add products to it.")
        layout = layout if with_patches else layout._replace(patches=(0, 0))
        total, width = sum(counts.values()), len(self.latest(1)[0][2])
        vectors = np.empty((total, width), layout.precision)
        patches = np.empty((total, *layout.patches), np.uint8)
        contexts, names = np.empty((2, total), object)
        shared = dict[str, str]()
        ends = dict(zip(counts, np.cumsum([0, *counts.values()]).tolist(), strict=False))
        last = "patches" if with_patches else "x''"
        query = f"SELECT product, name, context, embedding, {last} FROM photos ORDER BY id"
        for product, name, context, vector, bits in self._sql.execute(query):
            row, ends[product] = ends[product], ends[product] + 1
            vectors[row] = np.frombuffer(vector, layout.precision)
            patches[row] = np.frombuffer(bits, np.uint8).reshape(layout.patches)
            contexts[row], names[row] = shared.setdefault(context, context), name
        query = "SELECT embedding FROM unlabelled ORDER BY rowid"
        loose = b"".join(vector for (vector,) in self._sql.execute(query))
        unlabelled = np.frombuffer(loose, layout.precision).reshape(-1, width)
        labels = np.repeat(range(len(counts)), list(counts.values()))
        gallery = Gallery.of(vectors, labels, tuple(layout.widths))
        return list(counts), Enrolled(gallery, patches, contexts, unlabelled, names)

    def fit(self) -> Fit:
        """What the recogniser has learned."""
        try:
            (content,) = self._sql.execute("SELECT arrays FROM fit").fetchone()
            return dict(np.load(io.BytesIO(content), allow_pickle=False))
        except Exception:  # zipfile and NumPy each raise several kinds.
            return {}

    def set_fit(self, fit: Fit, products: int) -> None:
        """Replaces what the recogniser has learned."""
        content = io.BytesIO()
        np.savez_compressed(content, allow_pickle=False, **fit)
        self._sql.execute("REPLACE INTO fit (rowid, arrays) VALUES (1, ?)", [content.getvalue()])
        self._sql.execute("UPDATE state SET fitted_products = ?", [products])
        self.outdate()

    def insert(self, photos: Iterable[Photo]) -> int:
        """Adds photos, except those whose content their product has already. Counts the new."""
        precision = self.layout().precision
        columns = "product, name, digest, context, embedding, patches"
        return self._changing_answers(
            f"INSERT OR IGNORE INTO photos ({columns}) VALUES (?, ?, ?, ?, ?, ?)",
            ((*p[:4], p.features.astype(precision).tobytes(), p.patches.tobytes()) for p in photos),
        )

    def set_contexts(self, photos: Iterable[Photo]) -> int:
        """Gives enrolled photos the contexts that are named for them now. Counts the changes."""
        return self._changing_answers(
            "UPDATE photos SET context = ?1 WHERE product = ?2 AND digest = ?3 AND context != ?1",
            ((photo.context, photo.product, photo.digest) for photo in photos if photo.context),
        )

    def insert_unlabelled(self, photos: Iterable[Photo]) -> int:
        """Adds photos of no known product. Counts the new."""
        precision = self.layout().precision
        return self._sql.executemany(
            "INSERT OR IGNORE INTO unlabelled VALUES (?, ?, ?)",
            ((p.name, p.digest, p.features.astype(precision).tobytes()) for p in photos),
        ).rowcount

    def delete_product(self, product: str) -> None:
        """Removes a product with all its photos."""
        self._sql.execute("DELETE FROM photos WHERE product = ?", [product])
        self._sql.execute("DELETE FROM details WHERE product = ?", [product])
        self.outdate()

    def delete_photo(self, photo: Row) -> None:
        """Removes a photo, and its product if that has no other."""
        self._sql.execute("DELETE FROM photos WHERE id = ?", [photo.id])
        self._lost_a_photo(photo.product)

    def delete_unlabelled(self, name: str, digest: bytes) -> int:
        """Removes the unlabelled photos with this name or content, and counts them."""
        query = "DELETE FROM unlabelled WHERE name = ? OR digest = ?"
        return self._sql.execute(query, [storable(name), digest]).rowcount

    def move_photo(self, photo: Row, product: str) -> None:
        """Gives a photo to a product, which keeps one copy if it has the same already."""
        query = "UPDATE OR REPLACE photos SET product = ? WHERE id = ?"
        self._sql.execute(query, [product, photo.id])
        self._lost_a_photo(photo.product)

    def rename(self, old: str, new: str) -> None:
        """Gives all of a product's photos and details to another name, which may have some."""
        if self.photo_names(new):
            self.outdate()
        self._sql.execute("UPDATE OR REPLACE photos SET product = ? WHERE product = ?", [new, old])
        self.set_details({new: self._details_of(old) | self._details_of(new)})
        self._sql.execute("DELETE FROM details WHERE product = ?", [old])

    def details(self) -> dict[str, dict[str, str]]:
        """Each product's details, if it has any."""
        rows = self._sql.execute("SELECT product, entries FROM details ORDER BY 1")
        return {product: json.loads(entries) for product, entries in rows}

    def set_details(self, details: Mapping[str, Mapping[str, str]]) -> None:
        """Replaces these entries, and keeps the products' others."""
        for product, entries in details.items():
            if merged := {**self._details_of(product), **entries}:
                self._sql.execute(
                    "REPLACE INTO details VALUES (?, ?)", [product, json.dumps(merged)]
                )

    def calibration(self) -> Calibration | None:
        """What held-back photos showed, if any were given."""
        found = self._sql.execute("SELECT entries FROM calibration").fetchone()
        return found and Calibration(**json.loads(found[0]))

    def set_calibration(self, calibration: Calibration) -> None:
        """Replaces the calibration."""
        query = "REPLACE INTO calibration (rowid, entries) VALUES (1, ?)"
        self._sql.execute(query, [json.dumps(calibration._asdict())])

    def outdate(self) -> None:
        """Notes that the answers are no longer those that were calibrated."""
        if (found := self.calibration()) and not found.outdated:
            self.set_calibration(found._replace(outdated=True))

    def _changing_answers(self, query: str, rows: Iterable[tuple]) -> int:
        if count := self._sql.executemany(query, rows).rowcount:
            self.outdate()
        return count

    def _lost_a_photo(self, product: str) -> None:
        if not self.photo_names(product):
            log.warning("That was the last photo of %r, so the product is gone.", product)
            self.delete_product(product)
        self.outdate()

    def _details_of(self, product: str) -> dict[str, str]:
        query = "SELECT entries FROM details WHERE product = ?"
        return json.loads((self._sql.execute(query, [product]).fetchone() or ["{}"])[0])


def storable(text: str) -> str:
    """The text with escapes for what is not Unicode, such as some file names."""
    return text.encode(errors="backslashreplace").decode()
