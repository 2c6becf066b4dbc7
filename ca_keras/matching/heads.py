"""Stage one's classifier, in closed form."""

import numpy as np

from ca_keras import algebra
from ca_keras.matching.gallery import Gallery
from ca_keras.matching.metric import MOST_FITTED, Metric, blocks

HEADS = ("linear", "cosine")
_RIDGE = 5.0  # Times the mean eigenvalue.


def class_vectors(mapped: Gallery, metric: Metric, head: str) -> np.ndarray:
    """`[sides, products, features]`, whose products with a mapped photo are stage one's scores.

    The linear head is a ridge regression in which every product weighs the same. Its vectors
    have length one, as the cosine head's do, so that five photos can compete with five hundred.
    A product without photos from one side has zeros there.
    """
    vectors = mapped.means_by_side()
    sample = mapped.take(mapped.sample_mask(MOST_FITTED))
    columns = blocks(mapped.widths)
    maps = [_linear(sample, block) if head == "linear" else None for block in columns]
    rows = vectors.reshape(-1, vectors.shape[-1])
    for some in np.array_split(rows, 1 + len(rows) // 8192):
        parts = zip((some[:, block] for block in columns), maps, strict=True)
        some[:] = metric.joined([part if own is None else part @ own for part, own in parts])
    return vectors


def _linear(sample: Gallery, block: slice) -> np.ndarray:
    """The map from a product's mean to its weights in the regression."""
    rows = sample.vectors[:, block] / np.sqrt(sample.counts[sample.labels, None], dtype=np.float32)
    moment = (rows.T @ rows).astype(np.float64)
    moment /= np.diag(moment).mean() or 1
    penalty = _RIDGE * (1 + len(moment) / len(rows))  # Few photos lean on the plain means.
    return algebra.ridge(moment, np.eye(len(moment)), penalty).astype(np.float32)
