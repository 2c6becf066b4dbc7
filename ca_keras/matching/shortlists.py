"""Stage one as a graph: the best products for a photo, each with its most similar photos."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.matching import heads
from ca_keras.matching.gallery import Gallery

SUPPORT = 5
"""Photos of each shortlisted product that the Matching Network sees."""
MOST_SEARCHED = 128
"""They are the nearest of this many of its photos, evenly spaced."""


class Shortlist(NamedTuple):
    """The candidates for a batch of photos.

    Attributes:
        query: `[photos, features]`, whitened.
        scores: `[photos, candidates]`, stage one's.
        support: `[photos, candidates, SUPPORT or fewer, features]`, nearest first.
        counts: `[photos, candidates]`, each product's photos. Further support rows are filler.
    """

    query: tf.Tensor
    scores: tf.Tensor
    support: tf.Tensor
    counts: tf.Tensor


class Shortlister:
    """Holds a whitened gallery and its head as variables, which an export stores once."""

    def __init__(self, whitened: Gallery, head: str) -> None:
        self._searched = min(int(whitened.counts.max()), MOST_SEARCHED)
        self._classes = variable(heads.class_vectors(whitened, head), "class_vectors")
        self._photos = variable(whitened.vectors, "photos")
        self._spans = variable(np.stack([whitened.starts, whitened.counts], axis=1), "spans")

    def scores(self, query: tf.Tensor) -> tf.Tensor:
        """`[photos, products]`."""
        return tf.matmul(query, self._classes, transpose_b=True)

    def gather(self, query: tf.Tensor, scores: tf.Tensor, products: tf.Tensor) -> Shortlist:
        """The shortlist of these `[photos, candidates]` products, whose scores are given."""
        starts, counts = tf.unstack(tf.gather(self._spans, products)[..., None], axis=2)
        slots = tf.range(self._searched, dtype=counts.dtype)
        offsets = slots * tf.maximum(counts, self._searched) // self._searched
        photos = tf.cast(tf.gather(self._photos, starts + offsets % counts), tf.float32)
        similarity = tf.where(offsets < counts, tf.einsum("bd,bkpd->bkp", query, photos), -2.0)
        nearest = tf.math.top_k(similarity, min(SUPPORT, self._searched)).indices
        support = tf.gather(photos, nearest, batch_dims=2)
        return Shortlist(query, scores, support, tf.cast(counts[..., 0], tf.float32))


def variable(value: np.ndarray, name: str) -> tf.Variable:
    """A frozen variable. As a constant it would count against a graph's limit of 2 GB."""
    with tf.init_scope():
        return tf.Variable(value, trainable=False, name=name)
