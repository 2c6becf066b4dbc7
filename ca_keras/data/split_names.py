"""The three parts of a split, under the names that people give them."""

import re
from collections.abc import Iterable

PARTS = ("train", "val", "test")
_SPELLING = re.compile(
    "(?P<train>train(?:ing)?)|(?P<val>val(?:idation|idate|id)?|dev|eval(?:uation)?)"
    "|(?P<test>test(?:ing)?)"
)
_FILLER = re.compile(r"[\W_]|set|data|images?|split")


def part_named(name: str) -> str | None:
    """The part that a name such as `Validation` or `test_set` stands for, if any."""
    found = _SPELLING.fullmatch(_FILLER.sub("", name.lower()))
    return found.lastgroup if found else None


def ready_made(names: Iterable[str]) -> dict[str, str]:
    """The part of each of some files or folders that make a split. Empty if they make none.

    They make one if all are named as parts, or if a training part has another whose name is
    otherwise the same, as with `seg_train` and `seg_test`.
    """
    plain = {name: part_named(name) for name in names}
    if all(plain.values()):
        return {name: part for name, part in plain.items() if part}
    alike: dict[str, dict[str, str]] = {}
    for name in plain:
        if found := _SPELLING.search(name.lower()):
            rest = _FILLER.sub("", name.lower().replace(found[0], "", 1))
            alike.setdefault(rest, {})[name] = str(found.lastgroup)
    splits = (group for _, group in sorted(alike.items()) if {"train"} < set(group.values()))
    return next(splits, {})
