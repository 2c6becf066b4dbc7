"""Keeping text as it is in a CSV file that a spreadsheet will open."""

import re

_FORMULA = re.compile(r"^[\t\r']|^\s*[-=+@＝＋－＠]")
_MONTHS = (
    "jan(uary?)?|feb(ruary?)?|mar(ch)?|märz?|mrz|apr(il)?|ma[iy]|jun[ei]?|jul[iy]?|aug(ust)?"
    "|sep(t|tember)?|o[ck]t(ober)?|nov(ember)?|de[cz](ember)?"
)
_VALUE = re.compile(
    rf"""
    \W*\d.*                          # Numbers, amounts, dates and times: .5, $5, (5), 1 May.
    | ({_MONTHS})\W*\d[\d\W]*        # Dates that start with the month.
    | (Rs|kr|CHF|[A-Z]{{1,2}}\$)[ .]*\d[\d\W]*   # Amounts whose currency is letters.
    | true | false | wahr | falsch | vrai | faux | verdadero | falso
    | \#[a-z/]+[!?]?                 # Errors, such as #N/A.
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def as_text(cell: str, is_file_name: bool = False) -> str:
    """Puts an apostrophe before what a spreadsheet would run, or would read as a value.

    A file's name is never read as a value, since it ends in letters.
    """
    is_value = not is_file_name and _VALUE.fullmatch(cell.strip())
    return f"'{cell}" if is_value or _FORMULA.search(cell) else cell
