"""Erasing contexts from features in closed form (LEACE; Belrose et al., 2023).

A linear adversary that has converged reads nothing from features that do not vary with the
context on average. Among the maps that achieve this, LEACE changes the features least.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ca_keras import algebra
from ca_keras.data.contexts import Context, group_rows

# Many contexts differ in few ways, and each further direction costs some of the classes' own.
MOST_DIRECTIONS = 8
# Examples are often fewer than features, so their covariance is only partly believed.
_SHRINKAGE = 10


class Erasure(NamedTuple):
    """A map that measures how far an example lies along some directions, and takes that away.

    Attributes:
        read: `[features, directions]`.
        offset: `[directions]`, which makes the amounts zero for the mean example.
        write: `[directions, features]`.
    """

    read: np.ndarray
    offset: np.ndarray
    write: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """`[examples, features]` without the contexts."""
        return features - (features @ self.read + self.offset) @ self.write


def eraser(means: np.ndarray) -> np.ndarray:
    """The projection of whitened features under which these `[contexts, features]` coincide."""
    between = _directions(means - means.mean(axis=0), MOST_DIRECTIONS)
    return np.eye(means.shape[1]) - between.T @ between


def directions_for(contexts: Sequence[Context], width: int) -> int:
    """How many directions are erased from so many features. At least half of them stay."""
    needed = sum(len(context.levels) - 1 if context.levels else 1 for context in contexts)
    return min(needed, MOST_DIRECTIONS, width // 2)


def fit(
    features: np.ndarray, contexts: Sequence[Context], count: int, has_units: bool = False
) -> Erasure:
    """Erases the `count` directions that vary most with the contexts, each where it is known.

    Only columns with units of their own are standardised first. A network's rarely active features
    would then look like sure signs of a context, and new examples would be moved far off.
    """
    centre, deviation = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float)
    scale = np.where(has_units & (deviation > 1e-9), deviation, 1)
    standard = (features - centre) / scale
    whitening = algebra.whitening(standard, _SHRINKAGE)
    shifts = np.vstack([_shifts(standard, context) for context in contexts])
    found = _directions(shifts @ whitening, count)
    between = np.pad(found, [(0, count - len(found)), (0, 0)])
    read = whitening @ between.T / scale[:, None]
    return Erasure(read, -centre @ read, np.linalg.solve(whitening, between.T).T * scale)


def _shifts(features: np.ndarray, context: Context) -> np.ndarray:
    """Rows that span the covariance of the features with a context, each by its share of them."""
    known = np.isfinite(context.values)
    if not known.any():
        return features[:0]
    centred, values = features[known] - features[known].mean(axis=0), context.standardised()[known]
    if not context.levels:
        return values[None] @ centred / len(values)
    groups = group_rows(values)
    return np.array(
        [centred[rows].sum(axis=0) / np.sqrt(len(rows) * len(values)) for rows in groups]
    )


def _directions(shifts: np.ndarray, most: int) -> np.ndarray:
    """Orthonormal rows that span the shifts, the strongest first."""
    _, sizes, directions = np.linalg.svd(shifts, full_matrices=False)
    return directions[sizes > 1e-4 * sizes.max(initial=0)][:most]
