"""`ca-keras predict`."""

import csv
import itertools
from collections.abc import Iterator

from absl import flags

from ca_keras import files
from ca_keras.cli.command import Command, Flags, Result, define_top_k, require
from ca_keras.errors import InputError
from ca_keras.serving.predicting import Row, stream

_INPUTS = "image files, folders, or CSV manifests or tables"


def _define(values: Flags) -> None:
    require(values, "model", "A .keras predictor, a catalogue or an export.")
    define_top_k(values)
    flags.DEFINE_string("csv", None, "Writes the predictions to this file instead.", values)


def _run(values: Flags, inputs: list[str]) -> Result:
    if not inputs:
        raise InputError(f"Name what to predict: {_INPUTS}.")
    if values.csv and any(files.is_same(values.csv, path) for path in inputs):
        raise InputError(f"{values.csv} is one of the inputs. Give --csv another name.")
    found = stream(values.model, inputs, values.top_k)
    rows = itertools.chain([next(found)], found)  # Mistakes show before anything is printed.
    if not values.csv:
        return Result({"predictions": rows}, map(as_line, rows))
    count = _write_csv(rows, values.csv)
    return Result({"csv": values.csv, "rows": count}, [f"Wrote {count} rows to {values.csv}."])


def as_line(row: Row) -> str:
    """A prediction for people."""
    if not row["valid"]:
        answer = f"cannot be read ({row.get('error', 'it is not valid input')})"
    elif "value" in row:
        answer = ", ".join(f"{value:.6g}" for value in row["value"])
    else:
        pairs = zip(row["labels"], row["scores"], strict=True)
        answer = ", ".join(f"{label} {score:.1%}" for label, score in pairs)
        answer = answer if row.get("known", True) else f"unknown (nearest: {answer})"
    return f"{row['input']}: {answer}"


def _write_csv(rows: Iterator[Row], path: str) -> int:
    """Writes one line per input. The first valid answer tells how many columns there are."""
    first = []
    for row in rows:
        first.append(row)
        if row["valid"]:
            break
    header = list(_cells(first[-1]))
    count = 0
    with (
        files.atomic(path) as scratch,
        scratch.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.DictWriter(file, header)
        writer.writeheader()
        for row in itertools.chain(first, rows):
            writer.writerow(_cells(row))
            count += 1
    return count


def _cells(row: Row) -> dict[str, object]:
    cells = {"input": _as_text(row["input"], strictly=False)}
    cells |= {key: row[key] for key in ("valid", "known") if key in row}
    for rank, label in enumerate(row.get("labels", ()), 1):
        cells |= {f"label_{rank}": _as_text(label), f"score_{rank}": row["scores"][rank - 1]}
    return cells | {f"value_{n}": value for n, value in enumerate(row.get("value", ()), 1)}


def _as_text(cell: str, strictly: bool = True) -> object:
    """Puts an apostrophe before what a spreadsheet would run, or would turn into a number."""
    start = cell.lstrip()[:1]
    is_formula = start in ("=", "+", "-", "@") or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_formula or (strictly and start.isdigit()) else cell


PREDICT = Command(_define, _run, "INPUT...")
