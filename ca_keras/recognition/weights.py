"""What a recogniser has learned, as arrays by name: `PART/WEIGHT`.

A part that finds no weights of its own passes its input on, and a weight that is missing is zero.
So parts and sources of evidence can be left out, or added, without a new stored format.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

Fit = dict[str, np.ndarray]


def of_part(fit: Mapping[str, Any], part: str) -> Fit:
    """One part's weights, by their own names."""
    prefix = f"{part}/"
    return {name.removeprefix(prefix): fit[name] for name in fit if name.startswith(prefix)}


def as_part(part: str, weights: Mapping[str, Any]) -> Fit:
    """The inverse of `of_part`."""
    return {f"{part}/{name}": np.asarray(value) for name, value in weights.items()}


def as_bytes(fit: Fit) -> bytes:
    """The same bytes for the same weights."""
    return b"".join(name.encode() + np.asarray(fit[name]).tobytes() for name in sorted(fit))
