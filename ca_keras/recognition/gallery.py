"""A catalogue's embeddings in memory, product by product."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ca_keras import algebra
from ca_keras.data import encoded

_CHUNK, _FEWEST_IN_SEVERAL_SCENES, _FEWEST_SPARE = 4096, 20, 30


class Rearranged:
    """The rows of a large array in another order, which are read only when they are asked for."""

    def __init__(self, table: np.ndarray, rows: np.ndarray) -> None:
        self.table, self.rows, self.shape = table, rows, (len(rows), *table.shape[1:])

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.asarray(self.table[self.rows[rows]])


@dataclasses.dataclass(frozen=True, eq=False)
class Gallery:
    """Embeddings in the order of their products, then of their domains, then of their enrolment.

    Attributes:
        vectors: `[photos, features]`. Those of a large catalogue that answers are `Rearranged`.
        products: `int [photos]`, rising from 0 without gaps.
        widths: How many of the features each joined backbone gave.
        origins: `int [photos]`, each photo's row in the arrays of `Enrolled`.
        domains: `int [photos]`, 0 or 1, where the photos lie in both domains of a `DomainShift`.
        scenes: `int [origins]`, where photos are boxes: the picture that each was cut from.
    """

    vectors: np.ndarray
    products: np.ndarray
    widths: tuple[int, ...]
    origins: np.ndarray
    domains: np.ndarray | None = None
    scenes: np.ndarray | None = None

    @classmethod
    def of(cls, vectors: np.ndarray, products: np.ndarray, widths: tuple[int, ...] = ()) -> Gallery:
        """Photos that are in order already. By default the features are one backbone's."""
        return cls(vectors, products, widths or vectors.shape[1:], np.arange(len(products)))

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """Each product's number of photos."""
        return np.bincount(self.products)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Each product's first row."""
        return np.cumsum(self.counts) - self.counts

    @functools.cached_property
    def ranks(self) -> np.ndarray:
        """Each photo's position among its product's."""
        return np.arange(len(self.products)) - self.starts[self.products]

    @functools.cached_property
    def counts_by_domain(self) -> np.ndarray:
        """`[domains, products]`, with a single domain if there are none."""
        if self.domains is None:
            return self.counts[None]
        second = np.bincount(self.products, self.domains).astype(np.int64)
        return np.stack([self.counts - second, second])

    def means(self) -> np.ndarray:
        """`float32 [products, features]`."""
        return dataclasses.replace(self, domains=None).means_by_domain()[0]

    def means_by_domain(self) -> np.ndarray:
        """`float32 [domains, products, features]`, with zeros where a product has no photos."""
        means = np.zeros((*self.counts_by_domain.shape, self.vectors.shape[1]), np.float32)
        starts = self.starts
        for own, counts in zip(means, self.counts_by_domain, strict=True):
            for product in np.flatnonzero(counts):
                rows = self.vectors[starts[product] : starts[product] + counts[product]]
                rows.mean(axis=0, dtype=np.float32, out=own[product])
            starts = starts + counts
        return means

    def with_domains(self, domains: np.ndarray) -> Gallery:
        """Sorts each product's photos by these domains. The vectors are moved in place."""
        if len(np.unique(domains)) < 2:
            return self
        order = np.lexsort((domains, self.products))
        for product in np.unique(self.products[order != np.arange(len(order))]):
            rows = slice(self.starts[product], self.starts[product] + self.counts[product])
            self.vectors[rows] = self.vectors[order[rows]]
        return dataclasses.replace(self, origins=self.origins[order], domains=domains[order])

    def with_scenes(self, paths: Sequence[str] | np.ndarray) -> Gallery:
        """Notes which origins are boxes of one picture, if enough products are in several."""
        pictures, scenes = np.unique_inverse([encoded.file_of(path) for path in paths])
        if len(pictures) == len(scenes):
            return self
        seen = np.bincount(np.unique([self.products, scenes[self.origins]], axis=1)[0])
        is_enough = np.sum(seen > 1) >= min(_FEWEST_IN_SEVERAL_SCENES, len(seen) / 2)
        return dataclasses.replace(self, scenes=scenes) if is_enough else self

    def by_domain(self) -> Gallery:
        """The same photos, in which each domain of a product counts as a product."""
        if self.domains is None:
            return self
        cells = np.unique(2 * self.products + self.domains, return_inverse=True)[1]
        return dataclasses.replace(self, products=cells, domains=None)

    def take(self, mask: np.ndarray) -> Gallery:
        """Some photos. The products that remain are numbered anew."""
        return self._some(mask, self.vectors[mask])

    def sample_mask(self, photos: int) -> np.ndarray:
        """About this many photos at most: all those of evenly spaced products."""
        return self.products % -(-len(self.products) // photos) == 0

    def mapped(
        self, function: Callable[[np.ndarray], np.ndarray], mask: np.ndarray | None = None
    ) -> Gallery:
        """All or some photos through a map to unit vectors, for which half precision is enough."""
        rows = np.arange(len(self.products)) if mask is None else np.flatnonzero(mask)
        result = np.empty((len(rows), self.vectors.shape[1]), np.float16)
        for start in range(0, len(rows), _CHUNK):
            result[start : start + _CHUNK] = function(self.vectors[rows[start : start + _CHUNK]])
        return self._some(rows, result)

    def shuffled_ranks(self, rng: np.random.Generator, *last: np.ndarray) -> np.ndarray:
        """`ranks` in a random order. Photos in a mask `last` follow their product's others."""
        ranks = np.empty_like(self.ranks)
        ranks[np.lexsort((rng.random(len(ranks)), *last, self.products))] = self.ranks
        return ranks

    def random_half(self, rng: np.random.Generator) -> np.ndarray:
        """A mask of a random half of each product's photos."""
        return self.shuffled_ranks(rng) < self.counts[self.products] // 2

    def dissimilar_half(self, rng: np.random.Generator) -> np.ndarray:
        """A mask of half of each product's photos: those at one end of a main way they vary in.

        Photos come in batches from one shelf or one day. A random half would have near copies in
        the other half, and promise far more than new photos keep. For the same reason, the boxes
        of one scene stay together.
        """
        mask = np.zeros(len(self.products), bool)
        scenes = self.origins if self.scenes is None else self.scenes[self.origins]
        for start, count in zip(self.starts, self.counts, strict=True):
            rows = slice(start, start + count)
            photos, own = self.vectors[rows].astype("f4"), np.unique_inverse(scenes[rows])[1]
            spread = photos - photos.mean(axis=0)
            place = spread @ (spread.T @ (spread @ spread[rng.integers(count)]))
            order = np.argsort(np.bincount(own, place) / np.bincount(own))
            mask[rows] = np.isin(own, order[: len(order) // 2])
        return mask

    def _some(self, rows: np.ndarray, vectors: np.ndarray) -> Gallery:
        products = np.unique(self.products[rows], return_inverse=True)[1]
        domains = None if self.domains is None else self.domains[rows]
        return Gallery(vectors, products, self.widths, self.origins[rows], domains, self.scenes)


class Names(NamedTuple):
    """The products' names as `[products, width]` vectors, and the joined backbone they suit."""

    vectors: np.ndarray
    part: int


class Copies(NamedTuple):
    """The features of augmented copies, and the origin of the photo that each is a copy of."""

    vectors: np.ndarray
    origins: np.ndarray

    def of(self, gallery: Gallery) -> tuple[np.ndarray, np.ndarray]:
        """The features of the copies of a gallery's photos, and those photos' rows."""
        is_there, order = np.isin(self.origins, gallery.origins), np.argsort(gallery.origins)
        places = np.searchsorted(gallery.origins, self.origins[is_there], sorter=order)
        return self.vectors[is_there], order[places]

    def spread(self, gallery: Gallery) -> np.ndarray:
        """How those copies and their photos lie around their mean."""
        vectors, rows = self.of(gallery)
        photos = np.unique(rows)
        both = np.concatenate([vectors, gallery.vectors[photos]])
        return algebra.within_classes(both, np.append(rows, photos)).astype(np.float32)


class Tuned(NamedTuple):
    """What f and g made of a catalogue's photos, and the joined backbone whose tail they are."""

    photos: np.ndarray
    unlabelled: np.ndarray
    copies: np.ndarray
    part: int


class Enrolled(NamedTuple):
    """All that a catalogue keeps of its products. Those without a photo come after the gallery's.

    Attributes:
        gallery: The photos' features and products.
        patches: `uint8 [photos, patches, bytes]`. A backbone may give none.
        contexts: `str [photos]`, empty where unknown.
        unlabelled: `[others, features]`, of photos whose products are not known.
        names: The embedded names, if the backbone has a text tower.
        labels: Each product's label.
        paths: Where each photo was enrolled from.
        ids: Each photo's number in the catalogue.
        copies: What stands in for further photos, where products have only one.
        tuned: The vectors of tuned f and g, if the catalogue has those.
    """

    gallery: Gallery
    patches: np.ndarray
    contexts: np.ndarray
    unlabelled: np.ndarray
    names: Names | None = None
    labels: Sequence[str] = ()
    paths: Sequence[str] | np.ndarray = ()
    ids: Sequence[int] | np.ndarray = ()
    copies: Copies | None = None
    tuned: Tuned | None = None


def needs_copies(counts: np.ndarray | Sequence[int]) -> bool:
    """Whether products with these numbers of photos can spare too few to fit anything."""
    return bool(np.sum(np.asarray(counts) // 2) < _FEWEST_SPARE)


def unit(vectors: np.ndarray) -> np.ndarray:
    """The rows at length one. A row of zeros stays so."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def blocks(widths: Sequence[int]) -> list[slice]:
    """The columns of each joined backbone."""
    return [slice(end - width, end) for width, end in zip(widths, np.cumsum(widths), strict=True)]
