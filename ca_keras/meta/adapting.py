"""From a learner's adapted weights to the ordinary Keras layers of a predictor."""

from collections.abc import Sequence

import keras
import numpy as np

from ca_keras.data.examples import Examples
from ca_keras.engine.pure_body import PureBody, Weights
from ca_keras.errors import InputError, some
from ca_keras.networks import copying


def support_targets(support: Examples, regressed: int | None) -> np.ndarray:
    """The values to regress, or one-hot rows. Examples of the wrong kind are refused."""
    names = support.class_names
    if regressed:
        if support.targets is None or support.targets.shape[1] != regressed:
            raise InputError(f"This learner regresses, and needs {regressed} target(s).")
        return support.targets
    if support.targets is not None:
        raise InputError("This learner classifies, but the examples have numeric targets.")
    if len(names) < 2:
        raise InputError(f"Adapting needs at least 2 classes, and found only {some(names)}.")
    return np.eye(len(names), dtype=np.float32)[support.labels]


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
