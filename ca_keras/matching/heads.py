"""Stage one, in closed form: a metric that ignores how photos of one product vary, and a head."""

import dataclasses

import numpy as np

from ca_keras import algebra
from ca_keras.matching.gallery import Gallery, unit

HEADS = ("linear", "cosine")
# Both penalties are multiples of the mean eigenvalue of the matrix that they are added to.
_SHRINKAGE, _RIDGE = 0.3, 5.0
_MOST_PHOTOS = 30_000


@dataclasses.dataclass(frozen=True)
class Whitening:
    """A map from a backbone's features to unit vectors."""

    centre: np.ndarray
    matrix: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return unit((features - self.centre) @ self.matrix)

    @classmethod
    def fit(cls, gallery: Gallery) -> "Whitening":
        """Shrinks the directions in which photos of one product differ: light, angle, shelf."""
        sample = gallery.take(gallery.sample_mask(_MOST_PHOTOS))
        means = sample.means()
        # Short of the true centre, so that a catalogue of one photo does not map it to zero.
        centre = means.sum(axis=0) / (len(means) + 1 / len(means))
        spread = sample.vectors - means[sample.labels]
        return cls(centre, algebra.whitening(spread, _SHRINKAGE).astype(np.float32))


def class_vectors(whitened: Gallery, head: str) -> np.ndarray:
    """`[products, features]`, whose products with a whitened photo are stage one's scores.

    The linear head is a ridge regression in which every product weighs the same. Its vectors
    have length one, as the cosine head's do, so that five photos can compete with five hundred.
    """
    means = whitened.means()
    if head == "linear":
        sample = whitened.take(whitened.sample_mask(_MOST_PHOTOS))
        rows = sample.vectors / np.sqrt(sample.counts[sample.labels, None], dtype=np.float32)
        moment = (rows.T @ rows).astype(np.float64)
        penalty = _RIDGE * (1 + len(moment) / len(rows))  # Few photos lean on the plain means.
        moment /= np.diag(moment).mean() or 1
        means = means @ algebra.ridge(moment, np.eye(len(moment)), penalty).astype(np.float32)
    return unit(means)
