"""Graphs from a request's strings to decoded inputs and their `valid` flags."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ca_keras.data import decoding
from ca_keras.data.decoding import Shape
from ca_keras.data.headers import only_if
from ca_keras.serving.outputs import hashed
from ca_keras.serving.samples import TENSOR_KEY

Decoder = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


@functools.cache
def of_files(shape: Shape) -> Decoder:
    """For image files."""
    return _of_each(lambda data: decoding.decode_image(data, shape), 255)


def of_examples(shape: Shape, image_key: str | None, columns: Sequence[str]) -> Decoder:
    """For `tf.Example`s with an image file, a number for each column, or flat `inputs`."""

    def image(record: tf.Tensor) -> tf.Tensor:
        wanted = {image_key: tf.io.FixedLenFeature([], tf.string)}
        return decoding.decode_image(tf.io.parse_single_example(record, wanted)[image_key], shape)

    if image_key:
        return _of_each(image, 255)
    return _of_each(lambda record: _numbers(record, columns or [TENSOR_KEY], shape), 1)


def of_groups(files: tf.Tensor, shape: Shape, most: int) -> tuple[tf.Tensor, tf.Tensor]:
    """`of_files` for `[rows, files]`. Even an empty file takes memory, so wide rows are refused."""
    sizes = tf.unstack(tf.shape(files))
    cause = f"A row of image_bytes may have at most {most} files."
    with tf.device("/CPU:0"), only_if(sizes[1] <= most, cause):
        pixels, valid = of_files(shape)(tf.reshape(files, [-1]))
    return tf.reshape(pixels, [*sizes, *shape]), tf.reshape(valid, sizes)


def _of_each(read: Callable[[tf.Tensor], tf.Tensor], scale: int) -> Decoder:
    def run(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        values, valid = decoding.each_row(read, rows)
        return tf.cast(values, tf.float32) / scale, valid

    return tf.function(run, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)


def _numbers(record: tf.Tensor, keys: Sequence[str], shape: Shape) -> tf.Tensor:
    """An example's features, each of floats or of integers, as REST makes of `42.0` and of `42`.

    `parse_example` cannot read them, since it must be told each feature's type.
    """

    def field(messages: tf.Tensor, kind: str, name: str, dtype: tf.DType = tf.string) -> Any:
        """A field's `sizes` and `values` in each message. A missing one is empty or zero."""
        return tf.io.decode_proto(messages, f"tensorflow.{kind}", [name], [dtype])

    def first(messages: tf.Tensor, kind: str, name: str) -> tf.Tensor:
        return field(messages, kind, name).values[0][..., 0]

    entries = field(first(record, "Example", "features"), "Features", "feature").values[0]
    names, values = (first(entries, "Features.FeatureEntry", name) for name in ("key", "value"))
    is_key = tf.equal(hashed(list(keys))[:, None], hashed(names))
    values = tf.gather(values, tf.argmax(is_key, axis=1))
    floats = field(first(values, "Feature", "float_list"), "FloatList", "value", tf.float32)
    whole = field(first(values, "Feature", "int64_list"), "Int64List", "value", tf.int64)
    is_complete = tf.equal((floats.sizes + whole.sizes)[:, 0], math.prod(shape) // len(keys))
    is_sound = tf.reduce_all(is_complete & tf.reduce_any(is_key, axis=1))
    with only_if(is_sound, "it lacks some numbers"):
        return tf.reshape(floats.values[0] + tf.cast(whole.values[0], tf.float32), shape)
