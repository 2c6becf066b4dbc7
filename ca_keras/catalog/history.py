"""Undo. During an edit, triggers copy each row that changes to its table's twin, `past_<table>`."""

import sqlite3
from collections.abc import Iterable

from ca_keras.errors import InputError

MOST_EDITS = 20


def create(sql: sqlite3.Connection, tables: Iterable[str]) -> None:
    """Makes the twins. A row that an edit inserted has `existed` false, and only its id."""
    sql.execute("CREATE TABLE edits (id INTEGER PRIMARY KEY, name TEXT)")
    for table in tables:
        own = "step INTEGER PRIMARY KEY, edit, existed"
        sql.execute(f"CREATE TABLE past_{table} ({own}, {columns(sql, table)})")


def record(sql: sqlite3.Connection, name: str | None) -> int:
    """Notes what the rest of this transaction changes, as a new edit or as part of the last one."""
    if name is not None:
        sql.execute("INSERT INTO edits (name) VALUES (?)", [name])
    (edit,) = sql.execute("SELECT coalesce(max(id), 0) FROM edits").fetchone()
    _forget(sql, f"<= {edit - MOST_EDITS}")
    sql.execute("PRAGMA recursive_triggers = ON")  # So that what REPLACE deletes is noted too.
    for table in _tables(sql) if edit else ():
        copy = f"INSERT INTO past_{table} SELECT NULL, {edit}, 1, * FROM {table} WHERE id = old.id"
        mark = f"INSERT INTO past_{table} (edit, existed, id) VALUES ({edit}, 0, new.id)"
        for event, action in (
            ("BEFORE UPDATE", copy),
            ("BEFORE DELETE", copy),
            ("AFTER INSERT", mark),
        ):
            sql.execute(
                f"CREATE TEMP TRIGGER '{event} {table}' {event} ON {table} BEGIN {action}; END"
            )
    return edit


def changed(sql: sqlite3.Connection, edit: int) -> set[str]:
    """The tables that an edit has changed so far."""
    query = "SELECT 1 FROM past_{} WHERE edit = ?"
    return {table for table in _tables(sql) if sql.execute(query.format(table), [edit]).fetchone()}


def undo(sql: sqlite3.Connection) -> str:
    """Puts every row back as the last edit first found it. Gives that edit's name."""
    edit, name = sql.execute("SELECT max(id), name FROM edits").fetchone()
    if edit is None:
        raise InputError(f"There is no edit to undo. A catalogue remembers its last {MOST_EDITS}.")
    for table in _tables(sql):
        past = f"past_{table} WHERE edit = {edit}"
        sql.execute(f"DELETE FROM {table} WHERE id IN (SELECT id FROM {past})")
        sql.execute(
            f"INSERT INTO {table} SELECT {columns(sql, table)} FROM {past} "
            f"AND existed AND step IN (SELECT min(step) FROM {past} GROUP BY id)"
        )
    _forget(sql, f"= {edit}")
    return name


def clear(sql: sqlite3.Connection) -> None:
    """Forgets every edit."""
    _forget(sql, "> 0")


def columns(sql: sqlite3.Connection, table: str) -> str:
    """A table's columns, as a SELECT lists them."""
    names = (name for _, name, *_ in sql.execute(f"PRAGMA main.table_info({table})"))
    return ", ".join('"{}"'.format(name.replace('"', '""')) for name in names)


def _forget(sql: sqlite3.Connection, condition: str) -> None:
    sql.execute(f"DELETE FROM edits WHERE id {condition}")
    for table in _tables(sql):
        sql.execute(f"DELETE FROM past_{table} WHERE edit {condition}")


def _tables(sql: sqlite3.Connection) -> list[str]:
    query = "SELECT substr(name, 6) FROM sqlite_master WHERE name GLOB 'past_*'"
    return [name for (name,) in sql.execute(query) if name.isidentifier()]
