"""Catalogues of earlier versions: how they are read as they lie, and upgraded by an edit."""

import sqlite3

from ca_keras.catalog import history

_UNLABELLED = "TABLE unlabelled (name TEXT, digest BLOB UNIQUE, embedding BLOB)"
_TABLES_OF_3 = (
    "TABLE details (product TEXT UNIQUE, entries TEXT)",
    "TABLE calibration (entries TEXT)",
)


def view(sql: sqlite3.Connection, version: int) -> None:
    """Gives this connection what the file lacks, without writing to it."""
    if version < 2:
        photos = "SELECT *, '' AS context, x'' AS patches FROM main.photos"
        sql.execute(f"CREATE TEMP VIEW photos AS {photos}")
        sql.execute("CREATE TEMP VIEW state AS SELECT *, '{}' AS layout FROM main.state")
        sql.execute(f"CREATE TEMP {_UNLABELLED}")
    for table in _TABLES_OF_3 if version < 3 else ():
        sql.execute(f"CREATE TEMP {table}")


def upgrade(sql: sqlite3.Connection, version: int) -> None:
    """Brings the file to today's version, within the caller's transaction."""
    if version < 2:
        sql.execute("ALTER TABLE photos ADD COLUMN context TEXT DEFAULT ''")
        sql.execute("ALTER TABLE photos ADD COLUMN patches BLOB DEFAULT x''")
        sql.execute("ALTER TABLE state ADD COLUMN layout TEXT DEFAULT '{}'")
        sql.execute(f"CREATE {_UNLABELLED}")
    if version < 3:
        for table in _TABLES_OF_3:
            sql.execute(f"CREATE {table}")
        # With these, an edit reads none of the photos that it leaves alone.
        sql.execute("CREATE INDEX by_digest ON photos (digest)")
        sql.execute("CREATE INDEX by_name ON photos (name)")
        sql.execute("CREATE INDEX by_context ON photos (context, product)")
        history.create(sql)
        sql.execute("PRAGMA user_version = 3")
