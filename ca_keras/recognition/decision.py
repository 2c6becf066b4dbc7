"""The bar for `accept`: the least confidence at which held-back photos promise a precision."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ca_keras.errors import ShortageError

# The chance that the held-back photos were so lucky that the promise fails.
_RISK = 0.1
# However many other answers are right, one that is more likely wrong is not accepted.
_LOWEST_BAR = 0.5
_FOR_USERS = "precision", "bar", "coverage", "photos", "strangers", "outdated"


class Calibration(NamedTuple):
    """What held-back photos showed.

    Attributes:
        precision: The share of accepted answers that is promised to be right.
        bar: The least confidence that is accepted.
        coverage: The share of the photos that reached it.
        photos: How many there were.
        strangers: How many of them showed no enrolled product.
        confidence: The weights of the `Confidence` that was fitted to them.
        assumes_strangers: Whether they showed none at first, so that some are made up.
        outdated: Whether it no longer holds for the catalogue, which then accepts nothing.
        failure: Why it could not be renewed, if that was tried.
        mistakes: The confidence of each wrong answer, by its photo's digest in hexadecimal.
    """

    precision: float
    bar: float
    coverage: float
    photos: int
    strangers: int
    confidence: Mapping[str, float]
    assumes_strangers: bool = False
    outdated: bool = False
    failure: str = ""
    mistakes: Mapping[str, float] = {}

    def summary(self) -> dict[str, Any]:
        """All that is for users."""
        return {name: getattr(self, name) for name in _FOR_USERS}

    @property
    def notice(self) -> str:
        """What to say while it is outdated."""
        cause = self.failure or "Run catalog calibrate again."
        return f"The catalogue has changed since it was calibrated, so nothing is accepted. {cause}"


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


def bar_for(
    confidence: np.ndarray, is_right: np.ndarray, precision: float, photos: int = 0
) -> float:
    """The lowest bar that shows the precision, or an error. Made-up answers are no `photos`."""
    photos = photos or len(confidence)
    if (bar := _tested(confidence, is_right, precision)) is not None:
        return bar
    lower = (percent / 100 for percent in range(math.ceil(100 * precision) - 1, 49, -1))
    best = next((own for own in lower if _tested(confidence, is_right, own) is not None), None)
    less = f", or ask for --precision={best:g}" if best else ""
    cause = f"These {photos} photos cannot show a precision of {percent(precision)}."
    _, counts, errors = _bars(confidence, is_right, precision)
    promising = np.flatnonzero(errors < counts * (1 - precision))
    if not len(promising):
        raise ShortageError(
            f"{cause} It needs {_needed(0, precision)} confident answers without an error, and "
            "even the most confident ones are wrong too often.",
            f"Check their labels, run catalog audit{less}.",
        )
    tried = promising[:: -(-len(promising) // 50)]
    growth = min(_needed(errors[row] / counts[row], precision) / counts[row] for row in tried)
    needed = f" At their rate of errors it needs about {math.ceil(growth * photos)}."
    raise ShortageError(cause + needed if growth > 1 else cause, f"Add photos{less}.")


def _tested(confidence: np.ndarray, is_right: np.ndarray, precision: float) -> float | None:
    """Fixed-sequence testing, as in Learn then Test (Angelopoulos et al., 2021).

    Trying every bar and keeping one that passes would give luck many chances. So the bars are
    tested in one order that is fixed before the outcomes are read, and the first failure ends it.
    The order starts where the confidences themselves expect the clearest pass, and goes down.
    """
    from scipy.stats import beta  # Only now, since it is slow to import.

    def risk(errors: np.ndarray) -> np.ndarray:
        """The chance of so few errors, were the precision just missed: an exact binomial test."""
        return np.nan_to_num(beta.cdf(precision, counts - errors, errors + 1), nan=1)

    bars, counts, errors = _bars(confidence, is_right, precision)
    if not (could_pass := risk(0 * counts) <= _RISK).any():
        return None
    expected = np.cumsum(1 - np.sort(confidence.astype(float))[::-1])[counts - 1]
    first = np.argmin(np.where(could_pass, risk(expected), 2))
    passed = np.cumprod(risk(errors)[first:] <= _RISK).sum()
    return float(bars[first + passed - 1]) if passed else None


def _bars(confidence: np.ndarray, is_right: np.ndarray, precision: float) -> list[np.ndarray]:
    """Each bar between two confidences, highest first, with its accepted and its wrong answers."""
    order, lowest = np.argsort(-confidence, kind="stable"), min(_LOWEST_BAR, precision)
    ranked = confidence[order]
    below = np.maximum(np.append(ranked[1:], 0), lowest)
    columns = (ranked + below) / 2, np.arange(1, len(order) + 1), np.cumsum(~is_right[order])
    return [column[ranked > below] for column in columns]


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
