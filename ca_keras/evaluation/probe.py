"""The context probe: how much of each context is left in a run's features."""

from typing import Any

import numpy as np

from ca_keras.context.probing import can_read, read_context
from ca_keras.training.run import Run

_VALUES_AT_ONCE = 2**21


def training_features(run: Run) -> np.ndarray:
    """The initialisation's features for the run's sample of its training examples."""
    sample = run.training_sample
    # Mixed batches, so that batch norm cannot subtract what one context's examples share.
    order = np.random.default_rng(0).permutation(len(sample))
    batches = np.array_split(order, -(-sample.store.size // _VALUES_AT_ONCE))
    found = [run.learner.features(sample.inputs(rows)) for rows in batches if len(rows)]
    return np.concatenate(found)[np.argsort(order)]


def probe(run: Run, features: np.ndarray | None = None) -> list[dict[str, Any]]:
    """For each training context: its name, the `metric`, the probe's `score` and `chance`."""
    sample = run.training_sample
    features = training_features(run) if features is None else features
    return [read_context(features, c, sample.labels) for c in sample.contexts if can_read(c)]
