"""A user's Keras model as a pure function of each task's weights and normalisation statistics."""

from __future__ import annotations

import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from ca_keras.engine import kernels

Weights = dict[str, tf.Tensor]
"""Tensors by name, each with a leading task axis."""

Convolution = Callable[..., tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Mode:
    """How to run a body.

    Attributes:
        convolve: One of the convolutions in `kernels`.
        seed: An `int32` scalar for random layers.
        training: Whether dropout and the like are active.
    """

    convolve: Convolution = kernels.grouped_conv
    seed: tf.Tensor | int = 0
    training: bool = False


class PureBody:
    """Runs a model on given weights without changing it.

    A Functional or Sequential model is cloned, with stand-ins for its convolutions, dense layers,
    batch norms and pooling. All other layers, and subclassed models, run as they are.

    Attributes:
        trainable: The model's trainable variables, by the names that `Weights` uses.
        statistics: The moving means and variances of its trainable batch norms, likewise.
        frozen: Its other weights, which `weights` must hold too.
        norm_weights: The names of the trainable batch norms' scales and offsets.
        batches_tasks: Whether one call can serve several tasks.
    """

    def __init__(self, model: keras.Model) -> None:
        self._names = {id(v): f"body/{index}" for index, v in enumerate(model.variables)}
        norms = [layer for layer in _layers_of(model) if _is_live_norm(layer)]
        self._seeds = [v for v in model.variables if v.name == "seed_generator_state"]
        self.trainable = self._named(model.trainable_weights)
        self.statistics = self._named(v for n in norms for v in (n.moving_mean, n.moving_variance))
        others = self._named(model.non_trainable_weights)
        self.frozen = {name: v for name, v in others.items() if name not in self.statistics}
        self.norm_weights = set(self._named(v for norm in norms for v in norm.trainable_weights))
        self._replaced: list[keras.Layer] = []
        self._clone = self._replace(model)
        self._stock_norms = [norm for norm in norms if norm not in self._replaced]
        served = self._named(v for layer in self._replaced for v in layer.weights)
        self._stock = {
            n: v for n, v in {**self.trainable, **self.frozen}.items() if n not in served
        }
        differs_by_task = self._stock.keys() & self.trainable.keys()
        self.batches_tasks = not (differs_by_task or self._stock_norms or self._seeds)

    def __call__(
        self, weights: Weights, inputs: tf.Tensor, mode: Mode, statistics: Weights | None = None
    ) -> tuple[tf.Tensor, Weights]:
        """Maps `[tasks, examples, ...]` inputs to `[tasks, examples, features]`.

        Batch norms use `statistics` if given, and otherwise those of each task's inputs. The
        second result is the statistics that were used.
        """
        tasks, examples, *shape = inputs.shape
        current = _Pass(self._names, {**weights, **(statistics or {})}, tasks, mode.convolve)
        state = [(variable, weights[name][0]) for name, variable in self._stock.items()]
        state += [
            (seed, tf.cast(tf.stack([mode.seed, index << 16]), seed.dtype))
            for index, seed in enumerate(self._seeds)
        ]
        moving = [(n, v) for n in self._stock_norms for v in (n.moving_mean, n.moving_variance)]
        state += [
            (v, statistics[self._names[id(v)]][0] if statistics else tf.zeros(v.shape, v.dtype))
            for _, v in moving
        ]
        # A stock batch norm uses its batch's statistics only in training mode.
        training = statistics is None if moving else mode.training
        token = _PASS.set(current)
        try:
            with keras.StatelessScope(state) as scope:
                features = self._clone(tf.reshape(inputs, [-1, *shape]), training=training)
        finally:
            _PASS.reset(token)
        if statistics is None:
            for norm, v in moving:  # Started from zero, so this undoes the moving average.
                found = scope.get_current_value(v)[None] / (1 - norm.momentum)
                current.values[self._names[id(v)]] = found
        used = {name: current.values[name] for name in self.statistics if name in current.values}
        return tf.reshape(features, [tasks, examples, -1]), used

    def _named(self, variables: Any) -> dict[str, keras.Variable]:
        return {self._names[id(variable)]: variable for variable in variables}

    def _replace(self, layer: keras.Layer) -> keras.Layer:
        if type(layer) is keras.Sequential or type(layer).__name__ == "Functional":
            return keras.models.clone_model(layer, clone_function=self._replace)
        if (function := _stand_in_for(layer)) is None:
            return layer
        self._replaced.append(layer)
        return _StandIn(layer, function)


@dataclasses.dataclass
class _Pass:
    """What the stand-ins read during one call of the clone."""

    names: dict[int, str]
    values: Weights
    tasks: int
    convolve: Convolution

    def of(self, variable: keras.Variable) -> tf.Tensor:
        return self.values[self.names[id(variable)]]


_PASS: contextvars.ContextVar[_Pass] = contextvars.ContextVar("pass")


class _StandIn(keras.Layer):
    def __init__(self, stock: keras.Layer, function: Callable[..., tf.Tensor]) -> None:
        super().__init__(name=stock.name, dtype=stock.dtype_policy)
        self.supports_masking = stock.supports_masking
        self.compute_output_shape = stock.compute_output_shape
        self._run = lambda x: function(stock, x, _PASS.get())

    def call(self, x: tf.Tensor, training: bool | None = None, mask: None = None) -> tf.Tensor:
        # A Functional model repeats the keywords with which the stock layer was called.
        return self._run(x)


def _stand_in_for(layer: keras.Layer) -> Callable[..., tf.Tensor] | None:
    kind, layers = type(layer), keras.layers
    if not isinstance(layer, keras.Layer) or layer.compute_dtype != layer.variable_dtype:
        return None
    if kind is layers.Dense and not layer.lora_enabled:
        return _dense
    if kind is layers.BatchNormalization and _is_live_norm(layer):
        masked = any(n.arguments.kwargs.get("mask") is not None for n in layer._inbound_nodes)
        return _batch_norm if layer.axis in (-1, layer.input_spec.ndim - 1) and not masked else None
    if getattr(layer, "data_format", None) != "channels_last":
        return None
    if kind is layers.Conv2D and (layer.groups, layer.dilation_rate) == (1, (1, 1)):
        return None if layer.lora_enabled else _conv
    if kind is layers.MaxPooling2D and layer.pool_size == layer.strides == (2, 2):
        return lambda pool, x, _: kernels.max_pool(x, pool.padding == "same")
    return None


def _dense(layer: keras.Layer, x: tf.Tensor, current: _Pass) -> tf.Tensor:
    return _finish(layer, kernels.dense(x, current.of(layer.kernel)), current)


def _conv(layer: keras.Layer, x: tf.Tensor, current: _Pass) -> tf.Tensor:
    y = current.convolve(x, current.of(layer.kernel), layer.strides, layer.padding == "same")
    return _finish(layer, y, current)


def _finish(layer: keras.Layer, y: tf.Tensor, current: _Pass) -> tf.Tensor:
    if layer.use_bias:
        y = tf.reshape(kernels.by_task(y, current.tasks) + current.of(layer.bias)[:, None], y.shape)
    return layer.activation(y)


def _batch_norm(layer: keras.Layer, x: tf.Tensor, current: _Pass) -> tf.Tensor:
    rows = kernels.by_task(x, current.tasks)
    names = [current.names[id(v)] for v in (layer.moving_mean, layer.moving_variance)]
    if names[0] not in current.values:
        current.values.update(zip(names, kernels.moments(rows), strict=True))
    mean, variance = (current.values[name] for name in names)
    scale = tf.math.rsqrt(variance + layer.epsilon)
    if layer.scale:
        scale *= current.of(layer.gamma)
    shift = (current.of(layer.beta) if layer.center else 0.0) - mean * scale
    return tf.reshape(rows * scale[:, None] + shift[:, None], x.shape)


def _is_live_norm(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.layers.BatchNormalization) and layer.trainable and layer.built


def _layers_of(model: keras.Model) -> Iterator[keras.Layer]:
    # Keras has no public way to list the layers inside a custom layer.
    return iter(model._flatten_layers())
