"""What a learner predicts, classes or numbers: its targets, its loss and its answers."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, some


class Objective:
    """The arguments are those of `Learner`. Tensors are `[tasks, examples, outputs]`."""

    def __init__(
        self, ways: int | None, outputs: int | None, moments: Sequence[Any], loss: Any = None
    ) -> None:
        if ways is not None and outputs is not None:
            raise InputError("Give ways for classification or outputs for regression, not both.")
        self.ways, self.regressed = ways, outputs
        self.moments = np.asarray(moments, float).reshape(2, -1).tolist()
        self.loss = None if loss is None else keras.losses.get(loss)

    def standardised(self, targets: tf.Tensor) -> tf.Tensor:
        """Targets as the head and the loss take them."""
        if self.ways not in (None, targets.shape[-1]):
            raise InputError(
                f"This learner's fixed head has {self.ways} classes, but the task has "
                f"{targets.shape[-1]}. Train with --head=prototype to take any number."
            )
        mean, deviation = self.moments
        return (targets - mean) / deviation if self.regressed else targets

    def answers(self, outputs: tf.Tensor) -> tf.Tensor:
        """The head's outputs as class probabilities, or as values in their own units."""
        mean, deviation = self.moments
        return outputs * deviation + mean if self.regressed else tf.nn.softmax(outputs)

    def mean_loss(self, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """`[tasks]` losses, in which each class present counts the same whatever its shots."""
        losses = self._example_losses(targets, outputs)
        if self.regressed:
            return tf.reduce_mean(losses, axis=1)
        shares = 1 / tf.reduce_sum(targets * tf.reduce_sum(targets, 1, keepdims=True), axis=-1)
        return tf.reduce_sum(losses * shares, axis=1) / tf.reduce_sum(shares, axis=1)

    def _example_losses(self, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        if isinstance(self.loss, keras.losses.Loss):
            return self.loss.call(targets, outputs)
        if self.loss is not None:
            return self.loss(targets, outputs)
        if self.regressed:
            return tf.reduce_mean(tf.square(outputs - targets), axis=-1)
        return -tf.reduce_sum(targets * tf.nn.log_softmax(outputs), axis=-1)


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


def moments_of(targets: np.ndarray) -> list[np.ndarray]:
    """The means and deviations that standardise `[examples, outputs]` targets."""
    deviation = targets.std(axis=0)
    return [targets.mean(axis=0), np.where(deviation, deviation, 1)]
