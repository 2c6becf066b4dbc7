"""How well a freshly fitted linear model reads a context from inputs or features."""

from typing import Any

import numpy as np

from ca_keras import algebra
from ca_keras.data.contexts import Context
from ca_keras.data.examples import Examples

_FOLDS = 4
_PENALTY = 0.1
_MOST_EXAMPLES, _MOST_BYTES = 2000, 2**25


def sample_of(examples: Examples, most: int = _MOST_EXAMPLES) -> Examples:
    """A fixed random sample that is small enough to probe, and to store with a run."""
    count = min(most, max(_MOST_BYTES // examples.store[0].nbytes, 50))
    return examples.take(np.sort(np.random.default_rng(0).permutation(len(examples))[:count]))


def can_read(context: Context) -> bool:
    """Whether enough examples have this context to cross-validate."""
    return np.isfinite(context.values).sum() >= 2 * _FOLDS


def read_context(features: np.ndarray, context: Context, labels: np.ndarray) -> dict[str, Any]:
    """The score of a ridge regression from features to the context, beside chance."""
    truth, read = _cross_validated(features, context, labels)
    if context.levels:
        right = read.argmax(axis=1) == truth.argmax(axis=1)
        found = "accuracy", np.mean(right), truth.mean(axis=0).max()
    else:
        found = "R²", 1 - np.mean((read - truth) ** 2), 0.0
    metric, score, chance = found
    return {
        "context": context.name,
        "metric": metric,
        "score": float(score),
        "chance": float(chance),
    }


def clearest_contrast(features: np.ndarray, context: Context, labels: np.ndarray) -> float:
    """The R² of the most readable way to give each level of a discrete context a number.

    Unlike accuracy, it is high where ten levels differ along one scale, such as brightness.
    """
    truth, read = _cross_validated(features, context, labels)
    errors = (truth - read) / np.sqrt(truth.sum(axis=0))
    # The least error is always that of giving every level the same number.
    return 1 - float(min(np.linalg.eigvalsh(errors.T @ errors)[1:], default=1))


def _cross_validated(
    features: np.ndarray, context: Context, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The known contexts, one-hot if discrete, and each one's reading while it was held out.

    Where contexts hold several classes, whole classes are held out. Otherwise a probe could name
    the context by knowing the class, which no learner can be asked to forget.
    """
    known = np.isfinite(context.values)
    x, labels = features[known].astype(float), labels[known]
    x = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-6)
    values = context.standardised()[known]
    y = np.eye(len(context.levels))[values.astype(int)] if context.levels else values[:, None]
    by_class = len(set(labels)) >= max(2 * len(context.levels), _FOLDS)
    units = np.unique(labels, return_inverse=True)[1] if by_class else np.arange(len(x))
    folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % _FOLDS
    read = np.zeros(y.shape)
    for fold in range(_FOLDS):
        seen = folds != fold
        centred, mean = x - x[seen].mean(axis=0), y[seen].mean(axis=0)
        gram = centred @ centred[seen].T
        weights = algebra.ridge(gram[seen], y[seen] - mean, _PENALTY * seen.sum())
        read[~seen] = gram[~seen] @ weights + mean
    return y, read
