"""Lets products with stock photos alone compete with those that have shop photos too.

A product with photos from the query's side looks nearer whatever it is, even once the contexts
are erased. "Near" photos are those from the query's side, and "far" ones the others.
"""

from typing import NamedTuple

import tensorflow as tf

# Scores are cosines. This is the sharpness at which they behave like logits.
_SHARPNESS = 30.0
# A handicap that only follows the query wastes the near photos' evidence. A fixed one uses it
# all, but trusts that new photos are as near as the held-out ones that it was fitted to.
_FOLLOWING = 0.5


class Terms(NamedTuple):
    """The terms of the contest, for queries from one side. Each broadcasts to `[queries, 1]`.

    Attributes:
        trust: The share of near photos in the score of a product that has both kinds.
        lead: How much more a query is like its own product's near photos than its far ones.
        handicap: What is taken from every product with near photos.
    """

    trust: tf.Tensor
    lead: tf.Tensor
    handicap: tf.Tensor


def fair_scores(
    near: tf.Tensor, far: tf.Tensor, has_near: tf.Tensor, has_far: tf.Tensor, terms: Terms
) -> tf.Tensor:
    """One score per product, on the scale of far photos. Each tensor is `[queries, products]`.

    Far photos compare like with like. Near ones choose among the products that have them, and
    those products pay a handicap: a fixed one, and part of what they gained as a group.
    """
    far = tf.where(has_far, far, near - terms.lead)
    both = far + terms.trust * (near - far)

    def best(scores: tf.Tensor) -> tf.Tensor:
        among = tf.where(has_near, _SHARPNESS * scores, -1e4)
        return tf.reduce_logsumexp(among, axis=1, keepdims=True) / _SHARPNESS

    return tf.where(has_near, both - terms.handicap - _FOLLOWING * (best(both) - best(far)), far)
