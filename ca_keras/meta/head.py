"""Heads: from a body's features to class logits or regressed values."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from ca_keras.engine.pure_body import Weights
from ca_keras.meta.profilers import as_layer

KERNEL, BIAS, SCALE = "head/kernel", "head/bias", "head/log_scale"
_INITIAL_SCALE = 10.0


class Head(keras.Layer):
    """A linear map whose kernel and bias the inner loop adapts.

    With `units` they are meta-learned, which fixes the number of outputs. Without, the map acts
    on unit-length features and starts from each class's mean support feature, so it fits any
    number of classes. Only the scale of its cosines is meta-learned then.
    """

    def __init__(self, features: int, units: int | None, dtype: str) -> None:
        super().__init__(name="head", dtype=dtype)
        self.units = units
        if units is None:
            start = keras.initializers.Constant(np.log(_INITIAL_SCALE))
            self.log_scale = self.add_weight(shape=(1, 1), initializer=start, name="log_scale")
        else:
            self.kernel = self.add_weight(shape=(features, units), name="kernel")
            self.bias = self.add_weight(shape=(1, units), initializer="zeros", name="bias")

    def named_variables(self) -> dict[str, keras.Variable]:
        """What is meta-learned."""
        if self.units is None:
            return {SCALE: self.log_scale}
        return {KERNEL: self.kernel, BIAS: self.bias}

    def start(self, features: tf.Tensor, targets: tf.Tensor) -> Weights:
        """What a task's support set contributes to the head before the first step."""
        if self.units is not None:
            return {}
        sums = tf.matmul(_unit(features, -1), targets, transpose_a=True)
        return {KERNEL: _unit(sums, -2), BIAS: tf.zeros_like(targets[:, :1])}

    def relevant(self, features: tf.Tensor) -> tf.Tensor:
        """What `outputs` depends on. Where lengths do not count, a feature is about 1 in size."""
        return features if self.units else _unit(features, -1) * features.shape[-1] ** 0.5

    def outputs(self, weights: Weights, features: tf.Tensor) -> tf.Tensor:
        """Maps `[tasks, examples, features]` to `[tasks, examples, outputs]`."""
        if self.units is None:
            features = _unit(features, -1) * tf.exp(weights[SCALE])
        return tf.matmul(features, weights[KERNEL]) + weights[BIAS]

    def as_layers(
        self, weights: Weights, moments: Sequence[Sequence[float]], name: str
    ) -> list[keras.Layer]:
        """One task's head as stock layers. `moments` undoes the standardising of its outputs."""
        mean, deviation = np.asarray(moments, np.float32)
        kernel, bias = weights[KERNEL][0].numpy(), weights[BIAS][0, 0].numpy()
        if self.units is None:
            kernel = kernel * np.exp(weights[SCALE][0].numpy())
        # TensorFlow keeps some 35 KB for ever for each new variable name, such as "dense_7/bias".
        dense = as_layer(np.vstack([kernel * deviation, bias * deviation + mean]), name)
        flat = keras.layers.Flatten(name=f"{name}_features", dtype="float32")
        unit = keras.layers.UnitNormalization(name=f"{name}_unit_features", dtype="float32")
        return [flat, dense] if self.units else [flat, unit, dense]


def _unit(x: tf.Tensor, axis: int) -> tf.Tensor:
    # As keras.layers.UnitNormalization, with derivatives that stay finite at zero.
    return x * tf.math.rsqrt(tf.maximum(tf.reduce_sum(tf.square(x), axis, keepdims=True), 1e-12))
