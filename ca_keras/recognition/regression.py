"""The one regression by which evidence is weighed: which of several candidates is right?"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Prior(NamedTuple):
    """What is believed of a weight.

    Attributes:
        start: Where it stays without evidence.
        spread: How far it is expected to move.
        least: The least that it may be.
    """

    start: float
    spread: float
    least: float = 0.0


def conditional_logit(
    terms: Mapping[str, np.ndarray],
    truth: np.ndarray,
    importance: np.ndarray,
    priors: Mapping[str, Prior],
) -> dict[str, float]:
    """The weights under whose sum of the terms the right candidates are likeliest.

    Args:
        terms: Each is `[examples, candidates]`.
        truth: `int [examples]`, the right candidate.
        importance: `[examples]`, how much each counts against the priors.
        priors: One for each term that is to be weighed.
    """
    from scipy import optimize, special  # Only now, since it is slow to import.

    start, spread, least = np.array(list(priors.values()), float).T
    values = np.stack([terms[name] for name in priors], axis=-1) * spread
    origin, right = start / spread, (np.arange(len(truth)), truth)

    def loss_and_slope(point: np.ndarray) -> tuple[float, np.ndarray]:
        logs, moves = special.log_softmax(values @ point, axis=1), point - origin
        slopes = np.einsum("nk,nkt->nt", np.exp(logs), values) - values[right]
        return moves @ moves / 2 - importance @ logs[right], moves + importance @ slopes

    bounds = optimize.Bounds(least / spread, np.inf)
    found = optimize.minimize(loss_and_slope, origin, jac=True, bounds=bounds).x * spread
    return dict(zip(priors, found.tolist(), strict=True))


def evenly(groups: np.ndarray) -> np.ndarray:
    """Importances under which each group, such as a product, counts as one example."""
    codes = np.unique(groups, return_inverse=True)[1]
    return 1 / np.bincount(codes)[codes]


def means_by(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each group's mean of the values."""
    codes = np.unique(groups, return_inverse=True)[1]
    return np.bincount(codes, values) / np.bincount(codes)
