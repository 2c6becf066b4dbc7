"""Catalogues of versions 1 and 3. No other module knows of them.

Each of today's tables is a query of the old ones. A reader sees those queries as views, so the
file stays as it lies. The first edit stores them, with the edits that `undo` can take back.
"""

import functools
import json
import sqlite3
from typing import Any

import numpy as np

from ca_keras.catalog import schema, state
from ca_keras.catalog.photos import Photos

_PRODUCT = "LEFT JOIN products ON products.label = old.product"
# The values of each table's columns but the id, and what they are joined with.
_FROM_3 = {
    "photos": ("products.id, old.name, digest, context, '', '', old.embedding, patches", _PRODUCT),
    "details": ("products.id, entries", _PRODUCT),
    "unlabelled": ("name, digest, embedding", ""),
    "calibration": ("upgraded_calibration(entries)", ""),
    "fit": ("upgraded_fit(arrays, (SELECT layout FROM {state}))", ""),
    "state": ("recipe, layout, fitted_products", ""),
}
_FROM_1 = {
    "photos": ("products.id, old.name, digest, '', '', '', old.embedding, x''", _PRODUCT),
    "fit": ("upgraded_fit(arrays, '{{}}')", ""),
    "state": ("recipe, '{{}}', fitted_products", ""),
}
_QUERIES = {1: _FROM_1, 3: _FROM_3}
_TERMS = "shortlist", "few_photos", "many_photos", "vectors", "patches"
_FEATURES = "odds", "best", "lead", "prominence", "nearest", "patches", "patch_lead", "in_span"
VERSIONS = tuple(_QUERIES)


def view(sql: sqlite3.Connection, version: int) -> None:
    """Shows this connection today's tables, without writing to the file."""
    _register(sql, version)
    for table, columns in schema.TABLES.items():
        if table in _QUERIES[version]:
            names = ", ".join(part.split()[0] for part in columns.split(", UNIQUE")[0].split(", "))
            query = _query(version, table, "old.rowid", "main.")
            sql.execute(f"CREATE TEMP VIEW {table} (id, {names}) AS {query}")
        else:
            sql.execute(f"CREATE TEMP TABLE {table} (id INTEGER PRIMARY KEY, {columns})")
    sql.execute("INSERT INTO products (label) SELECT DISTINCT product FROM main.photos ORDER BY 1")
    sql.execute("CREATE TEMP VIEW revision AS SELECT revision AS number FROM main.state")


def upgrade(sql: sqlite3.Connection, version: int) -> None:
    """Brings the file to today's version, within the caller's transaction."""
    _register(sql, version)
    tables, has_history = list(_QUERIES[version]), version == 3
    old = [*tables, *(["edits", *(f"past_{table}" for table in tables)] if has_history else [])]
    for index in ("by_digest", "by_name", "by_context"):
        sql.execute(f"DROP INDEX IF EXISTS {index}")
    for table in old:
        sql.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    schema.create(sql)
    # A label that only an earlier edit had gets a row too. Without photos it is no product.
    for table in filter(lambda name: name.endswith(("photos", "details")), old):
        labels = f"SELECT DISTINCT product FROM old_{table} WHERE product NOTNULL ORDER BY 1"
        sql.execute(f"INSERT OR IGNORE INTO products (label) {labels}")
    for table in tables:
        sql.execute(f"INSERT INTO {table} {_query(version, table, 'old.rowid', 'old_')}")
        if has_history:
            past = _query(version, table, "old.rowid, edit, existed, place", "old_past_")
            sql.execute(f"INSERT INTO past_{table} {past}")
    if has_history:
        sql.execute("INSERT INTO edits SELECT * FROM old_edits")
    sql.execute("UPDATE revision SET number = (SELECT revision FROM old_state)")
    for table in old:
        sql.execute(f"DROP TABLE old_{table}")


def _query(version: int, table: str, first: str, prefix: str) -> str:
    values, join = _QUERIES[version][table]
    values = values.format(state=f"{prefix.removesuffix('past_')}state")
    return f"SELECT {first}, {values} FROM {prefix}{table} AS old {join}"


def _register(sql: sqlite3.Connection, version: int) -> None:
    unlabelled = Photos(sql).unlabelled_checksum() if version == 3 else 0
    sql.create_function("upgraded_fit", 2, functools.partial(_fit, unlabelled))
    sql.create_function("upgraded_calibration", 1, _calibration)


def _fit(unlabelled: int, content: bytes | None, layout: str) -> bytes | None:
    """The same weights under their names. A damaged fit stays so."""
    if not (old := state.unpacked(content)):
        return content
    if "attention" in old:  # A file of version 3 may still hold a fit of version 1.
        (log_scale, few, many), (vectors, sharpness) = old["calibration"], old["attention"]
        old["mix"] = np.array([np.exp(log_scale), few, many, vectors, 0], np.float32)
        old |= {"log_sharpness": sharpness, "shares": np.ones(1, np.float32)}
        confidence = {"known/best": 20, "known/bias": -20 * old["threshold"][0], "right/odds": 1}
    else:
        confidence = _confidence(*(old[f"judge/{name}"] for name in ("member", "right", "cut")))
    new = {f"confidence/{name}": weight for name, weight in confidence.items()}
    new |= {f"fusion/{name}": weight for name, weight in zip(_TERMS, old["mix"], strict=True)}
    new |= {"metric/centre": old["centre"], "metric/shares": old["shares"]}
    ends = np.cumsum(json.loads(layout).get("widths") or [len(old["centre"])])
    for index, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        new[f"metric/matrix/{index}"] = old["matrix"][start:end, start:end]
    renamed = {"names": "contexts", "means": "means", "sides": "domains", "reader": "classifier"}
    if "shift/names" in old:
        new |= {f"domain_shift/{renamed[name]}": old[f"shift/{name}"] for name in renamed}
        new["data/unlabelled"] = unlabelled * ("(unlabelled)" in old["shift/names"])
        balance = zip(("trust", "lead", "handicap"), old["terms"].T, strict=True)
        new |= {f"domain_balance/{name}": values for name, values in balance}
    for name, value in old.items():
        if name in ("contexts", "context_sizes"):
            new[f"data/{name}"] = value
        elif name.startswith("log_") or name.endswith(("kernel", "bias")):
            new[f"matching_network/{name}"] = value
    return state.packed(new)


def _calibration(entries: str | None) -> str | None:
    """It kept no photos, so it holds until the first edit that changes an answer."""
    if entries is None:
        return None
    old = json.loads(entries)
    return json.dumps({"confidence": _confidence(**old.pop("judge")), **old})


def _confidence(member: Any, right: Any, cut: Any) -> dict[str, float]:
    named = {"known/threshold": float(cut[0])}
    for model, weights in (("known", member), ("right", right)):
        pairs = zip((*_FEATURES, "bias"), weights, strict=True)
        named |= {f"{model}/{name}": float(weight) for name, weight in pairs}
    return named
