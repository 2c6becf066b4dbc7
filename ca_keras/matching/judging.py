"""How far to trust an answer: whether the photo's product is enrolled, and whether it is this."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.matching.shortlists import Shortlist

# Each sign's usual spread. `signs` explains them.
SIGNS = {
    "odds": 3.0,
    "best": 0.1,
    "lead": 0.1,
    "prominence": 0.1,
    "nearest": 0.1,
    "patches": 3.0,
    "patch_lead": 3.0,
    "in_span": 0.05,
}
_MOST_ODDS, _STEEPNESS, _PULL = 10.0, 20.0, 1.0


def signs(shortlist: Shortlist, patches: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """`[photos, signs]` that speak for the candidate with the highest logit."""
    is_first = tf.one_hot(tf.math.top_k(logits).indices[:, 0], logits.shape[1])

    def own(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(is_first * values, axis=1)

    def others(values: tf.Tensor) -> tf.Tensor:
        return tf.where(is_first > 0, -1e4, values)

    score, leading = own(shortlist.scores), shortlist.leading
    found = {
        "odds": tf.minimum(own(logits) - tf.reduce_logsumexp(others(logits), 1), _MOST_ODDS),
        "best": leading[:, 0],
        "lead": score - tf.where(score < leading[:, 0], leading[:, 0], leading[:, 1]),
        "prominence": score - tf.reduce_mean(leading[:, 1:], axis=1),
        "nearest": own(shortlist.cosines()[..., 0]),
        "patches": own(patches),
        "patch_lead": own(patches) - tf.nn.relu(tf.reduce_max(others(patches), axis=1)),
        "in_span": own(shortlist.in_span),
    }
    return tf.stack([found[name] for name in SIGNS], axis=1)


class Trials(NamedTuple):
    """Answers whose truth is known, each with its `signs` and the weight that it counts with."""

    signs: np.ndarray
    is_member: np.ndarray
    is_right: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> Trials:
        """Some of them."""
        return Trials(*(field[rows] for field in self))


class Judge(NamedTuple):
    """Two logistic regressions on the `signs`, each with its bias last.

    Attributes:
        member: For the chance that the photo's product is enrolled.
        right: For the chance that the answer is right if it is.
        cut: The first one's logit from which a photo is called known.
    """

    member: np.ndarray
    right: np.ndarray
    cut: np.ndarray

    @classmethod
    def starting(cls, threshold: float) -> Judge:
        """Without trials, it believes the shortlist's odds, and a threshold on the best score."""
        member, right = np.zeros((2, len(SIGNS) + 1), np.float32)
        member[[list(SIGNS).index("best"), -1]] = _STEEPNESS, -_STEEPNESS * threshold
        right[list(SIGNS).index("odds")] = 1
        return cls(member, right, np.zeros(1, np.float32))

    @classmethod
    def of(cls, fields: dict[str, list[float]]) -> Judge:
        """The judge that a `Calibration` keeps."""
        return cls(**{name: np.array(value, np.float32) for name, value in fields.items()})

    def logits(self, values: np.ndarray | tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Both regressions' logits for `[photos, signs]`."""
        weights = np.stack([self.member, self.right], axis=1).astype(np.float32)
        member, right = tf.unstack(tf.matmul(values, weights[:-1]) + weights[-1], 2, axis=1)
        return member, right

    def confidence(self, values: np.ndarray) -> np.ndarray:
        """The chance that each answer is right."""
        return tf.reduce_prod(tf.sigmoid(self.logits(values)), axis=0).numpy()

    def fitted(self, trials: Trials) -> Judge:
        """A judge that has moved from this one as far as the trials warrant."""
        members = trials.take(trials.is_member)
        right = _regression(members, members.is_right, self.right)
        if trials.is_member.all() or not trials.is_member.any():
            return self._replace(right=right)
        judge = Judge(_regression(trials, trials.is_member, self.member), right, self.cut)
        logits = judge.logits(trials.signs)[0].numpy()
        return judge._replace(cut=np.array([balance(logits, trials.is_member)], np.float32))


def balance(values: np.ndarray, is_member: np.ndarray) -> float:
    """Where as large a share of members is turned away as of strangers is let in.

    With only one kind to go by, it errs on a twentieth of that kind.
    """
    members, strangers = values[is_member], values[~is_member]
    if not len(members) or not len(strangers):
        return float(np.quantile(values, 0.05 if len(members) else 0.95))
    shares = np.linspace(0, 0.5, 501)
    low, high = np.quantile(members, shares), np.quantile(strangers, 1 - shares)
    crossing = np.argmax(np.append(low[:-1] >= high[:-1], True))
    # In a gap it keeps near the strangers: new photos are less familiar than held-out ones.
    return float(low[crossing] + 3 * high[crossing]) / 4


def _regression(trials: Trials, outcomes: np.ndarray, start: np.ndarray) -> np.ndarray:
    """No sign may count against an answer, so that it holds for photos unlike the trials."""
    from scipy import optimize, special  # Only now, since it is slow to import.

    if not len(outcomes):
        return start
    spreads, centre = np.array([*SIGNS.values()]), trials.signs.mean(axis=0)
    rows = np.column_stack([(trials.signs - centre) / spreads, np.ones(len(outcomes))])
    origin = np.append(start[:-1] * spreads, start[-1] + centre @ start[:-1])
    pulls = _PULL * np.append(np.ones(len(SIGNS)), 0.1)

    def loss_and_slope(point: np.ndarray) -> tuple[float, np.ndarray]:
        logits, moves = rows @ point, point - origin
        losses = np.logaddexp(0, logits) - outcomes * logits
        slopes = (trials.weights * (special.expit(logits) - outcomes)) @ rows
        return trials.weights @ losses + pulls @ moves**2, slopes + 2 * pulls * moves

    bounds = [*[(0, None)] * len(SIGNS), (None, None)]
    found = optimize.minimize(loss_and_slope, origin, jac=True, bounds=bounds).x
    weights = found[:-1] / spreads
    return np.append(weights, found[-1] - centre @ weights).astype(np.float32)
