"""The two baselines of the Ocado post: a linear head, and matching on fixed features.

Each is tuned on photos held out from the gallery, and then sees all of it.
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from ca_keras import algebra
from ca_keras.recognition.gallery import Gallery, unit

Scorer = Callable[[np.ndarray], np.ndarray]
"""From `[photos, features]` to `[photos, products]`."""
Method = Callable[[Gallery], Scorer]

_LARGEST_SOFTMAX, _MOST_TUNED_ON, _BATCH = 2_000_000, 5000, 128


def classify(gallery: Gallery, features: np.ndarray) -> np.ndarray:
    """The top product of the best linear head: softmax or least squares, with tuned decay."""
    methods = [functools.partial(_least_squares, decay) for decay in (1, 10, 0.1, 0.01)]
    products = len(gallery.counts)
    if products > 1 and len(gallery.products) * products <= _LARGEST_SOFTMAX:
        methods = [functools.partial(_softmax, decay) for decay in (0.01, 0.1, 0.001)] + methods
    return _answers(methods, gallery, features)


def match(gallery: Gallery, features: np.ndarray) -> np.ndarray:
    """The product with the most attention over its photos, by cosine, with tuned sharpness."""
    methods = [functools.partial(_attention, sharpness) for sharpness in (100, 30, 300, 10)]
    return _answers(methods, gallery, features)


def _answers(methods: Sequence[Method], gallery: Gallery, features: np.ndarray) -> np.ndarray:
    """Each is -1 if no product has a photo."""
    has_photos = len(gallery.counts) > 0
    return _best(_tuned(methods, gallery), features) if has_photos else np.full(len(features), -1)


def _tuned(methods: Sequence[Method], gallery: Gallery) -> Scorer:
    gallery = dataclasses.replace(gallery, vectors=np.asarray(gallery.vectors, np.float32))
    sample = gallery.take(gallery.sample_mask(_MOST_TUNED_ON))
    right = np.zeros(len(methods))
    rng = np.random.default_rng(0)
    for held_out in filter(np.any, (sample.dissimilar_half(rng) for _ in range(2))):
        truth, rest = sample.products[held_out], sample.take(~held_out)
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


def _balanced(gallery: Gallery) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centre, the centred photos, and shares under which every product weighs the same."""
    centre = gallery.means().mean(axis=0)
    shares = 1 / (len(gallery.counts) * gallery.counts[gallery.products])
    return centre, gallery.vectors - centre, shares.astype(np.float32)


def _least_squares(decay: float, gallery: Gallery) -> Scorer:
    centre, x, shares = _balanced(gallery)
    moment = x.T @ (shares[:, None] * x)
    penalty = decay * np.diag(moment).mean() + 1e-12
    weights = algebra.ridge(moment, (gallery.means() - centre).T, penalty).astype(np.float32)
    return lambda features: (features - centre) @ weights


def _softmax(decay: float, gallery: Gallery) -> Scorer:
    from sklearn.linear_model import LogisticRegression  # Only now, since it is slow to import.

    centre, x, shares = _balanced(gallery)
    spread = np.sqrt(shares @ np.mean(x * x, axis=1)) or 1
    with warnings.catch_warnings(action="ignore"):  # It warns of few photos, and of stopping.
        model = LogisticRegression(C=1 / decay).fit(x / spread, gallery.products, shares)
    return lambda features: model.predict_proba((features - centre) / spread)
