"""How the contexts of a catalogue's photos differ, and which domain a new photo is from.

Contexts that look alike must be treated alike, whatever their names. So they are dealt to two
domains, such as studio and shop, at the widest gap between them.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ca_keras import algebra
from ca_keras.context import probing
from ca_keras.data.contexts import Context, group_rows
from ca_keras.errors import log, some
from ca_keras.recognition import weights
from ca_keras.recognition.gallery import Enrolled

UNKNOWN, UNLABELLED = "", "(unlabelled)"
# The mean of fewer products shows those products more than their context.
FEWEST_PRODUCTS = 5
_MOST_PRODUCTS, _LEAST_READABLE = 2000, 0.3
# The probe's memory grows with the square of its photos, so each domain has a limit too.
_PROBED_IN_A_CONTEXT, _PROBED_IN_A_DOMAIN = 300, 900
_Cells = dict[str, list[tuple[int, np.ndarray]]]  # For each context, each product with its photos.


class DomainShift(NamedTuple):
    """The contexts that are large enough to use.

    Attributes:
        contexts: `str [contexts]`.
        means: `[contexts, features]`, in which every product counts the same.
        domains: `int [contexts]`, 0 or 1. All are 0 if photos do not show their domain.
        classifier: `[features + 1]`, a linear function with its bias last, positive in domain 1.
    """

    contexts: np.ndarray
    means: np.ndarray
    domains: np.ndarray
    classifier: np.ndarray

    @classmethod
    def of(cls, fit: weights.Fit) -> DomainShift | None:
        """The shift that a fit allows for."""
        return cls(**own) if (own := weights.of_part(fit, "domain_shift")) else None

    def of_contexts(self, contexts: Iterable[str]) -> np.ndarray:
        """Each context's domain, or -1 for one that is not used."""
        known = dict(zip(self.contexts.tolist(), self.domains.tolist(), strict=True))
        return np.array([known.get(context, -1) for context in contexts], int)

    def looks(self, features: np.ndarray) -> np.ndarray:
        """Whether photos look like those of domain 1."""
        return features @ self.classifier[:-1] + self.classifier[-1] > 0

    @classmethod
    def find(cls, enrolled: Enrolled) -> DomainShift | None:
        """The shift among these photos. None if there are not two contexts to compare."""
        cells = _cells(enrolled)
        if not (used := _usable({name: len(found) for name, found in cells.items()})):
            return None
        means = _means(cells, used)
        contexts, domains, probed = np.array(used), _two_domains(means), []
        for domain in (0, 1):
            samples = (_evenly(cells[n], _PROBED_IN_A_CONTEXT) for n in contexts[domains == domain])
            sample = _evenly([cell for own in samples for cell in own], _PROBED_IN_A_DOMAIN)
            probed += [(found[len(found) // 2], owner, domain) for owner, found in sample]
        x, owners, y = map(np.array, zip(*probed, strict=True))
        x, context = x.astype(np.float32), Context("domain", y.astype(np.float32), ("0", "1"))
        if not y.any() or probing.clearest_contrast(x, context, owners) < _LEAST_READABLE:
            log.info("Photos of the contexts %s look alike, and compete as they are.", _said(used))
            return cls(contexts, means, 0 * domains, np.zeros(x.shape[1] + 1, np.float32))
        first, second = (_said(contexts[domains == domain]) for domain in (0, 1))
        log.info("Allowing for the difference between photos from %s and from %s.", first, second)
        return cls(contexts, means, domains, _classifier(x, y))


def context_means(enrolled: Enrolled, contexts: Iterable[str]) -> np.ndarray:
    """`DomainShift.means` for other features of the same photos."""
    return _means(_cells(enrolled), contexts)


def in_domains(enrolled: Enrolled, shift: DomainShift | None) -> Enrolled:
    """The photos with the domain of their context or, in another context, the one they look like.

    It takes over the vectors of `enrolled`.
    """
    if shift is None:
        return enrolled
    domains = shift.of_contexts(enrolled.contexts)
    for row in np.flatnonzero(domains < 0):
        domains[row] = shift.looks(enrolled.gallery.vectors[row])
    return enrolled._replace(gallery=enrolled.gallery.with_domains(domains))


def _cells(enrolled: Enrolled) -> _Cells:
    vectors, products = enrolled.gallery.vectors, enrolled.gallery.products
    names, codes = np.unique(enrolled.contexts, return_inverse=True)
    cells = {
        str(name): [
            (products[rows[own[0]]], vectors[rows[own]])
            for own in _evenly(group_rows(products[rows]), _MOST_PRODUCTS)
        ]
        for name, rows in zip(names, group_rows(codes), strict=True)
    }
    if len(enrolled.unlabelled):
        photos = _evenly(list(enrolled.unlabelled[:, None]), _MOST_PRODUCTS)
        cells[UNLABELLED] = [(-1 - number, photo) for number, photo in enumerate(photos)]
    return cells


def _means(cells: _Cells, contexts: Iterable[str]) -> np.ndarray:
    own = ([photos.mean(axis=0, dtype="f4") for _, photos in cells[name]] for name in contexts)
    return np.array([np.mean(products, axis=0) for products in own])


def _usable(sizes: dict[str, int]) -> list[str]:
    """Photos without a context are one more context, if those with labels have no two others."""
    large = [name for name, size in sizes.items() if size >= FEWEST_PRODUCTS]
    if small := [name for name, size in sizes.items() if size < FEWEST_PRODUCTS and name]:
        log.info(
            "Contexts with photos of fewer than %d products are not used until they grow: %s.",
            *(FEWEST_PRODUCTS, _said(small)),
        )
    named = [name for name in large if name != UNKNOWN]
    return named if len({*named} - {UNLABELLED}) > 1 else large if len(large) > 1 else []


def _two_domains(means: np.ndarray) -> np.ndarray:
    centred = means - means.mean(axis=0)
    places = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
    order = np.sort(places)
    is_above = places > order[np.argmax(np.diff(order))]
    return (is_above != is_above[0]).astype(np.int64)


def _classifier(x: np.ndarray, domains: np.ndarray) -> np.ndarray:
    """A ridge regression from features to -1 or 1, in which both domains weigh the same."""
    centre = np.mean([x[domains == domain].mean(axis=0) for domain in (0, 1)], axis=0)
    shares = np.bincount(domains)[domains] ** -0.5
    rows = (x - centre) * shares[:, None]
    gram = rows @ rows.T
    slopes = algebra.ridge(gram, shares * (2 * domains - 1), 0.01 * np.trace(gram)) @ rows
    return np.append(slopes, -centre @ slopes).astype(np.float32)


def _evenly(items: list, most: int) -> list:
    return items[:: max(-(-len(items) // most), 1)]


def _said(names: Iterable[str]) -> str:
    return some(name or "(no context)" for name in names)
