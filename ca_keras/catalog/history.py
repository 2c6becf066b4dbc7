"""Undo. During an edit, triggers copy each row that changes to its table's twin, `past_<table>`."""

import sqlite3

from ca_keras.errors import InputError

MOST_EDITS = 20
_TABLES = ("photos", "unlabelled", "details", "calibration", "fit", "state")


def create(sql: sqlite3.Connection) -> None:
    """Makes the twins. A row that an edit inserted has `existed` false, and no values."""
    sql.execute("CREATE TABLE edits (id INTEGER PRIMARY KEY, name TEXT)")
    for table in _TABLES:
        sql.execute(f"CREATE TABLE past_{table} (edit, place, existed, {_columns(sql, table)})")


def record(sql: sqlite3.Connection, name: str, joins_last: bool) -> None:
    """Notes what the rest of this transaction changes, and forgets the oldest edit."""
    if not joins_last:
        sql.execute("INSERT INTO edits (name) VALUES (?)", [name])
    (edit,) = sql.execute("SELECT max(id) FROM edits").fetchone()
    _forget(sql, f"<= {edit - MOST_EDITS}")
    sql.execute("PRAGMA recursive_triggers = ON")  # So that what REPLACE deletes is noted too.
    for table in _TABLES:
        copy = f"INSERT INTO past_{table} SELECT {edit}, rowid, 1, * FROM {table}"
        copy += " WHERE rowid = old.rowid"
        mark = f"INSERT INTO past_{table} (edit, place, existed) VALUES ({edit}, new.rowid, 0)"
        for event, action in (
            ("BEFORE UPDATE", copy),
            ("BEFORE DELETE", copy),
            ("AFTER INSERT", mark),
        ):
            sql.execute(
                f"CREATE TEMP TRIGGER '{event} {table}' {event} ON {table} BEGIN {action}; END"
            )


def undo(sql: sqlite3.Connection) -> str:
    """Puts every row back as the last edit first found it. Gives that edit's name."""
    edit, name = sql.execute("SELECT max(id), name FROM edits").fetchone()
    if edit is None:
        raise InputError(f"There is no edit to undo. A catalogue remembers its last {MOST_EDITS}.")
    for table in _TABLES:
        past, columns = f"past_{table} WHERE edit = {edit}", _columns(sql, table)
        sql.execute(f"DELETE FROM {table} WHERE rowid IN (SELECT place FROM {past})")
        sql.execute(
            f"INSERT INTO {table} (rowid, {columns}) SELECT place, {columns} FROM {past} "
            f"AND existed AND rowid IN (SELECT min(rowid) FROM {past} GROUP BY place)"
        )
    _forget(sql, f"= {edit}")
    return name


def _forget(sql: sqlite3.Connection, condition: str) -> None:
    sql.execute(f"DELETE FROM edits WHERE id {condition}")
    for table in _TABLES:
        sql.execute(f"DELETE FROM past_{table} WHERE edit {condition}")


def _columns(sql: sqlite3.Connection, table: str) -> str:
    names = (name for _, name, *_ in sql.execute(f"PRAGMA table_info({table})"))
    return ", ".join('"{}"'.format(name.replace('"', '""')) for name in names)
