"""`ca-keras compare`."""

import dataclasses
from typing import Any

from absl import flags

import ca_keras as ca
from ca_keras.cli import data_flags, training_flags
from ca_keras.cli.command import Command, Flags, Result
from ca_keras.errors import InputError, require_choice
from ca_keras.training.settings import Settings


def _define(values: Flags) -> None:
    training_flags.define(values)
    flags.DEFINE_integer("seeds", 3, "Pairs of runs, each on a new split.", flag_values=values)
    flags.DEFINE_integer("episodes", 600, "Test episodes for each run.", flag_values=values)
    text = "A setting to compare in place of the context labels, such as learner."
    flags.DEFINE_string("vary", None, text, values)
    text = "Its two values, the baseline's first. Join the items of a list with +."
    flags.DEFINE_list("values", [], text, values)


def _varied(values: Flags) -> dict[str, Any]:
    """The setting that `--vary` names, and `--values` as its own flag would read them."""
    if not values.vary:
        return {"values": values["values"].value}
    name = values.vary.lstrip("-")
    require_choice("setting", name, [field.name for field in dataclasses.fields(Settings)])
    parser = values[name].parser
    is_list = isinstance(parser, flags.ListParser)
    texts = [text.replace("+", ",") if is_list else text for text in values["values"].value or ()]
    try:
        return {"vary": name, "values": [parser.parse(text) for text in texts]}
    except ValueError as error:
        raise InputError(f"--values does not suit --{name}: {error}.") from error


def _run(values: Flags, _: list[str]) -> Result:
    strategy = training_flags.strategy(values)
    examples = data_flags.read(values, values.data)
    own = {name: getattr(values, name) for name in ("seeds", "episodes", "skip_unreadable")}
    own |= _varied(values)
    with strategy.scope():
        found = ca.compare(examples, values.run, **own, **training_flags.settings(values))
    if not strategy.extended.should_checkpoint:
        return Result(found, [found["verdict"]])
    page = ca.report(values.run)
    return Result({**found, "report": str(page)}, [found["verdict"], f"Report: {page}"])


COMPARE = Command(_define, _run)
