"""CSV files as spreadsheets save them. Every cell is read as the text that was typed."""

from __future__ import annotations

import csv
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ca_keras.data import notices, numerals
from ca_keras.data.contexts import as_name
from ca_keras.errors import InputError, some

MAX_BYTES = 2**30
MAX_ROWS = 5_000_000
_SEPARATORS = ",;\t|"
_USUAL_MARK = {",": ".", ";": ","}
_LINES_ABOVE_HEADER = 50
_LONGEST_HEADER = 2**20


def key(name: str) -> str:
    """A column's name without regard to case, or to spaces, hyphens and underscores."""
    return "_".join(as_name(name).casefold().replace("_", " ").replace("-", " ").split())


@dataclasses.dataclass(frozen=True)
class Sheet:
    """A table of text cells.

    Attributes:
        path: The file.
        columns: Each column's cells, by its `key`.
        headings: Each column's name as typed, by its `key`.
        lines: The line on which each row starts.
        separator: What stands between cells.
    """

    path: Path
    columns: Mapping[str, Sequence[str]]
    headings: Mapping[str, str]
    lines: Sequence[int]
    separator: str

    def __contains__(self, column: str) -> bool:
        return key(column) in self.columns

    def text(self, column: str, *, required: bool = False) -> list[str]:
        """A column's cells."""
        cells = list(self.columns[key(column)])
        if required and not all(cells):
            lines = some(line for line, cell in zip(self.lines, cells, strict=True) if not cell)
            raise InputError(f"{self.path} has no {column} on line {lines}. Fill it in.")
        return cells

    def numbers_or_nan(self, columns: Sequence[str]) -> np.ndarray:
        """`float64 [rows, columns]`, with NaN for cells that are not numbers."""
        mark = self._decimal_mark([key(column) for column in columns])
        return np.stack([numerals.parse(self.text(column), mark) for column in columns], axis=1)

    def numbers(self, columns: Sequence[str]) -> np.ndarray:
        """`float32 [rows, columns]`. Anything that is not a number is named in an error."""
        values = self.numbers_or_nan(columns)
        for row, column in np.argwhere(np.isnan(values))[:1]:
            raise InputError(
                f"{self.path}, line {self.lines[row]}: {columns[column]} is "
                f"{self.text(columns[column])[row]!r}, not a plain number such as 1234.5. "
                "Correct it, or delete the row."
            )
        return values.astype(np.float32)

    def name_unused(self, used: Iterable[str], remedy: str = "") -> None:
        """Names in the log the columns that hold something and are not among the `used`."""
        keys = set(map(key, used))
        unused = [
            self.headings[k] for k, cells in self.columns.items() if k not in keys and any(cells)
        ]
        notices.passed_over(unused, f"column(s) of {self.path}", remedy)

    def _decimal_mark(self, keys: Sequence[str]) -> str:
        """The file's one decimal mark: as these columns show it, or the others, or by custom."""
        shown = self._marks_shown(keys)
        if len(shown) > 1:
            raise InputError(
                f"{self.path} has a decimal point on {shown['.']} and a decimal comma on "
                f"{shown[',']}. Write all its numbers with the same one."
            )
        if shown:
            return next(iter(shown))
        open_cells = {cell: k for k in keys for cell in numerals.ambiguous(self.columns[k])}
        if not open_cells:
            return "."
        usual = _USUAL_MARK.get(self.separator)
        shown = self._marks_shown(self.columns)
        if len(shown) == 1:
            return next(iter(shown))
        for cell, column in open_cells.items():
            if usual is None or usual not in cell:
                whole = f"{cell[:-4]}{cell[-3:]}{',' if '.' in cell else '.'}0"
                raise InputError(
                    f"{self.path}, {self._place(column, cell)} may have a decimal mark or a mark "
                    f"between thousands. Write it as {cell}0 or as {whole}, and the other numbers "
                    "are read alike."
                )
        return usual or "."

    def _marks_shown(self, keys: Iterable[str]) -> dict[str, str]:
        """For each decimal mark that some number can only have, where the first such is."""
        shown = {}
        for column, mark in itertools.product(keys, numerals.MARKS):
            if mark not in shown and (cell := numerals.telling(self.columns[column], mark)):
                shown[mark] = self._place(column, cell)
        return shown

    def _place(self, column: str, cell: str) -> str:
        row = next(row for row, text in enumerate(self.columns[column]) if cell in text.split("\n"))
        return f"line {self.lines[row]} ({self.headings[column]} is {cell!r})"


def read_sheet(path: Path, required: Iterable[str], hint: str = "") -> Sheet:
    """Reads a UTF-8 CSV file. Its header is the first row that has the required columns.

    `hint` is a further remedy for a file that has no such row.
    """
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_BYTES >> 30} GiB. Split it.")
    try:
        start, separator = _find_header(path, [key(name) for name in required], hint)
        rows = dict(itertools.islice(_rows(path, separator), _LINES_ABOVE_HEADER + MAX_ROWS + 2))
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise InputError(f"{path} is not a regular table: {error}. Check its quotes.") from error
    header = rows.pop(start)
    body = {line: row for line, row in rows.items() if line > start and row != header}
    if len(rows) > _LINES_ABOVE_HEADER + MAX_ROWS or len(body) > MAX_ROWS:
        raise InputError(f"{path} exceeds the limit of {MAX_ROWS:,} rows. Split it.")
    if not body:
        raise InputError(f"{path} has a header but no rows.")
    others = [n for n, row in rows.items() if n not in body and not row[0].startswith("sep=")]
    notices.passed_over(others, f"line(s) of {path} that stand above the header or repeat it")
    for line in (line for line, row in body.items() if any(row[len(header) :])):
        raise InputError(
            f"{path}, line {line} has more cells than the header. Put quotes around a cell that "
            f"holds {separator!r}, or give every column a name."
        )
    names = [key(name) for name in header]
    if twice := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{path} has more than one column named {some(twice)}. Rename one.")
    cells = list(itertools.zip_longest(header, *body.values(), fillvalue=""))[: len(header)]
    nameless = [n + 1 for n, name in enumerate(names) if not name and any(cells[n][1:])]
    notices.passed_over(nameless, f"column(s) of {path} without a name, at position")
    named = {name: column for name, column in zip(names, cells, strict=True) if name}
    columns = {name: column[1:] for name, column in named.items()}
    headings = {name: " ".join(column[0].split()) for name, column in named.items()}
    return Sheet(path, columns, headings, list(body), separator)


def _rows(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, each with the line on which it starts."""
    with path.open(encoding="utf-8-sig") as file:
        # The added line is a row of no cells, unless an open quote has swallowed it.
        reader = _reader(itertools.chain(file, ["\n"]), separator)
        for line, row in reader:
            if any(cells := [cell.replace("\xa0", " ").strip() for cell in row]):
                yield line, cells
        if row:
            raise csv.Error(f"a quote on line {line} is never closed")


def _reader(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    for row in reader:
        yield line, row
        line = reader.line_num + 1


def _find_header(path: Path, required: list[str], hint: str) -> tuple[int, str]:
    """The line on which the header starts, and the separator that gives it its columns."""
    with path.open(encoding="utf-8-sig") as file:
        lines = list(
            itertools.islice(iter(lambda: file.readline(_LONGEST_HEADER), ""), _LINES_ABOVE_HEADER)
        )
    closest: set[str] = set()
    matches = []
    for order, separator in enumerate(_SEPARATORS):
        for line, row in _reader(lines, separator):
            names = {key(cell) for cell in row} - {""}
            closest = max(closest, names & set(required), key=len)
            if names >= set(required):
                # A single name may also be the table's title.
                matches.append((len(names) == 1, line, order))
    if matches:
        return min(matches)[1], _SEPARATORS[min(matches)[2]]
    missing = some(name for name in required if name not in closest)
    raise InputError(
        f"{path} has no header row with the column(s) {missing}. Add or name them. {hint}".strip()
    )
