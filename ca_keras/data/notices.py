"""Input is used or named: each thing that a reader passes over gets one warning in the log."""

import contextlib
import logging
from collections.abc import Iterator, Sequence

from ca_keras.errors import log, some


def passed_over(items: Sequence[object], what: str, remedy: str = "") -> None:
    """Counts and names the items, if there are any."""
    if items:
        log.warning(f"Passed over {len(items)} {what}: {some(items, 8)}. {remedy}".strip())


def unused_flags(source: str, **flags: object) -> None:
    """Names those of the flags that were given, since the source has no use for them."""
    if given := [f"--{name}" for name, value in flags.items() if value]:
        log.warning("Passed over %s, which cannot apply to %s.", some(given, 8), source)


@contextlib.contextmanager
def collected() -> Iterator[list[str]]:
    """Yields a list that takes the log's warnings in its place, each once."""
    found: list[str] = []

    def divert(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and record.getMessage() not in found:
            found.append(record.getMessage())
        return record.levelno < logging.WARNING

    log.addFilter(divert)
    try:
        yield found
    finally:
        log.removeFilter(divert)
