"""Names and codes that a spreadsheet took for numbers, dates or formulas, and so rewrote."""

import re
from collections.abc import Iterator, Sequence

_MONTH = "(Jan|Feb|M[aä]r|Mrz|Apr|Ma[iy]|Jun|Jul|Aug|Sep|O[ck]t|Nov|De[cz])"
_NEVER_TYPED = {
    "a long code that was rounded": re.compile(r"\d([.,]\d+)?[Ee]\+\d{2,}"),
    "a code that was written as an amount": re.compile(r"\d{8,}[.,]0+|\d{1,3}([.,]\d{3}){3,}"),
    "the error of a formula": re.compile(r"#(N/[ABD]|NV|[¡¿]?[A-Z/0_]+[!?]|##+)|Err:\d{3}"),
}
_SHORT_DATE = re.compile(rf"\d\d?(-|\. ){_MONTH}(-\d\d)?|{_MONTH}[- ]\d\d")
_DATE = re.compile(
    rf"{_SHORT_DATE.pattern}|\d\d?:\d\d:\d\d( [AP]M)?"
    r"|(\d\d?/\d\d?/(19|20)?\d\d|\d\d\.\d\d\.(19|20)\d\d|(19|20)\d\d-\d\d-\d\d)([ T][\d:]+)?"
)
_DAY_COUNT = re.compile(r"[45]\d{4}")  # A spreadsheet stores a date as the days since 1900.
_OF_DAYS = re.compile("(^|_)(date|before|until|since|expir)")
_OF_DATES = re.compile(f"{_OF_DAYS.pattern}|date|day|time|month|_(at|on)$")
_OF_BARCODES = re.compile("barcode|upc|ean|gtin")
_DIGITS, _FORMULA = re.compile(r"\d+"), re.compile(r"'*[-=+@].*", re.DOTALL)
_ROUNDED = re.compile(r"\d{6}0{6,}|\d{15}0+")


def as_typed(cell: str) -> str:
    """A cell without what only marks it as text, as in `'007` and `="007"`."""
    if cell.startswith('="') and cell.endswith('"'):
        return cell[2:-1]
    forms = (*_NEVER_TYPED.values(), _DATE, _DIGITS, _FORMULA)
    is_marked = cell.startswith("'") and any(form.fullmatch(cell, 1) for form in forms)
    return cell[1:] if is_marked else cell


def rewritten(cells: Sequence[str], column: str, groups: bool) -> Iterator[tuple[str, str]]:
    """Those of a column's distinct cells that seem rewritten, each with what it seems to be.

    A column that `groups` the examples may well hold dates, such as those of sessions.
    """
    for what, form in _NEVER_TYPED.items():
        yield from ((cell, what) for cell in filter(form.fullmatch, cells))
    dates = [] if _OF_DATES.search(column) else list(filter(_DATE.fullmatch, cells))
    if len(dates) > len(cells) / 2:
        dates = [] if groups else list(filter(_SHORT_DATE.fullmatch, dates))
    yield from ((cell, "a name that was turned into a date") for cell in dates)
    codes = list(filter(str.isdecimal, cells))
    yield from lost_zeros(codes, codes)
    if not groups and _OF_DAYS.search(column) and all(map(_DAY_COUNT.fullmatch, cells)):
        yield from ((cell, "a date that was turned into a number") for cell in cells)
    long = [code for code in codes if len(code) >= 12]
    if len(rounded := list(filter(_ROUNDED.fullmatch, long))) > len(long) / 2:
        yield rounded[0], "a long code that was rounded"
    # A UPC has twelve digits, and keeps its check digit when it loses a leading zero.
    short = [code for code in codes if len(code) == 11]
    sums = {(3 * sum(map(int, code[1::2])) + sum(map(int, code[::2]))) % 10 for code in short}
    if sums == {0} and (len(short) >= 3 or _OF_BARCODES.search(column)):
        yield short[0], "a barcode that lost its leading zero"


def lost_zeros(names: Sequence[str], others: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The names that are one of the `others` without its leading zeros, as `rewritten` gives."""
    padded = {other.lstrip("0") or "0": other for other in others if re.fullmatch(r"0\d+", other)}
    return ((name, f"{padded[name]!r} without its zeros") for name in names if name in padded)
