"""An erasure as frozen stock layers of a body, which predictors and exports then simply contain.

Vectors, such as a backbone's features and table rows, are erased before the body sees them. Other
inputs are erased after it, and since its features move, that erasure is fitted again and again.
"""

from collections.abc import Callable

import keras
import numpy as np
from keras import layers

from ca_keras.context import erasing, probing
from ca_keras.data.examples import Examples

REFIT_EVERY = 50
_NAME, _MOST_ROWS, _MOST_REFITTED = "context_eraser", 20_000, 1000


def added_to(body: keras.Model, train: Examples, erasure: erasing.Erasure | None) -> keras.Model:
    """The body after the erasure `of_inputs`, or else before one that starts as the identity."""
    shape, name = train.input_shape, f"{body.name}_without_contexts"
    if erasure:
        eraser = _identity(shape[0], train)
        eraser.set_weights(erasure)
        return keras.Sequential([keras.Input(shape), eraser, body], name=name)
    flat = layers.Flatten(name=f"{_NAME}_features")
    width = flat(body(keras.Input(shape))).shape[-1]
    return keras.Sequential([keras.Input(shape), body, flat, _identity(width, train)], name=name)


def taken_from(erased: keras.Model) -> keras.Model:
    """The body that `added_to` was given."""
    return erased.get_layer(erased.name.removesuffix("_without_contexts"))


def of_inputs(train: Examples) -> erasing.Erasure | None:
    """The erasure of the inputs themselves, if they are vectors."""
    if len(train.input_shape) > 1:
        return None
    sample = probing.sample_of(train, _MOST_ROWS)
    count = erasing.directions_for(train.contexts, train.input_shape[0])
    return erasing.fit(sample.inputs(), sample.contexts, count, has_units=bool(train.columns))


def refit(body: keras.Model, features: Callable[[np.ndarray], np.ndarray], train: Examples) -> None:
    """Fits an eraser that follows the body to the `features` that it gives now."""
    if len(train.input_shape) > 1:
        eraser, sample = body.get_layer(_NAME), probing.sample_of(train, _MOST_REFITTED)
        eraser.set_weights([np.zeros(weight.shape) for weight in eraser.weights])
        count = len(eraser.get_weights()[-1])
        eraser.set_weights(erasing.fit(features(sample.inputs()), sample.contexts, count))


def owns(variable: keras.Variable) -> bool:
    """Whether a body's weight is an eraser's."""
    return _NAME in variable.path


def _identity(width: int, train: Examples) -> keras.Model:
    dtype, count = keras.config.floatx(), erasing.directions_for(train.contexts, width)
    options = {"kernel_initializer": "zeros", "trainable": False, "dtype": dtype}
    features = keras.Input((width,), name=f"{_NAME}_input")
    amounts = layers.Dense(count, name=f"{_NAME}_read", **options)(features)
    parts = layers.Dense(width, use_bias=False, name=f"{_NAME}_write", **options)(amounts)
    rest = layers.Subtract(name=f"{_NAME}_rest", dtype=dtype)([features, parts])
    return keras.Model(features, rest, name=_NAME)
