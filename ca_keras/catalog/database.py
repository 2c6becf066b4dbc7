"""A catalogue's database. SQLite's transactions make edits whole, and put writers in turn.

It keeps a write-ahead log, so readers wait for nobody and nobody waits for them.
"""

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ca_keras import files
from ca_keras.catalog import history, migrations, schema
from ca_keras.catalog.products import storable
from ca_keras.catalog.state import Layout
from ca_keras.catalog.store import Store
from ca_keras.errors import InputError, log

FILE, BACKBONE, FINDER = "catalog.sqlite", "backbone.keras", "finder.keras"
AUDIT_PAGE, EVALUATION_PAGE, REVIEW_PAGE = PAGES = "audit.html", "evaluation.html", "review.html"
_POLL_SECONDS, _SILENT_SECONDS = 0.05, 2
_CHANGING_ANSWERS = {"photos", "fit"}


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[Store]:
    """One unchanging view of a catalogue."""
    with _connected(folder) as sql:
        if (version := _begin(sql, "BEGIN", folder)) < schema.VERSION:
            migrations.view(sql, version)
        yield Store(sql)


@contextlib.contextmanager
def editing(folder: Path, name: str) -> Iterator[Store]:
    """An edit, which `undo` takes back. It counts only if it changes something, and ends well."""
    with _writing(folder) as sql:
        stored, edit = Store(sql), history.record(sql, storable(name))
        yield stored
        if not (changed := history.changed(sql, edit)):
            log.warning("That changes nothing, so there is nothing to undo.")
            sql.rollback()
        elif changed & _CHANGING_ANSWERS:
            stored.state.outdate()


@contextlib.contextmanager
def completing(folder: Path, revision: int) -> Iterator[Store]:
    """Stores what follows from the last edit, as a part of it. It never waits.

    Raises:
        InputError: If the catalogue cannot be written now, or is no longer at this revision.
    """
    with _writing(folder, wait=False) as sql:
        if Store(sql).state.revision() != revision:
            raise InputError(f"{folder} was edited meanwhile.")
        history.record(sql, None)
        yield Store(sql)


@contextlib.contextmanager
def erasing(folder: Path) -> Iterator[Store]:
    """An edit that cannot be undone, and leaves no trace of any earlier state in the files."""
    with _writing(folder) as sql:
        yield Store(sql)
        Store(sql).state.outdate()
        Store(sql).products.drop_absent()
        history.clear(sql)
    with _connected(folder) as sql:
        _patiently(sql, folder, "VACUUM")
        for _ in _attempts(folder):
            if not sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                break


def undo(folder: Path) -> str:
    """Takes the last edit back, and gives its name."""
    with _writing(folder) as sql:
        return history.undo(sql)


@contextlib.contextmanager
def created(folder: Path, settings: dict[str, Any], layout: Layout) -> Iterator[Store]:
    """A new database, which appears only if the block ends without an error."""
    with (
        _explaining(folder / FILE),
        files.atomic(folder / FILE) as scratch,
        contextlib.closing(sqlite3.connect(scratch)) as sql,
    ):
        # A photo spans several small pages, of which only the last has room to waste.
        sql.execute("PRAGMA page_size = 1024")
        with sql:
            sql.execute("BEGIN")
            schema.create(sql)
            values = json.dumps(settings), json.dumps(layout._asdict())
            sql.execute("INSERT INTO state VALUES (1, ?, ?, 0)", values)
            yield Store(sql)
        sql.execute("PRAGMA journal_mode = WAL")


@contextlib.contextmanager
def _writing(folder: Path, wait: bool = True) -> Iterator[sqlite3.Connection]:
    with _connected(folder) as sql:
        with sql:
            version = _begin(sql, "BEGIN EXCLUSIVE", folder, wait)
            if version < schema.VERSION:
                migrations.upgrade(sql, version)
            yield sql
            if not sql.in_transaction:
                return
            sql.execute("UPDATE revision SET number = number + 1")
        # The edit is safe by now. What fails here is only tidying, and the log is tried again.
        with contextlib.suppress(sqlite3.OperationalError):
            if version < schema.VERSION:
                sql.execute("VACUUM")
            sql.execute("PRAGMA journal_mode = WAL")


@contextlib.contextmanager
def _connected(folder: Path) -> Iterator[sqlite3.Connection]:
    path = folder / FILE
    if not path.is_file():
        raise InputError(f"{folder} is not a catalogue. Check --catalog, or run catalog build.")
    # Even a reader makes the log's files. Where it may not, and there are none, nobody is writing.
    may_write = os.access(folder, os.W_OK) and os.access(path, os.W_OK)
    is_still = not may_write and not any(folder.glob(f"{FILE}-*"))
    address = path.resolve().as_uri() + "?immutable=1" * is_still
    with (
        _explaining(path),
        contextlib.closing(sqlite3.connect(address, _POLL_SECONDS, uri=True)) as sql,
    ):
        changed_at = path.stat().st_mtime_ns
        try:
            yield sql
        finally:
            if is_still and path.stat().st_mtime_ns != changed_at:
                raise InputError(f"{folder} was edited while it was being read. Try again.")


def _begin(sql: sqlite3.Connection, statement: str, folder: Path, wait: bool = True) -> int:
    """Starts a transaction, and gives the file's version."""
    start = "PRAGMA temp_store = MEMORY", "PRAGMA secure_delete = ON", statement
    (version,) = _patiently(sql, folder, *start, "PRAGMA user_version", wait=wait).fetchone()
    files.require_format(f"The catalogue {folder}", version, schema.VERSION)
    if version not in (*migrations.VERSIONS, schema.VERSION):
        raise InputError(f"No release wrote version {version}, which {folder} has. Build it anew.")
    return version


def _patiently(
    sql: sqlite3.Connection, folder: Path, *statements: str, wait: bool = True
) -> sqlite3.Cursor:
    """Waits for locks here and not inside SQLite, where Ctrl-C would not be heard."""
    attempts = _attempts(folder)
    while True:
        next(attempts)
        try:
            return [sql.execute(statement) for statement in statements][-1]
        except sqlite3.OperationalError as error:
            if not (wait and error.sqlite_errorname.startswith("SQLITE_BUSY")):
                raise
            sql.rollback()


def _attempts(folder: Path) -> Iterator[None]:
    notice_at = time.monotonic() + _SILENT_SECONDS
    while True:
        yield
        time.sleep(_POLL_SECONDS)
        if time.monotonic() > notice_at:
            log.warning("Waiting for another process that is using %s. Ctrl-C stops.", folder)
            notice_at += 60


@contextlib.contextmanager
def _explaining(database: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
        kind = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
        if kind in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE"):
            raise files.disk_full(database) from error
        remedy = "It is unchanged."
        if kind in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"):
            remedy = "Restore it from a backup, or build anew."
        elif kind.startswith("SQLITE_READONLY"):
            remedy = "The folder or its disk is read-only. Edit a copy, or allow writing there."
        raise InputError(f"{database} cannot be used: {error}. {remedy}") from error
