"""The tables of today's catalogue. `migrations.py` brings older files to them."""

import sqlite3

from ca_keras.catalog import history

VERSION = 4
TABLES = {
    # `embedding` is that of the product's name, once it has been computed.
    "products": "label TEXT UNIQUE, name TEXT, embedding BLOB",
    "details": "product INTEGER UNIQUE, entries TEXT",
    # `origin` says where a photo came from, and `date` on which day it was enrolled.
    "photos": "product INTEGER, path TEXT, digest BLOB, context TEXT, origin TEXT, date TEXT, "
    "embedding BLOB, patches BLOB, UNIQUE (product, digest)",
    "unlabelled": "path TEXT, digest BLOB UNIQUE, embedding BLOB",
    # Augmented copies. `photo` is the digest of the photo that each was made from.
    "copies": "photo BLOB, digest BLOB UNIQUE, embedding BLOB",
    # By label, since a stranger has no row in `products`.
    "held_back": "label TEXT, path TEXT, digest BLOB UNIQUE, embedding BLOB, patches BLOB",
    "calibration": "entries TEXT",
    # The same two for the boxes that the finder finds. One that holds no product has no label.
    "scene_held_back": "label TEXT, path TEXT, digest BLOB UNIQUE, embedding BLOB, patches BLOB",
    "scene_calibration": "entries TEXT",
    # `network` is the digest of its file.
    "finder": "network TEXT, arrays BLOB",
    # The features of pictures of nothing.
    "blanks": "arrays BLOB",
    "fit": "arrays BLOB",
    "state": "settings TEXT, layout TEXT, fitted_products INTEGER",
}
# With these, an edit reads none of the photos that it leaves alone.
# `by_path` holds all that opening lists, which would otherwise read a page for every photo.
_INDEXES = {
    "by_digest": "digest",
    "by_path": "path, product, digest, context",
    "by_context": "context, product",
}


def create(sql: sqlite3.Connection) -> None:
    """Makes the empty tables, and those that `undo` needs."""
    for table, columns in TABLES.items():
        sql.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY AUTOINCREMENT, {columns})")
    for name, columns in _INDEXES.items():
        sql.execute(f"CREATE INDEX {name} ON photos ({columns})")
    history.create(sql, TABLES)
    sql.execute("CREATE TABLE revision (number INTEGER)")
    sql.execute("INSERT INTO revision VALUES (0)")
    sql.execute(f"PRAGMA user_version = {VERSION}")
