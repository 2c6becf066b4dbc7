"""Calls that stand in for stock layers' own: on each task's weights, and twice differentiable."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from ca_keras.engine import kernels

StandIn = Callable[..., tf.Tensor]
"""Takes the layer, the `Pass`, and then the arguments of the layer's `call`."""


@dataclasses.dataclass
class Pass:
    """What the stand-ins read during one call of a body.

    Attributes:
        names: The name in `values` of each variable, by its id.
        values: Weights and statistics, each with a leading task axis. Batch norms add to it.
    """

    names: dict[int, str]
    values: dict[str, tf.Tensor]
    tasks: int
    convolve: kernels.Convolution

    def of(self, variable: keras.Variable, dtype: tf.DType) -> tf.Tensor:
        """Each task's value of a variable."""
        return tf.cast(self.values[self.names[id(variable)]], dtype)


def for_layer(layer: keras.Layer) -> StandIn | None:
    """The stand-in for a dense, convolution or pooling layer, if there is one for its settings."""
    kind = type(layer)
    if getattr(layer, "lora_enabled", False) or layer.quantization_mode:
        return None
    if kind is layers.Dense:
        return _dense
    if getattr(layer, "data_format", None) != "channels_last":
        return None
    if kind is layers.Conv2D and (layer.groups, layer.dilation_rate) == (1, (1, 1)):
        return _conv
    if kind is layers.MaxPooling2D and layer.pool_size == layer.strides == (2, 2):
        return _max_pool
    return None


def for_norm(layer: keras.Layer) -> StandIn:
    """The stand-in for a batch norm that learns its statistics. `any_norm` serves one task."""
    is_last = layer.axis in (-1, layer.input_spec.ndim - 1)
    return _batch_norm if type(layer) is layers.BatchNormalization and is_last else any_norm


def on_known_shapes(stand_in: StandIn) -> StandIn:
    """Inside a custom layer, shapes may be unknown. Keras's own form then serves the one task."""

    def call(layer: keras.Layer, current: Pass, inputs: tf.Tensor, **options: Any) -> tf.Tensor:
        if inputs.shape.is_fully_defined():
            return stand_in(layer, current, inputs, **options)
        if isinstance(layer, layers.BatchNormalization):
            return any_norm(layer, current, inputs, **options)
        return type(layer).call(layer, inputs, **options)

    return call


def any_norm(layer: keras.Layer, current: Pass, inputs: tf.Tensor, **options: Any) -> tf.Tensor:
    """Keras's own inference, on the task's statistics in place of the moving ones."""
    axes = list(range(inputs.shape.rank))
    axes.append(axes.pop(layer.axis))
    rows = tf.reshape(tf.transpose(inputs, axes), [1, -1, inputs.shape[layer.axis]])
    found = _statistics(layer, current, tf.cast(rows, layer.variable_dtype), options.get("mask"))
    for variable, value in zip((layer.moving_mean, layer.moving_variance), found, strict=True):
        variable.assign(value[0])  # Only within the pass's stateless scope.
    if "training" in options:
        options["training"] = False
    return type(layer).call(layer, inputs, **options)


def _batch_norm(layer: keras.Layer, current: Pass, inputs: tf.Tensor, **options: Any) -> tf.Tensor:
    rows = tf.cast(kernels.by_task(inputs, current.tasks), layer.variable_dtype)
    mean, variance = _statistics(layer, current, rows, options.get("mask"))
    scale = tf.math.rsqrt(variance + layer.epsilon)
    if layer.scale:
        scale *= current.of(layer.gamma, rows.dtype)
    shift = (current.of(layer.beta, rows.dtype) if layer.center else 0.0) - mean * scale
    outputs = tf.reshape(rows * scale[:, None] + shift[:, None], inputs.shape)
    return tf.cast(outputs, layer.compute_dtype)


def _statistics(
    layer: keras.Layer, current: Pass, rows: tf.Tensor, mask: tf.Tensor | None
) -> list[tf.Tensor]:
    """The mean and variance that the pass was given, or else those of the rows, which it keeps."""
    names = [current.names[id(v)] for v in (layer.moving_mean, layer.moving_variance)]
    if names[0] not in current.values:
        current.values.update(zip(names, kernels.moments(rows, mask), strict=True))
    return [current.values[name] for name in names]


def _dense(layer: keras.Layer, current: Pass, inputs: tf.Tensor, **_: Any) -> tf.Tensor:
    kernel = current.of(layer.kernel, layer.compute_dtype)
    return _biased(layer, current, kernels.dense(tf.cast(inputs, kernel.dtype), kernel))


def _conv(layer: keras.Layer, current: Pass, inputs: tf.Tensor, **_: Any) -> tf.Tensor:
    kernel = current.of(layer.kernel, layer.compute_dtype)
    y = current.convolve(
        tf.cast(inputs, kernel.dtype), kernel, layer.strides, layer.padding == "same"
    )
    return _biased(layer, current, y)


def _max_pool(layer: keras.Layer, current: Pass, inputs: tf.Tensor, **_: Any) -> tf.Tensor:
    return kernels.max_pool(inputs, layer.padding == "same")


def _biased(layer: keras.Layer, current: Pass, y: tf.Tensor) -> tf.Tensor:
    """Adds the layer's bias, and applies its activation."""
    if layer.use_bias:
        bias = current.of(layer.bias, y.dtype)
        y = tf.reshape(kernels.by_task(y, current.tasks) + bias[:, None], y.shape)
    return layer.activation(y)
