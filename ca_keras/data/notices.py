"""Input is used or named: each thing that a reader passes over gets one warning in the log."""

import unicodedata
from collections.abc import Sequence

from ca_keras.errors import log, some


def passed_over(items: Sequence[object], what: str, remedy: str = "") -> None:
    """Counts and names the items, if there are any."""
    if items:
        log.warning(f"Passed over {len(items)} {what}: {some(items, 8)}. {remedy}".strip())


def unused_flags(source: str, **flags: object) -> None:
    """Names those of the flags that were given, since the source has no use for them."""
    if given := [f"--{name}" for name, value in flags.items() if value]:
        log.warning("Passed over %s, which cannot apply to %s.", some(given, 8), source)


def near_twins(names: Sequence[str], what: str) -> None:
    """Names those that are kept apart although only a slip of the keyboard may part them."""
    alike: dict[str, list[str]] = {}
    for name in names:
        letters = filter(str.isprintable, unicodedata.normalize("NFKC", name).casefold())
        alike.setdefault("".join(letters).replace(" ", "").rstrip("."), []).append(name)
    if twins := [" and ".join(map(repr, group)) for group in alike.values() if len(group) > 1]:
        log.warning(
            "Taken as different %s: %s. If they are one, spell them alike.", what, some(twins, 3)
        )
