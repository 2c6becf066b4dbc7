"""How far to trust an answer: whether the photo's product is enrolled, and whether it is this."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.recognition import regression
from ca_keras.recognition.regression import Prior
from ca_keras.recognition.support import Candidates

# The usual spread of each feature that is fitted. `features` explains them.
_SPREADS = {"odds": 3.0, "best": 0.1, "patches": 3.0, "patch_lead": 3.0, "in_span": 0.05}
_SPREADS |= {"tuned": 0.1, "tuned_lead": 0.1}
# The next three add nothing to those, and count only where a stored catalogue gives them a weight.
# The last, the cosine with the nearest picture of nothing, serves `likeness` alone.
FEATURES = (*_SPREADS, "lead", "prominence", "nearest", "blank")
_MOST_ODDS, _STEEPNESS, _RETAKE_STEEPNESS, _CERTAIN = 10.0, 20.0, 50.0, 20.0
_NEWTON_STEPS = 16
_SCORES_OF_STRANGERS, _FAMILIAR_SLOPE = (0.25, 0.45), 5.0


def features(
    candidates: Candidates,
    terms: Mapping[str, Any],
    logits: tf.Tensor,
    blank: tf.Tensor | float = 0.0,
) -> tf.Tensor:
    """`[photos, FEATURES]` that speak for the candidate with the highest logit."""
    is_first = tf.one_hot(tf.math.top_k(logits).indices[:, 0], logits.shape[1])

    def own(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(is_first * values, axis=1)

    def others(values: tf.Tensor) -> tf.Tensor:
        return tf.where(is_first > 0, -1e4, values)

    score, leading = own(candidates.scores), candidates.leading
    patches, tuned = (terms.get(name, tf.zeros_like(logits)) for name in ("patches", "tuned"))
    found = {
        "odds": tf.minimum(own(logits) - tf.reduce_logsumexp(others(logits), 1), _MOST_ODDS),
        "best": leading[:, 0],
        "lead": score - tf.where(score < leading[:, 0], leading[:, 0], leading[:, 1]),
        "prominence": score - tf.reduce_mean(leading[:, 1:], axis=1),
        "nearest": own(candidates.cosines()[..., 0]),
        "patches": own(patches),
        "patch_lead": own(patches) - tf.nn.relu(tf.reduce_max(others(patches), axis=1)),
        "in_span": own(candidates.neutral(candidates.in_span)),
        "tuned": own(tuned),
        "tuned_lead": own(tuned) - tf.nn.relu(tf.reduce_max(others(tuned), axis=1)),
        "blank": blank + tf.zeros_like(score),
    }
    return tf.stack([found[name] for name in FEATURES], axis=1)


def familiarity(values: tf.Tensor) -> tf.Tensor:
    """What `[photos, FEATURES]` add to the logit of a box's holding a product.

    That is nothing for the usual scores of strangers, which are products too. No calibration
    moves it, so the boxes that calibrate a catalogue are those that it finds afterwards.
    """
    best = values[:, FEATURES.index("best")]
    return _FAMILIAR_SLOPE * (best - tf.clip_by_value(best, *_SCORES_OF_STRANGERS))


def likeness(values: Any) -> Any:
    """From `[photos, FEATURES]`, how much each photo is like a product, and unlike a blank."""
    return values[:, FEATURES.index("best")] - values[:, FEATURES.index("blank")] / 2


def of_a_product(values: np.ndarray | tf.Tensor, least_likeness: float | tf.Tensor) -> tf.Tensor:
    """The chance that each photo is not one of nothing, on which the two regressions are silent."""
    return tf.sigmoid(_RETAKE_STEEPNESS * (likeness(values) - least_likeness))


def biased(chances: np.ndarray | tf.Tensor, biases: np.ndarray | tf.Tensor) -> Any:
    """The chances with their odds times e to the power of the biases."""
    raised = chances * np.e**biases
    return raised / (raised + 1 - chances)


def product_biases(
    chances: np.ndarray, picks: np.ndarray, outcomes: Outcomes, products: int
) -> np.ndarray:
    """For each product, how much more often than these chances say it was rightly picked.

    Some products draw their twins and strangers, and most do not. Each bias has a normal prior.
    """
    biases, weights = np.zeros(products), outcomes.importance
    for _ in range(_NEWTON_STEPS):
        now = biased(chances, biases[picks])
        slope = np.bincount(picks, weights * (outcomes.is_right - now), products) - biases
        curvature = np.bincount(picks, weights * now * (1 - now), products) + 1
        biases += np.clip(slope / curvature, -0.5, 0.5)
    return biases


def logits(matrix: tf.Variable, values: tf.Tensor) -> list[tf.Tensor]:
    """Those of "known" and of "right", by a `Confidence.matrix`."""
    return tf.unstack(tf.reduce_sum(values[:, None] * matrix[:, :-1], 2) + matrix[:, -1], 2, 1)


class Outcomes(NamedTuple):
    """Answers whose truth is known, each with its `features` and how much it counts."""

    features: np.ndarray
    is_known: np.ndarray
    is_right: np.ndarray
    importance: np.ndarray

    def take(self, rows: np.ndarray) -> Outcomes:
        """Some of them."""
        return Outcomes(*(field[rows] for field in self))


class Confidence:
    """Two logistic regressions on the `features`, with weights such as `known/odds`.

    `known` gives the chance that the photo's product is enrolled, and `right` the chance that the
    answer is then right. A photo is called known from the logit `known/threshold`.
    """

    def __init__(self, weights: Mapping[str, Any]) -> None:
        self.weights = {name: float(value) for name, value in weights.items()}
        self.threshold = self.weights.get("known/threshold", 0.0)

    @classmethod
    def starting(cls, least_score: float) -> Confidence:
        """It believes the shortlist's odds, and knows the photos whose best score reaches this."""
        bias = -_STEEPNESS * least_score
        return cls({"known/best": _STEEPNESS, "known/bias": bias, "right/odds": 1})

    def without_strangers(self) -> Confidence:
        """The same where every product is enrolled."""
        right = {name: own for name, own in self.weights.items() if name.startswith("right/")}
        return Confidence(right | {"known/bias": _CERTAIN})

    def matrix(self) -> np.ndarray:
        """`[2, FEATURES + 1]`: the weights of "known" and of "right", each with its bias last."""
        rows = ([f"{model}/{name}" for name in (*FEATURES, "bias")] for model in ("known", "right"))
        return np.array([[self.weights.get(name, 0) for name in row] for row in rows], np.float32)

    def logit(self, model: str, values: np.ndarray | tf.Tensor) -> tf.Tensor:
        """The logit of "known" or of "right", for `[photos, FEATURES]`."""
        return tf.reduce_sum(values * self._slopes(model), 1) + self.weights.get(f"{model}/bias", 0)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The chance that each answer is right."""
        known, right = (tf.sigmoid(self.logit(model, values)) for model in ("known", "right"))
        return (known * right).numpy()

    def fitted(self, outcomes: Outcomes) -> Confidence:
        """A model that has moved from this one as far as the outcomes warrant."""
        weights, known = dict(self.weights), outcomes.take(outcomes.is_known)
        if outcomes.is_known.any():
            weights |= self._regression("right", known, known.is_right)
        if outcomes.is_known.any() and not outcomes.is_known.all():
            weights |= self._regression("known", outcomes, outcomes.is_known)
            logits = Confidence(weights).logit("known", outcomes.features).numpy()
            weights["known/threshold"] = equal_error_threshold(logits, outcomes.is_known)
        return Confidence(weights)

    def _slopes(self, model: str) -> np.ndarray:
        return np.array([self.weights.get(f"{model}/{name}", 0) for name in FEATURES], np.float32)

    def _regression(self, model: str, outcomes: Outcomes, truth: np.ndarray) -> dict[str, float]:
        """No feature may count against an answer, so that it holds for photos unlike these."""
        centre = outcomes.features.mean(axis=0)
        start = dict(zip(FEATURES, self._slopes(model), strict=True))
        priors = {name: Prior(start[name], 0.7 / spread) for name, spread in _SPREADS.items()}
        priors["bias"] = Prior(self.logit(model, centre[None])[0], 2.2, -np.inf)
        columns = [*(outcomes.features - centre).T[: len(_SPREADS)], np.ones(len(truth))]
        # "No" and "yes" are two candidates, of which the first has only zeros.
        terms = {name: np.outer(own, [0, 1]) for name, own in zip(priors, columns, strict=True)}
        found = regression.conditional_logit(terms, truth.astype(int), outcomes.importance, priors)
        found |= {name: 0.0 for name in FEATURES if start[name] and name not in found}
        found["bias"] -= centre @ [found.get(name, 0) for name in FEATURES]
        return {f"{model}/{name}": weight for name, weight in found.items()}


def equal_error_threshold(values: np.ndarray, is_known: np.ndarray) -> float:
    """Where as large a share of enrolled products is turned away as of strangers is let in.

    With only one kind to go by, it errs on a twentieth of that kind.
    """
    known, strangers = values[is_known], values[~is_known]
    if not len(known) or not len(strangers):
        return float(np.quantile(values, 0.05 if len(known) else 0.95))
    shares = np.linspace(0, 0.5, 501)
    low, high = np.quantile(known, shares), np.quantile(strangers, 1 - shares)
    crossing = np.argmax(np.append(low[:-1] >= high[:-1], True))
    # In a gap it keeps near the strangers: new photos are less familiar than held-out ones.
    return float(low[crossing] + 3 * high[crossing]) / 4
