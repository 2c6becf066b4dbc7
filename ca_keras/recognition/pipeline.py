"""The row of parts from a backbone's features to an answer, and the one function that scores."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras import progress
from ca_keras.recognition import (
    confidence,
    fusion,
    matching_network,
    patch_matches,
    tables,
    tuned_metric,
    weights,
)
from ca_keras.recognition.confidence import Confidence
from ca_keras.recognition.domain_shift import DomainShift, in_domains
from ca_keras.recognition.evidence import SHARPNESS, Index, Queries
from ca_keras.recognition.gallery import Enrolled, Gallery
from ca_keras.recognition.hints import Hints
from ca_keras.recognition.metric import Metric
from ca_keras.recognition.options import Options
from ca_keras.recognition.shortlist import SHORTEST, Shortlister
from ca_keras.recognition.support import Candidates, SupportIndex, never_empty
from ca_keras.recognition.tuned_metric import TunedPhotos

_CANDIDATES_AT_ONCE, _NEVER = 320, -1e6
# Without photos the metric has no centre, and then any two pictures may have this cosine.
_ALIKE_UNCENTRED = 0.7


class Shortlists(NamedTuple):
    """What stage one gives.

    Attributes:
        scores: `[items, products]`.
        products: `int [items, candidates]`, the best ones, whichever are listed.
        candidates: Those for each photo.
    """

    scores: tf.Tensor
    products: tf.Tensor
    candidates: Candidates


class Scored(NamedTuple):
    """What both stages give for each item.

    Attributes:
        indices: `int [items, places]`, the listed products, best first, and then -1. There are
            at least as many places as a shortlist has.
        scores: `[items, places]`, probabilities over as many as a shortlist holds, and then 0.
        is_first: Whether the best listed product is also the best of all.
        share: `[items]`, that product's probability if all were listed.
        features: `[items, FEATURES]`, for the confidence in the best of all.
        shortlist: `int [items, candidates]`, stage one's own ranking.
        matched: `int [items]`, the product that the Matching Network would pick by itself.
    """

    indices: tf.Tensor
    scores: tf.Tensor
    is_first: tf.Tensor
    share: tf.Tensor
    features: tf.Tensor
    shortlist: tf.Tensor
    matched: tf.Tensor


class Pipeline:
    """Serving, cross-validation and calibration all score through this.

    Args:
        index: The products.
        patches: Their photos' patches, for a `SupportIndex`.
        fit: The parts' weights.
        options: The catalogue's.
        tuned: Their photos through a tuned g, if there is one.
    """

    def __init__(
        self,
        index: Index,
        patches: tf.Variable | np.ndarray,
        fit: weights.Fit,
        options: Options,
        tuned: TunedPhotos | None = None,
    ) -> None:
        self.products = len(index.gallery.counts) + index.unpictured
        length = options.shortlist or int(fit.get("shortlist/length", SHORTEST))
        self.length, width = min(length, self.products), sum(index.gallery.widths)
        self.shift, self.metric, self._tuned = DomainShift.of(fit), index.metric, tuned
        self.shortlister = Shortlister(index, options.head, fit)
        self.support = SupportIndex(index.gallery, patches, tuned)
        self.network = matching_network.trained(fit, _used(fit), width, patches.shape[1], options)
        self.fusion = weights.of_part(fit, "fusion")
        self.confidence = Confidence(weights.of_part(fit, "confidence"))
        blanks, self._has_photos = fit.get("blanks/features"), bool(len(index.gallery.counts))
        self._blanks = (
            np.zeros((1, width), "f4") if blanks is None else self.metric(blanks[:, :width]).numpy()
        )

    @classmethod
    def of(cls, enrolled: Enrolled, fit: weights.Fit, options: Options) -> Pipeline:
        """The pipeline of a whole catalogue. It takes over the arrays."""
        enrolled, metric = in_domains(enrolled, DomainShift.of(fit)), Metric.of(fit)
        gallery, given, tuned = enrolled.gallery.mapped(metric), enrolled.tuned, None
        if given and len(given.photos) and (own := tuned_metric.metric_of(fit)):
            photos = Gallery.of(given.photos, np.zeros(len(given.photos), int)).mapped(own)
            tuned = TunedPhotos(photos.vectors, given.part, gallery.widths, fit)
        patches = enrolled.patches if reads_patches(fit) else enrolled.patches[:, :0]
        index = Index(gallery, metric, enrolled.names, len(enrolled.labels[len(gallery.counts) :]))
        return cls(index, tables.table(never_empty(patches), "patches"), fit, options, tuned)

    def queries(
        self, features: tf.Tensor, patches: tf.Tensor, hidden: np.ndarray | None = None
    ) -> Queries:
        """What the encoder gave, through the metric, and with the domain that it looks like."""
        width, domains = len(self.metric.centre), tf.zeros(tf.shape(features)[:1], tf.bool)
        features, tuned = (
            features[:, :width],
            self._tuned and self._tuned.metric(features[:, width:]),
        )
        if self.shift is not None:
            slopes, bias = self.shift.classifier[:-1], self.shift.classifier[-1]
            domains = tf.reduce_sum(features * slopes, axis=1) + bias > 0
        domains = tf.cast(domains, tf.int32)
        return Queries(features, self.metric(features), patches, domains, hidden, tuned)

    def shortlists(self, queries: Queries, hints: Hints) -> Shortlists:
        """Stage one. An item's views share one shortlist."""
        scores = self.shortlister(queries)
        joined = hints.joined(scores)
        best = tf.math.top_k(joined, self.length).indices
        return Shortlists(
            joined, best, self.support.candidates(queries, scores, hints.spread(best))
        )

    def score(self, queries: Queries, hints: Hints, places: int) -> Scored:
        """Both stages, with the evidence of an item's views averaged.

        A list only picks from the answer that all products compete for. So it cannot raise the
        confidence, and what is accepted with it is accepted without.
        """
        shortlists = self.shortlists(queries, hints)
        candidates, products = shortlists.candidates, shortlists.products
        terms = fusion.terms(self.network, candidates)
        logits = hints.joined(fusion.logits(terms, self.fusion))
        indices, scores = self._ranked(shortlists, logits, hints.listed, places)
        is_best_listed = tf.cast(tf.equal(products, indices[:, :1]), tf.float32)
        by_network = {name: terms[name] for name in (*self.network, "tuned") if name in terms}
        by_network = by_network or {"": candidates.cosines()[..., 0]}
        alone = hints.joined(fusion.logits(by_network, {"": 1, **self.fusion}))
        blank = tf.reduce_max(tf.matmul(queries.vectors, self._blanks, transpose_b=True), axis=1)
        if not self._has_photos:
            blank = tf.nn.relu(blank - _ALIKE_UNCENTRED) / (1 - _ALIKE_UNCENTRED)
        features = confidence.features(candidates, terms, hints.spread(logits), blank)
        return Scored(
            indices=indices,
            scores=scores,
            is_first=tf.equal(_best(products, logits), indices[:, 0]),
            share=tf.reduce_sum(is_best_listed * tf.nn.softmax(logits), axis=1),
            features=hints.joined(features),
            shortlist=products,
            matched=_best(products, alone),
        )

    def score_all(
        self, features: np.ndarray, patches: np.ndarray, hidden: np.ndarray | None = None
    ) -> Scored:
        """`score` as arrays, for any number of single photos, whose patches are packed."""
        found, size = [], _CANDIDATES_AT_ONCE // max(self.length, SHORTEST)
        with progress.bar("Matching", len(features), "photo") as bar:
            for rows in (slice(at, at + size) for at in range(0, len(features), size)):
                given = tf.cast(features[rows], tf.float32), patch_matches.unpacked(patches[rows])
                queries = self.queries(*given, None if hidden is None else hidden[rows])
                found.append(self.score(queries, Hints.none(len(given[0]), self.products), 1))
                bar.update(len(given[0]))
        return Scored(*map(np.concatenate, zip(*found, strict=True)))

    def _ranked(
        self, shortlists: Shortlists, logits: tf.Tensor, listed: tf.Tensor, places: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The listed products. Those that missed the shortlist follow it, by stage one's scores."""
        count = min(max(places, self.length), self.products)
        values, products = tf.math.top_k(tf.where(listed, shortlists.scores, _NEVER), count)
        is_same = tf.equal(products[..., None], shortlists.products[:, None])
        last = tf.gather(shortlists.scores, shortlists.products[:, -1:], batch_dims=1)
        behind = tf.reduce_min(logits, axis=1, keepdims=True) - SHARPNESS * (last - values)
        inside = tf.reduce_sum(tf.where(is_same, logits[:, None], 0), axis=2)
        own = tf.where(tf.reduce_any(is_same, axis=2), inside, behind)
        own, order = tf.math.top_k(tf.where(values > _NEVER, own, _NEVER), count)
        shares = tf.pad(tf.nn.softmax(own[:, : self.length]), [[0, 0], [0, count - self.length]])
        indices = tf.where(own > _NEVER, tf.gather(products, order, batch_dims=1), -1)
        return indices, tf.where(own > _NEVER, shares, 0)


def reads_patches(fit: weights.Fit) -> bool:
    """Whether the enrolled photos' patches are needed."""
    return "patches" in _used(fit)


def _used(fit: weights.Fit) -> set[str]:
    """The similarities of the Matching Network that count for anything. Others are never run.

    The confidence reads the patches too, wherever their similarity was kept.
    """
    used = {name for name, weight in weights.of_part(fit, "fusion").items() if weight}
    return used | ({"patches"} if "matching_network/log_vote_gain" in fit else set())


def _best(products: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return tf.gather(products, tf.math.top_k(logits).indices[:, 0], batch_dims=1)
