"""What a catalogue keeps of photos: the enrolled ones, the unlabelled and the held-back."""

import datetime
import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ca_keras.catalog.products import storable
from ca_keras.catalog.state import Layout, State
from ca_keras.data import encoded

_HOLDING_PHOTOS = "photos", "unlabelled", "held_back", "scene_held_back"
_IS_BOX, _BOX = "instr(path, '#xywh=')", "substr(path, instr(path, '#xywh='))"
_LABELLED = "FROM photos JOIN products ON product = products.id"


class Photo(NamedTuple):
    """One embedded photo. `digest` stands for its content, and `context` may be empty."""

    label: str
    path: str
    digest: bytes
    context: str
    features: np.ndarray
    patches: np.ndarray


class Row(NamedTuple):
    """Where an enrolled photo is kept, and whose it is."""

    id: int
    product: int
    label: str


class Photos:
    """The tables of photos, within a transaction."""

    def __init__(self, connection: sqlite3.Connection, prefix: str = "") -> None:
        self._sql, self._held_back = connection, f"{prefix}held_back"

    def paths(self, product: int) -> list[str]:
        """One product's photos, in the order of their enrolment."""
        query = "SELECT path FROM photos WHERE product = ? ORDER BY id"
        return [path for (path,) in self._sql.execute(query, [product])]

    def features_of(self, product: int) -> list[np.ndarray]:
        """Those of one product's photos."""
        rows = self._sql.execute("SELECT embedding FROM photos WHERE product = ?", [product])
        precision = self._layout().precision
        return [np.frombuffer(value, precision) for (value,) in rows]

    def last_id(self) -> int:
        """That of the photo which was enrolled last, or 0."""
        return self._sql.execute("SELECT coalesce(max(id), 0) FROM photos").fetchone()[0]

    def count(self) -> int:
        """How many are enrolled."""
        return self._sql.execute("SELECT count(*) FROM photos").fetchone()[0]

    def context_sizes(self) -> dict[str, int]:
        """How many products have photos in each context."""
        query = "SELECT context, count(DISTINCT product) FROM photos GROUP BY 1 ORDER BY 1"
        return dict(self._sql.execute(query))

    def all_paths(self) -> dict[str, list[str]]:
        """`paths` for every product, by its label."""
        found = dict[str, list[str]]()
        for label, path in self._sql.execute(f"SELECT label, path {_LABELLED} ORDER BY photos.id"):
            found.setdefault(label, []).append(path)
        return dict(sorted(found.items()))

    def find(self, path: str, digest: bytes, product: int | None) -> list[Row]:
        """A product's or anybody's photos with this path or, failing that, this content."""
        whose = "" if product is None else f" AND product = {product:d}"

        def where(condition: str, value: str | bytes) -> list[Row]:
            query = f"SELECT photos.id, product, label {_LABELLED} WHERE {condition}{whose}"
            return [Row(*row) for row in self._sql.execute(query, [value])]

        named, same = where("path = ?", storable(path)), where("digest = ?", digest)
        copies = "digest = (SELECT digest FROM photos WHERE path = ?)"
        found = [row for row in named if row in same] or named or same
        return found or where(copies, storable(path))

    def owners(self, digests: Iterable[bytes]) -> dict[bytes, list[str]]:
        """For those of these photos that are enrolled, the labels that they are enrolled under."""
        wanted, found = list(set(digests)), dict[bytes, list[str]]()
        most = self._sql.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)
        for part in (wanted[start : start + most] for start in range(0, len(wanted), most)):
            query = (
                f"SELECT label, digest {_LABELLED} WHERE digest IN ({','.join('?' * len(part))})"
            )
            for label, digest in sorted(self._sql.execute(query, part)):
                found.setdefault(digest, []).append(label)
        return found

    def shared(self) -> list[list[tuple[int, str, str]]]:
        """For each picture that several products have: each copy's id, path and label."""
        repeated = "SELECT digest FROM photos GROUP BY 1 HAVING count(*) > 1 ORDER BY count(*) DESC"
        query = f"SELECT photos.id, path, label {_LABELLED}"
        return [
            self._sql.execute(f"{query} WHERE digest = ? ORDER BY label", row).fetchall()
            for row in self._sql.execute(repeated).fetchall()
        ]

    def latest(self, count: int) -> list[tuple[str, bytes, np.ndarray]]:
        """The path, digest and features of the photos that were enrolled last."""
        query = "SELECT path, digest, embedding FROM photos ORDER BY id DESC LIMIT ?"
        rows, precision = self._sql.execute(query, [count]).fetchall(), self._layout().precision
        return [(path, digest, np.frombuffer(value, precision)) for path, digest, value in rows]

    def origins(self) -> list[tuple[str, str, int]]:
        """Each date and origin, oldest first, with its number of photos."""
        query = "SELECT date, origin, count(*) FROM photos GROUP BY 1, 2 ORDER BY 1, 2"
        return self._sql.execute(query).fetchall()

    def of_origin(self, origin: str | None, date: str | None) -> list[Row]:
        """The photos with this origin and this date. None stands for any."""
        condition = "origin = coalesce(?, origin) AND date = coalesce(?, date)"
        query = f"SELECT photos.id, product, label {_LABELLED} WHERE {condition}"
        return [Row(*row) for row in self._sql.execute(query, [origin, date])]

    def insert(self, photos: Iterable[tuple[int, Photo]], origin: str = "") -> int:
        """Gives products photos, except those whose content they have already. Counts the new."""
        stamp, layout = (storable(origin), datetime.date.today().isoformat()), self._layout()
        return self._sql.executemany(
            "INSERT OR IGNORE INTO photos VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
            ((product, *photo[1:4], *stamp, *_blobs(photo, layout)) for product, photo in photos),
        ).rowcount

    def set_contexts(self, photos: Iterable[tuple[int, Photo]]) -> int:
        """Gives enrolled photos the contexts that are named for them now. Counts the changes."""
        return self._sql.executemany(
            "UPDATE photos SET context = ?1 WHERE product = ?2 AND digest = ?3 AND context != ?1",
            ((photo.context, product, photo.digest) for product, photo in photos if photo.context),
        ).rowcount

    def delete(self, photo: Row) -> None:
        """Removes an enrolled photo."""
        self._sql.execute("DELETE FROM photos WHERE id = ?", [photo.id])

    def move(self, photo: Row, product: int) -> None:
        """Gives a photo to a product, which keeps one copy if it has the same already."""
        query = "UPDATE OR REPLACE photos SET product = ? WHERE id = ?"
        self._sql.execute(query, [product, photo.id])

    def insert_copies(self, copies: Iterable[tuple[bytes, Photo]]) -> None:
        """Adds augmented copies, each with the digest of its photo."""
        layout = self._layout()
        self._sql.executemany(
            "INSERT OR IGNORE INTO copies VALUES (NULL, ?, ?, ?)",
            ((source, photo.digest, _blobs(photo, layout)[0]) for source, photo in copies),
        )

    def copies(self) -> list[bytes]:
        """The digests of the augmented copies."""
        return [digest for (digest,) in self._sql.execute("SELECT digest FROM copies")]

    def copies_in_use(self) -> int:
        """How many of them are of photos that are still enrolled."""
        query = "SELECT count(*) FROM copies WHERE photo IN (SELECT digest FROM photos)"
        return self._sql.execute(query).fetchone()[0]

    def delete_copies(self) -> None:
        """Removes all augmented copies."""
        self._sql.execute("DELETE FROM copies")

    def insert_unlabelled(self, photos: Iterable[Photo]) -> None:
        """Adds photos of no known product."""
        layout = self._layout()
        self._sql.executemany(
            "INSERT OR IGNORE INTO unlabelled VALUES (NULL, ?, ?, ?)",
            ((photo.path, photo.digest, _blobs(photo, layout)[0]) for photo in photos),
        )

    def delete_unlabelled(self, path: str, digest: bytes) -> int:
        """Removes the unlabelled photos with this path or content, and counts them."""
        query = "DELETE FROM unlabelled WHERE path = ? OR digest = ?"
        return self._sql.execute(query, [storable(path), digest]).rowcount

    def unlabelled_checksum(self) -> int:
        """Stands for the set of unlabelled photos, and is 0 for none."""
        rows = self._sql.execute("SELECT digest FROM unlabelled ORDER BY 1")
        return zlib.crc32(b"".join(digest for (digest,) in rows))

    def held_back(self) -> list[Photo]:
        """The photos that calibrate the catalogue."""
        layout, query = self._layout(), "SELECT label, path, digest, embedding, patches"
        return [
            Photo(
                *(label, path, digest, ""),
                np.frombuffer(features, layout.precision),
                np.frombuffer(patches, np.uint8).reshape(layout.patches),
            )
            for label, path, digest, features, patches in self._sql.execute(
                f"{query} FROM {self._held_back} ORDER BY id"
            )
        ]

    def has_held_back(self) -> bool:
        """Whether there are any of those."""
        return self._sql.execute(f"SELECT 1 FROM {self._held_back}").fetchone() is not None

    def set_held_back(self, photos: Sequence[Photo]) -> None:
        """Replaces those photos."""
        if [photo[:3] for photo in photos] != [photo[:3] for photo in self.held_back()]:
            layout = self._layout()
            self._sql.execute(f"DELETE FROM {self._held_back}")
            self._sql.executemany(
                f"INSERT INTO {self._held_back} VALUES (NULL, ?, ?, ?, ?, ?)",
                ((*photo[:3], *_blobs(photo, layout)) for photo in photos),
            )

    def relabel_held_back(self, old: str, new: str) -> bool:
        """Lets those photos follow a product. Says whether some had the new label already."""
        is_taken = bool(self._digests(_HOLDING_PHOTOS[2:], "label = ?1", new))
        for table in _HOLDING_PHOTOS[2:]:
            self._sql.execute(f"UPDATE {table} SET label = ? WHERE label = ?", [new, old])
        return is_taken

    def traces_of_photo(self, path: str, digest: bytes) -> set[bytes]:
        """The digests of the photos with this path or content and their boxes, removed or not."""
        tables = [f"{past}{table}" for table in _HOLDING_PHOTOS for past in ("", "past_")]
        condition = "path = ?1 OR instr(path, ?1 || '#xywh=') = 1 OR digest = ?2"
        found = self._digests(tables, condition, storable(path), digest)
        # A box may have been enrolled from another spelling of the path, or from a copy.
        boxes = " UNION ".join(
            f"SELECT {_BOX}, digest FROM {own} WHERE {_IS_BOX}" for own in tables
        )
        rows = self._sql.execute(boxes).fetchall()
        pairs = zip(rows, encoded.read_each(path + box for box, _ in rows), strict=True)
        return found | {kept for (_, kept), (own, _) in pairs if kept == own}

    def seen_scenes(self, files: Iterable[str]) -> set[str]:
        """Those of these files that are enrolled, whole or by any box, under whichever path."""
        query = f"SELECT min({_BOX}) FROM photos WHERE {_IS_BOX} GROUP BY replace(path, {_BOX}, '')"
        boxes = {"", *(box for (box,) in self._sql.execute(query))}
        digests = {
            f: [own for own, _ in encoded.read_each(f + box for box in boxes)] for f in files
        }
        return {file for file, own in digests.items() if self.owners(own)}

    def traces_of_product(self, label: str) -> set[bytes]:
        """The digests of all photos that are or were under a label."""
        ids = "SELECT id FROM products WHERE label = ?1 UNION "
        ids += "SELECT id FROM past_products WHERE label = ?1"
        enrolled = self._digests(("photos", "past_photos"), f"product IN ({ids})", label)
        held_back = (f"{past}{table}" for table in _HOLDING_PHOTOS[2:] for past in ("", "past_"))
        return enrolled | self._digests(held_back, "label = ?1", label)

    def delete_everywhere(self, digests: Iterable[bytes]) -> None:
        """Removes photos, in whichever role they are kept."""
        rows = [[digest] for digest in digests]
        for table in _HOLDING_PHOTOS:
            self._sql.executemany(f"DELETE FROM {table} WHERE digest = ?", rows)

    def _digests(self, tables: Iterable[str], condition: str, *values: object) -> set[bytes]:
        query = " UNION ".join(f"SELECT digest FROM {name} WHERE {condition}" for name in tables)
        return {digest for (digest,) in self._sql.execute(query, values)}

    def _layout(self) -> Layout:
        return State(self._sql).layout()


def _blobs(photo: Photo, layout: Layout) -> tuple[bytes, bytes]:
    return photo.features.astype(layout.precision).tobytes(), photo.patches.tobytes()
