"""Profiles: what a few examples say about one person, as a short vector that sets a linear head.

A head is `[tasks, features + 1, outputs]`, with the bias as its last row. A profile of zeros gives
the head of a person about whom nothing is known. All of this is closed-form, so it runs in a graph.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

# The share of a person's differences from the others that is the same for all classes.
_COMMON = 0.15


class Profiler(keras.Layer):
    """Turns examples into profiles, and profiles into heads.

    Args:
        features: The width of the features.
        outputs: The number of classes or targets.
    """

    def __init__(self, features: int, outputs: int, **kwargs: Any) -> None:
        super().__init__(**{"name": "profiler", **kwargs, "dtype": "float32"})
        self.features, self.outputs = features, outputs
        self.built = True

    @property
    def size(self) -> int:
        """The length of a profile."""
        raise NotImplementedError

    def profiles(self, features: tf.Tensor, targets: tf.Tensor, used: tf.Tensor) -> tf.Tensor:
        """`[tasks, size]` from `[tasks, examples, ...]`. `used` is 1, or 0 for padding."""
        raise NotImplementedError

    def heads(self, profiles: tf.Tensor) -> tf.Tensor:
        """Each profile's head."""
        raise NotImplementedError

    def _constant(self, name: str, *shape: int) -> keras.Variable:
        return self.add_weight(shape=shape, initializer="zeros", trainable=False, name=name)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {"name": self.name, "features": self.features, "outputs": self.outputs}


@keras.saving.register_keras_serializable("ca_keras")
class KnownClasses(Profiler):
    """Moves the means of known classes to where a person's examples make them most likely.

    An example is its class's mean, plus a shift of the person's, plus the person's own way with
    that class, plus noise. All are Gaussian, along axes in which the noise has variance 1. So a
    class without examples still takes the shift, and many examples count for more than one.
    """

    def __init__(self, features: int, outputs: int, **kwargs: Any) -> None:
        super().__init__(features, outputs, **kwargs)
        self.means = self._constant("means", outputs, features)
        self.between_people = self._constant("between_people", features)

    @property
    def size(self) -> int:
        """A profile is the change of the head."""
        return (self.features + 1) * self.outputs

    def profiles(self, features: tf.Tensor, targets: tf.Tensor, used: tf.Tensor) -> tf.Tensor:
        """`targets` are one-hot over all the classes."""
        targets *= used[..., None]
        counts = tf.reduce_sum(targets, 1)[..., None]
        gaps = tf.matmul(targets, features, transpose_a=True) - counts * self.means
        return tf.reshape(self._likeliest(counts, gaps) - self._unadapted(), [-1, self.size])

    def heads(self, profiles: tf.Tensor) -> tf.Tensor:
        """Each profile's head, which gives logits."""
        return self._unadapted() + tf.reshape(profiles, [-1, self.features + 1, self.outputs])

    def _unadapted(self) -> tf.Tensor:
        return self._likeliest(tf.zeros([1, self.outputs, 1]), tf.zeros([1, *self.means.shape]))

    def _likeliest(self, counts: tf.Tensor, gaps: tf.Tensor) -> tf.Tensor:
        """The head, from each class's number of examples and their summed gaps to its mean."""
        common, own = _COMMON * self.between_people, (1 - _COMMON) * self.between_people
        left = 1 / (1 + counts * own)  # How much of the doubt about a class its examples leave.
        doubt = 1 / (1 / common + tf.reduce_sum(counts * left, 1, keepdims=True))
        shift = doubt * tf.reduce_sum(gaps * left, 1, keepdims=True)
        means = self.means + left * (shift + own * gaps)
        # One variance for all classes: a personalised class's narrower one would lose it queries.
        variance = tf.reduce_mean(1 + own * left + doubt * left**2, 1, keepdims=True)
        bias = -tf.reduce_sum(means**2 / variance, -1, keepdims=True) / 2
        return tf.transpose(tf.concat([means / variance, bias], -1), [0, 2, 1])


@keras.saving.register_keras_serializable("ca_keras")
class MeanError(Profiler):
    """Moves a regressor's head by the mean error on a person's examples, as `Prototypes` does."""

    def __init__(self, features: int, outputs: int, **kwargs: Any) -> None:
        super().__init__(features, outputs, **kwargs)
        self.start = self._constant("start", features + 1, outputs)
        self.gain = self._constant("gain", features + 1, outputs)

    @property
    def size(self) -> int:
        """A profile is the mean error of each target."""
        return self.outputs

    def profiles(self, features: tf.Tensor, targets: tf.Tensor, used: tf.Tensor) -> tf.Tensor:
        """`targets` are the values, in their own units."""
        errors = used[..., None] * (targets - outputs_of(self.start[None], features))
        return tf.reduce_sum(errors, 1) / tf.maximum(tf.reduce_sum(used, 1, keepdims=True), 1)

    def heads(self, profiles: tf.Tensor) -> tf.Tensor:
        """Each profile's head, which gives values."""
        return self.start + self.gain * profiles[:, None]


def outputs_of(heads: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
    """Maps `[tasks, examples, features]` to `[tasks, examples, outputs]`."""
    return tf.matmul(features, heads[:, :-1]) + heads[:, -1:]


def as_layer(head: np.ndarray, name: str) -> keras.Layer:
    """One `[features + 1, outputs]` head as a dense layer."""
    dense = keras.layers.Dense(head.shape[1], name=name, dtype="float32")
    dense.build((None, len(head) - 1))
    dense.set_weights([head[:-1], head[-1]])
    return dense
