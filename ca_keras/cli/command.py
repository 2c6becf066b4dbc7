"""What a command is made of.

Importing TensorFlow takes seconds. So that help and mistakes in flags show at once, a command's
module reaches it only inside functions: by the lazy `ca_keras` namespace, or by an import there.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from absl import flags

Flags = flags.FlagValues


class Result(NamedTuple):
    """What a command prints: `data` with `--json`, and otherwise `lines`.

    What is known only once an iterator among these has been printed is given as a function.
    """

    data: dict[str, Any]
    lines: Iterable[str]
    status: int | Callable[[], int] = 0


class Command(NamedTuple):
    """How to define a command's flags, how to run it, and what it takes besides flags."""

    define: Callable[[Flags], None]
    run: Callable[[Flags, list[str]], Result]
    operands: str = ""


def require(values: Flags, name: str, text: str) -> None:
    """Defines a flag for a path that must be given."""
    flags.DEFINE_string(name, None, f"{text} Required.", values)
    flags.register_validator(name, bool, f"--{name} is required. {text}", values)


def define_top_k(values: Flags) -> None:
    """Defines the flag that `predict` and `export` share."""
    flags.DEFINE_integer("top_k", 5, "How many classes to list.", 1, flag_values=values)
