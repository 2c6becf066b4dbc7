"""The context probe: how well a freshly fitted linear model reads contexts from the features."""

from typing import Any

import numpy as np

from ca_keras.data.contexts import Context
from ca_keras.training import run as runs
from ca_keras.training.run import Run

_FOLDS = 4
_PENALTY = 0.1
_VALUES_AT_ONCE = 2**21


def training_features(run: Run) -> np.ndarray:
    """The initialisation's features for the run's sample of its training examples."""
    sample = run._examples(runs.SAMPLE)
    # Mixed batches, so that batch norm cannot subtract what one context's examples share.
    order = np.random.default_rng(0).permutation(len(sample))
    batches = np.array_split(order, -(-sample.store.size // _VALUES_AT_ONCE))
    found = [run.learner.features(sample.inputs(rows)) for rows in batches if len(rows)]
    return np.concatenate(found)[np.argsort(order)]


def probe(run: Run, features: np.ndarray | None = None) -> list[dict[str, Any]]:
    """For each training context: its name, the `metric`, the probe's `score` and `chance`."""
    sample = run._examples(runs.SAMPLE)
    features = training_features(run) if features is None else features
    usable = (c for c in sample.contexts if np.isfinite(c.values).sum() >= 2 * _FOLDS)
    return [read_context(features, context, sample.labels) for context in usable]


def read_context(features: np.ndarray, context: Context, labels: np.ndarray) -> dict[str, Any]:
    """Cross-validates ridge regression from features to the context.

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
        seen, centre, mean = (
            folds != fold,
            x[folds != fold].mean(axis=0),
            y[folds != fold].mean(axis=0),
        )
        u, sizes, v = np.linalg.svd(x[seen] - centre, full_matrices=False)
        weights = v.T * (sizes / (sizes**2 + _PENALTY * seen.sum())) @ (u.T @ (y[seen] - mean))
        read[~seen] = (x[~seen] - centre) @ weights + mean
    if context.levels:
        found = "accuracy", np.mean(read.argmax(axis=1) == values), y.mean(axis=0).max()
    else:
        found = "R²", 1 - np.mean((read - y) ** 2), 0.0
    metric, score, chance = found
    return {
        "context": context.name,
        "metric": metric,
        "score": float(score),
        "chance": float(chance),
    }
