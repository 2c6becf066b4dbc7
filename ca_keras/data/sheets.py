"""CSV files as spreadsheets save them. Every cell is read as the text that was typed."""

from __future__ import annotations

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ca_keras.data import identifiers, notices
from ca_keras.data.contexts import as_name
from ca_keras.errors import InputError, some

MAX_BYTES = 2**30
MAX_ROWS = 5_000_000
_SEPARATORS = ",;\t|"
_USUAL_MARK = {",": ".", ";": ","}
_LINES_ABOVE_HEADER = 50
_LONGEST_HEADER = 2**20
# What annotation tools call a column, if it lacks our name.
_SYNONYMS = {"path": ("filename", "file_name", "image"), "label": ("class",)}
_THOUSANDS = {".": ", '’\u202f\u2009", ",": ". '’\u202f\u2009"}
_NUMBER = {
    mark: re.compile(
        rf"[-+−]?(([1-9]\d?\d?(?P<gap>[{gaps}])\d{{3}}((?P=gap)\d{{3}})*|\d+)([{mark}]\d*)?"
        rf"|[{mark}]\d+)([eE][-+]?\d+)?"
    )
    for mark, gaps in _THOUSANDS.items()
}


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
        lines: The line on which each row starts, or what else messages call it by.
        separator: What stands between cells.
        required: The `key` of each column that the reader asked for.
    """

    path: Path
    columns: Mapping[str, Sequence[str]]
    headings: Mapping[str, str]
    lines: Sequence[int | str]
    separator: str
    required: Sequence[str]

    def __contains__(self, column: str) -> bool:
        return key(column) in self.columns

    def take(self, mask: Sequence[bool]) -> Sheet:
        """Some of the rows."""
        columns = {name: [*itertools.compress(own, mask)] for name, own in self.columns.items()}
        return dataclasses.replace(
            self, columns=columns, lines=[*itertools.compress(self.lines, mask)]
        )

    def text(self, column: str, *, required: bool = False) -> list[str]:
        """A column's cells."""
        cells = list(self.columns[key(column)])
        if required and not all(cells):
            lines = some(line for line, cell in zip(self.lines, cells, strict=True) if not cell)
            raise InputError(f"{self.path} has no {column} on line {lines}. Fill it in.")
        return cells

    def names(self, column: str, *, required: bool = False, groups: bool = False) -> list[str]:
        """The cells of a column that identifies. Any that a spreadsheet rewrote is refused."""
        cells = self.text(column, required=required)
        distinct = list(dict.fromkeys(filter(None, cells)))
        for cell, what in identifiers.rewritten(distinct, key(column), groups):
            raise InputError(
                f"{self._place(column, cells.index(cell))}, which seems to be {what} in a "
                "spreadsheet. Restore the column from its source, and keep it as text. If the "
                "cell is right, put an apostrophe before it in the file."
            )
        typed = {cell: identifiers.as_typed(cell) for cell in distinct}
        return [typed.get(cell, "") for cell in cells]

    def numbers_or_nan(self, columns: Sequence[str]) -> np.ndarray:
        """`float64 [rows, columns]`, with NaN for cells that are no numbers within `float32`."""
        mark = self._decimal_mark([key(column) for column in columns])
        values = np.stack([_parsed(self.text(column), mark) for column in columns], axis=1)
        return np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)

    def numbers(self, columns: Sequence[str]) -> np.ndarray:
        """`float32 [rows, columns]`. Anything that is not a number is named in an error."""
        values = self.numbers_or_nan(columns)
        for row, column in np.argwhere(np.isnan(values))[:1]:
            mark = self._decimal_mark([key(name) for name in columns])
            raise InputError(
                f"{self._place(columns[column], row)}, not a plain number such as 1234{mark}5. "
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
        """The mark of the first number that can have only one, in these columns or else in all."""
        if mark := next(self._sure_marks(keys), None):
            return mark
        if len(elsewhere := set(self._sure_marks(self.columns))) == 1:
            return elsewhere.pop()
        usual = _USUAL_MARK.get(self.separator, "")
        for column in keys:
            for row, cell in enumerate(self.columns[column]):
                if _marks(cell) and not (usual and usual in cell):
                    whole = f"{cell[:-4]}{cell[-3:]}{',' if '.' in cell else '.'}0"
                    raise InputError(
                        f"{self._place(column, row)}, which may have a decimal mark or a mark "
                        f"between thousands. Write it as {cell}0 or as {whole}, and the other "
                        "numbers are read alike."
                    )
        return usual or "."

    def _sure_marks(self, keys: Iterable[str]) -> Iterator[str]:
        found = (_marks(cell) for column in keys for cell in self.columns[column])
        return (marks for marks in found if len(marks) == 1)

    def _place(self, column: str, row: int) -> str:
        heading, cell = self.headings[key(column)], self.columns[key(column)][row]
        return f"{self.path}, line {self.lines[row]}: {heading} is {cell!r}"


def _marks(cell: str) -> str:
    """The decimal marks under which a cell with a point or a comma is a number."""
    if "." not in cell and "," not in cell:
        return ""
    return "".join(mark for mark, form in _NUMBER.items() if form.fullmatch(cell))


def _parsed(cells: Sequence[str], mark: str) -> np.ndarray:
    plain = str.maketrans({**dict.fromkeys(_THOUSANDS[mark]), mark: ".", "−": "-"})
    if mark == "," or (text := "".join(cells)).translate(plain) != text:
        cells = [cell.translate(plain) if _NUMBER[mark].fullmatch(cell) else "" for cell in cells]
    return pd.to_numeric(pd.Series(cells, dtype=object), errors="coerce").to_numpy(float)


def are_meant_as_numbers(cells: Sequence[str]) -> bool:
    """Whether most of the cells are numbers, if only with a sign such as `$` or `%`."""
    bare = [re.sub(r"^[^\w.,]+|[^\w.,]+$", "", cell) for cell in [*filter(None, cells)][:1000]]
    return sum(any(f.fullmatch(cell) for f in _NUMBER.values()) for cell in bare) > len(bare) / 2


def read_sheet(path: Path, required: Iterable[str], hint: str = "") -> Sheet:
    """Reads a UTF-8 CSV file. Its header is the first row that has the required columns.

    `hint` is a further remedy for a file that has no such row.
    """
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_BYTES >> 30} GiB. Split it.")
    required = [key(name) for name in required]
    try:
        start, separator = _find_header(path, required, hint)
        with path.open(encoding="utf-8-sig") as file:  # Counted first, since rows take memory.
            filled = filter(
                any, csv.reader(itertools.islice(file, start, None), delimiter=separator)
            )
            if next(itertools.islice(filled, MAX_ROWS, None), None):
                raise InputError(f"{path} exceeds the limit of {MAX_ROWS:,} rows. Split it.")
        rows = dict(_rows(path, separator))
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise InputError(f"{path} is not a regular table: {error}. Check its quotes.") from error
    header = rows.pop(start)
    body = {line: row for line, row in rows.items() if line > start and row != header}
    if not body:
        raise InputError(f"{path} has a header but no rows.")
    others = [n for n, row in rows.items() if n not in body and not row[0].startswith("sep=")]
    notices.passed_over(others, f"line(s) of {path} that stand above the header or repeat it")
    for line in (line for line, row in body.items() if any(row[len(header) :])):
        raise InputError(
            f"{path}, line {line} has more cells than the header. Put quotes around a cell that "
            f"holds {separator!r}, or give every column a name."
        )
    names = _keys(header, required)
    if twice := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{path} has more than one column named {some(twice)}. Rename one.")
    cells = list(itertools.zip_longest(header, *body.values(), fillvalue=""))[: len(header)]
    nameless = [n + 1 for n, name in enumerate(names) if not name and any(cells[n][1:])]
    notices.passed_over(nameless, f"column(s) of {path} without a name, at position")
    named = {name: column for name, column in zip(names, cells, strict=True) if name}
    columns = {name: column[1:] for name, column in named.items()}
    headings = {name: " ".join(column[0].split()) for name, column in named.items()}
    return Sheet(path, columns, headings, list(body), separator, required)


def _keys(header: Sequence[str], required: Sequence[str]) -> list[str]:
    """A row's cells as the keys of columns, with our names in place of other tools'."""
    keys = [key(cell) for cell in header]
    for ours, theirs in _SYNONYMS.items():
        found = [name for name in theirs if name in keys and name not in required]
        # A sheet of details needs no path, and its column `image` is as likely to be a link.
        is_wanted = ours in required or ("label" in required and found != ["image"])
        if found and is_wanted and ours not in keys:
            keys[keys.index(found[0])] = ours
    return keys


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
            names = set(_keys(row, required)) - {""}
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
