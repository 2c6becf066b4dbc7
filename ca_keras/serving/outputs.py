"""A model's answers as a signature gives them."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ca_keras.recognition import tables

Outputs = dict[str, tf.Tensor]


def finished(found: Outputs, valid: tf.Tensor, class_names: Sequence[str] | None) -> Outputs:
    """One row for each `valid` flag, with labels for any `indices` that have none.

    A row is empty where its flag is false, or where an output is not finite.
    """
    count, indices = tf.shape(valid)[0], found.pop("indices", None)
    for value in (value for value in found.values() if value.dtype.is_floating):
        valid &= is_finite(value[:count])
    outputs = {name: where_valid(valid, value[:count]) for name, value in found.items()}
    if indices is not None and class_names is not None and "labels" not in found:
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


class Lookup:
    """Finds names by their hashes, since a lookup table would need initialising in the server.

    Attributes:
        tables: All that it holds.
    """

    def __init__(self, names: Sequence[str], title: str) -> None:
        with tf.init_scope():
            hashes = hashed(list(names)).numpy()
        order = np.argsort(hashes).astype(np.int32)
        self._hashes = tables.table(hashes[order], f"{title}_hashes")
        self._order = tables.table(order, f"{title}_order")
        self.tables = [self._hashes, self._order]

    def size(self) -> tf.Tensor:
        """The number of names."""
        return tf.size(self._order)

    def places(self, names: tf.Tensor) -> tf.Tensor:
        """The place of each in a vector of names, or `size` for one that is not there."""
        with tf.device("/CPU:0"):
            wanted = hashed(names)
        nearest = tf.minimum(tf.searchsorted(self._hashes, wanted), self.size() - 1)
        is_found = tf.equal(tf.gather(self._hashes, nearest), wanted)
        return tf.where(is_found, tf.gather(self._order, nearest), self.size())


def hashed(names: tf.Tensor | list[str]) -> tf.Tensor:
    """A number for each name."""
    return tf.strings.to_hash_bucket_fast(names, 2**63 - 1)
