"""Manifests of images, and tables of numeric inputs."""

import dataclasses
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ca_keras.data import boxes, encoded
from ca_keras.data.examples import Examples
from ca_keras.data.sheets import Sheet, are_meant_as_numbers, key, read_sheet
from ca_keras.data.split_names import PARTS, part_named
from ca_keras.errors import InputError, log, some

_MISSING = {"", "na", "n/a", "#n/a", "n.a.", "nan", "null", "none", "unknown", "-", "–", "—", "?"}
_ID = re.compile(r"(?i:(.*[\W_])?id|id[\W_].*|index|idx|row|n[or]\.?|#|unnamed: \d+)|.*[a-z]I[dD]")
_DATE = re.compile("date|day|time")
_LEAST_DATE = 20_000  # A spreadsheet stores a date as the days since 1900.


def read_manifest(
    sheet: Sheet,
    contexts: Sequence[str],
    target: Sequence[str],
    condition: str | None,
    read_already: Sequence[str] = (),
) -> Examples:
    """Reads the columns `path` and `label`, and `context`, `split` and a box if they are there."""
    if "label" not in sheet:
        raise InputError(f"{sheet.path} has no column label, to name each row's task. Add it.")
    paths = listed_files(sheet)
    first_line: dict[str, int | str] = {}
    for line, image in zip(sheet.lines, paths, strict=True):
        if (first := first_line.setdefault(os.path.normpath(image), line)) != line:
            raise InputError(
                f"{sheet.path} lists {image} twice, on lines {first} and {line}, so it could be "
                "its own support. Delete one, or give each a box as xmin, ymin, xmax and ymax."
            )
    contexts = contexts or (["context"] if "context" in sheet else [])
    used = ["path", "label", "split", *contexts, *target, condition or "", *boxes.columns(sheet)]
    sheet.name_unused([*used, *read_already])
    examples = Examples.from_arrays(
        paths,
        sheet.names("label", required=True, groups=bool(target)),
        targets=sheet.numbers(target) if target else None,
        contexts={name: _context(sheet, name) for name in contexts},
        parts=_parts(sheet),
        conditions=sheet.names(condition, required=True, groups=True) if condition else None,
    )
    return dataclasses.replace(examples, target_names=tuple(target))


def read_details(sheet: Sheet, columns: Sequence[str]) -> dict[str, dict[str, str]]:
    """Each label's text in these columns. One of its rows may give it, and none may differ."""
    found: dict[str, dict[str, str]] = {}
    labels = sheet.names("label", required=True)
    for column in map(str.strip, columns):
        first: dict[str, int | str] = {}
        for line, label, cell in zip(sheet.lines, labels, sheet.names(column), strict=True):
            if cell:
                earlier = first.setdefault(label, line)
                if (kept := found.setdefault(label, {}).setdefault(column, cell)) != cell:
                    raise InputError(
                        f"{sheet.path} gives {label} the {column} {kept!r} on line {earlier} and "
                        f"{cell!r} on line {line}. Correct or empty one of them."
                    )
    return found


def listed_in(manifest: Path) -> list[str]:
    """The photos of a manifest whose labels are not needed."""
    sheet = read_sheet(manifest, ["path"])
    sheet.name_unused(["path", *boxes.columns(sheet)])
    return listed_files(sheet)


def listed_files(sheet: Sheet) -> list[str]:
    """A manifest's paths, relative to it and perhaps in Windows style, each with any box."""
    cells = sheet.text("path", required=True)
    for line, cell in zip(sheet.lines, cells, strict=True):
        if encoded.is_web_address(cell):
            raise InputError(
                f"{sheet.path}, line {line}: {cell} is a web address, and nothing is fetched. "
                "Download the photos, and list their files."
            )
    paths = [_on_disk(sheet.path.parent, cell.replace("\\", "/")) for cell in cells]
    return boxes.with_boxes(sheet, paths)


def _on_disk(folder: Path, name: str) -> str:
    """The path in the Unicode form that exists: macOS stores accents apart from their letters."""
    if name.isascii():
        return str(folder / name)
    forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return str(folder / next((form for form in forms if os.path.exists(folder / form)), name))


def read_table(
    sheet: Sheet,
    target: Sequence[str],
    contexts: Sequence[str],
    condition: str | None = None,
    columns: Sequence[str] = (),
) -> Examples:
    """Reads numeric inputs and targets. Rows that share the first context make one task.

    The inputs are `columns` or, by default, every other column of numbers that is no identifier.
    """
    if both := [name for name in columns if key(name) in map(key, target)]:
        raise InputError(f"{some(both)} is the target, so it is no input. Drop it from --columns.")
    named = [*target, *contexts, condition or "", "split"]
    remedy = "" if columns else "To use one that holds numbers, list the inputs with --columns."
    columns = columns or _inputs(sheet, named)
    log.info("The inputs are %d column(s): %s.", len(columns), some(columns, 12))
    sheet.name_unused([*named, *columns], remedy)
    tasks = sheet.names(contexts[0], required=True, groups=True) if contexts else None
    inputs, targets = np.hsplit(sheet.numbers([*columns, *target]), [len(columns)])
    if _ends_in_sums(targets).all() and _ends_in_sums(inputs).any():
        raise InputError(
            f"{sheet.path}, line {sheet.lines[-1]} holds the totals of the rows above. Delete it."
        )
    if remedy:
        _tell_of_suspects(columns, inputs, targets)
    examples = Examples.from_arrays(
        inputs.copy(),
        tasks,
        targets=targets.copy(),
        contexts={
            name: tasks if tasks and name == contexts[0] else _context(sheet, name)
            for name in contexts
        },
        parts=_parts(sheet),
        conditions=sheet.names(condition, required=True, groups=True) if condition else None,
    )
    return dataclasses.replace(examples, columns=tuple(columns), target_names=tuple(target))


def _inputs(sheet: Sheet, named: Sequence[str]) -> list[str]:
    taken = set(map(key, named))
    found = [
        name
        for name, cells in sheet.columns.items()
        if name not in taken
        and are_meant_as_numbers([c for c in cells if c.lower() not in _MISSING])
        and not (_ID.fullmatch(sheet.headings[name]) and all(c.isdigit() for c in cells if c))
    ]
    if not found:
        raise InputError(f"{sheet.path} has no columns of numbers to use as inputs. Add some.")
    return found


def _tell_of_suspects(columns: Sequence[str], inputs: np.ndarray, targets: np.ndarray) -> None:
    """Names inputs that nobody chose, and that count the rows, repeat a target or are dates."""
    counts = (np.diff(inputs, axis=0) == 1).all(axis=0)
    repeats = (inputs[..., None] == targets[:, None]).all(axis=0).any(axis=1)
    dated = np.array([bool(_DATE.search(name)) for name in columns])
    dates = dated & (inputs > _LEAST_DATE).all(axis=0)
    reasons = {"count the rows": counts, "repeat the target": repeats, "hold dates": dates}
    for why, suspects in reasons.items():
        if len(inputs) > 3 and suspects.any():
            names = some(np.array(columns)[suspects])
            log.warning("The input(s) %s seem to %s. Choose the inputs with --columns.", names, why)


def _ends_in_sums(values: np.ndarray) -> np.ndarray:
    """For each column, whether the last value is the sum of at least three above it."""
    sums = values[:-1].sum(axis=0, dtype=float)
    return np.isclose(values[-1], sums, 1e-4) & (np.count_nonzero(values[:-1], axis=0) >= 3)


def _context(sheet: Sheet, column: str) -> Sequence[Any] | np.ndarray:
    """Numbers with fractions are a continuous context. Whole numbers are names, as of cameras."""
    cells = sheet.text(column)
    known = {row: cell for row, cell in enumerate(cells) if cell.lower() not in _MISSING}
    if not are_meant_as_numbers(list(known.values())):
        return sheet.names(column, groups=True)  # Among words, NA may be a name.
    filled = {key(column): [known.get(row, "") for row in range(len(cells))]}
    names = dataclasses.replace(sheet, columns=filled).names
    numbers = sheet.numbers_or_nan([column])[:, 0]
    if not (numbers % 1 > 0).any():
        return names(column, groups=True)
    spelling: dict[float, str] = {}
    for row, cell in known.items():
        first = spelling.setdefault(numbers[row], cell)
        if np.isnan(numbers[row]) or first != cell:
            why = "is no number" if first == cell else f"differs from {first!r} only in spelling"
            log.warning(
                f"The context {column} is taken as names, since {cell!r} on line "
                f"{sheet.lines[row]} of {sheet.path} {why}. If it is a quantity, correct that."
            )
            return names(column, groups=True)
    log.info("The context %s has fractions, so it is continuous.", column)
    return numbers


def _parts(sheet: Sheet) -> list[str] | None:
    if "split" not in sheet or not any(cells := sheet.text("split")):
        return None
    for cell in (cell for cell in dict.fromkeys(cells) if not part_named(cell)):
        line = sheet.lines[cells.index(cell)]
        raise InputError(f"{sheet.path}, line {line}: split is {cell!r}, not {some(PARTS)}.")
    return cells
