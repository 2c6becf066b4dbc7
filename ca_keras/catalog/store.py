"""One transaction on a catalogue, and reading all its photos into memory."""

import json
import sqlite3
from typing import NamedTuple

import numpy as np

from ca_keras.catalog.photos import Photos
from ca_keras.catalog.products import Products
from ca_keras.catalog.state import State
from ca_keras.errors import InputError
from ca_keras.recognition.gallery import Copies, Enrolled, Gallery, Tuned

_LISTED = [("id", int), ("product", int), ("digest", "S8"), ("context", object), ("path", object)]


class Listed(NamedTuple):
    """The products' `labels`, and all but the embeddings of the photos, in the order of their ids.

    `products` are places among the labels, and `checksums` are the starts of the digests.
    """

    labels: list[str]
    ids: np.ndarray
    products: np.ndarray
    checksums: np.ndarray
    contexts: list[str]
    paths: np.ndarray


class Store:
    """A catalogue's tables, as one transaction sees them.

    With `of_scenes`, its calibration and its held-back photos are those of found boxes.
    """

    def __init__(self, connection: sqlite3.Connection, of_scenes: bool = False) -> None:
        self._sql, self.is_of_scenes, prefix = connection, of_scenes, "scene_" * of_scenes
        self.products, self.photos = Products(connection), Photos(connection, prefix)
        self.state = State(connection, prefix)

    def of_scenes(self) -> "Store":
        """The same transaction, with the calibration of found boxes."""
        return Store(self._sql, True)

    def listed(self) -> Listed:
        """What there is, of a catalogue that has photos."""
        # With ORDER BY, SQLite would read the table and not its far smaller index `by_path`.
        query = "SELECT id, product, substr(digest, 1, 8), context, path FROM photos"
        rows = np.fromiter(self._sql.execute(query), _LISTED)
        rows, products = rows[np.argsort(rows["id"])], self.products.ids()
        places = np.zeros(max(products.values()) + 1, int)
        places[list(products.values())] = range(len(products))
        own = rows["id"], places[rows["product"]], rows["digest"].copy().view(np.uint64)
        return Listed(list(products), *own, rows["context"].tolist(), rows["path"])

    def embeddings(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features and the patches of some photos, in the order of their ids."""
        wanted, layout = "id IN (SELECT value FROM json_each(?))", self.state.layout()
        query = f"SELECT embedding, patches FROM photos WHERE {wanted} ORDER BY id"
        rows = self._sql.execute(query, [json.dumps(ids.tolist())])
        features, patches = map(b"".join, zip(*rows, strict=True))
        return (
            np.frombuffer(features, layout.precision).reshape(len(ids), -1),
            np.frombuffer(patches, np.uint8).reshape(len(ids), *layout.patches),
        )

    def enrolled(self, with_patches: bool = True) -> Enrolled:
        """All that is kept of the enrolled products, in the order of `Products.ids`."""
        products, sizes, layout = self.products.ids(), self.products.counts(), self.state.layout()
        if not products:
            raise InputError("The catalogue is empty. Add products to it.")
        counts, (part, tuned_width) = [sizes[label] for label in products], layout.tuned
        total, width = sum(counts), sum(layout.widths) or len(self.photos.latest(1)[0][2])
        vectors, tuned = (np.empty((total, own), layout.precision) for own in (width, tuned_width))
        patches = np.empty((total, *(layout.patches if with_patches else (0, 0))), np.uint8)
        (contexts, paths), ids = np.empty((2, total), object), np.empty(total, int)
        next_rows = dict(zip(products.values(), np.cumsum([0, *counts]).tolist(), strict=False))
        shared = dict[str, str]()  # One object for each context.
        columns = "id, product, path, context, embedding, " + ("patches" if with_patches else "x''")
        for number, product, path, context, vector, bits in self._sql.execute(
            f"SELECT {columns} FROM photos ORDER BY id"
        ):
            row, next_rows[product] = next_rows[product], next_rows[product] + 1
            features = np.frombuffer(vector, layout.precision)
            vectors[row], tuned[row] = features[:width], features[width:]
            patches[row] = np.frombuffer(bits, np.uint8).reshape(patches.shape[1:])
            contexts[row], paths[row], ids[row] = shared.setdefault(context, context), path, number

        def split(query: str) -> tuple[list[int], np.ndarray, np.ndarray]:
            rows = self._sql.execute(query).fetchall()
            found = np.frombuffer(b"".join(vector for _, vector in rows), layout.precision)
            found = found.reshape(-1, width + tuned_width)
            return [number for number, _ in rows], found[:, :width], found[:, width:]

        _, loose, tuned_loose = split("SELECT id, embedding FROM unlabelled ORDER BY id")
        sources, copies, tuned_copies = split(
            "SELECT min(photos.id), copies.embedding FROM copies "
            "JOIN photos ON photo = photos.digest GROUP BY copies.id ORDER BY copies.id"
        )
        order = np.argsort(ids)
        origins = order[np.searchsorted(ids, sources, sorter=order)]
        return Enrolled(
            Gallery.of(vectors, np.repeat(range(len(counts)), counts), tuple(layout.widths)),
            *(patches, contexts, loose, None, list(products), paths, ids),
            Copies(copies, origins) if sources else None,
            Tuned(tuned, tuned_loose, tuned_copies, part) if tuned_width else None,
        )
