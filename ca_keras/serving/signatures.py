"""The serving signatures, as functions of any model that can answer a batch of inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.data import decoding
from ca_keras.matching.recogniser import Recogniser
from ca_keras.meta.predictor import Predictor
from ca_keras.serving import for_evaluator, items, profiles, samples
from ca_keras.serving.outputs import Outputs as Outputs
from ca_keras.serving.outputs import finished, where_valid
from ca_keras.serving.samples import TENSOR_KEY

Model = Predictor | Recogniser


class Endpoint(NamedTuple):
    """A function of some tensors, and a valid request for it, which warm-up and `verify` send.

    Attributes:
        function: Takes the inputs in the order of `sample`.
        sample: One row of each input, by its name: `float32`, or bytes in an array of objects.
            It gives the input's type and shape.
        free_shapes: The shapes of the inputs that have free sizes besides the batch's.
    """

    function: Callable[..., Outputs]
    sample: Mapping[str, np.ndarray]
    free_shapes: Mapping[str, Sequence[int | None]] = {}

    @property
    def specs(self) -> list[tf.TensorSpec]:
        """The inputs' names, shapes and types."""
        return [
            tf.TensorSpec(self.free_shapes.get(name, [None, *row.shape[1:]]), row.dtype, name)
            for name, row in self.sample.items()
        ]


def endpoints(model: Model, top_k: int, image_key: str = "image") -> dict[str, Endpoint]:
    """The signatures by name. Every input and output has the batch first.

    A row that cannot be read has `valid` false, empty labels and zeros, and fails no other row.
    """
    shape = model.example_shape
    sample = samples.made_up(shape, image_key if model.takes_images else None, model.columns)
    ranked = answerer(model, max(top_k, for_evaluator.places_with_a_score(model)))
    answer = for_evaluator.cut_to(top_k, ranked)
    from_examples = reader(model, lambda record: _parse(record, model, image_key))

    def serve_tensor(inputs: tf.Tensor) -> Outputs:
        return answer(inputs, tf.ones(tf.shape(inputs)[:1], tf.bool))

    def serve_examples(examples: tf.Tensor) -> Outputs:
        return answer(*from_examples(examples))

    def classify(examples: tf.Tensor) -> Outputs:
        outputs = serve_examples(examples)
        return {"classes": outputs["labels"], "scores": outputs["scores"]}

    default = Endpoint(serve_tensor, {TENSOR_KEY: sample.tensor})
    found = {
        "serving_default": default,
        "serve_tensor": default,
        "serve_examples": Endpoint(serve_examples, {"examples": sample.examples}),
    }
    from_files = None
    if model.takes_images:
        from_files = reader(model, lambda data: decoding.decode_image(data, shape))
        found["serving_default"] = Endpoint(
            lambda files: answer(*from_files(files)), {"image_bytes": sample.default}
        )
        if isinstance(model, Recogniser):
            found |= _of_items(model, top_k, from_files, sample.default)
    if model.class_names is not None:
        found["classify"] = Endpoint(classify, {"inputs": sample.examples})
        spread = for_evaluator.all_classes(model.class_names, lambda x: ranked(*from_examples(x)))
        found[for_evaluator.SIGNATURE] = Endpoint(spread, {"examples": sample.examples})
    if isinstance(model, Predictor) and model.profiler is not None:
        [(key, row)] = found["serving_default"].sample.items()
        made = profiles.signatures(model, model.profiler, top_k, key, row, from_files)
        found |= {name: Endpoint(*parts) for name, parts in made.items()}
    return found


def reader(
    model: Model, read: Callable[[tf.Tensor], tf.Tensor]
) -> Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]:
    """A graph from strings, each of which is `read`, to decoded inputs and their `valid` flags."""

    def run(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        values, valid = decoding.each_row(read, rows)
        return tf.cast(values, tf.float32) / (255 if model.takes_images else 1), valid

    return tf.function(run, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)


def answerer(model: Model, top_k: int) -> Callable[[tf.Tensor, tf.Tensor], Outputs]:
    """A graph from decoded inputs and their `valid` flags to the signatures' outputs."""

    def answer(inputs: tf.Tensor, valid: tf.Tensor) -> Outputs:
        count = tf.shape(inputs)[0]
        valid &= tf.reduce_all(tf.math.is_finite(inputs), axis=range(1, inputs.shape.rank))
        inputs = where_valid(valid, inputs)
        # Some backbones fail on an empty batch, so that gets one row, whose answer is dropped.
        filler = tf.zeros([tf.maximum(1 - count, 0), *model.example_shape])
        found = model.answer(tf.concat([inputs, filler], axis=0), top_k)
        return finished(found, valid, model.class_names)

    specs = [tf.TensorSpec([None, *model.example_shape]), tf.TensorSpec([None], tf.bool)]
    return tf.function(answer, input_signature=specs, autograph=False)


def _of_items(
    model: Recogniser, top_k: int, from_files: Callable[..., Any], photos: np.ndarray
) -> dict[str, Endpoint]:
    """A catalogue's signatures that take a list of products, and several views of each item."""
    answer, among = items.answerer(model, top_k), np.array([b""], object)

    def serve_views(files: tf.Tensor, among: tf.Tensor) -> Outputs:
        pixels, valid = from_files(tf.reshape(files, [-1]))
        sizes = tf.unstack(tf.shape(files))
        pixels = tf.reshape(pixels, [*sizes, *model.example_shape])
        return answer(pixels, tf.reshape(valid, sizes), among)

    return {
        "serve_among": Endpoint(
            lambda files, among: serve_views(files[:, None], among),
            {"image_bytes": photos, "among": among},
        ),
        "serve_views": Endpoint(
            serve_views,
            {"image_bytes": photos[:, None], "among": among},
            {"image_bytes": [None, None]},
        ),
    }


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
