"""Lists today's public API: python -m tests.public_api > tests/public_api.txt"""

import dataclasses
import inspect
from pathlib import Path

from absl import flags

import ca_keras as ca
from ca_keras.cli import main

MANUAL = Path(__file__).parents[1] / "docs" / "api.md"


def signature_of(value):
    """How a function or a class is called, without annotations."""
    function = value.__init__ if inspect.isclass(value) and "__init__" in vars(value) else value
    listed = inspect.signature(function).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in listed])


def flags_of(command):
    main.command_named(command).define(values := flags.FlagValues())
    return [f"--{flag}" for flag in sorted(values)]


def listing():
    """The public names, those of their members that the manual names, and the commands."""
    manual = MANUAL.read_text()
    for name in ca.__all__:
        value = getattr(ca, name)
        is_record = dataclasses.is_dataclass(value) and value is not ca.Episodes
        yield name if is_record or value is ca.InputError else f"{name}{signature_of(value)}"
        kinds = value.__mro__ if inspect.isclass(value) else ()
        for member in dict.fromkeys(member for kind in kinds for member in vars(kind)):
            if f"`{name}.{member}`" in manual:
                found = getattr(value, member)
                yield f"{name}.{member}{signature_of(found) if callable(found) else ''}"
    for command in main.COMMANDS:
        yield " ".join(["ca-keras", command, *flags_of(command)])


if __name__ == "__main__":
    print(*listing(), sep="\n")
