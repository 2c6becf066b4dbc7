"""Shortlists for photos that stage one did not fit: what stage two and the judge learn from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras import progress
from ca_keras.matching import holding_out, patch_evidence
from ca_keras.matching.gallery import Gallery
from ca_keras.matching.metric import MOST_FITTED, Metric
from ca_keras.matching.shortlists import PATCHED, SUPPORT, Queries, Shortlist, Shortlister
from ca_keras.matching.weighing import Dials

STRANGER = -1
_ROUNDS, _BATCH = 6, 32
_SHARE_OF_STRANGERS, _LEAST_SKILL = 0.1, 0.25


class StageOne(NamedTuple):
    """What stage one is fitted with, besides the photos."""

    head: str
    length: int
    dials: Dials
    context_means: np.ndarray | None
    patches: np.ndarray


class Rehearsal(NamedTuple):
    """Shortlists as arrays, each with its candidates and the place of the photo's own product.

    The place is `STRANGER` if the product was left out of the catalogue. If stage one `missed` it,
    it is put in last.
    """

    shortlists: Shortlist
    candidates: np.ndarray
    places: np.ndarray
    missed: np.ndarray

    def truth(self, rows: np.ndarray) -> np.ndarray:
        """The products of some photos that are not strangers."""
        return self.candidates[rows, self.places[rows]]

    def batch(self, rows: np.ndarray) -> Shortlist:
        """Some shortlists, as tensors."""
        return Shortlist(*(tf.cast(field[rows], tf.float32) for field in self.shortlists))

    def batches(self) -> Iterator[tuple[np.ndarray, Shortlist]]:
        """All shortlists in order, a few at a time, with their rows."""
        count = len(self.places)
        for rows in np.array_split(np.arange(count), -(-count // (4 * _BATCH))):
            yield rows, self.batch(rows)


def rehearse(gallery: Gallery, stage: StageOne, rng: np.random.Generator) -> Rehearsal | None:
    """Fits stage one several times to part of the gallery. None if no photo can be spared.

    It is asked about photos that look unlike those it saw. If it is then hardly better than
    chance, as where a product's faces are unrelated, random photos are held out instead.
    """
    chance = 1 / len(gallery.counts)
    found = _rounds(gallery, Gallery.unlike_half, stage, rng)
    places = np.zeros(0) if found is None else found.places[found.places != STRANGER]
    if np.sum(places == 0) < len(places) * (chance + _LEAST_SKILL * (1 - chance)):
        return _rounds(gallery, Gallery.random_half, stage, rng)
    return found


def _rounds(
    gallery: Gallery, half: holding_out.Half, stage: StageOne, rng: np.random.Generator
) -> Rehearsal | None:
    products = len(gallery.counts)
    strangers = max(round(_SHARE_OF_STRANGERS * products), 1) if products > 2 else 0
    stage = stage._replace(length=min(stage.length, products - strangers))
    found = []
    with progress.bar("Rehearsing", _ROUNDS, "round") as bar:
        for division in holding_out.divisions(gallery, half, _ROUNDS, strangers, rng):
            found += _round(gallery, division, stage)
            bar.update()
    if not found:
        return None
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *found)


def _round(gallery: Gallery, division: holding_out.Division, stage: StageOne) -> list[Rehearsal]:
    kept, asked = division
    sampled = kept & gallery.sample_mask(MOST_FITTED)
    fitted = gallery.take(sampled if sampled.any() else kept)
    metric = Metric.fit(fitted, stage.dials.shares, stage.context_means)
    shortlister = Shortlister(
        gallery.mapped(metric, kept), metric, stage.head, stage.dials.terms, stage.patches
    )
    numbers = np.full(len(gallery.counts), STRANGER)
    present = np.unique(gallery.labels[kept])
    numbers[present] = np.arange(len(present))
    found = []
    for rows in np.split(asked, range(_BATCH, len(asked), _BATCH)):
        queries = Queries(
            metric(gallery.vectors[rows]),
            patch_evidence.unpacked(stage.patches[gallery.origins[rows]]),
            0 * rows if gallery.sides is None else gallery.sides[rows],
        )
        truth, scores = numbers[gallery.labels[rows]], shortlister.scores(queries).numpy()
        best = tf.math.top_k(scores, stage.length).indices.numpy()
        missed = (truth != STRANGER) & (best != truth[:, None]).all(axis=1)
        best[missed, -1] = truth[missed]
        places = np.where(truth == STRANGER, STRANGER, (best == truth[:, None]).argmax(axis=1))
        shortlist = shortlister.gather(queries, scores, best)
        filled = shortlist._replace(
            support=_filled(shortlist.support, SUPPORT),
            evidence=_filled(shortlist.evidence, PATCHED),
            origins=np.zeros(len(rows)),  # Nothing is explained here.
        )
        found.append(Rehearsal(Shortlist(*map(np.asarray, filled)), present[best], places, missed))
    return found


def _filled(values: tf.Tensor, shots: int) -> np.ndarray:
    """In half precision, with filler up to this many photos of each candidate."""
    filler = [(0, shots - size if axis == 2 else 0) for axis, size in enumerate(values.shape)]
    return np.pad(tf.cast(values, tf.float16), filler)
