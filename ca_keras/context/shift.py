"""How the contexts of a catalogue's photos differ, and on which side of them a new photo lies.

Contexts that look alike must be treated alike, whatever their names. So they are dealt to two
sides, such as studio and shop, at the widest gap between them.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from ca_keras import algebra
from ca_keras.context import probing
from ca_keras.data.contexts import Context, group_rows
from ca_keras.errors import log, some

UNKNOWN, UNLABELLED = "", "(unlabelled)"
# The mean of fewer products shows those products more than their context.
FEWEST_PRODUCTS = 5
_MOST_PRODUCTS, _MOST_PROBED, _LEAST_READABLE = 2000, 300, 0.3


@dataclasses.dataclass(frozen=True)
class Shift:
    """The contexts that are large enough to use.

    Attributes:
        names: `str [contexts]`.
        means: `[contexts, features]`, in which every product counts the same.
        sides: `int [contexts]`, 0 or 1. All are 0 if photos do not show their side.
        reader: `[features + 1]`, a linear function with its bias last. It is positive on side 1.
    """

    names: np.ndarray
    means: np.ndarray
    sides: np.ndarray
    reader: np.ndarray

    @classmethod
    def find(
        cls, vectors: np.ndarray, products: np.ndarray, contexts: np.ndarray, unlabelled: np.ndarray
    ) -> Shift | None:
        """The shift among photos with these context names. None if there are not two to compare."""
        cells = {
            str(contexts[rows[0]]): _evenly([rows[own] for own in group_rows(products[rows])])
            for rows in group_rows(np.unique(contexts, return_inverse=True)[1])
        }
        photos = {name: [vectors[rows] for rows in found] for name, found in cells.items()}
        owners = {name: [products[rows[0]] for rows in found] for name, found in cells.items()}
        if len(unlabelled):
            photos[UNLABELLED] = _evenly(list(unlabelled[:, None]))
            owners[UNLABELLED] = [-1 - number for number in range(len(photos[UNLABELLED]))]
        if not (names := _usable({name: len(found) for name, found in photos.items()})):
            return None
        means = np.array(
            [np.mean([p.mean(axis=0, dtype="f4") for p in photos[name]], axis=0) for name in names]
        )
        sides = _two_sides(means)
        probed = [
            (found[len(found) // 2], owner, side)
            for name, side in zip(names, sides, strict=True)
            for found, owner in _evenly(
                list(zip(photos[name], owners[name], strict=True)), _MOST_PROBED
            )
        ]
        x, owner, side = map(np.array, zip(*probed, strict=True))
        x = x.astype(np.float32)
        context = Context("side", side.astype(np.float32), ("0", "1"))
        if probing.clearest_contrast(x, context, owner) < _LEAST_READABLE:
            log.info("Photos of the contexts %s look alike, and compete as they are.", _said(names))
            return cls(np.array(names), means, 0 * sides, np.zeros(x.shape[1] + 1, np.float32))
        first, second = (_said(np.array(names)[sides == number]) for number in (0, 1))
        log.info("Allowing for the difference between photos from %s and from %s.", first, second)
        return cls(np.array(names), means, sides, _reader(x, side))

    def sides_of(self, vectors: np.ndarray, contexts: np.ndarray) -> np.ndarray:
        """Each photo's side: that of its context or, in another context, the one it looks like."""
        sides = np.full(len(vectors), -1)
        for name, side in zip(self.names, self.sides, strict=True):
            sides[contexts == name] = side
        for row in np.flatnonzero(sides < 0):
            sides[row] = vectors[row] @ self.reader[:-1] + self.reader[-1] > 0
        return sides


def _usable(sizes: dict[str, int]) -> list[str]:
    """Photos without a context are one more context, if there would not be two otherwise."""
    large = [name for name, size in sizes.items() if size >= FEWEST_PRODUCTS]
    if small := [name for name in sizes if name not in large and name != UNKNOWN]:
        log.info(
            "Contexts with photos of fewer than %d products are not used until they grow: %s.",
            *(FEWEST_PRODUCTS, _said(small)),
        )
    named = [name for name in large if name != UNKNOWN]
    return named if len(named) > 1 else large if len(large) > 1 else []


def _two_sides(means: np.ndarray) -> np.ndarray:
    centred = means - means.mean(axis=0)
    places = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
    order = np.sort(places)
    is_above = places > order[np.argmax(np.diff(order))]
    return (is_above != is_above[0]).astype(np.int64)


def _reader(x: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """A ridge regression from features to -1 or 1, in which both sides weigh the same."""
    centre = np.mean([x[sides == side].mean(axis=0) for side in (0, 1)], axis=0)
    shares = np.bincount(sides)[sides] ** -0.5
    rows = (x - centre) * shares[:, None]
    gram = rows @ rows.T
    weights = algebra.ridge(gram, shares * (2 * sides - 1), 0.01 * np.trace(gram)) @ rows
    return np.append(weights, -centre @ weights).astype(np.float32)


def _evenly(items: list, most: int = _MOST_PRODUCTS) -> list:
    return items[:: -(-len(items) // most)]


def _said(names: list[str] | np.ndarray) -> str:
    return some(name or "(no context)" for name in names)
