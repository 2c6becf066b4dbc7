"""Dividing a gallery into photos to enrol and photos to ask about, as real use would."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ca_keras.matching.gallery import Gallery

Half = Callable[[Gallery, np.random.Generator], np.ndarray]

_MOST_QUERIES, _FEW_PHOTOS = 600, 5
_SHARE_THINNED, _SHARE_STRIPPED = 0.4, 1 / 3


class Division(NamedTuple):
    """A mask of the photos that are kept, and the rows of those that are asked about."""

    kept: np.ndarray
    queries: np.ndarray


def divisions(
    gallery: Gallery, half: Half, rounds: int, strangers: int, rng: np.random.Generator
) -> Iterator[Division]:
    """In each round, half of every product's photos are held out.

    Besides, `strangers` products are left out whole. Some are cut to a few photos, as new ones
    are. Some that have photos from both sides lose one side, as if they had only stock photos.
    """
    cells = gallery.by_side()
    for _ in range(rounds):
        absent = np.isin(gallery.labels, rng.choice(len(gallery.counts), strangers, replace=False))
        held_out, stripped = half(cells, rng), _stripped(gallery, rng)
        is_new = np.isin(gallery.labels, gallery.labels[stripped])
        held_out = np.where(is_new, stripped, held_out) | absent
        queries = rng.permutation(np.flatnonzero(held_out))[:_MOST_QUERIES]
        if len(queries):
            yield Division(_thinned(cells, ~held_out, rng), queries)


def _stripped(gallery: Gallery, rng: np.random.Generator) -> np.ndarray:
    """For some products with both sides, the photos on the side of a random one of them."""
    if gallery.sides is None:
        return np.zeros(len(gallery.labels), bool)
    chosen = gallery.counts_by_side.all(axis=0) & (
        rng.random(len(gallery.counts)) < _SHARE_STRIPPED
    )
    side = gallery.sides[gallery.starts + rng.integers(gallery.counts)]
    return chosen[gallery.labels] & (gallery.sides == side[gallery.labels])


def _thinned(gallery: Gallery, kept: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    products = len(gallery.counts)
    few = np.minimum(rng.integers(1, 2 * _FEW_PHOTOS, products), _FEW_PHOTOS)
    limits = np.where(rng.random(products) < _SHARE_THINNED, few, gallery.counts)
    return kept & (gallery.shuffled_ranks(rng, ~kept) < limits[gallery.labels])
