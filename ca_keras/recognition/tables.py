"""The variables in which a recogniser holds its arrays.

A *table* is one that edits change. Its length is free, so a new version of an export can keep the
graph of the last one, and differ only in its tables.
"""

import numpy as np
import tensorflow as tf

PREFIX, _ALIGNMENT = "table_", 64


def variable(value: np.ndarray, name: str) -> tf.Variable:
    """A frozen variable. As a constant it would count against a graph's limit of 2 GB."""
    with tf.init_scope():
        return tf.Variable(value, trainable=False, name=name)


def table(value: np.ndarray, name: str, free: int = 0) -> tf.Variable:
    """A table under a name that no other has, whose axis `free` may have any length.

    An array that is mapped from a file is not copied, so only the rows that are used are read.
    """
    shape = [None if axis == free else size for axis, size in enumerate(value.shape)]
    with tf.init_scope():
        if isinstance(value, np.memmap) and value.size and not value.ctypes.data % _ALIGNMENT:
            value = tf.experimental.dlpack.from_dlpack(value.__dlpack__())
        return tf.Variable(value, trainable=False, name=PREFIX + name, shape=shape)


def texts(values: list[str], name: str) -> tf.Variable:
    """A table of texts, which only a CPU can hold."""
    with tf.init_scope(), tf.device("/CPU:0"):
        return table(np.array(values, object), name)


def rows_of(values: tf.Variable, rows: tf.Tensor, axis: int = 0) -> tf.Tensor:
    """Gathers from a variable's value. Gathering from the variable itself would first copy it."""
    return tf.gather(tf.convert_to_tensor(values), rows, axis=axis)
