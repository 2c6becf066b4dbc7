"""CSV files as spreadsheets save them. Every cell is read as the text that was typed."""

from __future__ import annotations

import csv
import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ca_keras.errors import InputError, some

MAX_BYTES = 2**30
MAX_ROWS = 5_000_000
_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_LONGEST_HEADER = 2**20


def key(name: str) -> str:
    """A column's name without regard to case, or to spaces, hyphens and underscores."""
    return "_".join(name.casefold().replace("_", " ").replace("-", " ").split())


@dataclasses.dataclass(frozen=True)
class Sheet:
    """A table of text cells, with columns by `key` and rows by line number."""

    path: Path
    cells: pd.DataFrame
    separator: str

    def __contains__(self, column: str) -> bool:
        return key(column) in self.cells

    def text(self, column: str, *, required: bool = False) -> list[str]:
        """A column's cells."""
        cells = self.cells[key(column)]
        if required and (cells == "").any():
            lines = some(cells.index[cells == ""])
            raise InputError(f"{self.path} has no {column} on line {lines}. Fill it in.")
        return cells.tolist()

    def numbers_or_nan(self, column: str) -> np.ndarray:
        """A column as `float64`, with NaN for cells that are not plain numbers."""
        cells = self.cells[key(column)]
        # Where the separator is a semicolon, a decimal comma is the convention.
        if self.separator == ";" and not cells.str.contains(".", regex=False).any():
            cells = cells.str.replace(",", ".")
        values = pd.to_numeric(cells, errors="coerce").to_numpy(float)
        return np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)

    def numbers(self, columns: Sequence[str]) -> np.ndarray:
        """`float32 [rows, columns]`. Anything that is not a number is named in an error."""
        values = np.stack([self.numbers_or_nan(column) for column in columns], axis=1)
        for row, column in np.argwhere(np.isnan(values))[:1]:
            raise InputError(
                f"{self.path}, line {self.cells.index[row]}: {columns[column]} is "
                f"{self.text(columns[column])[row]!r}, not a plain number such as 1234.5. "
                "Correct it, or delete the row."
            )
        return values.astype(np.float32)


def read_sheet(path: Path, required: Iterable[str]) -> Sheet:
    """Reads a UTF-8 CSV file. Its header is the first row that has the required columns."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_BYTES >> 30} GiB. Split it.")
    try:
        skipped, separator = _find_header(path, [key(name) for name in required])
        cells = pd.read_csv(
            path,
            sep=separator,
            skiprows=skipped,
            header=None,
            nrows=MAX_ROWS + 2,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            encoding="utf-8-sig",
        )
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(f"{path} is not a regular table: {str(error).strip()}.") from error
    if len(cells) > MAX_ROWS + 1:
        raise InputError(f"{path} exceeds the limit of {MAX_ROWS:,} rows. Split it.")
    cells = cells.fillna("").apply(lambda column: column.str.replace("\xa0", " ").str.strip())
    cells.index += skipped + 1
    names = [key(name) for name in cells.iloc[0]]
    if twice := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{path} has more than one column named {some(twice)}. Rename one.")
    body = cells.iloc[1:].set_axis(names, axis=1)[[name for name in names if name]]
    is_header_again = (body == cells.iloc[0][[bool(name) for name in names]].tolist()).all(axis=1)
    body = body[(body != "").any(axis=1) & ~is_header_again]
    if body.empty:
        raise InputError(f"{path} has a header but no rows.")
    return Sheet(path, body, separator)


def _find_header(path: Path, required: list[str]) -> tuple[int, str]:
    """How many lines lie above the header, and the separator that gives it its columns."""
    with path.open(encoding="utf-8-sig") as file:
        lines = list(
            itertools.islice(iter(lambda: file.readline(_LONGEST_HEADER), ""), _LINES_ABOVE_HEADER)
        )
    closest: set[str] = set()
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            found = {key(cell) for cell in cells} & set(required)
            if found == set(required):
                return number, separator
            closest = max(closest, found, key=len)
    missing = some(name for name in required if name not in closest)
    raise InputError(f"{path} has no header row with the column(s) {missing}. Add or name them.")
