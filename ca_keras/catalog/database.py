"""A catalogue's database. SQLite's transactions make edits whole, and put writers in turn."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ca_keras import files
from ca_keras.catalog import history, migrations
from ca_keras.catalog.store import Layout, Store, storable
from ca_keras.errors import InputError, log

FORMAT_VERSION = 3
FILE, BACKBONE = "catalog.sqlite", "backbone.keras"
_WAIT_SECONDS = 900
# As version 2 had it. A photo spans several small pages, of which only the last has room to waste.
_SCHEMA = """
PRAGMA page_size = 1024;
CREATE TABLE photos (
    id INTEGER PRIMARY KEY, product TEXT, name TEXT, digest BLOB, context TEXT, embedding BLOB,
    patches BLOB, UNIQUE (product, digest));
CREATE TABLE unlabelled (name TEXT, digest BLOB UNIQUE, embedding BLOB);
CREATE TABLE state (revision INTEGER, recipe TEXT, fitted_products INTEGER, layout TEXT);
CREATE TABLE fit (arrays BLOB);
"""


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[Store]:
    """One unchanging view of a catalogue."""
    with _transaction(folder, writes=False) as sql:
        yield Store(sql)


@contextlib.contextmanager
def editing(folder: Path, edit: str, continues: int | None = None) -> Iterator[Store]:
    """An edit, which counts only if the block ends without an error, and which `undo` takes back.

    Args:
        folder: The catalogue.
        edit: What to call it, such as "add".
        continues: The revision that an earlier part of the same edit left. If that still stands,
            both are taken back as one.
    """
    with _transaction(folder, writes=True) as sql:
        stored = Store(sql)
        before = stored.calibration()
        history.record(sql, storable(edit), continues == stored.state()[0])
        yield stored
        after = stored.calibration()
    if before and after and after.outdated and not before.outdated:
        log.warning(after.caveat)


def undo(folder: Path) -> str:
    """Takes the last edit back, and gives its name."""
    with _transaction(folder, writes=True) as sql:
        return history.undo(sql)


@contextlib.contextmanager
def created(folder: Path, recipe: dict[str, Any], layout: Layout) -> Iterator[Store]:
    """A new database, which appears only if the block ends without an error."""
    with (
        _explaining(folder / FILE),
        files.atomic(folder / FILE) as scratch,
        contextlib.closing(sqlite3.connect(scratch)) as sql,
        sql,
    ):
        sql.executescript(_SCHEMA)
        sql.execute("INSERT INTO state VALUES (0, ?, 0, NULL)", [json.dumps(recipe)])
        migrations.upgrade(sql, 2)
        Store(sql).set_layout(layout)
        yield Store(sql)


@contextlib.contextmanager
def _transaction(folder: Path, writes: bool) -> Iterator[sqlite3.Connection]:
    if not (folder / FILE).is_file():
        raise InputError(f"{folder} is not a catalogue. Check --catalog, or run catalog build.")
    with (
        _explaining(folder / FILE),
        contextlib.closing(sqlite3.connect(folder / FILE, _WAIT_SECONDS)) as sql,
        sql,
    ):
        sql.execute("PRAGMA temp_store = MEMORY")
        sql.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        (version,) = sql.execute("PRAGMA user_version").fetchone()
        files.require_format(f"The catalogue {folder}", version, FORMAT_VERSION)
        (migrations.upgrade if writes else migrations.view)(sql, version)
        if writes:
            (revision,) = sql.execute("SELECT revision FROM state").fetchone()
        yield sql
        if writes:
            sql.execute("UPDATE state SET revision = ?", [revision + 1])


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
