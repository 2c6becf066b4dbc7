"""Stage two: a Matching Network (Vinyals et al., 2016) that picks among a shortlist."""

from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ca_keras.matching.shortlists import Shortlist
from ca_keras.matching.similarities import PatchSimilarity, VectorSimilarity


class Attention(NamedTuple):
    """The network's `[photos, candidates]` logits, by each of its two similarities."""

    vectors: tf.Tensor
    patches: tf.Tensor


def attend(similarity: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """The Matching Network's equation, as logits: P(y | x) ∝ the mean of exp(s(x, xᵢ)) over y's xᵢ.

    The paper sums, and has the same number of photos for every class.

    Args:
        similarity: `[photos, candidates, shots]`, s between a query and each support photo.
        counts: `[photos, candidates]`. Shots beyond these are filler.
    """
    shots = similarity.shape[2]
    is_real = tf.range(shots, dtype=tf.float32) < counts[..., None]
    total = tf.reduce_logsumexp(tf.where(is_real, similarity, -1e9), axis=2)
    return total - tf.math.log(tf.minimum(counts, shots))


class MatchingNetwork:
    """Attention over a shortlist's support photos, by their vectors and by their patches."""

    def __init__(self, features: int, patches: int, full_context: bool, seed: int = 0) -> None:
        self.vectors = VectorSimilarity(features, full_context, seed)
        self.patches = PatchSimilarity(patches, seed) if patches else None

    def __call__(self, shortlist: Shortlist) -> Attention:
        """Without patches, the second logits are zeros."""
        by_vectors = attend(self.vectors(shortlist), shortlist.counts)
        if self.patches is None:
            return Attention(by_vectors, tf.zeros_like(by_vectors))
        return Attention(by_vectors, attend(self.patches(shortlist), shortlist.counts))

    def named_variables(self) -> dict[str, keras.Variable]:
        """All weights, by their stored names."""
        return self.vectors.named_variables() | (
            self.patches.named_variables() if self.patches else {}
        )

    def assign(self, values: dict[str, np.ndarray]) -> None:
        """Takes the weights from among these arrays."""
        for name, variable in self.named_variables().items():
            variable.assign(values[name])
