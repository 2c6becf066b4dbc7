"""A learner's body as it is before any task: its features, and a frozen copy of it."""

import keras
import numpy as np
import tensorflow as tf

from ca_keras.engine.pure_body import Mode, Weights
from ca_keras.engine.tasks import for_tasks
from ca_keras.meta import adapting
from ca_keras.meta.learner import Learner

VALUES_AT_ONCE = 2**21


def features(learner: Learner, inputs: np.ndarray) -> np.ndarray:
    """`[examples, features]`, with these inputs' own batch statistics."""
    # Mixed batches, so that batch norm cannot subtract what one context's examples share.
    order = np.random.default_rng(0).permutation(len(inputs))
    batches = np.array_split(order, min(-(-inputs.size // VALUES_AT_ONCE), len(order)))
    found = [_call(learner, inputs[rows])[0][0] for rows in batches]
    return np.concatenate(found)[np.argsort(order)]


def frozen_body(learner: Learner, inputs: np.ndarray) -> keras.Model:
    """A copy of the body, whose batch norms hold these inputs' statistics."""
    _, statistics = _call(learner, inputs)
    return adapting.body_with(learner.body, learner.pure, learner.example_shape, statistics)


def _call(learner: Learner, inputs: np.ndarray) -> tuple[tf.Tensor, Weights]:
    weights = for_tasks(learner.current_weights(), 1)
    return learner.pure(weights, tf.cast(inputs[None], learner.compute_dtype), Mode())
