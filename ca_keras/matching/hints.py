"""What a caller may know: which photos show one item, and which products that item may be."""

from typing import NamedTuple

import tensorflow as tf

# A listed product is taken to be this many times as likely as it would be without the list.
_FAVOUR = 3.0
# More than the range of stage one's scores.
FAR = 10.0


class Hints(NamedTuple):
    """Hints for a batch of items.

    Attributes:
        items: `int [photos]`, the item that each photo shows.
        listed: `bool [items, products]`, the products that each may be.
    """

    items: tf.Tensor
    listed: tf.Tensor

    def views(self) -> tf.Tensor:
        """`[items, photos]`, 1 where the photo shows the item and otherwise 0."""
        return tf.one_hot(self.items, tf.shape(self.listed)[0], axis=0)

    def joined(self, values: tf.Tensor) -> tf.Tensor:
        """From `[photos, n]` to each item's mean."""
        views = self.views()
        return views @ values / tf.maximum(tf.reduce_sum(views, axis=1, keepdims=True), 1)

    def candidates(self, scores: tf.Tensor, length: int) -> tf.Tensor:
        """The best listed products, but for one place, which goes to the best of all the rest.

        So a photo of a product that is not listed finds it, and its listed twin is not believed.
        """
        own = tf.where(self.listed, scores, -FAR)
        last = tf.math.top_k(own, max(length - 1, 1)).values[:, -1:]
        is_favoured = self.listed & (own >= last)
        return tf.math.top_k(tf.where(is_favoured, scores + FAR, scores), length).indices


def chance_of_best_listed(logits: tf.Tensor, right: tf.Tensor, is_listed: tf.Tensor) -> tf.Tensor:
    """The chance that the best listed candidate is right, if the product is enrolled at all.

    Args:
        logits: `[items, candidates]`.
        right: `[items]`, the chance that the best of all candidates is right.
        is_listed: `bool [items, candidates]`.
    """
    shares, right = tf.nn.softmax(logits), right[:, None]
    is_first = tf.one_hot(tf.math.top_k(logits).indices[:, 0], logits.shape[1]) > 0
    rest = tf.reduce_sum(tf.where(is_first, 0.0, shares), axis=1, keepdims=True)
    chances = tf.where(is_first, right, shares * tf.minimum((1 - right) / (rest + 1e-9), 1))
    best = tf.math.top_k(tf.where(is_listed, logits, -1e9)).indices
    own = tf.gather(tf.where(is_listed, chances, 0.0), best, batch_dims=1)[:, 0]
    unlisted = tf.reduce_sum(tf.where(is_listed, 0.0, chances), axis=1)
    return own / (1 - unlisted * (1 - 1 / _FAVOUR))
