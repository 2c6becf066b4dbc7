"""Asking part of a catalogue about its other photos, which is what every part is fitted on."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras import progress
from ca_keras.recognition import folds, patch_matches
from ca_keras.recognition.domain_shift import DomainShift
from ca_keras.recognition.evidence import Index, Queries
from ca_keras.recognition.gallery import Copies, Enrolled, Gallery
from ca_keras.recognition.hints import Hints
from ca_keras.recognition.metric import MOST_FITTED, SHRINKAGE, Metric
from ca_keras.recognition.options import Options
from ca_keras.recognition.pipeline import Pipeline
from ca_keras.recognition.shortlist import SHORTEST
from ca_keras.recognition.support import PATCHED, SHOTS, Candidates
from ca_keras.recognition.weights import Fit

ROUNDS, _BATCH = 6, 32
_SHARE_OF_STRANGERS, _LEAST_SKILL = 0.1, 0.25


class HeldOut(NamedTuple):
    """The shortlists of held-out photos, as arrays.

    Attributes:
        candidates: What the later parts read.
        products: `int [photos, candidates]`.
        truth: `int [photos]`, each photo's own product.
        is_known: Whether that product was among the enrolled ones of the photo's fold.
    """

    candidates: Candidates
    products: np.ndarray
    truth: np.ndarray
    is_known: np.ndarray

    @property
    def places(self) -> np.ndarray:
        """Where each photo's own product is on its shortlist, or -1."""
        is_own = self.products == self.truth[:, None]
        return np.where(is_own.any(axis=1), is_own.argmax(axis=1), -1)

    def batch(self, rows: np.ndarray) -> Candidates:
        """Some shortlists, as tensors."""
        return Candidates(*(tf.cast(field[rows], tf.float32) for field in self.candidates))

    def batches(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Candidates]]:
        """Some shortlists in order, a few at a time, with their rows."""
        for some in np.array_split(rows, -(-len(rows) // (4 * _BATCH))):
            yield some, self.batch(some)


def fitted_metric(gallery: Gallery, fit: Fit, copies: Copies | None) -> Metric:
    """The metric of these photos, under the shares, shift and shrinkage that are fitted so far."""
    shrinkage = float(fit.get("metric/shrinkage", SHRINKAGE))
    return Metric.fit(gallery, fit["metric/shares"], DomainShift.of(fit), shrinkage, copies)


def index_of(enrolled: Enrolled, kept: np.ndarray, fit: Fit) -> Index:
    """Some of the photos, through a metric that has seen no others."""
    gallery, names = enrolled.gallery, enrolled.names
    sampled = kept & gallery.sample_mask(MOST_FITTED)
    metric = fitted_metric(gallery.take(sampled if sampled.any() else kept), fit, enrolled.copies)
    names = names and names._replace(vectors=names.vectors[np.unique(gallery.products[kept])])
    return Index(gallery.mapped(metric, kept), metric, names)


def queries_of(enrolled: Enrolled, rows: np.ndarray, metric: Metric) -> Queries:
    """Some of the photos as queries, each in its own domain."""
    gallery = enrolled.gallery
    features = tf.cast(gallery.vectors[rows], tf.float32)
    patches = patch_matches.unpacked(enrolled.patches[gallery.origins[rows]])
    domains = 0 * rows if gallery.domains is None else gallery.domains[rows]
    return Queries(features, metric(features), patches, domains)


def held_out(
    enrolled: Enrolled, fit: Fit, options: Options, rng: np.random.Generator
) -> HeldOut | None:
    """Fits stage one several times to part of the photos. None if no photo can be spared.

    It is asked about photos that look unlike those it saw. If it is then hardly better than
    chance, as where a product's faces are unrelated, random photos are held out instead.
    """
    # The weights hold for any length, and a long shortlist would cost as many times the memory.
    options = dataclasses.replace(options, shortlist=options.shortlist or SHORTEST)
    chance = 1 / len(enrolled.gallery.counts)
    found = _rounds(enrolled, Gallery.dissimilar_half, fit, options, rng)
    places = np.zeros(0) if found is None else found.places[found.is_known]
    if np.sum(places == 0) < len(places) * (chance + _LEAST_SKILL * (1 - chance)):
        return _rounds(enrolled, Gallery.random_half, fit, options, rng)
    return found


def _rounds(
    enrolled: Enrolled, half: folds.Half, fit: Fit, options: Options, rng: np.random.Generator
) -> HeldOut | None:
    gallery, found = enrolled.gallery, []
    products = len(gallery.counts)
    strangers = max(round(_SHARE_OF_STRANGERS * products), 1) if products > 2 else 0
    with progress.bar("Cross-validating", ROUNDS, "fold") as bar:
        for kept, asked in folds.draw(gallery, half, ROUNDS, strangers, rng):
            pipeline = Pipeline(index_of(enrolled, kept, fit), enrolled.patches, fit, options)
            present = np.unique(gallery.products[kept])
            for rows in np.split(asked, range(_BATCH, len(asked), _BATCH)):
                queries, truth = queries_of(enrolled, rows, pipeline.metric), gallery.products[rows]
                _, best, own = pipeline.shortlists(queries, Hints.none(len(rows), len(present)))
                own = own._replace(
                    support=_filled(own.support, SHOTS), matches=_filled(own.matches, PATCHED)
                )
                found.append(HeldOut(own, present[best], truth, np.isin(truth, present)))
            bar.update()
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *found) if found else None


def _filled(values: tf.Tensor, shots: int) -> np.ndarray:
    """In half precision, with filler up to this many photos of each candidate."""
    filler = [(0, shots - size if axis == 2 else 0) for axis, size in enumerate(values.shape)]
    return np.pad(tf.cast(values, tf.float16), filler)
