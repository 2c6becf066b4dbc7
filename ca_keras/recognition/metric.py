"""The metric: from a backbone's features to unit vectors whose cosines compare products."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
import tensorflow as tf

from ca_keras import algebra
from ca_keras.context import erasing
from ca_keras.recognition import weights
from ca_keras.recognition.domain_shift import DomainShift
from ca_keras.recognition.gallery import Copies, Gallery, blocks
from ca_keras.recognition.tables import variable

MOST_FITTED = 30_000
SHRINKAGE = 0.3
# How a shop's photos vary says less about stock photos, and how copies vary less about real ones.
_SHRINKAGE_ACROSS = 3.0


@dataclasses.dataclass(frozen=True)
class Metric:
    """Whitens the features of each joined backbone, erases the contexts, and weighs the results.

    Attributes:
        centre: `[features]`.
        matrices: A square one for each backbone.
        shares: Each backbone's share of a cosine.
    """

    centre: np.ndarray
    matrices: list[np.ndarray]
    shares: np.ndarray

    @classmethod
    def of(cls, fit: weights.Fit) -> Metric:
        """The metric that a catalogue has stored."""
        own = weights.of_part(fit, "metric")
        matrices = [own[f"matrix/{index}"] for index in range(len(own["shares"]))]
        return cls(own["centre"], matrices, own["shares"])

    @classmethod
    def fit(
        cls,
        gallery: Gallery,
        shares: np.ndarray,
        shift: DomainShift | None,
        shrinkage: float,
        copies: Copies | None = None,
    ) -> Metric:
        """Shrinks the directions in which photos of one product differ: light, angle, shelf."""
        sample = gallery.take(gallery.sample_mask(MOST_FITTED))
        means = sample.means()
        # Short of the true centre, so that a catalogue of one photo does not map it to zero.
        centre = means.sum(axis=0) / (len(means) + 1 / len(means))
        if shift is not None:
            centre, shrinkage = shift.means.mean(axis=0), max(shrinkage, _SHRINKAGE_ACROSS)
            sample = sample.by_domain()
            means = sample.means()
        matrices, made_up = [], copies.spread(gallery) if copies else sample.vectors[:0]
        shrinkage = max(shrinkage, _SHRINKAGE_ACROSS) if len(made_up) else shrinkage
        for block in blocks(gallery.widths):
            spread = sample.vectors[:, block] - means[sample.products, block]
            spread = np.concatenate([spread, made_up[:, block]])
            is_whitened = np.isfinite(shrinkage) and spread.any()
            own = algebra.whitening(spread, shrinkage) if is_whitened else np.eye(spread.shape[1])
            if shift is not None:
                own = own @ erasing.eraser(shift.means[:, block] @ own)
            matrices.append(own.astype(np.float32))
        return cls(centre, matrices, np.asarray(shares, np.float32))

    def weights(self) -> weights.Fit:
        """What `of` reads."""
        own = {f"matrix/{index}": matrix for index, matrix in enumerate(self.matrices)}
        return weights.as_part("metric", {"centre": self.centre, "shares": self.shares, **own})

    def __call__(self, features: np.ndarray | tf.Tensor) -> tf.Tensor:
        """`[photos, features]` at length one."""
        centred = tf.cast(features, tf.float32) - self.centre
        parts = tf.split(centred, [len(matrix) for matrix in self.matrices], axis=1)
        return self.joined([x @ matrix for x, matrix in zip(parts, self._variables, strict=True)])

    def joined(self, parts: list[np.ndarray] | list[tf.Tensor]) -> tf.Tensor:
        """Each backbone's vectors at the length of its share, side by side."""
        pairs = zip(parts, np.sqrt(self.shares), strict=True)
        return tf.concat([tf.math.l2_normalize(x, 1, 1e-24) * length for x, length in pairs], 1)

    @functools.cached_property
    def _variables(self) -> list[tf.Variable]:
        return [variable(matrix, "metric") for matrix in self.matrices]
