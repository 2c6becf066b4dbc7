"""Manifests of images, and tables of numeric inputs."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ca_keras.data.examples import PARTS, Examples
from ca_keras.data.sheets import Sheet, key, read_sheet
from ca_keras.errors import InputError, log, some

_PART_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def read_manifest(path: Path, contexts: Sequence[str], target: Sequence[str]) -> Examples:
    """Reads the columns `path` and `label`, and `context` and `split` if they are there."""
    sheet = read_sheet(path, ["path", "label", *contexts, *target])
    paths = listed_files(sheet)
    first_line: dict[str, int] = {}
    for line, image in zip(sheet.cells.index, paths, strict=True):
        if first_line.setdefault(image, line) != line:
            raise InputError(
                f"{path} lists {image} twice, on lines {first_line[image]} and {line}, so it could "
                "be its own support. Delete one."
            )
    contexts = contexts or (["context"] if "context" in sheet else [])
    return Examples.from_arrays(
        paths,
        _names(sheet, "label"),
        targets=sheet.numbers(target) if target else None,
        contexts={name: _context(sheet, name) for name in contexts},
        parts=_parts(sheet),
    )


def listed_files(sheet: Sheet) -> list[str]:
    """A manifest's paths, which may be in Windows style, relative to the manifest."""
    cells = sheet.text("path", required=True)
    return [str(sheet.path.parent / cell.replace("\\", "/")) for cell in cells]


def read_table(
    path: Path,
    target: Sequence[str],
    contexts: Sequence[str],
    condition: str | None = None,
    columns: Sequence[str] = (),
) -> Examples:
    """Reads numeric inputs and targets. Rows that share the first context make one task.

    The inputs are `columns` or, by default, every other column that holds mostly numbers.
    """
    named = [*target, *contexts, *([condition] if condition else [])]
    sheet = read_sheet(path, [*named, *columns])
    if not columns:
        others = [name for name in sheet.cells if name not in {*map(key, named), "split"}]
        columns = [name for name in others if _is_numeric(sheet, name)]
        if not columns:
            raise InputError(f"{path} has no columns of numbers to use as inputs.")
        if unused := [name for name in others if name not in columns]:
            log.info("Not using these columns of text as inputs: %s.", some(unused))
    tasks = _names(sheet, contexts[0]) if contexts else None
    inputs, targets = sheet.numbers(columns), sheet.numbers(target)
    if _ends_in_sums(targets).all() and _ends_in_sums(inputs).any():
        raise InputError(
            f"{path}, line {sheet.cells.index[-1]} holds the totals of the rows above. Delete it."
        )
    examples = Examples.from_arrays(
        inputs,
        tasks,
        targets=targets,
        contexts={
            name: tasks if tasks and name == contexts[0] else _context(sheet, name)
            for name in contexts
        },
        parts=_parts(sheet),
        conditions=_names(sheet, condition) if condition else None,
    )
    return dataclasses.replace(examples, columns=tuple(columns), target_names=tuple(target))


def _ends_in_sums(values: np.ndarray) -> np.ndarray:
    """For each column, whether the last value is the sum of at least three above it."""
    sums = values[:-1].sum(axis=0, dtype=float)
    return np.isclose(values[-1], sums, 1e-4) & (np.count_nonzero(values[:-1], axis=0) >= 3)


def _is_numeric(sheet: Sheet, column: str) -> bool:
    """Whether a column is meant as numbers, even if they are written in a way that is refused."""
    cells = [cell for cell in sheet.text(column)[:1000] if cell]
    looks = [re.fullmatch(r"\W*\d[\d\s.,'’]*([eE][-+]?\d+)?\W*", cell) for cell in cells]
    return sum(map(bool, looks)) > len(cells) / 2


def _names(sheet: Sheet, column: str) -> list[str]:
    return [unicodedata.normalize("NFC", cell) for cell in sheet.text(column, required=True)]


def _context(sheet: Sheet, column: str) -> Sequence[Any] | np.ndarray:
    """Numbers with fractions are a continuous context. Whole numbers are names, as of cameras."""
    cells, numbers = sheet.text(column), sheet.numbers_or_nan(column)
    given = numbers[[bool(cell) for cell in cells]]
    if np.isfinite(given).all() and (given % 1 != 0).any():
        return numbers
    return [unicodedata.normalize("NFC", cell) for cell in cells]


def _parts(sheet: Sheet) -> list[str] | None:
    if "split" not in sheet or not any(sheet.text("split")):
        return None
    parts = [_PART_SPELLINGS.get(cell.lower(), cell.lower()) for cell in sheet.text("split")]
    for line, part in zip(sheet.cells.index, parts, strict=True):
        if part not in PARTS:
            raise InputError(f"{sheet.path}, line {line}: split is {part!r}, not {some(PARTS)}.")
    return parts
