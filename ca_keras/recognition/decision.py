"""A calibration, and its bar for `accept`: the least confidence that shows a precision."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ca_keras.errors import InputError, ShortageError
from ca_keras.recognition import effective_size

RISK = 0.1
"""The chance that the held-back photos were so lucky that a promise fails."""
FRESH_RISK = 0.035
"""At this risk as many fresh photos, which have luck too, keep a promise nine times in ten."""
LEAST_SHARE, LEAST_LIKENESS = 0.02, 0.0
"""What holds without a calibration."""
# However many other answers are right, one that is more likely wrong is not accepted.
_LOWEST_BAR = 0.5
_CURVE = 0.8, 0.9, 0.95, 0.98, 0.99
_FOR_USERS = "precision", "bar", "coverage", "photos", "strangers", "outdated"
_FOR_USERS_TOO = "recall", "mean_choices", "retaken", "stranger_share"


class Asked(NamedTuple):
    """What a user asks of a calibration. For None, it follows the held-back photos."""

    precision: float = 0.95
    recall: float | None = None
    strangers: float | None = None

    def checked(self) -> "Asked":
        """Refuses what is no share."""
        for name, share in self._asdict().items():
            if share is not None and not (0 < share < 1 or (name, share) == ("strangers", 0)):
                usual = 0.2 if name == "strangers" else 0.95
                raise InputError(f"--{name} is a share below 1, such as {usual}, but is {share:g}.")
        return self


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
        misses: Likewise the score that the right product had, where that is enrolled.
        biases: By label, what is added to the logit of the confidence in that answer.
        recall: The share of enrolled products' photos whose choices are promised to hold the truth.
        mean_choices: How many choices those photos had.
        retaken: The share of them that were to be taken again.
        least_share: The least score of a choice.
        least_likeness: A photo that is less like the catalogue is to be taken again.
        stranger_share: The share of strangers that the precision allows for.
        curve: Some precisions, each with the coverage at it, or None if it could not be shown.
        asked_recall: See `Asked`.
        asked_strangers: See `Asked`.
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
    misses: Mapping[str, float] = {}
    biases: Mapping[str, float] = {}
    recall: float | None = None
    mean_choices: float | None = None
    retaken: float | None = None
    least_share: float = LEAST_SHARE
    least_likeness: float = LEAST_LIKENESS
    stranger_share: float | None = None
    curve: Sequence[tuple[float, float | None]] = ()
    asked_recall: float | None = None
    asked_strangers: float | None = None

    @property
    def asked(self) -> Asked:
        """What it is renewed for."""
        return Asked(self.precision, self.asked_recall, self.asked_strangers)

    def summary(self) -> dict[str, Any]:
        """All that is for users."""
        curve = [{"precision": own, "coverage": coverage} for own, coverage in self.curve]
        return {name: getattr(self, name) for name in _FOR_USERS + _FOR_USERS_TOO} | {
            "curve": curve
        }

    @property
    def notice(self) -> str:
        """What to say while it is outdated."""
        cause = self.failure or "Run catalog calibrate again."
        return f"The catalogue has changed since it was calibrated, so nothing is accepted. {cause}"


class Trials(NamedTuple):
    """Answers whose truth is known.

    Attributes:
        confidence: `[answers]`.
        is_right: `bool [answers]`.
        weights: `[answers, mixes]`, at most 1. Each mix is a kind of traffic, in which strangers
            count with their share. The precision must hold for all, and the first is the real one.
        scenes: `int [photos]`, the picture that each of the first answers is for. The other
            answers are made up.
        correlation: That of two answers from one scene.
    """

    confidence: np.ndarray
    is_right: np.ndarray
    weights: np.ndarray
    scenes: np.ndarray
    correlation: float = 0.0

    @property
    def photos(self) -> int:
        """How many answers are real."""
        return len(self.scenes)

    def coverage(self, bar: float | None) -> float | None:
        """The share of the real photos that reach a bar."""
        own = slice(self.photos)
        return bar and float(np.average(self.confidence[own] >= bar, weights=self.weights[own, 0]))


def percent(share: float) -> str:
    """A precision as it was asked for."""
    return f"{100 * share:g}%"


def require_enough(photos: int, precision: float) -> None:
    """Refuses photos that could not show the precision even if all were answered rightly."""
    if photos < (needed := _needed(0, precision)):
        raise ShortageError(
            f"A precision of {percent(precision)} needs at least {needed} held-back photos, and "
            f"there are {photos}."
            + f" They could show {int(100 * RISK ** (1 / max(photos, 1)))}% at best."
            * (photos > 3),
            "Add photos, or ask for less with --precision.",
        )


def curve(trials: Trials, precision: float) -> list[tuple[float, float | None]]:
    """The coverage at this precision and at some usual ones."""
    return [(own, trials.coverage(_tested(trials, own))) for own in sorted({*_CURVE, precision})]


def bar_for(trials: Trials, precision: float) -> float:
    """The lowest bar that shows the precision, or an error that says what can be had."""
    if (bar := _tested(trials, precision)) is not None:
        return bar
    lower = (percent / 100 for percent in range(math.ceil(100 * precision) - 1, 49, -1))
    best = next((own for own in lower if _tested(trials, own) is not None), None)
    less, cause = (
        "",
        f"These {trials.photos} photos cannot show a precision of {percent(precision)}.",
    )
    effect = effective_size.design_effects(trials.scenes, trials.correlation)[-1]
    cause += effective_size.remark(trials.scenes, effect)
    if best:
        shown = [f"{percent(own)} on {share:.0%}" for own, share in curve(trials, best) if share]
        cause += f" They can show {', '.join(shown[::-1])} of the photos."
        less = f", or ask for --precision={best:g}"
    _, counts, errors = _bars(trials, precision)
    promising = np.flatnonzero(errors < counts * (1 - precision))
    if not len(promising):
        raise ShortageError(
            f"{cause} It needs {_needed(0, precision)} confident answers without an error, and "
            "even the most confident ones are wrong too often.",
            f"Check their labels, run catalog audit{less}.",
        )
    tried = promising[:: -(-len(promising) // 50)]
    growth = min(_needed(errors[row] / counts[row], precision) / counts[row] for row in tried)
    needed = f" At their rate of errors it needs about {math.ceil(growth * trials.photos)}."
    raise ShortageError(cause + needed if growth > 1 else cause, f"Add photos{less}.")


def _tested(trials: Trials, precision: float) -> float | None:
    """Fixed-sequence testing, as in Learn then Test (Angelopoulos et al., 2021).

    Trying every bar and keeping one that passes would give luck many chances. So the bars are
    tested in one order that is fixed before the outcomes are read, and the first failure ends it.
    The order starts where the confidences themselves expect the clearest pass, and goes down.
    Any bar that it passes is safe, and the lowest that also meets `FRESH_RISK` is taken.
    """
    from scipy.stats import beta  # Only now, since it is slow to import.

    def risk(errors: np.ndarray) -> np.ndarray:
        """The chance of so few errors, were the precision just missed: an exact binomial test."""
        return np.nan_to_num(beta.cdf(precision, counts - errors, errors + 1), nan=1)

    bars, counts, errors = _bars(trials, precision)
    if not (could_pass := risk(0 * counts) <= RISK).any():
        return None
    expected = _bars(trials._replace(is_right=trials.confidence), precision)[2]
    first = np.argmin(np.where(could_pass, risk(expected), 2))
    risks = risk(errors)[first:]
    if not len(passed := risks[: np.cumprod(risks <= RISK).sum()]):
        return None
    return float(bars[first + np.flatnonzero(passed <= max(FRESH_RISK, passed.min()))[-1]])


def _bars(trials: Trials, precision: float) -> list[np.ndarray]:
    """Each bar between two confidences, highest first, with its accepted and its wrong answers."""
    order, lowest = np.argsort(-trials.confidence, kind="stable"), min(_LOWEST_BAR, precision)
    ranked, weights = trials.confidence[order], trials.weights[order]
    below = np.maximum(np.append(ranked[1:], 0), lowest)
    wrong = 1 - trials.is_right[order, None].astype(float)
    counts, errors = np.cumsum(weights, axis=0), np.cumsum(weights * wrong, axis=0)
    scenes = np.pad(trials.scenes, (0, len(order) - trials.photos), constant_values=-1)
    effects = effective_size.design_effects(scenes[order], trials.correlation)
    worst = np.arange(len(order)), np.argmax((errors + 1e-6) / (counts + 1e-6), axis=1)
    columns = (ranked + below) / 2, counts[worst] / effects, errors[worst] / effects
    return [column[ranked > below] for column in columns]


def _needed(error_rate: float, precision: float) -> int:
    """The fewest accepted answers, with this share of errors, that show the precision."""
    from scipy.stats import beta

    counts = np.unique(np.geomspace(1, 1e9, 20_000).astype(int))
    low, high = 0, len(counts) - 1
    while low < high:
        count = counts[middle := (low + high) // 2]
        is_shown = beta.ppf(RISK, count * (1 - error_rate), count * error_rate + 1) >= precision
        low, high = (low, middle) if is_shown else (middle + 1, high)
    return int(counts[low])
