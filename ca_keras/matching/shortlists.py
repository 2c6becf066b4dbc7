"""Stage one as a graph: the best products for a photo, each with its most similar photos."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.context.fairness import Terms, fair_scores
from ca_keras.matching import heads, patch_evidence
from ca_keras.matching.gallery import Gallery
from ca_keras.matching.metric import Metric
from ca_keras.matching.span import Span

SUPPORT = 5
"""Photos of each shortlisted product that the Matching Network sees."""
MOST_SEARCHED = 128
"""They are the nearest of this many of its photos, evenly spaced."""
PATCHED = 3
"""The patches of this many of them are compared."""
LEADING = 10
"""This many of stage one's best scores show how far a candidate stands out."""


class Queries(NamedTuple):
    """A batch of photos to recognise.

    Attributes:
        vectors: `[photos, features]`, through the metric.
        patches: `[photos, patches, bits]`, each -1 or 1.
        sides: `int [photos]`, the side of the shift that each lies on.
        hidden: `int [photos]`, a product that each is to be answered without.
    """

    vectors: tf.Tensor
    patches: tf.Tensor
    sides: tf.Tensor
    hidden: np.ndarray | None = None


class Shortlist(NamedTuple):
    """The candidates for a batch of photos.

    Attributes:
        query: `[photos, features]`, through the metric.
        scores: `[photos, candidates]`, stage one's.
        support: `[photos, candidates, SUPPORT or fewer, features]`, nearest first.
        counts: `[photos, candidates]`, each product's photos. Further support rows are filler.
        evidence: `[photos, candidates, PATCHED or fewer, patches, measures]`. See `patch_evidence`.
        origins: `int [photos, candidates, PATCHED or fewer]`, of the nearest support photos.
        leading: `[photos, LEADING]`, the best scores in the whole catalogue, but at least zero.
        in_span: `[photos, candidates]`, the query's `Span.cosines` with each mean support photo.
    """

    query: tf.Tensor
    scores: tf.Tensor
    support: tf.Tensor
    counts: tf.Tensor
    evidence: tf.Tensor
    origins: tf.Tensor
    leading: tf.Tensor
    in_span: tf.Tensor

    def cosines(self) -> tf.Tensor:
        """`[photos, candidates, shots]`, between each query and its support photos."""
        return tf.reduce_sum(self.query[:, None, None] * self.support, axis=-1)


class Shortlister:
    """Holds a mapped gallery and its classifier as variables, which an export stores once.

    Args:
        mapped: The gallery through the metric.
        metric: That metric.
        head: One of `heads.HEADS`.
        terms: `[sides, 3]`, the values of `Terms` for a query from each side.
        patches: `uint8 [origins, patches, bytes]`. An array is not copied, but serves no graph.
    """

    def __init__(
        self,
        mapped: Gallery,
        metric: Metric,
        head: str,
        terms: np.ndarray,
        patches: tf.Variable | np.ndarray,
    ) -> None:
        self._searched = min(int(mapped.counts.max()), MOST_SEARCHED)
        self._terms, self._patches = terms, patches
        vectors = heads.class_vectors(mapped, metric, head)
        self._classes = [variable(side, "class_vectors") for side in vectors]
        del vectors
        self._span = Span(mapped)
        self._photos = variable(mapped.vectors, "photos")
        self._origins = variable(mapped.origins, "origins")
        self._starts = variable(mapped.starts, "starts")
        self._counts = variable(mapped.counts_by_side, "counts")

    def scores(self, queries: Queries) -> tf.Tensor:
        """`[photos, products]`."""
        scores = [tf.matmul(queries.vectors, side, transpose_b=True) for side in self._classes]
        if len(scores) == 1:
            return scores[0]
        is_first = tf.equal(queries.sides, 0)[:, None]
        near, far = tf.where(is_first, *scores), tf.where(is_first, *scores[::-1])
        has = (tf.gather(self._counts, side) > 0 for side in (queries.sides, 1 - queries.sides))
        terms = Terms(*tf.split(tf.gather(self._terms, queries.sides), 3, axis=1))
        return fair_scores(near, far, next(has), next(has), terms)

    def gather(self, queries: Queries, scores: tf.Tensor, products: tf.Tensor) -> Shortlist:
        """The shortlist of these `[photos, candidates]` products, given all products' scores."""
        starts, counts = (span[..., None] for span in self._spans(queries.sides, products))
        slots = tf.range(self._searched, dtype=counts.dtype)
        offsets = slots * tf.maximum(counts, self._searched) // self._searched
        rows = starts + offsets % counts
        photos = tf.cast(tf.gather(self._photos, rows), tf.float32)
        cosines = tf.einsum("bd,bkpd->bkp", queries.vectors, photos)
        cosines = tf.where(offsets < counts, cosines, -2.0)
        nearest = tf.math.top_k(cosines, min(SUPPORT, self._searched)).indices
        origins = tf.gather(self._origins, tf.gather(rows, nearest[..., :PATCHED], batch_dims=2))
        is_array = isinstance(self._patches, np.ndarray)
        codes = self._patches[origins.numpy()] if is_array else tf.gather(self._patches, origins)
        evidence = patch_evidence.measure(queries.patches, codes)
        support, counts = tf.gather(photos, nearest, batch_dims=2), tf.cast(counts, tf.float32)
        own = tf.gather(scores, products, batch_dims=1)
        leading = tf.math.top_k(tf.pad(scores, [[0, 0], [0, LEADING]]), LEADING).values
        is_real = tf.cast(tf.range(support.shape[2], dtype=tf.float32) < counts, tf.float32)
        sums = tf.reduce_sum(is_real[..., None] * support, axis=2)
        in_span = self._span.cosines(queries.vectors, sums, queries.hidden)
        fields = own, support, counts[..., 0], evidence, origins, leading, in_span
        return Shortlist(queries.vectors, *fields)

    def _spans(self, sides: tf.Tensor, products: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The first row and the number of the photos that may support each candidate.

        If a candidate has no photos from the query's side, the others may not use theirs.
        """
        starts = tf.gather(self._starts, products)
        counts = tf.unstack(tf.gather(self._counts, products, axis=1))
        if len(counts) == 1:
            return starts, counts[0]
        is_first = tf.equal(sides, 0)[:, None]
        near, far = tf.where(is_first, *counts), tf.where(is_first, *counts[::-1])
        only_far = ~tf.reduce_all(near > 0, axis=1, keepdims=True) & (far > 0)
        return tf.where(only_far & is_first, starts + near, starts), tf.where(
            only_far, far, near + far
        )


def variable(value: np.ndarray, name: str) -> tf.Variable:
    """A frozen variable. As a constant it would count against a graph's limit of 2 GB."""
    with tf.init_scope():
        return tf.Variable(value, trainable=False, name=name)
