"""Shortlists for photos that stage one did not fit: what stage two and `known` learn from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.matching.gallery import Gallery
from ca_keras.matching.heads import Whitening
from ca_keras.matching.shortlists import SUPPORT, Shortlist, Shortlister

STRANGER = -1
_ROUNDS = 6
_MOST_QUERIES, _MOST_FITTED, _BATCH = 800, 30_000, 64
_SHARE_OF_STRANGERS, _SHARE_THINNED = 0.1, 0.4
_LEAST_SKILL = 0.25


class Rehearsal(NamedTuple):
    """Shortlists as arrays, each with its candidates and the place of the photo's own product.

    The place is `STRANGER` if the product was left out of the catalogue. If stage one missed it,
    it is put in last.
    """

    shortlists: Shortlist
    candidates: np.ndarray
    places: np.ndarray

    def batch(self, rows: np.ndarray) -> Shortlist:
        """Some shortlists, as tensors."""
        return Shortlist(*(tf.cast(field[rows], tf.float32) for field in self.shortlists))


def rehearse(gallery: Gallery, head: str, length: int, seed: int) -> Rehearsal | None:
    """Fits stage one several times to part of the gallery. None if no photo can be spared.

    It is asked about photos that look unlike those it saw. If it is then hardly better than
    chance, as where products have unrelated sides, random photos are held out instead.
    """
    rng, chance = np.random.default_rng(seed), 1 / len(gallery.counts)
    found = _rounds(gallery, gallery.one_side, head, length, rng)
    places = np.zeros(0) if found is None else found.places[found.places != STRANGER]
    if np.sum(places == 0) < len(places) * (chance + _LEAST_SKILL * (1 - chance)):
        return _rounds(gallery, gallery.one_half, head, length, rng)
    return found


def _rounds(
    gallery: Gallery,
    hold_out: Callable[[np.random.Generator], np.ndarray],
    head: str,
    length: int,
    rng: np.random.Generator,
) -> Rehearsal | None:
    """Each time some products are left out, and some are cut to a few photos as new ones are."""
    products = len(gallery.counts)
    strangers = max(round(_SHARE_OF_STRANGERS * products), 1) if products > 2 else 0
    length = min(length, products - strangers)
    found = []
    for _ in range(_ROUNDS):
        absent = np.isin(gallery.labels, rng.choice(products, strangers, replace=False))
        held_out = hold_out(rng)
        kept = _thinned(gallery, ~absent & ~held_out, rng)
        queries = rng.permutation(np.flatnonzero(held_out | absent))[:_MOST_QUERIES]
        if len(queries):
            found += _round(gallery, kept, queries, head, length)
    if not found:
        return None
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *found)


def _thinned(gallery: Gallery, kept: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    products = len(gallery.counts)
    few = np.minimum(rng.integers(1, 2 * SUPPORT, products), SUPPORT)
    limits = np.where(rng.random(products) < _SHARE_THINNED, few, gallery.counts)
    return kept & (gallery.shuffled_ranks(rng, ~kept) < limits[gallery.labels])


def _round(
    gallery: Gallery, kept: np.ndarray, queries: np.ndarray, head: str, length: int
) -> list[Rehearsal]:
    sampled = kept & gallery.sample_mask(_MOST_FITTED)
    whitening = Whitening.fit(gallery.take(sampled if sampled.any() else kept))
    shortlister = Shortlister(gallery.mapped(whitening, kept), head)
    numbers = np.full(len(gallery.counts), STRANGER)
    present = np.unique(gallery.labels[kept])
    numbers[present] = np.arange(len(present))
    found = []
    for rows in np.split(queries, range(_BATCH, len(queries), _BATCH)):
        query, truth = whitening(gallery.vectors[rows]), numbers[gallery.labels[rows]]
        scores = shortlister.scores(query).numpy()
        best = tf.math.top_k(scores, length).indices.numpy()
        missed = (truth != STRANGER) & (best != truth[:, None]).all(axis=1)
        best[missed, -1] = truth[missed]
        places = np.where(truth == STRANGER, STRANGER, (best == truth[:, None]).argmax(axis=1))
        shortlist = shortlister.gather(query, np.take_along_axis(scores, best, axis=1), best)
        filler = [(0, 0), (0, 0), (0, SUPPORT - shortlist.support.shape[2]), (0, 0)]
        support = np.pad(tf.cast(shortlist.support, tf.float16), filler)
        arrays = Shortlist(*map(np.asarray, shortlist._replace(support=support)))
        found.append(Rehearsal(arrays, present[best], places))
    return found
