"""A model's answers as a signature gives them."""

from collections.abc import Sequence

import tensorflow as tf

Outputs = dict[str, tf.Tensor]


def finished(found: Outputs, valid: tf.Tensor, class_names: Sequence[str] | None) -> Outputs:
    """One row for each `valid` flag, with labels for any `indices`.

    A row is empty where its flag is false, or where an output is not finite.
    """
    count, indices = tf.shape(valid)[0], found.pop("indices", None)
    for value in (value for value in found.values() if value.dtype.is_floating):
        valid &= is_finite(value[:count])
    outputs = {name: where_valid(valid, value[:count]) for name, value in found.items()}
    if indices is not None and class_names is not None:
        indices = tf.where(valid[:, None], indices[:count] + 1, 0)
        with tf.device("/CPU:0"):
            outputs["labels"] = tf.gather(["", *class_names], indices)
    return {**outputs, "valid": valid}


def where_valid(valid: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """The rows, with zeros or empty text in place of those that are not valid."""
    flags = tf.reshape(valid, [-1] + [1] * (rows.shape.rank - 1))
    return tf.where(flags, rows, tf.zeros([], rows.dtype))


def is_finite(rows: tf.Tensor) -> tf.Tensor:
    """Whether all numbers of each row are finite."""
    return tf.reduce_all(tf.math.is_finite(rows), axis=range(1, rows.shape.rank))


def hashed(names: tf.Tensor | list[str]) -> tf.Tensor:
    """A number for each name, by which a graph finds it without a lookup table."""
    return tf.strings.to_hash_bucket_fast(names, 2**63 - 1)
