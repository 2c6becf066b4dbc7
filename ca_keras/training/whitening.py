"""The map that a linear body starts from. It carries over to new classes better than steps do."""

import numpy as np

from ca_keras import algebra
from ca_keras.context.erasing import Erasure
from ca_keras.data.examples import Examples

_FEWEST_CLASSES, _MOST_VALIDATED = 3, 2000


def choose(
    rows: np.ndarray,
    labels: np.ndarray,
    validation: Examples | None,
    erase: Erasure | None = None,
) -> np.ndarray:
    """The whitening within classes of `[examples, features]`, and overall too if that validates.

    `erase` is what the body does to its inputs first. No context label is needed.
    """
    within = algebra.class_whitening(rows, labels)
    if validation is None:
        return within
    # Whole classes, few enough for all their pairs to be compared.
    some = validation.take(validation.labels % -(-len(validation) // _MOST_VALIDATED) == 0)
    if np.sum(np.bincount(some.labels) > 1) < _FEWEST_CLASSES:
        return within
    asked = some.inputs().reshape(len(some), -1).astype(float)
    asked = (erase(asked) if erase else asked) - rows.mean(axis=0)
    candidates = within, algebra.overall_whitening(rows, within)
    return max(candidates, key=lambda matrix: _separation(asked @ matrix, some.labels))


def _separation(vectors: np.ndarray, labels: np.ndarray) -> float:
    """How often an example is nearer to one of its class than to another, averaged over classes."""
    vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    shares: dict[int, list[float]] = {}
    for row in np.flatnonzero(np.bincount(labels)[labels] > 1):
        cosines, is_own = vectors @ vectors[row], labels == labels[row]
        rivals = np.sort(cosines[~is_own])
        beaten = np.searchsorted(rivals, cosines[is_own & (np.arange(len(labels)) != row)])
        shares.setdefault(labels[row], []).append(beaten.mean() / len(rivals))
    return float(np.mean([np.mean(own) for own in shares.values()]))
