"""What a body does when it is called, found by calling it once in each mode."""

import dataclasses
from collections.abc import Sequence

import keras
import tensorflow as tf

from ca_keras.engine.keras_internals import layers_of
from ca_keras.engine.layer_tools import Writes, described, owner_of
from ca_keras.errors import InputError, some


@dataclasses.dataclass(frozen=True)
class Survey:
    """What was found.

    Attributes:
        width: The number of features.
        live_norms: The batch norms that use a batch's statistics in training.
        adds_losses: Whether any layer has a regulariser or calls `add_loss`.
        refusals: Why the body cannot be meta-trained as Keras would train it, if it cannot.
    """

    width: int
    live_norms: list[keras.Layer]
    adds_losses: bool
    refusals: list[str]


def declared_shape(body: keras.Model) -> tuple[int, ...] | None:
    """The shape of one example, if the body declares all of it. Several inputs are refused."""
    inputs = getattr(body, "inputs", None) or []
    if len(inputs) > 1:
        raise InputError(
            f"The body {body.name!r} has {len(inputs)} inputs ({some(x.name for x in inputs)}), "
            "but an example is one array. Join them into one input, and slice it in the body."
        )
    shape = tuple(inputs[0].shape[1:]) if inputs else ()
    return shape if shape and all(shape) else None


def build(body: keras.Model, example_shape: Sequence[int]) -> None:
    """Makes the body's weights, if they are not made yet."""
    for layer in layers_of(body):
        if getattr(layer, "stateful", False):
            raise InputError(
                f"The layer {described(layer)} carries state from one batch to the next, so a "
                "query's answer would depend on earlier ones. Set stateful=False."
            )
    if isinstance(body, keras.Sequential) and not body.built:
        body.build((None, *example_shape))
    elif not all(layer.built for layer in layers_of(body)):
        body(tf.zeros([1, *example_shape]))


def survey(body: keras.Model, example_shape: Sequence[int], dtype: str) -> Survey:
    """Calls a built body on zeros, without changing it."""
    zeros = tf.zeros([1, *example_shape], dtype)
    inference, training = Writes(), Writes()
    with inference:
        features = body(zeros, training=False)
    if not tf.is_tensor(features):
        raise InputError(f"The body {body.name!r} must return one tensor of features, not several.")
    with training:
        body(zeros, training=True)
    norms = [layer for layer in layers_of(body) if is_trainable_norm(layer)]
    live = [norm for norm in norms if id(norm.moving_mean) in training.counts]
    moving = {id(v) for norm in live for v in (norm.moving_mean, norm.moving_variance)}
    refusals = []
    for variable in body.weights:
        writes = training.counts[id(variable)]
        if inference.counts[id(variable)]:
            cause = "changes its state as it predicts. Let it do so only if `training` is true."
        elif id(variable) in moving and writes > 1:
            cause = (
                "is called more than once, but a predictor holds one mean and variance for it. "
                "Give each call its own layer, freeze it, or use LayerNormalization."
            )
        elif id(variable) not in moving and writes:
            cause = (
                f"updates {variable.name!r} as it trains, which only plain batch norm may do "
                "here. Use a layer that changes by gradients alone."
            )
        elif variable.trainable and variable.dtype != dtype:
            cause = (
                f"has {variable.dtype} weights, but the learner's are {dtype}. Give it {dtype}, "
                "or a mixed policy."
            )
        else:
            continue
        refusals.append(f"The layer {described(owner_of(variable, body))} {cause}")
    regularised = any(variable.regularizer for variable in body.trainable_weights)
    adds_losses = regularised or bool(training.losses or inference.losses)
    return Survey(features.shape.num_elements(), live, adds_losses, refusals)


def is_trainable_norm(layer: keras.Layer) -> bool:
    """Whether a layer is a batch norm that is not frozen."""
    return isinstance(layer, keras.layers.BatchNormalization) and layer.trainable and layer.built


def precision_of(body: keras.Model) -> str:
    """The dtype in which a learner of this built body keeps its own weights and losses."""
    return "float64" if any(v.dtype == "float64" for v in body.trainable_weights) else "float32"
