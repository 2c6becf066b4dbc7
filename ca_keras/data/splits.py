"""Splits into training, validation and test parts that share no context, or no class."""

from typing import NamedTuple

import numpy as np

from ca_keras.data.examples import Examples
from ca_keras.data.split_names import PARTS
from ca_keras.errors import ShortageError, log, require_choice, some

_SHARE_HELD_OUT = 0.15
_ATTEMPTS = 100


class Split(NamedTuple):
    """Three parts of one set of examples."""

    train: Examples
    val: Examples
    test: Examples


def split(
    examples: Examples,
    by: str | None = None,
    *,
    ways: int = 5,
    per_class: int = 1,
    seed: int = 0,
) -> Split:
    """Splits about 70/15/15, with at least `ways` classes in each part.

    Args:
        examples: What to split.
        by: "context" or "class". By default the data's own split is kept if it has one.
            Otherwise the split is by context where there are contexts, and by class where not.
        ways: The fewest classes that a part may have.
        per_class: In a split by context, a class counts in a part if it has this many examples.
        seed: Picks the split.
    """
    require_choice("split", by, [None, "context", "class"])
    rng = np.random.default_rng([seed, 0x5B117])
    named = examples.parts if by is None else None
    if named is None:
        if examples.parts is not None:
            log.warning("Passed over the data's own split, since --split=%s asks for another.", by)
        named = examples.published_splits.get(by or ("context" if examples.contexts else "class"))
    if named is None:
        parts = _draw(examples, np.ones(len(examples), bool), by, (1, 2), ways, per_class, rng)
    else:
        parts = _complete(examples, named, ways, per_class, rng)
    # Each example has its index into `PARTS`, or -1 if it is left out.
    return Split(*(examples.take(parts == part) for part in range(len(PARTS))))


def _complete(
    examples: Examples, named: np.ndarray, ways: int, per_class: int, rng: np.random.Generator
) -> np.ndarray:
    """Keeps the data's own split, and carves any part that it lacks from the training part."""
    parts = np.select([named == name for name in PARTS], list(range(len(PARTS))))
    if not (parts == 0).any():
        raise ShortageError("The data's split has no train part.", _by_class_remedy(examples, ways))
    missing = tuple(part for part in (1, 2) if not (parts == part).any())
    if missing:
        log.info("The data has no %s part; taking it from train.", some(PARTS[p] for p in missing))
        drawn = _draw(examples, parts == 0, None, missing, ways, per_class, rng)
        parts = np.where(parts == 0, drawn, parts)
    return parts


def _draw(
    examples: Examples,
    free: np.ndarray,
    by: str | None,
    held_out: tuple[int, ...],
    ways: int,
    per_class: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Deals the `free` examples' contexts or classes to training and the `held_out` parts."""
    context = examples.main_context
    if by == "context" and context is None:
        cause = "A split by context needs a discrete context."
        raise ShortageError(cause, _by_class_remedy(examples, ways))
    if context is None or by == "class":
        return _by_class(examples, free, held_out, ways, rng)
    # Examples of unknown context could belong to any, so they follow no held-out one.
    codes = context.codes
    units = np.unique(codes[free & (codes >= 0)])
    size = max(round(_SHARE_HELD_OUT * len(units)), 1)
    for attempt in range(_ATTEMPTS):
        dealt = np.zeros(len(context.levels) + 1, np.int64)
        remaining = list(rng.permutation(units))
        for part in held_out:
            while remaining and (
                (dealt == part).sum() < (size if attempt < _ATTEMPTS // 2 else 1)
                or _usable(examples, free & (dealt[codes] == part), per_class).sum() < ways
            ):
                dealt[remaining.pop()] = part
        parts = dealt[codes]
        if remaining and _usable(examples, free & (parts == 0), per_class).sum() >= ways:
            return _without_strays(examples, parts, free, per_class)
    counts = (
        f"{context.levels[unit]} has {_usable(examples, free & (codes == unit), per_class).sum()}"
        for unit in units
    )
    raise ShortageError(
        f"Cannot split {len(units)} contexts into {len(held_out) + 1} parts that each have {ways} "
        f"{examples.unit} of {per_class} examples ({some(counts)}).",
        _by_class_remedy(examples, ways),
    )


def _by_class(
    examples: Examples,
    free: np.ndarray,
    held_out: tuple[int, ...],
    ways: int,
    rng: np.random.Generator,
) -> np.ndarray:
    classes = rng.permutation(np.unique(examples.labels[free]))
    needed = ways * (len(held_out) + 1)
    if len(classes) < needed:
        most = len(classes) // (len(held_out) + 1)
        raise ShortageError(
            f"Found {len(classes)} {examples.unit}, but {needed} are needed: {ways} in each of "
            f"{some(PARTS[part] for part in (0, *held_out))}.",
            f"Pass --ways={most}, or add more." if most > 1 else "Add more.",
        )
    size = max(round(_SHARE_HELD_OUT * len(classes)), ways)
    dealt = np.zeros(len(examples.class_names), np.int64)
    for position, part in enumerate(held_out):
        dealt[classes[position * size : (position + 1) * size]] = part
    return dealt[examples.labels]


def _by_class_remedy(examples: Examples, ways: int) -> str:
    """The flags with which a split by class succeeds, if there are any."""
    most = len(examples.class_names) // len(PARTS)
    if most >= ways:
        return "Pass --split=class, or add data."
    return f"Pass --split=class --ways={most}, or add data." if most > 1 else "Add data."


def _usable(examples: Examples, rows: np.ndarray, per_class: int) -> np.ndarray:
    """Which classes have enough examples among the rows."""
    return np.bincount(examples.labels[rows], minlength=len(examples.class_names)) >= per_class


def _without_strays(
    examples: Examples, parts: np.ndarray, free: np.ndarray, per_class: int
) -> np.ndarray:
    """Leaves out the scraps of classes that span contexts and are too small in some part."""
    enough_overall = _usable(examples, free, per_class)
    for part in range(len(PARTS)):
        inside = free & (parts == part)
        scraps = enough_overall & ~_usable(examples, inside, per_class)
        parts = np.where(inside & scraps[examples.labels], -1, parts)
    if strays := int((parts < 0).sum()):
        log.warning("Left out %d examples whose class is too small in their part.", strays)
    return parts
