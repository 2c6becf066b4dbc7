"""A catalogue's embeddings in memory, product by product."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from ca_keras.context.shift import Shift

Fit = dict[str, np.ndarray]
"""The metric's `centre` and `matrix`, stage one's `shares` and `terms`, the network's weights, the
`mix`, the judge's fields under `judge/`, and any shift's under `shift/`."""

_CHUNK = 4096


@dataclasses.dataclass(frozen=True, eq=False)
class Gallery:
    """Embeddings in the order of their products, then of their sides, then of their enrolment.

    Attributes:
        vectors: `[photos, features]`.
        labels: `int [photos]`, rising from 0 without gaps.
        widths: How many of the features each joined backbone gave.
        origins: `int [photos]`, each photo's row in the catalogue's array of patches.
        sides: `int [photos]`, 0 or 1, where the photos lie on both sides of a `Shift`.
    """

    vectors: np.ndarray
    labels: np.ndarray
    widths: tuple[int, ...]
    origins: np.ndarray
    sides: np.ndarray | None = None

    @classmethod
    def of(cls, vectors: np.ndarray, labels: np.ndarray, widths: tuple[int, ...] = ()) -> Gallery:
        """Photos that are in order already. By default the features are one backbone's."""
        return cls(vectors, labels, widths or vectors.shape[1:], np.arange(len(labels)))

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

    @functools.cached_property
    def counts_by_side(self) -> np.ndarray:
        """`[sides, products]`, with a single side if there are none."""
        if self.sides is None:
            return self.counts[None]
        second = np.bincount(self.labels, self.sides).astype(np.int64)
        return np.stack([self.counts - second, second])

    def means(self) -> np.ndarray:
        """`float32 [products, features]`."""
        return dataclasses.replace(self, sides=None).means_by_side()[0]

    def means_by_side(self) -> np.ndarray:
        """`float32 [sides, products, features]`, with zeros where a product has no photos."""
        means = np.zeros((*self.counts_by_side.shape, self.vectors.shape[1]), np.float32)
        starts = self.starts
        for own, counts in zip(means, self.counts_by_side, strict=True):
            for product in np.flatnonzero(counts):
                rows = self.vectors[starts[product] : starts[product] + counts[product]]
                rows.mean(axis=0, dtype=np.float32, out=own[product])
            starts = starts + counts
        return means

    def with_sides(self, sides: np.ndarray) -> Gallery:
        """Sorts each product's photos by these sides. The vectors are moved in place."""
        if len(np.unique(sides)) < 2:
            return self
        order = np.lexsort((sides, self.labels))
        for product in np.unique(self.labels[order != np.arange(len(order))]):
            rows = slice(self.starts[product], self.starts[product] + self.counts[product])
            self.vectors[rows] = self.vectors[order[rows]]
        return dataclasses.replace(self, origins=self.origins[order], sides=sides[order])

    def by_side(self) -> Gallery:
        """The same photos, in which each side of a product counts as a product."""
        if self.sides is None:
            return self
        cells = np.unique(2 * self.labels + self.sides, return_inverse=True)[1]
        return dataclasses.replace(self, labels=cells, sides=None)

    def take(self, mask: np.ndarray) -> Gallery:
        """Some photos. The products that remain are numbered anew."""
        return self._some(mask, self.vectors[mask])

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
        return self._some(rows, result)

    def shuffled_ranks(self, rng: np.random.Generator, *last: np.ndarray) -> np.ndarray:
        """`ranks` in a random order. Photos in a mask `last` follow their product's others."""
        ranks = np.empty_like(self.ranks)
        ranks[np.lexsort((rng.random(len(ranks)), *last, self.labels))] = self.ranks
        return ranks

    def random_half(self, rng: np.random.Generator) -> np.ndarray:
        """A mask of a random half of each product's photos."""
        return self.shuffled_ranks(rng) < self.counts[self.labels] // 2

    def unlike_half(self, rng: np.random.Generator) -> np.ndarray:
        """A mask of half of each product's photos: those at one end of a main way they vary in.

        Photos come in batches from one shelf or one day. A random half would have near copies in
        the other half, and promise far more than new photos keep.
        """
        mask = np.zeros(len(self.labels), bool)
        for start, count in zip(self.starts, self.counts, strict=True):
            photos = self.vectors[start : start + count].astype(np.float32)
            spread = photos - photos.mean(axis=0)
            place = spread @ (spread.T @ (spread @ spread[rng.integers(count)]))
            mask[start + np.argsort(place)[: count // 2]] = True
        return mask

    def _some(self, rows: np.ndarray, vectors: np.ndarray) -> Gallery:
        labels = np.unique(self.labels[rows], return_inverse=True)[1]
        sides = None if self.sides is None else self.sides[rows]
        return Gallery(vectors, labels, self.widths, self.origins[rows], sides)


class Enrolled(NamedTuple):
    """All that a catalogue keeps of its photos.

    Attributes:
        gallery: Their features and products.
        patches: `uint8 [photos, patches, bytes]`. A backbone may give none.
        contexts: `str [photos]`, empty where unknown.
        unlabelled: `[others, features]`, of photos whose products are not known.
        names: What the photos are called, if that is known.
    """

    gallery: Gallery
    patches: np.ndarray
    contexts: np.ndarray
    unlabelled: np.ndarray
    names: Sequence[str] | np.ndarray = ()

    def sided(self, shift: Shift | None) -> Gallery:
        """The gallery with the side of each photo. It takes over the vectors of `gallery`."""
        if shift is None:
            return self.gallery
        return self.gallery.with_sides(shift.sides_of(self.gallery.vectors, self.contexts))


def unit(vectors: np.ndarray) -> np.ndarray:
    """The rows at length one. A row of zeros stays so."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
