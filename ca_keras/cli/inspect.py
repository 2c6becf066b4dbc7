"""`ca-keras inspect`."""

from collections.abc import Iterator
from typing import Any

from absl import flags

from ca_keras.cli import data_flags, training_flags
from ca_keras.cli.command import Command, Flags, Result
from ca_keras.errors import some
from ca_keras.evaluation.inspecting import inspect


def _define(values: Flags) -> None:
    data_flags.define(values)
    flags.DEFINE_string("picture", "episode.png", "Where to draw one episode, or empty.", values)
    training_flags.define_settings(values)


def _run(values: Flags, _: list[str]) -> Result:
    examples = data_flags.read(values, values.data)
    found = inspect(examples, values.picture, training_flags.settings(values))
    return Result(found, _lines(found, examples.unit))


def _lines(found: dict[str, Any], unit: str) -> Iterator[str]:
    def counted(counts: dict[str, int]) -> str:
        return some((f"{name} ({count})" for name, count in counts.items()), 8)

    sizes = found["classes"].values()
    yield f"{found['examples']} examples in {len(sizes)} {unit} of {min(sizes)} to {max(sizes)}"
    yield f"  {counted(found['classes'])}"
    if found["columns"]:
        yield f"{len(found['columns'])} input columns: {some(found['columns'], 8)}"
    for name, context in found["contexts"].items():
        values = counted(context["levels"]) if context["levels"] else "continuous"
        yield f"Context {name}: {values}; unknown for {context['unknown']} examples"
    for name, part in found["split"].items():
        contexts = f", contexts {some(part['contexts'])}" if part["contexts"] else ""
        yield f"{name}: {part['examples']} examples of {len(part['classes'])} {unit}{contexts}"
    yield from (f"Problem: {problem}" for problem in found["problems"])
    if not found["problems"]:
        yield "No problems found."
    if found["picture"]:
        yield f"One training episode: {found['picture']}"


INSPECT = Command(_define, _run)
