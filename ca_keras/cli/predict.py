"""`ca-keras predict`."""

from __future__ import annotations

import csv
import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from absl import flags

from ca_keras import files
from ca_keras.cli import spreadsheets
from ca_keras.cli.command import Command, Flags, Result, define_top_k, require
from ca_keras.data import encoded
from ca_keras.errors import InputError, log, some

if TYPE_CHECKING:
    from ca_keras.serving.rows import Row

_INPUTS = "image files, folders, CSV manifests or tables, or .npz files"
UNCALIBRATED = (
    "The catalogue is not calibrated, so no answer is accepted. Run catalog calibrate on photos "
    "that you held back, before any export."
)
UNCALIBRATED_SCENES = (
    "The catalogue is not calibrated for scenes, so no item is accepted. Run catalog calibrate "
    "--scene on whole photos that you held back, before any export."
)
_BOX = "xmin", "ymin", "xmax", "ymax"
_FIRST = "valid", "known", "confidence", "accept", "matches", "decision", "choices"
# These have columns of their own form. Any other key gets one by its name.
_SET_OUT = {
    "input",
    "labels",
    "scores",
    "value",
    "neighbours",
    "error",
    "details",
    "choice_details",
}


def _define(values: Flags) -> None:
    require(values, "model", "A .keras predictor, a catalogue or an export.")
    define_top_k(values)
    flags.DEFINE_string("csv", None, "Writes the predictions to this file instead.", values)
    flags.DEFINE_string("input_key", None, "The array of an .npz file with the inputs.", values)
    flags.DEFINE_string("profile", None, "For an export, a person's file from profile.", values)
    text = "For a catalogue: the only products to answer with, such as a tote's contents."
    flags.DEFINE_list("among", None, text, values)
    flags.DEFINE_string("expect", None, "For a catalogue: a product to verify.", values)
    flags.DEFINE_bool("together", False, "For a catalogue: the inputs show one item.", values)
    text = "For a catalogue: shows the enrolled photos that decided."
    flags.DEFINE_bool("explain", False, text, values)
    text = "For a catalogue with a finder: finds and names every product in each photo."
    flags.DEFINE_bool("scene", False, text, values)
    flags.DEFINE_string(
        "draw", None, "With --scene, a folder for the photos with their boxes.", values
    )


def _run(values: Flags, inputs: list[str]) -> Result:
    from ca_keras.serving.predicting import stream
    from ca_keras.serving.questions import Question

    if not inputs:
        raise InputError(f"Name what to predict: {_INPUTS}.")
    if values.csv:
        read = [values.model, values.profile, *inputs]
        files.require_no_input(values.csv, "--csv", read, kind=".csv")
    question = Question(*(getattr(values, own.name) for own in dataclasses.fields(Question)))
    found = stream(values.model, inputs, values.top_k, question, values.input_key, values.profile)
    if (first := next(found, None)) is None:  # Mistakes show before anything is printed.
        raise InputError(f"There is nothing to predict in {some(inputs)}.")
    if values["top_k"].present and "value" in first:
        log.warning("--top_k has no effect: the model predicts numbers.")
    if values["top_k"].present and "decision" in first and not (values.json or values.csv):
        log.warning("A catalogue prints its choices. For --top_k labels, add --json or --csv.")
    tally = _Tally(UNCALIBRATED_SCENES if values.scene else UNCALIBRATED)
    rows = tally.counting(itertools.chain([first], found))
    status = functools.partial(tally.finish, is_reported=values.json)
    if not values.csv:
        data = {"predictions": rows, "invalid": lambda: tally.invalid}
        return Result(data, map(_as_lines if values.scene else as_line, rows), status)
    count = _write_csv(_by_item(rows) if values.scene else rows, values.csv)
    data = {"csv": values.csv, "rows": count, "invalid": tally.invalid}
    return Result(data, [f"Wrote {count} rows to {values.csv}."], status)


@dataclasses.dataclass
class _Tally:
    """How many of the rows that have gone by were invalid."""

    uncalibrated: str
    total: int = 0
    invalid: int = 0
    is_calibrated: bool = True

    def counting(self, rows: Iterator[Row]) -> Iterator[Row]:
        for row in rows:
            self.total += 1
            self.invalid += not row["valid"]
            answers = row.get("items", [row]) if row["valid"] else ()
            self.is_calibrated &= all(own.get("calibrated", True) for own in answers)
            yield row

    def finish(self, is_reported: bool) -> int:
        """Prints the count, and returns the exit status."""
        if not self.is_calibrated and not is_reported:
            log.warning(self.uncalibrated)
        if self.invalid == self.total:
            log.error("Error: %d of %d inputs cannot be read.", self.invalid, self.total)
            return 1
        if self.invalid and not is_reported:
            log.warning("%d of %d inputs cannot be read.", self.invalid, self.total)
        return 0


def as_line(row: Row) -> str:
    """A prediction for people."""
    if not row["valid"]:
        answer = f"cannot be read ({_reason(row)})"
    elif "value" in row:
        answer = ", ".join(f"{value:.6g}" for value in row["value"])
    elif "decision" in row:
        answer = "".join(_decision(row))
    else:
        pairs = zip(row["labels"], row["scores"], strict=True)
        answer = ", ".join(f"{label} {score:.1%}" for label, score in pairs)
    return f"{row['input']}: {answer}"


def _as_lines(scene: Row) -> str:
    if not scene["valid"]:
        return as_line(scene)
    counts = ", ".join(f"{count} × {label}" for label, count in scene["counts"].items())
    lines = [f"{scene['input']}: {counts or 'no product'}"]
    lines += (
        as_line({**item, "input": f"  {item['box']}", "valid": True}) for item in scene["items"]
    )
    return "\n".join(
        lines + ["  There are more items than can be read at once."] * scene["truncated"]
    )


def _by_item(scenes: Iterator[Row]) -> Iterator[Row]:
    """A row for each item. A photo without any has one that says so."""
    for scene in scenes:
        own = {key: scene[key] for key in ("input", "valid", "truncated", "error") if key in scene}
        for item in scene["items"]:
            yield own | dict(zip(_BOX, item.pop("box"), strict=True)) | item
        if not scene["items"]:
            yield own | {"error": scene.get("error", "no product")}


def _decision(row: Row) -> Iterator[str]:
    """A catalogue's answer: the products to act on, and the confidence in the first."""
    details = row.get("choice_details") or [row.get("details", {})]
    products = list(map(_described, row["choices"], itertools.chain(details, itertools.repeat({}))))
    if row["decision"] == "retake":
        yield "retake, since it shows nothing that is enrolled"
    else:
        yield products[0] if row["decision"] == "accept" else " or ".join(products)
        yield f"; {row['decision']}" + " (not calibrated)" * (not row["calibrated"])
        yield f", {row['confidence']:.1%} confident" if "confidence" in row else ""
        yield "; it may not be enrolled" * (row["calibrated"] and not row["known"])
    if "matches" in row:
        yield "; matches" if row["matches"] else "; does not match"
    yield from (f"\n  {_neighbour(photo)}" for photo in row.get("neighbours", ()))


def _described(label: object, details: Row) -> str:
    texts = ", ".join(f"{key}: {text}" for key, text in details.items() if text)
    return f"{label} ({texts})" if texts else str(label)


def _neighbour(photo: Row) -> str:
    return "{photo} ({product}, similarity {similarity:.2f})".format(**photo)


def _reason(row: Row) -> str:
    return row.get("error", "" if row["valid"] else "it is not valid input")


def _write_csv(rows: Iterator[Row], path: str) -> int:
    """Writes and counts the rows. The first valid answer tells how many columns there are."""
    first, count = [], 0
    for row in rows:
        first.append(row)
        if row["valid"] and "error" not in row:
            break
    with (
        files.atomic(path) as scratch,
        scratch.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.DictWriter(file, list(_cells(first[-1])))
        writer.writeheader()
        for row in itertools.chain(first, rows):
            files.require_no_input(path, "--csv", [encoded.file_of(row["input"])])
            writer.writerow(_cells(row))
            count += 1
    return count


def _cells(row: Row) -> dict[str, object]:
    is_file_name = os.path.splitext(row["input"])[1][1:2].isalpha()
    cells: dict[str, object] = {"input": spreadsheets.as_text(row["input"], is_file_name)}
    first = [key for key in _FIRST if key in row]
    cells |= {key: _cell(row[key]) for key in (*first, *row) if key not in _SET_OUT}
    for rank, label in enumerate(row.get("labels", ()), 1):
        cells[f"label_{rank}"] = spreadsheets.as_text(label)
        cells[f"score_{rank}"] = row["scores"][rank - 1]
    cells |= {f"value_{n}": value for n, value in enumerate(row.get("value", ()), 1)}
    if "neighbours" in row:
        cells["neighbours"] = spreadsheets.as_text("\n".join(map(_neighbour, row["neighbours"])))
    cells["error"] = spreadsheets.as_text(_reason(row))
    for key, text in row.get("details", {}).items():
        heading = f"details_{key}" if key in cells else spreadsheets.as_text(key)
        cells[heading] = spreadsheets.as_text(text)
    return cells


def _cell(value: object) -> object:
    """A list has an item on each line of its cell."""
    if isinstance(value, list):
        value = "\n".join(map(str, value))
    return spreadsheets.as_text(value) if isinstance(value, str) else value


PREDICT = Command(_define, _run, "INPUT...")
