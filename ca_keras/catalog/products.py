"""A catalogue's products. Each has a stable id, a label, and perhaps a name and details."""

import json
import sqlite3
import unicodedata
from collections.abc import Mapping

import numpy as np

from ca_keras.errors import InputError

_PICTURED = "EXISTS (SELECT 1 FROM photos WHERE product = products.id)"
_ENROLLED = f"({_PICTURED} OR name NOTNULL)"


class Products:
    """The table of products, within a transaction. An enrolled one has a photo or a name."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection

    def counts(self) -> dict[str, int]:
        """Each product's number of photos, in the order of their labels."""
        counts = dict(self._sql.execute("SELECT product, count(*) FROM photos GROUP BY 1"))
        rows = self._sql.execute(f"SELECT label, id FROM products WHERE {_ENROLLED} ORDER BY 1")
        return {label: counts.get(product, 0) for label, product in rows}

    def pictured(self) -> int:
        """How many products have a photo."""
        return self._sql.execute("SELECT count(DISTINCT product) FROM photos").fetchone()[0]

    def has_unpictured(self) -> bool:
        """Whether any product has only its name."""
        query = f"SELECT 1 FROM products WHERE name NOTNULL AND NOT {_PICTURED}"
        return self._sql.execute(query).fetchone() is not None

    def ids(self) -> dict[str, int]:
        """Each product's id, in the recogniser's order: by label, and those without photos last."""
        query = f"SELECT label, id FROM products WHERE {_ENROLLED} ORDER BY NOT {_PICTURED}, 1"
        return dict(self._sql.execute(query))

    def spelling(self, label: str) -> str:
        """The label under which a product is kept, whatever Unicode form it was typed in."""
        label = storable(label)
        forms = [label, *(unicodedata.normalize(form, label) for form in ("NFC", "NFD"))]
        return next(filter(self._id, forms), forms[1])

    def find(self, label: str) -> int | None:
        """The id of a product, if it is enrolled."""
        return self._id(self.spelling(label))

    def existing(self, label: str) -> int:
        """The id of a product that must be enrolled."""
        if (found := self.find(label)) is None:
            raise InputError(f"The catalogue has no product {label!r}. See catalog list.")
        return found

    def ensure(self, label: str) -> int:
        """The id of a product that is about to get photos or a name, and may be new."""
        if (found := self.find(label)) is not None:
            return found
        query = "REPLACE INTO products (label) VALUES (?)"
        return self._sql.execute(query, [self.spelling(label)]).lastrowid or 0

    def delete(self, product: int) -> None:
        """Removes a product with its photos and details."""
        self._sql.execute("DELETE FROM photos WHERE product = ?", [product])
        self._sql.execute("DELETE FROM details WHERE product = ?", [product])
        self._sql.execute("DELETE FROM products WHERE id = ?", [product])

    def drop_absent(self) -> None:
        """Removes the rows that only `undo` could bring into use again."""
        self._sql.execute(f"DELETE FROM products WHERE NOT {_ENROLLED}")

    def relabel(self, product: int, label: str) -> bool:
        """Gives a product a label that no other has. Says whether that served as its name."""
        self._sql.execute("UPDATE OR REPLACE products SET label = ? WHERE id = ?", [label, product])
        query = "UPDATE products SET embedding = NULL WHERE id = ? AND name ISNULL"
        return bool(self._sql.execute(f"{query} AND embedding NOTNULL", [product]).rowcount)

    def merge(self, product: int, into: int) -> None:
        """Joins two products. The second keeps its name and details, and gains what it lacks."""
        query = "UPDATE OR REPLACE photos SET product = ? WHERE product = ?"
        self._sql.execute(query, [into, product])
        self.set_details(into, self._details_of(product) | self._details_of(into))
        query = "SELECT name FROM products WHERE id IN (?1, ?2) AND name NOTNULL ORDER BY id = ?1"
        for (name,) in self._sql.execute(query, [product, into]).fetchmany(1):
            self.set_name(into, name)
        self.delete(product)

    def names(self) -> dict[str, str]:
        """The names in words of the products that were given one."""
        query = f"SELECT label, name FROM products WHERE name NOTNULL AND {_ENROLLED} ORDER BY 1"
        return dict(self._sql.execute(query))

    def was_named(self, label: str) -> bool:
        """Whether a product of this label has a name, or had one before an edit."""
        queries = (
            f"SELECT 1 FROM {past}products WHERE label = ?1 AND name NOTNULL"
            for past in ("", "past_")
        )
        return self._sql.execute(" UNION ".join(queries), [label]).fetchone() is not None

    def set_name(self, product: int, name: str) -> bool:
        """Gives a product its name in words. Says whether it had another."""
        query = "UPDATE products SET name = ?1, embedding = NULL WHERE id = ?2 AND name IS NOT ?1"
        return bool(self._sql.execute(query, [name, product]).rowcount)

    def name_embeddings(self) -> dict[int, tuple[str, np.ndarray | None]]:
        """By id, each product's name or else its label, and that text's embedding if it has one."""
        query = "SELECT id, coalesce(name, label), embedding FROM products"
        return {
            product: (text, None if vector is None else np.frombuffer(vector, "<f2"))
            for product, text, vector in self._sql.execute(f"{query} WHERE {_ENROLLED}")
        }

    def set_name_embeddings(self, vectors: Mapping[int, np.ndarray]) -> None:
        """Keeps the embeddings of these products' names."""
        rows = ((vector.astype("<f2").tobytes(), product) for product, vector in vectors.items())
        self._sql.executemany("UPDATE products SET embedding = ? WHERE id = ?", rows)

    def details(self) -> dict[str, dict[str, str]]:
        """Each product's details, if it has any."""
        query = "SELECT label, entries FROM details JOIN products ON product = products.id"
        rows = self._sql.execute(f"{query} ORDER BY 1")
        return {label: json.loads(entries) for label, entries in rows}

    def set_details(self, product: int, entries: Mapping[str, str]) -> None:
        """Replaces these entries, and keeps the product's others."""
        before = self._details_of(product)
        if (merged := {**before, **entries}) != before:
            query = "REPLACE INTO details (product, entries) VALUES (?, ?)"
            self._sql.execute(query, [product, json.dumps(merged)])

    def _id(self, label: str) -> int | None:
        query = f"SELECT id FROM products WHERE label = ? AND {_ENROLLED}"
        return (self._sql.execute(query, [label]).fetchone() or [None])[0]

    def _details_of(self, product: int) -> dict[str, str]:
        query = "SELECT entries FROM details WHERE product = ?"
        return json.loads((self._sql.execute(query, [product]).fetchone() or ["{}"])[0])


def storable(text: str) -> str:
    """The text with escapes for what is not Unicode, such as some file names."""
    return text.encode(errors="backslashreplace").decode()
