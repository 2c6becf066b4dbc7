"""What stage one never sees: how well each patch of a photo is found again in another."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

MEASURES = 3
_SIGNS = 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32) - 1


def unpacked(codes: tf.Tensor) -> tf.Tensor:
    """From `uint8 [..., bytes]` to `float32 [..., bits]`, each -1 or 1."""
    signs = tf.gather(_SIGNS, tf.cast(codes, tf.int32))
    return tf.reshape(signs, tf.concat([tf.shape(codes)[:-1], [8 * codes.shape[-1]]], axis=0))


def measure(queries: tf.Tensor, codes: tf.Tensor) -> tf.Tensor:
    """For each patch of each query, three measures of its best match in each support photo.

    They are the match's similarity; that similarity less how much better the matched patch likes
    another; and the similarity's lead over the shortlist's mean, which is none for a background.

    Args:
        queries: `[photos, patches, bits]`, each -1 or 1.
        codes: `uint8 [photos, candidates, shots, patches, bytes]`, of the support photos.

    Returns:
        `[photos, candidates, shots, patches, MEASURES]`.
    """
    if not codes.shape[3]:
        return tf.zeros([tf.shape(codes)[0], *codes.shape[1:4], MEASURES])
    return _in_turn(tuple(codes.shape[1:]))(queries, codes)


@functools.cache
def _in_turn(shape: tuple[int, ...]) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    """A graph that takes one query at a time, so that memory does not grow with the batch."""
    *support, patches, size = shape
    specs = tf.TensorSpec([None, patches, 8 * size]), tf.TensorSpec([None, *shape], tf.uint8)
    result = tf.TensorSpec([*support, patches, MEASURES])
    return tf.function(
        lambda *pairs: tf.map_fn(_of_one, pairs, parallel_iterations=2, fn_output_signature=result),
        input_signature=specs,
        autograph=False,
    )


@tf.autograph.experimental.do_not_convert
def _of_one(pair: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
    query, codes = pair
    candidates, shots, patches, size = codes.shape
    support = tf.reshape(unpacked(codes), [-1, 8 * size])
    alike = tf.matmul(support, query / (8 * size), transpose_b=True)
    alike = tf.reshape(alike, [candidates, shots, patches, patches])
    best = tf.reduce_max(alike, axis=2)
    mutual = 2 * tf.reduce_max(alike - tf.reduce_max(alike, axis=3, keepdims=True) / 2, axis=2)
    lead = best - tf.reduce_mean(tf.reduce_max(best, axis=1), axis=0)
    return tf.stack([best, mutual, lead], axis=-1)
