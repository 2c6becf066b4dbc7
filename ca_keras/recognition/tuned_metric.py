"""The metric of tuned f and g, under which the Matching Network compares a query with a photo."""

import dataclasses

import numpy as np
import tensorflow as tf

from ca_keras.recognition import tables, weights
from ca_keras.recognition.domain_shift import DomainShift, context_means
from ca_keras.recognition.evidence import Queries
from ca_keras.recognition.gallery import Enrolled, Tuned, blocks
from ca_keras.recognition.metric import Metric

SHRINKAGE = 3.0
"""Tuning has removed much of what varies within a product, so little is left to whiten."""


def fit(enrolled: Enrolled, tuned: Tuned, shift: DomainShift | None) -> weights.Fit:
    """Whitens the tuned vectors and erases the contexts from them, as for the frozen ones."""
    vectors = tuned.photos[enrolled.gallery.origins]
    gallery = dataclasses.replace(enrolled.gallery, vectors=vectors, widths=vectors.shape[1:])
    if shift is not None:
        contexts = enrolled.contexts[gallery.origins]
        view = Enrolled(gallery, enrolled.patches, contexts, tuned.unlabelled)
        shift = shift._replace(means=context_means(view, shift.contexts))
    copies = enrolled.copies and enrolled.copies._replace(vectors=tuned.copies)
    metric = Metric.fit(gallery, np.ones(1), shift, SHRINKAGE, copies)
    return weights.as_part("tuned", metric.weights())


def metric_of(fit: weights.Fit) -> Metric | None:
    """From what f or g give to unit vectors, if they count."""
    return Metric.of(weights.of_part(fit, "tuned")) if fit.get("fusion/tuned") else None


class TunedPhotos:
    """Holds g of every photo.

    Args:
        photos: `float16 [origins, features]`, through the metric.
        part: The joined backbone whose last block g is a copy of.
        widths: Those of all joined backbones.
        fit: Has the metric.
    """

    def __init__(
        self, photos: np.ndarray, part: int, widths: tuple[int, ...], fit: weights.Fit
    ) -> None:
        self.metric = Metric.of(weights.of_part(fit, "tuned"))
        self._photos = tables.table(photos, "tuned_photos")
        self._columns, self._share = blocks(widths)[part], fit["metric/shares"][part]

    def cosines(
        self, queries: Queries, support: tf.Tensor, origins: tf.Tensor, is_mixed: tf.Tensor
    ) -> tf.Tensor:
        """`[photos, candidates, shots, 2]`: by f and g, and by the frozen block that they replace.

        In a shortlist where only some candidates have photos from the query's domain, stage one
        has read other photos than the support. There f and g add to it, and replace nothing.
        """
        photos, own = tf.cast(tables.rows_of(self._photos, origins), tf.float32), self._columns
        tuned = tf.einsum("bd,bkpd->bkp", queries.tuned, photos)
        frozen = tf.einsum("bd,bkpd->bkp", queries.vectors[:, own], support[..., own])
        return tf.stack([tuned, tf.where(is_mixed[:, None, None], 0.0, frozen / self._share)], -1)
