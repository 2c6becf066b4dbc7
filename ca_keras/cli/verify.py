"""`ca-keras verify`."""

import ca_keras as ca
from ca_keras.cli.command import Command, Flags, Result, require
from ca_keras.cli.predict import as_line
from ca_keras.errors import log


def _define(values: Flags) -> None:
    require(values, "model", "One exported version, or a model's folder for its newest.")


def _run(values: Flags, inputs: list[str]) -> Result:
    found = ca.verify(values.model, inputs)
    if not found["ok"]:
        log.error(
            "Error: %s would not serve. %s Export it again.", found["path"], found["problems"][0]
        )
        return Result(found, [], 1)
    passed = (
        f"{found['path']} loads without XLA, and answers {', '.join(found['signatures'])} on the "
        f"{' and the '.join(found['devices'])}."
    )
    return Result(found, [passed, *map(as_line, found["predictions"])])


VERIFY = Command(_define, _run, "[INPUT...]")
