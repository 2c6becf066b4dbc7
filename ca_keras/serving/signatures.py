"""The serving signatures, as functions of any model that can answer a batch of inputs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.data import decoding
from ca_keras.matching.recogniser import Recogniser
from ca_keras.meta.predictor import Predictor

Model = Predictor | Recogniser
Outputs = dict[str, tf.Tensor]
TENSOR_KEY = "inputs"


class Endpoint(NamedTuple):
    """A function of one tensor, and that tensor's name, shape and type."""

    function: Callable[[tf.Tensor], Outputs]
    spec: tf.TensorSpec


def endpoints(model: Model, top_k: int, image_key: str = "image") -> dict[str, Endpoint]:
    """The signatures by name. Every input and output has the batch first.

    A row that cannot be read has `valid` false, empty labels and zeros, and fails no other row.
    """
    shape = model.example_shape
    answer = answerer(model, top_k)

    def from_strings(read: Callable[[tf.Tensor], tf.Tensor]) -> Callable[[tf.Tensor], Outputs]:
        def run(rows: tf.Tensor) -> Outputs:
            values, valid = decoding.each_row(read, rows)
            return answer(tf.cast(values, tf.float32) / (255 if model.takes_images else 1), valid)

        return tf.function(run, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)

    def serve_tensor(inputs: tf.Tensor) -> Outputs:
        return answer(inputs, tf.ones(tf.shape(inputs)[:1], tf.bool))

    def classify(examples: tf.Tensor) -> Outputs:
        outputs = serve_examples(examples)
        return {"classes": outputs["labels"], "scores": outputs["scores"]}

    serve_examples = from_strings(lambda record: _parse(record, model, image_key))
    found = {
        "serve_tensor": Endpoint(serve_tensor, tf.TensorSpec([None, *shape], name=TENSOR_KEY)),
        "serve_examples": Endpoint(serve_examples, _strings("examples")),
    }
    found["serving_default"] = found["serve_tensor"]
    if model.takes_images:
        serve_bytes = from_strings(lambda data: decoding.decode_image(data, shape))
        found["serving_default"] = Endpoint(serve_bytes, _strings("image_bytes"))
    if model.class_names is not None:
        found["classify"] = Endpoint(classify, _strings("inputs"))
    return found


def answerer(model: Model, top_k: int) -> Callable[[tf.Tensor, tf.Tensor], Outputs]:
    """A graph from decoded inputs and their `valid` flags to the signatures' outputs."""

    def answer(inputs: tf.Tensor, valid: tf.Tensor) -> Outputs:
        count = tf.shape(inputs)[0]
        valid &= tf.reduce_all(tf.math.is_finite(inputs), axis=range(1, inputs.shape.rank))
        inputs = _where_valid(valid, inputs)
        # Some backbones fail on an empty batch, so that gets one row, whose answer is dropped.
        filler = tf.zeros([tf.maximum(1 - count, 0), *model.example_shape])
        found = model.answer(tf.concat([inputs, filler], axis=0), top_k)
        indices = found.pop("indices", None)
        outputs = {name: _where_valid(valid, value[:count]) for name, value in found.items()}
        if indices is not None and model.class_names is not None:
            indices = tf.where(valid[:, None], indices[:count] + 1, 0)
            with tf.device("/CPU:0"):
                outputs["labels"] = tf.gather(["", *model.class_names], indices)
        return {**outputs, "valid": valid}

    specs = [tf.TensorSpec([None, *model.example_shape]), tf.TensorSpec([None], tf.bool)]
    return tf.function(answer, input_signature=specs, autograph=False)


def _where_valid(valid: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    flags = tf.reshape(valid, [-1] + [1] * (rows.shape.rank - 1))
    return tf.where(flags, rows, tf.zeros([], rows.dtype))


def _strings(name: str) -> tf.TensorSpec:
    return tf.TensorSpec([None], tf.string, name=name)


def _parse(record: tf.Tensor, model: Model, image_key: str) -> tf.Tensor:
    """One `tf.Example`'s image file, its float feature per column, or its flat `inputs`."""
    if model.takes_images:
        wanted = {image_key: tf.io.FixedLenFeature([], tf.string)}
        data = tf.io.parse_single_example(record, wanted)[image_key]
        return decoding.decode_image(data, model.example_shape)
    keys = model.columns or (TENSOR_KEY,)
    feature = tf.io.FixedLenFeature([np.prod(model.example_shape) // len(keys)], tf.float32)
    parsed = tf.io.parse_single_example(record, dict.fromkeys(keys, feature))
    return tf.reshape(tf.concat([parsed[key] for key in keys], axis=0), model.example_shape)
