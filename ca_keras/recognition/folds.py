"""The folds of cross-validation: photos to enrol and photos to ask about, as in real use."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ca_keras.recognition.gallery import Gallery

Half = Callable[[Gallery, np.random.Generator], np.ndarray]

_MOST_QUERIES, _FEW_PHOTOS = 600, 5
_SHARE_THINNED, _SHARE_STRIPPED = 0.4, 1 / 3


class Fold(NamedTuple):
    """A mask of the photos that are kept, and the rows of those that are asked about."""

    kept: np.ndarray
    queries: np.ndarray


def draw(
    gallery: Gallery, half: Half, rounds: int, strangers: int, rng: np.random.Generator
) -> Iterator[Fold]:
    """In each round, half of every product's photos are held out.

    Besides, `strangers` products are left out whole. Some are cut to a few photos, as new ones
    are. Some that have photos from both domains lose one domain, as if they had only stock photos.
    """
    cells = gallery.by_domain()
    for _ in range(rounds):
        absent = np.isin(
            gallery.products, rng.choice(len(gallery.counts), strangers, replace=False)
        )
        held_out, stripped = half(cells, rng), _stripped(gallery, rng)
        is_new = np.isin(gallery.products, gallery.products[stripped])
        held_out = np.where(is_new, stripped, held_out) | absent
        queries = rng.permutation(np.flatnonzero(held_out))[:_MOST_QUERIES]
        if len(queries):
            yield Fold(_thinned(cells, ~held_out, rng), queries)


def _stripped(gallery: Gallery, rng: np.random.Generator) -> np.ndarray:
    """For some products with both domains, the photos in the domain of a random one of them."""
    if gallery.domains is None:
        return np.zeros(len(gallery.products), bool)
    chosen = gallery.counts_by_domain.all(axis=0) & (
        rng.random(len(gallery.counts)) < _SHARE_STRIPPED
    )
    domain = gallery.domains[gallery.starts + rng.integers(gallery.counts)]
    return chosen[gallery.products] & (gallery.domains == domain[gallery.products])


def _thinned(gallery: Gallery, kept: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    products = len(gallery.counts)
    few = np.minimum(rng.integers(1, 2 * _FEW_PHOTOS, products), _FEW_PHOTOS)
    limits = np.where(rng.random(products) < _SHARE_THINNED, few, gallery.counts)
    return kept & (gallery.shuffled_ranks(rng, ~kept) < limits[gallery.products])
