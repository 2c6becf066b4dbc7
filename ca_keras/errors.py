"""The error that names a user's mistake, and the log that carries one-line notices."""

import contextlib
import logging
from collections.abc import Iterable, Iterator

log = logging.getLogger("ca_keras")


class InputError(ValueError):
    """Data, settings or files that cannot be used. The message gives the cause and the remedy."""


class DiskFullError(InputError, OSError):
    """There is no room for a file. What was stored before is as it was."""


class UnwritableError(InputError, PermissionError):
    """A place is read-only, or closed to this user. What was stored before is as it was."""


class ShortageError(InputError):
    """Too few examples, classes or contexts. A caller that knows better may replace the remedy."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause = cause


@contextlib.contextmanager
def quietly(least: int = logging.NOTSET) -> Iterator[list[str]]:
    """Keeps notices from the level `least` up out of the log. Yields a list with each of them once.

    That serves what is only being tried, and a command that prints them in its own way.
    """
    found: list[str] = []

    def passes(record: logging.LogRecord) -> bool:
        if record.levelno >= least and record.getMessage() not in found:
            found.append(record.getMessage())
        return record.levelno < least

    log.filters.insert(0, passes)  # Of nested blocks, the innermost takes a notice.
    try:
        yield found
    finally:
        log.removeFilter(passes)


def some(items: Iterable[object], most: int = 5) -> str:
    """Lists the first few items for a message, and counts the rest."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def require_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Refuses a value that is not among the choices."""
    allowed = list(choices)
    if value not in allowed:
        raise InputError(f"Unknown {name} {value!r}. Choose from: {some(allowed, 20)}.")


def require_at_least(least: float, **values: float) -> None:
    """Refuses the first named value that is below `least`, or is not a number."""
    for name, value in values.items():
        if not value >= least:
            raise InputError(f"{name} must be at least {least}, but is {value}.")
