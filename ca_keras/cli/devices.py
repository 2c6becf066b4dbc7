"""`ca-keras devices`."""

from absl import flags

from ca_keras.cli.command import Command, Flags, Result


def _define(values: Flags) -> None:
    flags.DEFINE_integer("filters", 32, "The width of the Conv-4 body.", 1, flag_values=values)
    flags.DEFINE_integer("repeats", 10, "How often each thing is timed.", 1, flag_values=values)


def _run(values: Flags, _: list[str]) -> Result:
    from ca_keras.cli import device_checks

    return device_checks.check(values.filters, values.repeats)


DEVICES = Command(_define, _run)
