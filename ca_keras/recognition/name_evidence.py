"""The evidence of the products' names, which a text tower embeds beside the backbone's photos."""

import numpy as np
import tensorflow as tf

from ca_keras.recognition import regression
from ca_keras.recognition.evidence import SHARPNESS, Index, Queries, Source
from ca_keras.recognition.gallery import blocks
from ca_keras.recognition.metric import variable

# Names repeat much of what the photos say, so beside those they count for less than alone.
_BESIDE_PHOTOS = 0.5


class NameEvidence(Source):
    """The product of a photo's own features with each name, both centred.

    Without that, a few names would be near to every photo of the range.
    """

    def __init__(self, index: Index) -> None:
        super().__init__(index)
        self._vectors = None
        if index.names is not None:
            vectors, part = index.names.vectors.astype(np.float32), index.names.part
            is_named = vectors.any(axis=1, keepdims=True)
            vectors -= is_named * vectors.sum(axis=0) / max(is_named.sum(), 1)
            self._vectors = variable(vectors, "name_vectors")
            self._columns = blocks(index.gallery.widths)[part]
            self._centre = index.metric.centre[self._columns]

    def __call__(self, queries: Queries) -> tf.Tensor:
        if self._vectors is None:
            return tf.zeros([tf.shape(queries.features)[0], self.products])
        features = queries.features[:, self._columns] - self._centre
        return tf.matmul(features, self._vectors, transpose_b=True)

    def starting_weight(self, enrolled: Queries, products: np.ndarray) -> float:
        """By how sharply the names find their own photos, for which none need be held out."""
        terms, prior = {"names": self(enrolled).numpy()}, {"names": regression.Prior(0, 50)}
        found = regression.conditional_logit(terms, products, regression.evenly(products), prior)
        return _BESIDE_PHOTOS * found["names"] / SHARPNESS
