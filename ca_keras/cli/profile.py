"""`ca-keras profile`."""

from ca_keras import files
from ca_keras.cli import data_flags
from ca_keras.cli.command import Command, Flags, Result, require


def _define(values: Flags) -> None:
    require(values, "model", "An export that takes profiles.")
    require(values, "support", f"One person's few examples. {data_flags.FORMS}")
    require(values, "out", "The .json file to write.")
    data_flags.define_columns(values)


def _run(values: Flags, _: list[str]) -> Result:
    from ca_keras.serving.personal import make_profile, write_profile

    files.require_no_input(values.out, "--out", [values.model, values.support])
    support = data_flags.read(values, values.support)
    profile = make_profile(values.model, support, skip_unreadable=values.skip_unreadable)
    write_profile(values.out, profile)
    line = f"Turned {len(support)} examples into {len(profile)} numbers, and saved {values.out}."
    return Result({"profile": profile, "out": values.out}, [line])


PROFILE = Command(_define, _run)
