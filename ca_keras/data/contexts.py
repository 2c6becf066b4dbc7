"""Contexts: what is known about an example besides its label."""

from __future__ import annotations

import dataclasses
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Context:
    """One discrete or continuous context.

    Attributes:
        name: What the context is, such as "alphabet".
        values: `float32 [examples]`, NaN where unknown. For a discrete context, indices into
            `levels`.
        levels: The names of a discrete context's values. Empty for a continuous one.
    """

    name: str
    values: np.ndarray
    levels: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, values: Sequence[Any] | np.ndarray) -> Context:
        """Floats are continuous and all else is discrete. None, NaN and "" are unknown."""
        known = np.array([not is_unknown(value) for value in values], bool)
        given = [value for value, is_known in zip(values, known, strict=True) if is_known]
        numbers = np.full(len(values), np.nan, np.float32)
        if all(isinstance(value, float | np.floating) for value in given):
            numbers[known] = given
            return cls(name, numbers)
        numbers[known], levels = encode(given)
        return cls(name, numbers, levels)

    @property
    def codes(self) -> np.ndarray:
        """A discrete context's `int [examples]` indices into `levels`, and -1 where unknown."""
        return np.nan_to_num(self.values, nan=-1).astype(np.int64)

    def take(self, rows: np.ndarray) -> Context:
        """The context of some examples, without the levels that none of them has."""
        values = self.values[rows]
        if not self.levels:
            return Context(self.name, values)
        known = ~np.isnan(values)
        used, values[known] = np.unique(values[known], return_inverse=True)
        return Context(self.name, values, tuple(self.levels[int(level)] for level in used))

    def standardised(self) -> np.ndarray:
        """What the adversary predicts: a level's index, or a value of mean 0 and variance 1."""
        if self.levels or np.isnan(self.values).all():
            return self.values
        return (self.values - np.nanmean(self.values)) / (np.nanstd(self.values) or 1)


def encode(values: Sequence[Any] | np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns each value's index among the sorted distinct values, and those values as text."""
    plain = [as_name(value) if isinstance(value, str | bytes) else value for value in values]
    distinct = sorted(set(plain), key=lambda value: (isinstance(value, str), value))
    index = {value: position for position, value in enumerate(distinct)}
    return np.array([index[value] for value in plain], np.int64), tuple(map(str, distinct))


def as_name(text: str | bytes) -> str:
    """Text in one Unicode form. macOS stores accents apart from their letters; others do not."""
    decoded = text.decode(errors="backslashreplace") if isinstance(text, bytes) else text
    return unicodedata.normalize("NFC", decoded)


def group_rows(keys: np.ndarray) -> list[np.ndarray]:
    """The rows that share each distinct key, in the keys' sorted order."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def is_unknown(value: Any) -> bool:
    """Whether a value is None, NaN or empty."""
    return value is None or value != value or (isinstance(value, str | bytes) and not value)
