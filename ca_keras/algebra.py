"""The one whitening and the one ridge solver."""

import numpy as np

_SHRINKAGE_WITHIN, _SHRINKAGE_OVERALL = 10, 30


def whitening(spread: np.ndarray, shrinkage: float) -> np.ndarray:
    """The matrix that damps the directions in which the rows of `spread` vary most.

    A direction with `shrinkage` times the mean variance loses half of its variance, and one with
    none is kept as it is. The matrix is symmetric, so fits to different rows share their axes.
    """
    if len(spread) < spread.shape[1]:  # The same from the rows' products, which are then fewer.
        rows = spread.astype(np.float64)
        values, mixes = np.linalg.eigh(rows @ rows.T)
        scale = shrinkage * values.sum() / spread.shape[1] or 1
        roots, axes = np.sqrt(1 + values.clip(0) / scale), mixes.T @ rows
        return np.eye(spread.shape[1]) - axes.T / (scale * roots * (1 + roots)) @ axes
    values, axes = np.linalg.eigh((spread.T @ spread).astype(np.float64))
    gains = (1 + values.clip(0) / (shrinkage * values.mean() or 1)) ** -0.5
    return axes * gains @ axes.T


def class_whitening(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The matrix that damps what varies within a class."""
    return whitening(within_classes(rows, labels), _SHRINKAGE_WITHIN)


def overall_whitening(rows: np.ndarray, within: np.ndarray) -> np.ndarray:
    """The `class_whitening`, followed by damping what then dominates all rows.

    That helps where it is a context which nobody labelled, and hurts where it is not.
    """
    return within @ whitening((rows - rows.mean(axis=0)) @ within, _SHRINKAGE_OVERALL)


def within_classes(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row less the mean of its class."""
    spread = rows.astype(np.float64)
    for label in np.unique(labels):
        spread[labels == label] -= spread[labels == label].mean(axis=0)
    return spread


def ridge(gram: np.ndarray, right: np.ndarray, penalty: float) -> np.ndarray:
    """Solves `(gram + penalty * I) w = right`.

    With `gram = x.T @ x` and `right = x.T @ y`, `w` holds a ridge regression's weights. With
    `gram = x @ x.T` and `right = y`, it holds the same regression's weight for each row of `x`.
    """
    return np.linalg.solve(gram + penalty * np.eye(len(gram)), right)
