"""One transaction on a catalogue, and reading all its photos into memory."""

import sqlite3

import numpy as np

from ca_keras.catalog.photos import Photos
from ca_keras.catalog.products import Products
from ca_keras.catalog.state import State
from ca_keras.errors import InputError
from ca_keras.recognition.gallery import Enrolled, Gallery


class Store:
    """A catalogue's tables, as one transaction sees them."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection
        self.products, self.photos = Products(connection), Photos(connection)
        self.state = State(connection)

    def enrolled(self, with_patches: bool = True) -> Enrolled:
        """All that is kept of the enrolled products, in the order of their labels."""
        counts, layout = self.products.counts(), self.state.layout()
        if not counts:
            raise InputError("The catalogue is empty. Add products to it.")
        total, width = sum(counts.values()), len(self.photos.latest(1)[0][2])
        vectors = np.empty((total, width), layout.precision)
        patches = np.empty((total, *(layout.patches if with_patches else (0, 0))), np.uint8)
        (contexts, paths), ids = np.empty((2, total), object), np.empty(total, int)
        starts = np.cumsum([0, *counts.values()]).tolist()
        next_rows = dict(zip(self.products.ids().values(), starts, strict=False))
        shared = dict[str, str]()  # One object for each context.
        columns = "id, product, path, context, embedding, " + ("patches" if with_patches else "x''")
        for number, product, path, context, vector, bits in self._sql.execute(
            f"SELECT {columns} FROM photos ORDER BY id"
        ):
            row, next_rows[product] = next_rows[product], next_rows[product] + 1
            vectors[row] = np.frombuffer(vector, layout.precision)
            patches[row] = np.frombuffer(bits, np.uint8).reshape(patches.shape[1:])
            contexts[row], paths[row], ids[row] = shared.setdefault(context, context), path, number
        rows = self._sql.execute("SELECT embedding FROM unlabelled ORDER BY id")
        unlabelled = np.frombuffer(b"".join(vector for (vector,) in rows), layout.precision)
        products = np.repeat(range(len(counts)), list(counts.values()))
        gallery = Gallery.of(vectors, products, tuple(layout.widths))
        unlabelled = unlabelled.reshape(-1, width)
        return Enrolled(gallery, patches, contexts, unlabelled, None, list(counts), paths, ids)
