"""The Matching Network's support set: each shortlisted product's photos that are nearest."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.recognition import patch_matches, tables
from ca_keras.recognition.evidence import SHARPNESS, Queries
from ca_keras.recognition.gallery import Gallery, Rearranged
from ca_keras.recognition.span import Span
from ca_keras.recognition.tuned_metric import TunedPhotos

SHOTS = 5
"""Photos of each shortlisted product that the Matching Network sees."""
MOST_SEARCHED = 128
"""They are the nearest of this many of its photos, evenly spaced."""
PATCHED = 3
"""The patches of this many of them are compared."""
LEADING = 10
"""This many of stage one's best scores show how far a candidate stands out."""


class Candidates(NamedTuple):
    """The shortlists of a batch of photos, with all that the later parts read.

    Attributes:
        query: `[photos, features]`, through the metric.
        scores: `[photos, candidates]`, stage one's.
        leading: `[photos, LEADING]`, the best scores in the whole catalogue, but at least zero.
        support: `[photos, candidates, SHOTS or fewer, features]`, nearest first.
        counts: `[photos, candidates]`, each product's photos. Further support rows are filler.
        matches: `[photos, candidates, PATCHED or fewer, patches, measures]`. See `patch_matches`.
        in_span: `[photos, candidates]`, the query's `Span.cosines` with each mean support photo.
        tuned: `TunedPhotos.cosines`, or the same without any shots.
    """

    query: tf.Tensor
    scores: tf.Tensor
    leading: tf.Tensor
    support: tf.Tensor
    counts: tf.Tensor
    matches: tf.Tensor
    in_span: tf.Tensor
    tuned: tf.Tensor

    def neutral(self, values: tf.Tensor) -> tf.Tensor:
        """`[photos, candidates]`, in which one without a photo has what the likely others have."""
        has_photos = self.counts > 0
        shares = tf.nn.softmax(tf.where(has_photos, SHARPNESS * self.scores, -1e4))
        usual = tf.reduce_sum(tf.where(has_photos, shares * values, 0), axis=1, keepdims=True)
        return tf.where(has_photos, values, usual)

    def cosines(self) -> tf.Tensor:
        """`[photos, candidates, shots]`, between each query and its support photos."""
        return tf.reduce_sum(self.query[:, None, None] * self.support, axis=-1)


class Neighbours(NamedTuple):
    """`[photos, products, SHOTS or fewer]` photos, of which those beyond `counts` are filler.

    A query `is_mixed` if only some of its products have photos from its own domain.
    """

    vectors: tf.Tensor
    origins: tf.Tensor
    cosines: tf.Tensor
    counts: tf.Tensor
    is_mixed: tf.Tensor


class SupportIndex:
    """Holds a gallery as variables, which an export stores once.

    Args:
        gallery: The photos through the metric.
        patches: `uint8 [origins, patches, bytes]`. An array is not copied, but serves no graph.
        tuned: The photos through a tuned g, if there is one.
    """

    def __init__(
        self, gallery: Gallery, patches: tf.Variable | np.ndarray, tuned: TunedPhotos | None = None
    ) -> None:
        self._shots = min(int(gallery.counts.max(initial=1)), SHOTS)
        self._patches, self._span, self._tuned = patches, Span(gallery), tuned
        own: Any = gallery.vectors
        own = own if isinstance(own, Rearranged) else Rearranged(own, np.arange(len(own)))
        self._photos = tables.table(never_empty(own.table), "photos")
        self._rows = tables.table(never_empty(own.rows), "rows")
        self._origins = tables.table(never_empty(gallery.origins), "origins")
        # One more product, with no photos, stands for all that have only a name.
        self._starts = tables.table(np.append(gallery.starts, 0), "starts")
        counts = np.pad(gallery.counts_by_domain, [(0, 0), (0, 1)])
        self._counts = tables.table(counts, "counts", free=1)

    def candidates(self, queries: Queries, scores: tf.Tensor, products: tf.Tensor) -> Candidates:
        """The shortlists of these `[photos, candidates]` products, given all products' scores."""
        support, origins, _, counts, is_mixed = self.nearest(queries, products)
        tuned = tf.zeros([tf.shape(products)[0], products.shape[1], 0, 2])
        if self._tuned:
            tuned = self._tuned.cosines(queries, support, origins, is_mixed)
        if isinstance(self._patches, np.ndarray):
            codes = self._patches[origins[..., :PATCHED].numpy()]
        else:
            codes = tables.rows_of(self._patches, origins[..., :PATCHED])
        is_real = tf.range(support.shape[2], dtype=tf.float32) < counts[..., None]
        sums = tf.reduce_sum(tf.cast(is_real, tf.float32)[..., None] * support, axis=2)
        return Candidates(
            query=queries.vectors,
            scores=tf.gather(scores, products, batch_dims=1),
            leading=tf.math.top_k(tf.pad(scores, [[0, 0], [0, LEADING]]), LEADING).values,
            support=support,
            counts=counts,
            matches=patch_matches.measure(queries.patches, codes),
            in_span=self._span.cosines(queries.vectors, sums, queries.hidden),
            tuned=tuned,
        )

    def nearest(self, queries: Queries, products: tf.Tensor) -> Neighbours:
        """For each of some `[photos, products]`, its photos that are nearest to the query."""
        starts, counts, is_mixed = self._runs(queries.domains, products)
        starts, counts = starts[..., None], counts[..., None]
        searched = tf.clip_by_value(tf.reduce_max(counts), self._shots, MOST_SEARCHED)
        offsets = tf.range(searched, dtype=counts.dtype) * tf.maximum(counts, searched) // searched
        rows = starts + offsets % tf.maximum(counts, 1)
        photos = tf.cast(tables.rows_of(self._photos, tf.gather(self._rows, rows)), tf.float32)
        cosines = tf.where(offsets < counts, tf.einsum("bd,bkpd->bkp", queries.vectors, photos), -2)
        cosines, best = tf.math.top_k(cosines, self._shots)
        origins = tf.gather(self._origins, tf.gather(rows, best, batch_dims=2))
        vectors = tf.gather(photos, best, batch_dims=2)
        return Neighbours(vectors, origins, cosines, tf.cast(counts[..., 0], tf.float32), is_mixed)

    def _runs(self, domains: tf.Tensor, products: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The first row and the number of each candidate's possible support, and `is_mixed`.

        If a candidate has no photos from the query's domain, the others may not use theirs.
        """
        products = tf.minimum(products, tf.size(self._starts) - 1)
        near, *others = tf.unstack(tf.gather(self._counts, products, axis=1))
        starts, far = tf.gather(self._starts, products), 0 * near
        is_first = tf.equal(domains, 0)[:, None]
        if others:
            near, far = tf.where(is_first, near, *others), tf.where(is_first, *others, near)
        lacks_near = tf.reduce_any((near < 1) & (far > 0), axis=1)
        only_far = lacks_near[:, None] & (far > 0)
        first = tf.where(only_far & is_first, starts + near, starts)
        is_mixed = lacks_near & tf.reduce_any(near > 0, axis=1)
        return first, tf.where(only_far, far, near + far), is_mixed


def never_empty(rows: np.ndarray) -> np.ndarray:
    """The rows, or one of zeros, so that filler can be gathered from them."""
    return rows if len(rows) else np.zeros((1, *rows.shape[1:]), rows.dtype)
