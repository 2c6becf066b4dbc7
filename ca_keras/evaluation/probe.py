"""The context probe: how much of each context is left in a run's features."""

from typing import Any

import numpy as np

from ca_keras.context.probing import can_read, read_context
from ca_keras.meta import initialisation
from ca_keras.training.run import Run


def training_features(run: Run) -> np.ndarray:
    """The features of the run's sample of its training examples, as its head reads them."""
    features = initialisation.features(run.learner, run.training_sample.inputs())
    return np.asarray(run.learner.as_head_reads(features))


def probe(run: Run) -> list[dict[str, Any]]:
    """For each training context: its name, the `metric`, the probe's `score` and `chance`."""
    sample, features = run.training_sample, training_features(run)
    return [read_context(features, c, sample.labels) for c in sample.contexts if can_read(c)]
