"""Fitting stage one's few dials to held-out photos: each backbone's share, and fair terms."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.context.fairness import Terms, fair_scores
from ca_keras.matching import heads, holding_out
from ca_keras.matching.gallery import Gallery
from ca_keras.matching.metric import Metric, blocks

_ROUNDS, _MOST_PHOTOS, _FEWEST_QUERIES, _FEWEST_PRODUCTS = 6, 4000, 30, 3
_SCALE, _TRUST = 30.0, 0.5
_PULL = 2e-3
# The share of right answers that a handicap may cost where nothing shows what it gains.
_BLIND_COST = 0.02


class Dials(NamedTuple):
    """Each backbone's share, and `[sides, 3]` values of `Terms` for the queries from each side."""

    shares: np.ndarray
    terms: np.ndarray


class _Trials(NamedTuple):
    """Held-out photos. The second axis of `scores` and `has` is near, then far."""

    scores: np.ndarray  # [queries, sides, products, backbones]
    has: np.ndarray  # [queries, sides, products]
    sides: np.ndarray
    truth: np.ndarray


def starting_dials(backbones: int) -> Dials:
    """What holds until photos say otherwise: each backbone counts a third of the one before."""
    shares = 3.0 ** -np.arange(backbones)
    return Dials((shares / shares.sum()).astype("f4"), np.array([[_TRUST, 0, 0]] * 2, np.float32))


def weigh(
    gallery: Gallery, context_means: np.ndarray | None, head: str, rng: np.random.Generator
) -> Dials:
    """The dials under which stage one gives held-out photos' products the highest probability."""
    dials = starting_dials(len(gallery.widths))
    if len(gallery.widths) == 1 and gallery.sides is None:
        return dials
    sample = gallery.take(gallery.sample_mask(_MOST_PHOTOS))
    divisions = holding_out.divisions(sample, Gallery.unlike_half, _ROUNDS, 0, rng)
    rounds = [_trials(sample, division, context_means, head) for division in divisions]
    if sum(len(trials.truth) for trials in rounds) < _FEWEST_QUERIES:
        return dials
    trials = _Trials(*map(np.concatenate, zip(*rounds, strict=True)))
    if gallery.sides is None:
        return _descend(trials, dials, np.zeros(2, bool))
    own = np.arange(len(trials.truth)), slice(None), trials.truth
    has_near, has_far = trials.has[own].T
    leads = np.subtract(*(trials.scores[own] @ dials.shares).T)
    is_shown = np.zeros(2, bool)
    for side in (0, 1):
        asked = trials.sides == side
        if (both := asked & has_near & has_far).any():
            dials.terms[side, 1] = leads[both].mean()
        counts = (len(set(trials.truth[asked & kind])) for kind in (has_near, ~has_near))
        is_shown[side] = min(counts) >= _FEWEST_PRODUCTS
    dials = _descend(trials, dials, is_shown)
    for side in np.flatnonzero(~is_shown).tolist():
        dials.terms[side, 2] = _blind_handicap(trials, dials, (trials.sides == side) & has_near)
    return dials


def _trials(
    gallery: Gallery, division: holding_out.Division, context_means: np.ndarray | None, head: str
) -> _Trials:
    kept, queries = division
    metric = Metric.fit(gallery.take(kept), np.ones(len(gallery.widths)), context_means)
    mapped, asked = gallery.mapped(metric, kept), metric(gallery.vectors[queries])
    vectors = heads.class_vectors(mapped, metric, head)
    scores = np.stack([asked[:, b] @ vectors[..., b].mT for b in blocks(gallery.widths)], axis=-1)
    sides = np.zeros(len(queries), int) if gallery.sides is None else gallery.sides[queries]
    order = np.stack([sides, 1 - sides][: len(vectors)], axis=1)
    scores = scores[order, np.arange(len(queries))[:, None]]
    return _Trials(scores, mapped.counts_by_side[order] > 0, sides, gallery.labels[queries])


def _scores(trials: _Trials, shares: tf.Tensor, terms: tf.Tensor) -> tf.Tensor:
    scores = tf.unstack(tf.tensordot(trials.scores, shares, 1), axis=1)
    if len(scores) == 1:
        return scores[0]
    own = Terms(*tf.split(tf.gather(terms, trials.sides), 3, axis=1))
    return fair_scores(scores[0], scores[1], trials.has[:, 0], trials.has[:, 1], own)


def _descend(trials: _Trials, start: Dials, is_free: np.ndarray) -> Dials:
    """Moves the shares, and the terms of the sides in `is_free`. Every product weighs the same."""
    from scipy import optimize  # Only now, since it is slow to import.

    has_near = trials.has[np.arange(len(trials.truth)), 0, trials.truth]
    groups = np.unique([trials.truth, trials.sides, has_near], axis=1, return_inverse=True)[1]
    weights = np.float32(1 / np.bincount(groups)[groups] / (groups.max() + 1))
    # The units make the loss about equally steep in each.
    units = np.float32(is_free[:, None] * [0.25, 0, 1 / _SCALE]).ravel()

    def dials_at(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        shares = tf.nn.softmax(np.log(start.shares) + x[7:])
        return shares, start.terms + tf.reshape(x[1:7] * units, [2, 3])

    def loss_and_slope(point: np.ndarray) -> tuple[float, np.ndarray]:
        x = tf.constant(point, tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(x)
            logits = _SCALE * tf.exp(x[0]) * _scores(trials, *dials_at(x))
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(trials.truth, logits)
            loss = tf.reduce_sum(weights * losses) + _PULL * tf.reduce_sum(tf.square(x[7:]))
        return float(loss), tape.gradient(loss, x).numpy().astype(float)

    bounds = [(-2, 1), *[(-2, 2), (0, 0), (-3, _SCALE)] * 2, *[(-4, 4)] * len(start.shares)]
    found = optimize.minimize(
        loss_and_slope, np.zeros(len(bounds)), jac=True, bounds=bounds, options={"maxiter": 40}
    )
    return Dials(*(value.numpy() for value in dials_at(tf.constant(found.x, tf.float32))))


def _blind_handicap(trials: _Trials, dials: Dials, asked: np.ndarray) -> float:
    """The largest handicap that the products with near photos hardly notice."""
    some = _Trials(*(field[asked] for field in trials))
    scores = _scores(some, tf.constant(dials.shares), tf.constant(dials.terms)).numpy()
    own = scores[np.arange(len(scores)), some.truth][is_right := scores.argmax(1) == some.truth]
    rivals = np.where(some.has[:, 0], 0, scores).max(axis=1)[is_right]
    if len(own) < _FEWEST_QUERIES:
        return 0.0
    return float(np.clip(np.quantile(own - rivals, _BLIND_COST), 0, own.mean() / 2))
