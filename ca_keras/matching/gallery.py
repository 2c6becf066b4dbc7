"""A catalogue's embeddings in memory, product by product."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

_CHUNK = 8192


@dataclasses.dataclass(frozen=True, eq=False)
class Gallery:
    """Embeddings in which each product's photos are neighbours, in the order of their enrolment.

    Attributes:
        vectors: `[photos, features]`.
        labels: `int [photos]`, rising from 0 without gaps.
    """

    vectors: np.ndarray
    labels: np.ndarray

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """Each product's number of photos."""
        return np.bincount(self.labels)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Each product's first row."""
        return np.cumsum(self.counts) - self.counts

    @functools.cached_property
    def ranks(self) -> np.ndarray:
        """Each photo's position among its product's."""
        return np.arange(len(self.labels)) - self.starts[self.labels]

    def means(self) -> np.ndarray:
        """`float32 [products, features]`."""
        means = np.empty((len(self.counts), self.vectors.shape[1]), np.float32)
        for mean, start, count in zip(means, self.starts, self.counts, strict=True):
            self.vectors[start : start + count].mean(axis=0, dtype=np.float32, out=mean)
        return means

    def take(self, mask: np.ndarray) -> Gallery:
        """Some photos. The products that remain are numbered anew."""
        return Gallery(self.vectors[mask], np.unique(self.labels[mask], return_inverse=True)[1])

    def sample_mask(self, photos: int) -> np.ndarray:
        """About this many photos at most: all those of evenly spaced products."""
        return self.labels % -(-len(self.labels) // photos) == 0

    def mapped(
        self, function: Callable[[np.ndarray], np.ndarray], mask: np.ndarray | None = None
    ) -> Gallery:
        """All or some photos through a map to unit vectors, for which half precision is enough."""
        rows = np.arange(len(self.labels)) if mask is None else np.flatnonzero(mask)
        result = np.empty((len(rows), self.vectors.shape[1]), np.float16)
        for start in range(0, len(rows), _CHUNK):
            result[start : start + _CHUNK] = function(self.vectors[rows[start : start + _CHUNK]])
        return Gallery(result, np.unique(self.labels[rows], return_inverse=True)[1])

    def shuffled_ranks(self, rng: np.random.Generator, *last: np.ndarray) -> np.ndarray:
        """`ranks` in a random order. Photos in a mask `last` follow their product's others."""
        ranks = np.empty_like(self.ranks)
        ranks[np.lexsort((rng.random(len(ranks)), *last, self.labels))] = self.ranks
        return ranks

    def one_half(self, rng: np.random.Generator) -> np.ndarray:
        """A mask of a random half of each product's photos."""
        return self.shuffled_ranks(rng) < self.counts[self.labels] // 2

    def one_side(self, rng: np.random.Generator) -> np.ndarray:
        """A mask of half of each product's photos: those at one end of a main way they vary in.

        Photos come in batches from one shelf or one day. A random half would have near copies in
        the other half, and promise far more than new photos keep.
        """
        mask = np.zeros(len(self.labels), bool)
        for start, count in zip(self.starts, self.counts, strict=True):
            photos = self.vectors[start : start + count]
            spread = photos - photos.mean(axis=0)
            place = spread @ (spread.T @ (spread @ spread[rng.integers(count)]))
            mask[start + np.argsort(place)[: count // 2]] = True
        return mask


def unit(vectors: np.ndarray) -> np.ndarray:
    """The rows at length one. A row of zeros stays so."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
