"""A user's Keras model as a pure function of each task's weights and normalisation statistics."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import keras
import tensorflow as tf

from ca_keras.engine import kernels, layer_tools, stand_ins, survey
from ca_keras.engine.keras_internals import layers_of
from ca_keras.errors import InputError

Weights = dict[str, tf.Tensor]
"""Tensors by name, each with a leading task axis."""


@dataclasses.dataclass(frozen=True)
class Mode:
    """How to run a body.

    Attributes:
        convolve: One of the convolutions in `kernels`.
        seed: An `int32` scalar for random layers.
        training: Whether dropout and the like are active. Batch norm does not depend on it.
    """

    convolve: kernels.Convolution = kernels.grouped_conv
    seed: tf.Tensor | int = 0
    training: bool = False

    def reseeded(self, salt: tf.Tensor | int) -> Mode:
        """The mode for a pass that needs dropout masks of its own."""
        return dataclasses.replace(self, seed=tf.bitwise.bitwise_xor(self.seed, salt))

    def in_loop(self) -> Mode:
        """The mode inside `tf.while_loop`, where XLA's CPU convolution is ten times slower."""
        is_cpu = self.convolve is kernels.cpu_conv
        return dataclasses.replace(self, convolve=kernels.matmul_conv) if is_cpu else self


class PureBody:
    """Runs a built model on given weights without changing it.

    Convolutions, dense layers, batch norms and pooling are served by `stand_ins`, wherever they
    are nested. All other layers run as they are.

    Attributes:
        width: The number of features.
        trainable: The model's trainable variables, by the names that `Weights` uses.
        statistics: The moving means and variances that a support set's replace, likewise.
        frozen: Its other weights, which `weights` must hold too.
        norm_weights: The names of the trainable batch norms' scales and offsets.
        batches_tasks: Whether one call can serve several tasks.
        has_unread_losses: Whether layers add losses that `with_losses` has not been asked for.
    """

    def __init__(self, model: keras.Model, example_shape: Sequence[int], dtype: str) -> None:
        self._model, self._example_shape, self._dtype = model, example_shape, dtype
        self._survey = found = survey.survey(model, example_shape, dtype)
        self._names = {id(v): f"body/{index}" for index, v in enumerate(model.variables)}
        self._seeds = [v for v in model.variables if v.name == "seed_generator_state"]
        layers, norms = layers_of(model), found.live_norms
        self.width, self.has_unread_losses = found.width, found.adds_losses
        self.trainable = self._named(model.trainable_weights)
        self.statistics = self._named(v for n in norms for v in (n.moving_mean, n.moving_variance))
        others = self._named(model.non_trainable_weights)
        self.frozen = {name: v for name, v in others.items() if name not in self.statistics}
        norm_layers = filter(survey.is_trainable_norm, layers)
        self.norm_weights = set(self._named(v for n in norm_layers for v in n.trainable_weights))
        self._constraints = {n: v.constraint for n, v in self.trainable.items() if v.constraint}

        calls = {layer: call for layer in layers if (call := stand_ins.for_layer(layer))}
        calls |= {norm: stand_ins.for_norm(norm) for norm in norms}
        # Other code may read any weight, or lay out its activations in any way.
        is_plain = all(map(_is_plain, layers)) and stand_ins.any_norm not in calls.values()
        self._calls = {
            layer: call if is_plain else stand_ins.on_known_shapes(call)
            for layer, call in calls.items()
        }
        served = self._named(v for layer in calls for v in layer.weights) if is_plain else {}
        variables = {**self.trainable, **self.frozen}
        self._read_by_keras = {n: v for n, v in variables.items() if n not in served}
        self.batches_tasks = is_plain and not (
            self._read_by_keras.keys() & self.trainable.keys()
            or self._seeds
            or self._constraints
            or found.adds_losses
        )

    def __call__(
        self, weights: Weights, inputs: tf.Tensor, mode: Mode, statistics: Weights | None = None
    ) -> tuple[tf.Tensor, Weights]:
        """Maps `[tasks, examples, ...]` inputs to `[tasks, examples, features]`.

        Batch norms use `statistics` if given, and otherwise those of each task's inputs. The
        second result is the statistics that were used.
        """
        return self._run(weights, inputs, mode, statistics)[:2]

    def with_losses(
        self, weights: Weights, inputs: tf.Tensor, mode: Mode, statistics: Weights | None = None
    ) -> tuple[tf.Tensor, Weights, tf.Tensor | float]:
        """As a call, with a third result: the sum of the regularisers' and `add_loss`'s losses."""
        self.has_unread_losses = False
        features, used, losses = self._run(weights, inputs, mode, statistics)
        losses += [v.regularizer(weights[n][0]) for n, v in self.trainable.items() if v.regularizer]
        return (
            features,
            used,
            sum(tf.reduce_sum(tf.cast(x, self._dtype)) for x in losses) if losses else 0.0,
        )

    def constrained(self, weights: Weights) -> Weights:
        """Weights that have just taken a step, put back within their layers' constraints."""
        limits = self._constraints
        return {n: limits[n](w[0])[None] if n in limits else w for n, w in weights.items()}

    def require_trainable(self) -> None:
        """Refuses a body that meta-training would treat otherwise than Keras does."""
        if self._survey.refusals:
            raise InputError(self._survey.refusals[0])

    @functools.cached_property
    def native_operations(self) -> set[str]:
        """The kinds of TensorFlow operation in a pass, when the stand-ins use no convolution."""
        variables = {**self.trainable, **self.frozen}
        weights = {name: tf.TensorSpec([1, *v.shape], v.dtype) for name, v in variables.items()}
        inputs = tf.TensorSpec([1, 2, *self._example_shape], self._dtype)
        run = tf.function(lambda w, x: self(w, x, Mode(kernels.matmul_conv)), autograph=False)
        graph = run.get_concrete_function(weights, inputs).graph.as_graph_def()
        nested = (node for function in graph.library.function for node in function.node_def)
        return {node.op for node in (*graph.node, *nested)}

    def _run(
        self, weights: Weights, inputs: tf.Tensor, mode: Mode, statistics: Weights | None
    ) -> tuple[tf.Tensor, Weights, list[tf.Tensor]]:
        tasks, examples, *shape = inputs.shape
        current = stand_ins.Pass(self._names, weights | (statistics or {}), tasks, mode.convolve)
        calls = {layer: functools.partial(f, layer, current) for layer, f in self._calls.items()}
        state = [(variable, weights[name][0]) for name, variable in self._read_by_keras.items()]
        state += [
            (seed, tf.cast(tf.stack([mode.seed, index << 16]), seed.dtype))
            for index, seed in enumerate(self._seeds)
        ]
        layer_tools.reread_normalisations(self._model)
        scope = keras.StatelessScope(state, collect_losses=True)
        with layer_tools.replaced_calls(calls), scope:
            features = self._model(tf.reshape(inputs, [-1, *shape]), training=mode.training)
        features = tf.reshape(tf.cast(features, self._dtype), [tasks, examples, self.width])
        used = {name: current.values[name] for name in self.statistics if name in current.values}
        return features, used, list(scope.losses)

    def _named(self, variables: Iterable[keras.Variable]) -> dict[str, keras.Variable]:
        return {self._names[id(variable)]: variable for variable in variables}


def _is_plain(layer: keras.Layer) -> bool:
    """Whether a layer is Keras's own, and either holds no others or only connects them."""
    connects = isinstance(layer, keras.Model) or len(layers_of(layer)) == 1
    return layer_tools.is_stock(layer) and connects and not isinstance(layer, keras.layers.Lambda)
