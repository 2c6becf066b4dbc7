"""From a learner's adapted weights to the ordinary Keras layers of a predictor."""

from collections.abc import Sequence

import keras
import numpy as np

from ca_keras.engine.pure_body import PureBody, Weights
from ca_keras.errors import InputError
from ca_keras.networks import copying


def require_finite(values: Sequence[np.ndarray]) -> None:
    """Refuses weights that fine-tuning has blown up."""
    if not all(np.isfinite(value).all() for value in values):
        raise InputError("Fine-tuning diverged on these examples. Check their scale.")


def body_with(
    body: keras.Model, pure: PureBody, shape: Sequence[int], values: Weights
) -> keras.Model:
    """A copy of the body with the first task's weights and statistics."""
    require_finite(list(values.values()))
    adapted = {
        id(variable): values[name][0]
        for name, variable in {**pure.trainable, **pure.statistics}.items()
        if name in values
    }
    copy = copying.copy_of(body, shape)
    copy.set_weights([adapted.get(id(v), v.value).numpy() for v in body.weights])
    return copy


def joined(body: keras.Model, shape: Sequence[int], head: Sequence[keras.Layer]) -> keras.Model:
    """A predictor's network. Names that come from the body's cannot clash with it."""
    return keras.Sequential([keras.Input(shape, name=f"{body.name}_input"), body, *head])
