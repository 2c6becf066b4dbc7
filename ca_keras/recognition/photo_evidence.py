"""The evidence of the enrolled photos: a classifier, solved in closed form."""

import numpy as np
import tensorflow as tf

from ca_keras import algebra
from ca_keras.recognition import tables, weights
from ca_keras.recognition.domain_balance import Balance, DomainScores, balanced
from ca_keras.recognition.evidence import Index, Queries, Source
from ca_keras.recognition.gallery import Gallery, blocks
from ca_keras.recognition.metric import MOST_FITTED, Metric

HEADS = ("cosine", "linear")
PANEL = 16
"""Products are held side by side in panels of so many, which a CPU multiplies as they lie.

One large matrix would be rearranged in this way for every batch, which takes as long again.
"""
_RIDGE = 5.0  # Times the mean eigenvalue.


class PhotoEvidence(Source):
    """The cosine with one vector for each product and domain.

    The linear head is a ridge regression in which every product weighs the same. Its vectors
    have length one, as the cosine head's do, so that five photos can compete with five hundred.
    """

    def __init__(self, index: Index, head: str, balance: Balance) -> None:
        gallery, self._balance = index.gallery, balance
        vectors, places = index.class_vectors or (
            in_panels(class_vectors(gallery, index.metric, solved_head(gallery, head))),
            np.arange(len(gallery.counts)),
        )
        self._places = tables.table(places.astype(np.int32), "class_places")
        self._vectors = [tables.table(own, f"class_vectors_{n}") for n, own in enumerate(vectors)]
        self._has_photos = tables.table(gallery.counts_by_domain > 0, "has_photos", free=1)

    def __call__(self, queries: Queries) -> tf.Tensor:
        scores = self.by_domain(queries)
        has_domains = len(self._vectors) > 1
        return balanced(scores, self._balance, queries.domains) if has_domains else scores.near

    def by_domain(self, queries: Queries) -> DomainScores:
        """The scores before they are balanced. With one domain, near and far are the same."""
        has = tf.unstack(self._has_photos)
        scores = [_cosines(queries.vectors, own, self._places) for own in self._vectors]
        is_first = tf.equal(queries.domains, 0)[:, None]
        pairs = (
            (scores[0], scores[-1]),
            (scores[-1], scores[0]),
            (has[0], has[-1]),
            (has[-1], has[0]),
        )
        return DomainScores(*(tf.where(is_first, *pair) for pair in pairs))


def solved_head(gallery: Gallery, head: str) -> weights.Fit:
    """The linear head's map for each joined backbone. The nearest mean has none."""
    if head != "linear":
        return {}
    sample = gallery.take(gallery.sample_mask(MOST_FITTED))
    return {str(n): _linear(sample, block) for n, block in enumerate(blocks(gallery.widths))}


def class_vectors(gallery: Gallery, metric: Metric, maps: weights.Fit) -> np.ndarray:
    """`[domains, products, features]`, each from its own product's photos alone."""
    vectors, columns = gallery.means_by_domain(), blocks(gallery.widths)
    rows = vectors.reshape(-1, vectors.shape[-1])
    for some in np.array_split(rows, 1 + len(rows) // 8192):
        parts = [some[:, block] for block in columns]
        some[:] = metric.joined([x @ maps[str(n)] if maps else x for n, x in enumerate(parts)])
    return vectors


def in_panels(vectors: np.ndarray) -> np.ndarray:
    """`class_vectors` as `[domains, panels, features, PANEL]`, filled up with zeros."""
    domains, products, width = vectors.shape
    padded = np.pad(vectors, [(0, 0), (0, -products % PANEL), (0, 0)])
    return np.ascontiguousarray(padded.reshape(domains, -1, PANEL, width).swapaxes(2, 3))


def _cosines(queries: tf.Tensor, panels: tf.Variable, places: tf.Variable) -> tf.Tensor:
    by_panel = tf.transpose(tf.matmul(queries[None], panels), [1, 0, 2])
    by_place = tf.reshape(by_panel, [tf.shape(queries)[0], tf.shape(panels)[0] * PANEL])
    return tf.gather(by_place, tf.convert_to_tensor(places), axis=1)


def _linear(sample: Gallery, block: slice) -> np.ndarray:
    """The map from a product's mean to its weights in the regression."""
    counts = sample.counts[sample.products, None]
    rows = sample.vectors[:, block] / np.sqrt(counts, dtype=np.float32)
    count, width = rows.shape
    rows = rows / (float(np.sum(rows**2, dtype=float) / width) ** 0.5 or 1)
    penalty = _RIDGE * (1 + width / count)  # Few photos lean on the plain means.
    if count < width:  # The same from the rows' products, which are then fewer.
        found = (np.eye(width) - rows.T @ algebra.ridge(rows @ rows.T, rows, penalty)) / penalty
    else:
        found = algebra.ridge(rows.T @ rows, np.eye(width), penalty)
    return found.astype(np.float32)
