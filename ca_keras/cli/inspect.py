"""`ca-keras inspect`."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags

import ca_keras as ca
from ca_keras import files
from ca_keras.cli import data_flags, training_flags
from ca_keras.cli.command import Command, Flags, Result
from ca_keras.data import encoded, notices
from ca_keras.errors import log, quietly, some


def _define(values: Flags) -> None:
    data_flags.define(values)
    flags.DEFINE_string("picture", "episode.png", "Where to draw one episode, or empty.", values)
    training_flags.define_settings(values)


def _run(values: Flags, _: list[str]) -> Result:
    from ca_keras.evaluation.inspecting import inspect

    with quietly(logging.WARNING) as noticed:
        examples = data_flags.read(values, values.data)
        picture = _picture(values, examples)
        found = inspect(examples, picture, training_flags.settings(values))
    found["notices"] = noticed
    return Result(found, _lines(found, examples.unit))


def _picture(values: Flags, examples: ca.Examples) -> str:
    """Where to draw an episode, or nothing. The picture never replaces or joins the data."""
    if not examples.are_images:
        notices.unused_flags("a table", picture=values["picture"].present and values.picture)
    if not examples.are_images or not values.picture:
        return ""
    photos = map(encoded.file_of, examples.files if examples.is_encoded else ())
    files.require_no_input(values.picture, "--picture", [values.data, *photos], kind=".png")
    if values.data and Path(values.picture).resolve().is_relative_to(Path(values.data).resolve()):
        log.warning("Drew no picture, since it would lie among the data. Put --picture elsewhere.")
        return ""
    return values.picture


def _lines(found: dict[str, Any], unit: str) -> Iterator[str]:
    def counted(counts: dict[str, int]) -> str:
        return some((f"{name} ({count})" for name, count in counts.items()), 8)

    sizes = found["classes"].values()
    yield f"{found['examples']} examples in {len(sizes)} {unit} of {min(sizes)} to {max(sizes)}"
    yield f"  {counted(found['classes'])}"
    if found["columns"]:
        yield f"{len(found['columns'])} input columns: {', '.join(found['columns'])}"
    if found["targets"]:
        yield f"To predict: {', '.join(found['targets'])}"
    for name, context in found["contexts"].items():
        values = counted(context["levels"]) if context["levels"] else "continuous"
        yield f"Context {name}: {values}; unknown for {context['unknown']} examples"
    for name, part in found["split"].items():
        contexts = f", contexts {some(part['contexts'])}" if part["contexts"] else ""
        yield f"{name}: {part['examples']} examples of {len(part['classes'])} {unit}{contexts}"
    yield from (f"Notice: {notice}" for notice in found["notices"])
    yield from (f"Problem: {problem}" for problem in found["problems"])
    if not found["problems"] and not found["notices"]:
        yield "No problems found."
    if found["advice"]:
        yield found["advice"]
    if found["picture"]:
        yield f"One training episode: {found['picture']}"


INSPECT = Command(_define, _run)
