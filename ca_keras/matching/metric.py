"""The metric: from a backbone's features to unit vectors whose cosines compare products."""

from __future__ import annotations

import dataclasses

import numpy as np
import tensorflow as tf

from ca_keras import algebra
from ca_keras.context import erasing
from ca_keras.matching.gallery import Fit, Gallery

MOST_FITTED = 30_000
# How a shop's photos vary says less about stock photos, so across contexts it is damped less.
_SHRINKAGE, _SHRINKAGE_ACROSS = 0.3, 3.0


@dataclasses.dataclass(frozen=True)
class Metric:
    """Whitens the features of each joined backbone, erases the contexts, and weighs the results.

    Attributes:
        centre: `[features]`.
        matrix: `[features, features]`, with one block for each backbone.
        widths: The sizes of those blocks.
        shares: Each backbone's share of a cosine.
    """

    centre: np.ndarray
    matrix: np.ndarray
    widths: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, fit: Fit, widths: tuple[int, ...]) -> Metric:
        """The metric that a catalogue has stored."""
        return cls(fit["centre"], fit["matrix"], np.array(widths), fit["shares"])

    @classmethod
    def fit(
        cls,
        gallery: Gallery,
        shares: np.ndarray,
        context_means: np.ndarray | None,
        shrinkage: float = _SHRINKAGE,
    ) -> Metric:
        """Shrinks the directions in which photos of one product differ: light, angle, shelf."""
        sample = gallery.take(gallery.sample_mask(MOST_FITTED))
        means = sample.means()
        # Short of the true centre, so that a catalogue of one photo does not map it to zero.
        centre = means.sum(axis=0) / (len(means) + 1 / len(means))
        if context_means is not None:
            centre, shrinkage = context_means.mean(axis=0), max(shrinkage, _SHRINKAGE_ACROSS)
            sample = sample.by_side()
            means = sample.means()
        matrix = np.zeros((len(centre), len(centre)), np.float32)
        for block in blocks(gallery.widths):
            spread = sample.vectors[:, block] - means[sample.labels, block]
            own = algebra.whitening(spread, shrinkage)
            if context_means is not None:
                own = own @ erasing.eraser(context_means[:, block] @ own)
            matrix[block, block] = own
        return cls(centre, matrix, np.array(gallery.widths), np.asarray(shares, np.float32))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """`[photos, features]` at length one."""
        centred = features - self.centre
        parts = [centred[:, block] @ self.matrix[block, block] for block in blocks(self.widths)]
        return self.joined(parts)

    def joined(self, parts: list[np.ndarray]) -> np.ndarray:
        """Each backbone's vectors at the length of its share, side by side."""
        result = np.empty((len(parts[0]), self.widths.sum()), parts[0].dtype)
        for part, share, block in zip(parts, self.shares, blocks(self.widths), strict=True):
            lengths = np.sqrt(np.einsum("nd,nd->n", part, part)).clip(1e-12)
            np.multiply(part, (np.sqrt(share) / lengths)[:, None], out=result[:, block])
        return result

    def in_graph(self, features: tf.Tensor, matrix: tf.Variable) -> tf.Tensor:
        """The same map in TensorFlow, with `matrix` as a variable."""
        parts = tf.split((features - self.centre) @ matrix, self.widths.tolist(), axis=1)
        lengths = np.repeat(np.sqrt(self.shares), self.widths)
        return tf.concat([tf.math.l2_normalize(part, axis=1) for part in parts], axis=1) * lengths


def blocks(widths: np.ndarray | tuple[int, ...]) -> list[slice]:
    """The columns of each joined backbone."""
    return [slice(end - width, end) for width, end in zip(widths, np.cumsum(widths), strict=True)]
