"""Copying a body as a run or a predictor's file stores it: by its config and its weights."""

import collections
import json
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ca_keras.engine import layer_tools, survey
from ca_keras.engine.keras_internals import layers_of
from ca_keras.engine.layer_tools import described
from ca_keras.errors import InputError, log
from ca_keras.networks import loading

_REGISTER = "@keras.saving.register_keras_serializable()"


def trainable_copy(body: keras.Model, example_shape: Sequence[int]) -> keras.Model:
    """A copy for a run to train. What a run could not honour is refused by the layer's name."""
    survey.declared_shape(body)
    survey.build(body, example_shape)
    if refusals := survey.survey(body, example_shape, survey.precision_of(body)).refusals:
        raise InputError(refusals[0])
    copy = copy_of(body, example_shape)
    for weight, copied in zip(body.weights, copy.weights, strict=True):
        if weight.trainable != copied.trainable:
            raise InputError(
                f"The layer {described(layer_tools.owner_of(weight, body))} is frozen in a way "
                "that its config does not record. Freeze whole layers, and those inside a custom "
                "layer in its __init__."
            )
    for layer in {type(layer): layer for layer in layers_of(body)}.values():
        is_registered = type(layer) in keras.saving.get_custom_objects().values()
        if not (layer_tools.is_stock(layer) or is_registered):
            log.warning(
                "The layer %s is not registered with Keras. To open this run or its predictors "
                "later, decorate its class with %s and import it first.",
                *(described(layer), _REGISTER),
            )
    return copy


def copy_of(body: keras.Model, example_shape: Sequence[int]) -> keras.Model:
    """A copy of a built body, with weights of its own, that is checked to compute the same."""
    copy = _rebuilt(body)
    survey.build(copy, example_shape)
    if [v.shape for v in copy.weights] != [v.shape for v in body.weights]:
        raise _other_weights(body, copy)
    for layer, copied in zip(_lookups(body), _lookups(copy), strict=True):
        if layer.get_vocabulary() != copied.get_vocabulary():
            raise InputError(
                f"The layer {described(layer)} learned its vocabulary by adapt(), which its config "
                "does not record. Make it anew with vocabulary=layer.get_vocabulary()."
            )
    copy.set_weights(body.get_weights())
    layer_tools.reread_normalisations(copy)
    _require_same_outputs(body, copy, example_shape)
    return copy


def _rebuilt(body: keras.Model) -> keras.Model:
    layers = layers_of(body)
    with keras.saving.custom_object_scope(
        {type(x).__name__: type(x) for x in layers if not layer_tools.is_stock(x)}
    ):
        if not isinstance(copy := _through_config(body), Exception):
            return copy
        innermost_first = sorted(layers, key=lambda layer: len(layers_of(layer)))
        culprit = next(x for x in innermost_first if isinstance(_through_config(x), Exception))
    if isinstance(culprit, keras.layers.Lambda):
        remedy = "A stored model may hold no code, so use stock layers or a registered subclass."
    else:
        remedy = (
            "Give it a get_config() that returns all its arguments, and decorate the classes and "
            f"functions among them with {_REGISTER}."
        )
    raise InputError(f"The layer {described(culprit)} cannot be stored. {remedy}") from copy


def _through_config(layer: keras.Layer) -> keras.Layer | Exception:
    def uncompiled(config: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in config.items() if key != "compile_config"}

    try:
        text = json.dumps(keras.saving.serialize_keras_object(layer))
        return loading.built(json.loads(text, object_hook=uncompiled))
    except Exception as error:  # A custom layer's own code may raise anything.
        return error


def _require_same_outputs(body: keras.Model, copy: keras.Model, shape: Sequence[int]) -> None:
    """The copy gets the first of two examples, so a layer that mixes examples shows as well."""
    inputs = np.random.default_rng(0).uniform(size=(2, *shape)).astype(np.float32)
    expected, found = _outputs(body, inputs), _outputs(copy, inputs[:1], calls=2)
    dtypes = {layer.compute_dtype for layer in (*layers_of(body), *layers_of(copy))}
    tolerance = 0.1 if dtypes & {"float16", "bfloat16"} else 0.01

    def differ(first: np.ndarray, second: np.ndarray) -> bool:
        first = first[: len(second)]
        gap = np.abs(first - second).max() if len(first) == len(second) else np.inf
        return bool(gap > tolerance * np.abs(first).max() + 1e-6)

    if differ(expected[-1][1], found[-1][1]):
        pairs = zip(expected, found, strict=False)
        culprit = next((a[0] for a, b in pairs if differ(a[1], b[1])), body)
        lost_a_call = len(found) < len(expected) and [a[0] for a in expected].count(culprit) > 1
        raise _shared(culprit) if lost_a_call else _unlike(culprit)


def _outputs(
    model: keras.Model, inputs: np.ndarray, calls: int = 1
) -> list[tuple[keras.Layer, np.ndarray]]:
    """Each layer with its flattened output in the last call, in the order in which they finish."""
    outputs = []

    def recording(layer: keras.Layer, call: Callable[..., Any]) -> Callable[..., Any]:
        def record(*args: Any, **kwargs: Any) -> Any:
            result = call(*args, **kwargs)
            first = keras.tree.flatten(result)[0]
            if tf.executing_eagerly() and isinstance(first, tf.Tensor) and first.dtype != tf.string:
                outputs.append((layer, first.numpy().astype(np.float32).ravel()))
            return result

        return record

    recorders = {layer: recording(layer, layer.call) for layer in layers_of(model)}
    with layer_tools.replaced_calls(recorders), keras.StatelessScope():
        for _ in range(calls):  # A second call moves the seeds of random layers on.
            outputs.clear()
            model(tf.constant(inputs), training=False)
    return outputs


def _other_weights(body: keras.Model, copy: keras.Model) -> InputError:
    models = [layer for layer in layers_of(body) if isinstance(layer, keras.Model)]
    uses = collections.Counter(layer for model in models for layer in model.layers)
    for layer, count in uses.items():
        if count > 1 and layer.weights:
            return _shared(layer)
    for weight, copied in zip(body.weights, [*copy.weights, None], strict=False):
        if copied is None or weight.shape != copied.shape:
            return _unlike(layer_tools.owner_of(weight, body))
    return _unlike(body)


def _lookups(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in layers_of(model) if hasattr(layer, "get_vocabulary")]


def _unlike(layer: keras.Layer) -> InputError:
    return InputError(
        f"The layer {described(layer)} would answer otherwise in a predictor. Its output for an "
        "example may depend only on that example, its weights and its get_config(), and may be "
        "random only if `training` is true."
    )


def _shared(layer: keras.Layer) -> InputError:
    return InputError(
        f"The layer {described(layer)} is shared in a way that Keras cannot store: by two nested "
        "models, or within a Sequential. Call it twice within one Functional model."
    )
