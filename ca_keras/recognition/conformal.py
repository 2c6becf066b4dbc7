"""The bars for `choices` and `retake`, at which held-back photos promise a recall.

This is conformal prediction. A recall allows some of the photos to miss. A few of those misses go
to the photos that are least like the catalogue, and the rest to those whose own product had the
lowest score. The chance of a miss is then known exactly (Tukey, 1947; Vovk, 2012).
"""

import math
from typing import NamedTuple

import numpy as np

from ca_keras.errors import ShortageError
from ca_keras.recognition import effective_size
from ca_keras.recognition.decision import FRESH_RISK, LEAST_LIKENESS, RISK, percent

_MOST_CHOICES, _MOST_RETAKEN, _MISSES_FOR_A_RETAKE = 3, 0.01, 3
# An export rounds otherwise, and must not lose the very photo that set a bar.
_SLACK = 1e-3


class Scores(NamedTuple):
    """Photos of enrolled products.

    Attributes:
        shortlists: `[photos, candidates]`, best first.
        own: `[photos]`, the score of the right product, or 1 if that came first.
        likeness: `[photos]`, how much each is like the catalogue.
        scenes: `int [photos]`, the picture that each is cut from.
    """

    shortlists: np.ndarray
    own: np.ndarray
    likeness: np.ndarray
    scenes: np.ndarray

    @property
    def design_effect(self) -> float:
        """How many of them are worth one photo of its own."""
        return effective_size.design_effect(self.scenes, self.own < 1)


class Bars(NamedTuple):
    """The fields of `Calibration` by these names."""

    recall: float
    mean_choices: float
    retaken: float
    least_share: float
    least_likeness: float


def bars_for(scores: Scores, recall: float | None) -> Bars | None:
    """By default the highest recall that takes three choices or fewer, if there is any."""
    if recall is not None and (found := _tried(scores, recall)):
        return found
    lower = range(math.ceil(100 * (recall or 1)) - 1, 49, -1)
    shown = filter(None, (_tried(scores, percent / 100) for percent in lower))
    if recall is None:
        return next((own for own in shown if own.mean_choices <= _MOST_CHOICES), None)
    photos, absent, best = (
        len(scores.own),
        int(np.sum((scores.own == 0) | (scores.likeness < 0))),
        next(shown, None),
    )
    cause = f"These {photos} photos of enrolled products cannot show a recall of {percent(recall)}."
    cause += effective_size.remark(scores.scenes, scores.design_effect)
    less = f", or ask for --recall={best.recall:g}" if best else ""
    if photos < (needed := math.ceil(scores.design_effect * math.log(RISK, recall))):
        raise ShortageError(f"{cause} That needs at least {needed}.", f"Add photos{less}.")
    raise ShortageError(
        f"{cause} For {absent} of them, the right product is not on the shortlist, or not in view.",
        f"Check their labels, build with a longer --shortlist{less}.",
    )


def _tried(scores: Scores, recall: float) -> Bars | None:
    from scipy.stats import beta  # Only now, since it is slow to import.

    photos, effect = len(scores.own), scores.design_effect
    below = np.arange(photos)  # The chance of so few misses is a binomial's, in effective counts.
    risks = beta.cdf(recall, (photos - below) / effect, below / effect + 1)
    for misses in (int(np.sum(risks <= risk)) for risk in (FRESH_RISK, RISK)):
        retakes = min(misses // _MISSES_FOR_A_RETAKE, math.ceil(_MOST_RETAKEN * photos))
        if retakes:
            order = np.argsort(scores.likeness)
            likeness, own = (
                scores.likeness[order[retakes - 1]] - _SLACK,
                scores.own[order[retakes:]],
            )
        else:  # No miss can be spared to set that bar, so the usual one holds.
            likeness, own = LEAST_LIKENESS, scores.own * (scores.likeness >= LEAST_LIKENESS)
        if misses and (share := np.sort(own)[misses - retakes - 1]) > 0:
            share, is_retaken = share * (1 - _SLACK), scores.likeness < likeness
            sizes = np.sum(scores.shortlists >= share, axis=1).clip(1) * ~is_retaken
            return Bars(recall, *map(float, (sizes.mean(), is_retaken.mean(), share, likeness)))
    return None
