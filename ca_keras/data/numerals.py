"""Numbers as people write them, with a decimal point or comma, and marks between thousands."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

MARKS = ".,"
_OTHER = {".": ",", ",": "."}
_GAPS = " '’\u202f\u2009"
_SIGN = "[-+−]?"
# The one form that is a number under both marks, and a different one: 1.200 or 1,200.
_EITHER = rf"{_SIGN}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}"


def _form(mark: str) -> str:
    gap = f"[{_OTHER[mark]}{_GAPS}]"
    whole = f"(?:[1-9][0-9]{{0,2}}(?:{gap}[0-9]{{3}})+|[0-9]+)"
    return f"{_SIGN}(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"


_NUMBER = {mark: re.compile(_form(mark)) for mark in MARKS}
_TELLING = {m: re.compile(f"^(?=.*[.,])(?!{_EITHER}$){_form(m)}$", re.MULTILINE) for m in MARKS}
_AMBIGUOUS = re.compile(f"^{_EITHER}$", re.MULTILINE)
_DRESSED = re.compile(rf"[^\w.,]*(?:{_form('.')}|{_form(',')})[^\w.,]*")


def telling(cells: Sequence[str], mark: str) -> str | None:
    """The first cell that is a number only if `mark` is the decimal mark."""
    text = "\n".join(cells)
    # Without the mark itself, only two thousands marks in one cell can tell.
    other = re.escape(_OTHER[mark])
    if mark not in text and not re.search(f"{other}[0-9]{{3}}{other}", text):
        return None
    found = _TELLING[mark].search(text)
    return found[0] if found else None


def ambiguous(cells: Sequence[str]) -> list[str]:
    """The cells whose value depends on which is the decimal mark."""
    return _AMBIGUOUS.findall("\n".join(cells))


def parse(cells: Sequence[str], mark: str) -> np.ndarray:
    """`float64` values, with NaN for a cell that is no number or is too large for `float32`."""
    text = "".join(cells)
    if mark == "," or any(sign in text for sign in f",−{_GAPS}"):
        plain = str.maketrans({**dict.fromkeys(_OTHER[mark] + _GAPS), mark: ".", "−": "-"})
        cells = [cell.translate(plain) if _NUMBER[mark].fullmatch(cell) else "" for cell in cells]
    values = pd.to_numeric(pd.Series(cells, dtype=object), errors="coerce").to_numpy(float)
    return np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)


def are_meant_as_numbers(cells: Sequence[str]) -> bool:
    """Whether most of the cells are numbers, if only with a sign such as `$` or `%`."""
    filled = [cell for cell in cells if cell][:1000]
    return sum(bool(_DRESSED.fullmatch(cell)) for cell in filled) > len(filled) / 2
