"""The evidence of the products' names, which a text tower embeds beside the backbone's photos."""

import numpy as np
import tensorflow as tf

from ca_keras.recognition import regression, tables
from ca_keras.recognition.evidence import SHARPNESS, Index, Queries, Source
from ca_keras.recognition.gallery import blocks, unit

# Names repeat much of what the photos say, so beside those they count for less than alone.
_BESIDE_PHOTOS = 0.5
# The mean of fewer products is no centre of the range. Names then keep some of what they share.
_FEWEST_PICTURED, _KEPT_WITHOUT_CENTRE = 5, 0.5
_ALONE, _BESIDE_CODES, _LEAST_WORTH = 2.0, 1.0, 0.2
_RIVALS, _USUAL_PROMINENCE = 4, 0.1


class NameEvidence(Source):
    """The product of a photo's own features with each name, both centred.

    Without that, a few names would be near to every photo of the range.
    """

    def __init__(self, index: Index) -> None:
        super().__init__(index)
        self._vectors = None
        self._sizes = tables.table(np.array([self.products, index.unpictured], np.int32), "named")
        if index.names is not None:
            vectors, has_centre = (
                index.names.vectors.astype("f4"),
                self.products >= _FEWEST_PICTURED,
            )
            is_named = vectors.any(axis=1, keepdims=True)
            shared = vectors.sum(axis=0) / max(is_named.sum(), 1)
            vectors -= is_named * shared * (1 if has_centre else 1 - _KEPT_WITHOUT_CENTRE)
            self._vectors = tables.table(unit(vectors), "name_vectors")
            self._columns = blocks(index.gallery.widths)[index.names.part]
            self._centre = index.metric.centre[self._columns] * has_centre

    def __call__(self, queries: Queries) -> tf.Tensor:
        return self.of_all(queries)[:, : self._sizes[0]]

    def of_all(self, queries: Queries) -> tf.Tensor:
        """The same, with the products that have no photo."""
        if self._vectors is None:
            return tf.zeros([tf.shape(queries.features)[0], tf.reduce_sum(self._sizes)])
        features = queries.features[:, self._columns] - self._centre
        return tf.matmul(features, self._vectors, transpose_b=True)

    def of_unpictured(
        self, queries: Queries, photos: tf.Tensor, scores: tf.Tensor, weight: float
    ) -> tf.Tensor:
        """The scores of the products that have only a name, to stand beside the others' `scores`.

        Names alone decide between the two kinds, and the further a product stands out by its
        `photos`, the more it takes to beat it. That counts for more if its own name has no weight.
        """
        others, own = tf.split(self.of_all(queries), self._sizes, axis=1, num=2)
        if not self.products:
            return _ALONE * own
        is_worth = weight >= _LEAST_WORTH or self.products < _FEWEST_PICTURED
        gain = _ALONE if is_worth else _BESIDE_CODES
        leading = tf.math.top_k(tf.pad(photos, [[0, 0], [0, _RIVALS]]), _RIVALS + 1).values
        prominence = leading[:, 0] - tf.reduce_mean(leading[:, 1:], axis=1) - _USUAL_PROMINENCE
        to_beat = tf.reduce_logsumexp(SHARPNESS * gain * others, axis=1) / SHARPNESS
        return gain * own + (tf.reduce_max(scores, axis=1) - prominence / gain - to_beat)[:, None]

    def starting_weight(self, enrolled: Queries, products: np.ndarray) -> float:
        """By how sharply the names find their own photos, for which none need be held out."""
        terms, prior = {"names": self(enrolled).numpy()}, {"names": regression.Prior(0, 50)}
        found = regression.conditional_logit(terms, products, regression.evenly(products), prior)
        return _BESIDE_PHOTOS * found["names"] / SHARPNESS
