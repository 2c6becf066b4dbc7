"""The two baselines of the Ocado post, on a backbone's raw features.

Each is tuned on photos held out from the gallery, and then sees all of it.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ca_keras.matching.gallery import Gallery, unit

Scorer = Callable[[np.ndarray], np.ndarray]
"""From `[photos, features]` to `[photos, products]`."""
Method = Callable[[Gallery], Scorer]

_LARGEST_SOFTMAX, _SOFTMAX_STEPS, _MOST_TUNED_ON, _BATCH = 2_000_000, 150, 5000, 128


def classify(gallery: Gallery, features: np.ndarray) -> np.ndarray:
    """The top product of the best linear head: softmax or least squares, with tuned decay."""
    methods = [functools.partial(_linear, decay, 0) for decay in (1, 10, 0.1, 0.01)]
    if len(gallery.labels) * len(gallery.counts) <= _LARGEST_SOFTMAX:
        softmax = [functools.partial(_linear, d, _SOFTMAX_STEPS) for d in (0.01, 0.1, 0.001)]
        methods = softmax + methods
    return _best(_tuned(methods, gallery), features)


def match(gallery: Gallery, features: np.ndarray) -> np.ndarray:
    """The product with the most attention over its photos, by cosine, with tuned sharpness."""
    methods = [functools.partial(_attention, sharpness) for sharpness in (100, 30, 300, 10)]
    return _best(_tuned(methods, gallery), features)


def _tuned(methods: Sequence[Method], gallery: Gallery) -> Scorer:
    sample = gallery.take(gallery.sample_mask(_MOST_TUNED_ON))
    right = np.zeros(len(methods))
    rng = np.random.default_rng(0)
    for held_out in filter(np.any, (sample.one_side(rng) for _ in range(2))):
        truth, rest = sample.labels[held_out], sample.take(~held_out)
        for index, method in enumerate(methods):
            hits = _best(method(rest), sample.vectors[held_out]) == truth
            right[index] += (hits / sample.counts[truth]).sum()
    return methods[int(right.argmax())](gallery)


def _best(scorer: Scorer, features: np.ndarray) -> np.ndarray:
    batches = np.split(features, range(_BATCH, len(features), _BATCH))
    return np.concatenate([scorer(batch).argmax(axis=1) for batch in batches])


def _attention(sharpness: float, gallery: Gallery) -> Scorer:
    photos = unit(gallery.vectors)

    def scores(features: np.ndarray) -> np.ndarray:
        cosines = unit(features) @ photos.T
        attention = np.exp(sharpness * (cosines - cosines.max(axis=1, keepdims=True)))
        return np.add.reduceat(attention, gallery.starts, axis=1) / gallery.counts

    return scores


def _linear(decay: float, softmax_steps: int, gallery: Gallery) -> Scorer:
    """A head in which every product weighs the same. Without steps, by least squares."""
    products, means = len(gallery.counts), gallery.means()
    centre = means.mean(axis=0)
    shares = (1 / (products * gallery.counts[gallery.labels, None])).astype(np.float32)
    x = gallery.vectors - centre
    moment = x.T @ (shares * x)
    penalty = decay * np.diag(moment).mean() + np.float32(1e-12)
    # The softmax's curvature stays under the moment, which makes this a safe Newton step.
    bound = moment / (4 if softmax_steps else 1) + penalty * np.eye(len(moment))
    inverse = np.linalg.inv(bound).astype(np.float32)
    weights = ahead = inverse @ (means - centre).T / products
    bias = np.zeros(products, np.float32)
    for step in range(softmax_steps):
        logits = x @ ahead + bias
        errors = np.exp(logits - logits.max(axis=1, keepdims=True))
        errors /= errors.sum(axis=1, keepdims=True)
        errors[np.arange(len(x)), gallery.labels] -= 1
        errors *= shares
        previous, weights = weights, ahead - inverse @ (x.T @ errors + penalty * ahead)
        ahead = weights + step / (step + 3) * (weights - previous)
        bias -= products / 2 * errors.sum(axis=0)
    return lambda features: (features - centre) @ weights + bias
