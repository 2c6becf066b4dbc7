"""The bar for `accept`: the least confidence at which held-back photos promise a precision."""

import math
from typing import Any, NamedTuple

import numpy as np

from ca_keras.errors import ShortageError

UNCALIBRATED_BAR = 0.95
# The chance that the held-back photos were so lucky that the promise fails.
_RISK = 0.1
# However many other answers are right, one that is more likely wrong is not accepted.
_LOWEST_BAR = 0.5


class Calibration(NamedTuple):
    """What held-back photos showed.

    Attributes:
        precision: The share of accepted answers that is promised to be right.
        bar: The least confidence that is accepted.
        coverage: The share of the photos that reached it.
        photos: How many there were.
        strangers: How many of them showed no enrolled product.
        judge: The fields of the `Judge` that was fitted to them.
        outdated: Whether an edit has changed the answers since.
    """

    precision: float
    bar: float
    coverage: float
    photos: int
    strangers: int
    judge: dict[str, Any]
    outdated: bool = False

    def summary(self) -> dict[str, Any]:
        """All that is for users."""
        return {name: value for name, value in self._asdict().items() if name != "judge"}

    @property
    def caveat(self) -> str:
        """What to say once it is outdated."""
        return (
            "The catalogue has changed since it was calibrated, so accept may miss its precision "
            f"of {percent(self.precision)}. Run catalog calibrate again."
        )


def percent(share: float) -> str:
    """A precision as it was asked for."""
    return f"{100 * share:g}%"


def require_enough(photos: int, precision: float) -> None:
    """Refuses photos that could not show the precision even if all were answered rightly."""
    if photos < (needed := _needed(0, precision)):
        raise ShortageError(
            f"A precision of {percent(precision)} needs at least {needed} held-back photos, and "
            f"there are {photos}.",
            "Add photos, or ask for less with --precision.",
        )


def bar_for(confidence: np.ndarray, is_right: np.ndarray, precision: float) -> float:
    """The lowest bar at which the precision is shown, by Clopper and Pearson's lower bound."""
    from scipy.stats import beta  # Only now, since it is slow to import.

    order = np.argsort(-confidence, kind="stable")
    ranked, counts = confidence[order], np.arange(1, len(order) + 1)
    errors = np.cumsum(~is_right[order])
    bounds = np.nan_to_num(beta.ppf(_RISK, counts - errors, errors + 1))
    is_bar = np.append(ranked[1:] < ranked[:-1], True) & (ranked >= min(_LOWEST_BAR, precision))
    if len(shown := np.flatnonzero(is_bar & (bounds >= precision))):
        last = shown[-1]
        below = max(ranked[last + 1 : last + 2].max(initial=0), min(_LOWEST_BAR, precision))
        return float(ranked[last] + below) / 2
    best = math.floor(100 * bounds[is_bar].max(initial=0)) / 100
    less = f", or ask for --precision={best:g}" if best >= _LOWEST_BAR else ""
    cause = f"These {len(order)} photos cannot show a precision of {percent(precision)}."
    promising = np.flatnonzero(is_bar & (errors < counts * (1 - precision)))
    if not len(promising):
        raise ShortageError(
            f"{cause} It needs {_needed(0, precision)} confident answers without an error, and "
            "even the most confident ones are wrong too often.",
            f"Check their labels, run catalog audit{less}.",
        )
    tried = promising[:: -(-len(promising) // 50)]
    growth = min(_needed(errors[row] / counts[row], precision) / counts[row] for row in tried)
    raise ShortageError(
        f"{cause} At their rate of errors it needs about {math.ceil(growth * len(order))}.",
        f"Add photos{less}.",
    )


def _needed(error_rate: float, precision: float) -> int:
    """The fewest accepted answers, with this share of errors, that show the precision."""
    from scipy.stats import beta

    counts = np.unique(np.geomspace(1, 1e9, 20_000).astype(int))
    low, high = 0, len(counts) - 1
    while low < high:
        count = counts[middle := (low + high) // 2]
        is_shown = beta.ppf(_RISK, count * (1 - error_rate), count * error_rate + 1) >= precision
        low, high = (low, middle) if is_shown else (middle + 1, high)
    return int(counts[low])
