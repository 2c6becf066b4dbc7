"""Looking into a user's model: naming its layers, and watching or replacing their calls."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from ca_keras.engine.keras_internals import layers_of

_REPLACING = threading.RLock()


class Writes(keras.StatelessScope):
    """Counts the writes to each variable, by its id, and lets none of them through."""

    def __init__(self) -> None:
        super().__init__(collect_losses=True)
        self.counts: collections.Counter[int] = collections.Counter()

    def add_update(self, update: tuple[keras.Variable, tf.Tensor]) -> None:
        """Keras calls this in place of assigning."""
        self.counts[id(update[0])] += 1
        super().add_update(update)


@contextlib.contextmanager
def replaced_calls(calls: Mapping[keras.Layer, Callable[..., Any]]) -> Iterator[None]:
    """Gives layers another `call`. Keras still casts, masks and regularises around it."""
    with _REPLACING:
        for layer, call in calls.items():
            vars(layer)["call"] = call
        try:
            yield
        finally:
            for layer in calls:
                del vars(layer)["call"]


def described(layer: keras.Layer) -> str:
    """A layer's name and class, for a message."""
    return f"{layer.name!r} ({type(layer).__name__})"


def owner_of(variable: keras.Variable, model: keras.Model) -> keras.Layer:
    """The innermost layer that holds a variable."""
    holders = [layer for layer in layers_of(model) if any(v is variable for v in layer.variables)]
    return min(holders, key=lambda layer: len(layers_of(layer)))


def is_stock(layer: keras.Layer) -> bool:
    """Whether Keras itself defines the layer's class."""
    return type(layer).__module__.startswith("keras.")


def reread_normalisations(model: keras.Model) -> None:
    """An adapted `Normalization` computes with copies of its weights, which assigning misses."""
    for layer in layers_of(model):
        if isinstance(layer, keras.layers.Normalization) and layer.weights:
            with tf.init_scope():
                layer.finalize_state()


def keep_input_precision(model: keras.Model) -> None:
    """Leaves it to the layers of a Sequential to cast their inputs to 16 bits.

    A Sequential takes whichever policy is global when it is made or loaded, and would otherwise
    round its inputs in one process and not in another.
    """
    for layer in layers_of(model):
        if isinstance(layer, keras.Sequential):
            layer.dtype_policy = layer.variable_dtype
