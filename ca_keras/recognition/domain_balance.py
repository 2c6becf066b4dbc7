"""Lets products with stock photos alone compete with those that have shop photos too.

A product with photos from the query's domain looks nearer whatever it is, even once the contexts
are erased. "Near" photos are those from the query's domain, and "far" ones the others.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.recognition.evidence import SHARPNESS

# A handicap that only follows the query wastes the near photos' evidence. A fixed one uses it
# all, but trusts that new photos are as near as the held-out ones that it was fitted to.
_FOLLOWING = 0.5


class Balance(NamedTuple):
    """Each field has one value for the queries from each domain.

    Attributes:
        trust: The share of near photos in the score of a product that has both kinds.
        lead: How much more a query is like its own product's near photos than its far ones.
        handicap: What is taken from every product with near photos.
    """

    trust: np.ndarray = np.full(2, 0.5, np.float32)
    lead: np.ndarray = np.zeros(2, np.float32)
    handicap: np.ndarray = np.zeros(2, np.float32)


class DomainScores(NamedTuple):
    """`[queries, products]` scores by near and by far photos, and who has photos of each kind."""

    near: tf.Tensor
    far: tf.Tensor
    has_near: tf.Tensor
    has_far: tf.Tensor


def balanced(scores: DomainScores, balance: Balance, domains: tf.Tensor) -> tf.Tensor:
    """One score per product, on the scale of far photos, for queries from these domains.

    Far photos compare like with like. Near ones choose among the products that have them, and
    those products pay a handicap: a fixed one, and part of what they gained as a group.
    """
    near, far, has_near, has_far = scores
    trust, lead, handicap = (tf.gather(values, domains)[:, None] for values in balance)
    far = tf.where(has_far, far, near - lead)
    both = far + trust * (near - far)

    def best(values: tf.Tensor) -> tf.Tensor:
        among = tf.where(has_near, SHARPNESS * values, -1e4)
        return tf.reduce_logsumexp(among, axis=1, keepdims=True) / SHARPNESS

    return tf.where(has_near, both - handicap - _FOLLOWING * (best(both) - best(far)), far)
