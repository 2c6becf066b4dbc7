"""Prints the tables of docs/results/ from the committed records: python -m benchmarks.tables

To add a table, write a function with `@table` that yields its header and then its rows, in a module
`*_tables` of its topic's package. Then put `<!-- table: ITS_NAME -->` and `<!-- end -->` on two
lines of a page. TensorFlow is not needed.
"""

import importlib
import re
from pathlib import Path

from benchmarks.tabling import TABLES
from ca_keras import files

PAGES = sorted((Path(__file__).parents[1] / "docs" / "results").glob("*.md"))
_BLOCK = re.compile(r"^(<!-- table: (\w+) -->\n).*?^(?=<!-- end -->)", re.DOTALL | re.MULTILINE)

for module in sorted(Path(__file__).parent.glob("*/*_tables.py")):
    importlib.import_module(f"benchmarks.{module.parent.name}.{module.stem}")


def filled(page: str) -> str:
    """The page with each marked block printed anew."""

    def block(found: re.Match[str]) -> str:
        header, *rows = (f"| {' | '.join(map(str, row))} |\n" for row in TABLES[found[2]]())
        return "".join([found[1], header, "|---" * (header.count(" | ") + 1), "|\n", *rows, "\n"])

    return _BLOCK.sub(block, page)


if __name__ == "__main__":
    for path in PAGES:
        files.write_text(path, filled(path.read_text(encoding="utf-8")))
