"""What a caller may know: which photos show one item, and which products that item may be."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf


class Hints(NamedTuple):
    """Hints for a batch of items.

    Attributes:
        items: `int [photos]`, the item that each photo shows.
        listed: `bool [items, products]`, the products that each may be.
    """

    items: tf.Tensor
    listed: tf.Tensor

    @classmethod
    def none(cls, photos: tf.Tensor, products: tf.Tensor | int) -> Hints:
        """Each of so many photos is an item of its own, and may be any product."""
        return cls(tf.range(photos), tf.ones([photos, products], tf.bool))

    def joined(self, values: tf.Tensor) -> tf.Tensor:
        """From `[photos, n]` to each item's mean."""
        items = tf.shape(self.listed)[0]
        views = tf.math.unsorted_segment_sum(tf.ones_like(values[:, :1]), self.items, items)
        return tf.math.unsorted_segment_sum(values, self.items, items) / tf.maximum(views, 1)

    def spread(self, values: tf.Tensor) -> tf.Tensor:
        """From `[items, ...]` to the same for each of their photos."""
        return tf.gather(values, self.items)
