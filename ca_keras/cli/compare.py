"""`ca-keras compare`."""

from absl import flags

from ca_keras.cli import data_flags, training_flags
from ca_keras.cli.command import Command, Flags, Result
from ca_keras.evaluation.comparing import compare
from ca_keras.evaluation.reports import report


def _define(values: Flags) -> None:
    training_flags.define(values)
    flags.DEFINE_integer("seeds", 3, "Pairs of runs, each on a new split.", flag_values=values)
    flags.DEFINE_integer("episodes", 600, "Test episodes for each run.", flag_values=values)


def _run(values: Flags, _: list[str]) -> Result:
    strategy = training_flags.strategy(values)
    examples = data_flags.read(values, values.data)
    own = {name: getattr(values, name) for name in ("seeds", "episodes", "skip_unreadable")}
    with strategy.scope():
        found = compare(examples, values.run, **own, **training_flags.settings(values))
    if not strategy.extended.should_checkpoint:
        return Result(found, [found["verdict"]])
    page = report(values.run)
    return Result({**found, "report": str(page)}, [found["verdict"], f"Report: {page}"])


COMPARE = Command(_define, _run)
