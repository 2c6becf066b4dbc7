"""What a gallery's own photos say against it: wrong labels, and products that are hard to part.

Like is compared with like. Where the photos are from two domains, each domain's products
compete among themselves.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ca_keras import progress
from ca_keras.recognition.domain_shift import DomainShift, in_domains
from ca_keras.recognition.gallery import Enrolled, Gallery, unit
from ca_keras.recognition.metric import Metric
from ca_keras.recognition.shortlist_fitting import starting_shares

_SCORES_AT_ONCE, _SHRINKAGE = 2**25, 3.0
_FEWEST_ALONE, _FENCE = 5, 1.0


class Rivals(NamedTuple):
    """For each photo or product, the other product that it is most like, and how much."""

    products: np.ndarray
    values: np.ndarray


def comparable(enrolled: Enrolled, shift: DomainShift | None) -> Gallery:
    """The photos through a milder metric than the recogniser's.

    That one has learned to damp whatever sets a photo apart from its product's others, and so
    hides a wrong label. It does so all the more where the photos are fewer than the features.
    """
    gallery = in_domains(enrolled, shift).gallery
    shares = starting_shares(len(gallery.widths))
    spare = len(gallery.products) - int(np.count_nonzero(gallery.counts_by_domain))
    scarcity = max(gallery.widths) / max(spare, 1)
    return gallery.mapped(Metric.fit(gallery, shares, shift, _SHRINKAGE * max(scarcity, 1)))


def of_photos(mapped: Gallery) -> Rivals:
    """How much nearer each photo is to its rival than to its product's other photos.

    It is minus infinity where a photo has no others, or no rival, to be compared with.
    """
    total, domains = len(mapped.products), 0 if mapped.domains is None else mapped.domains
    found = Rivals(np.zeros(total, int), np.zeros(total))
    compared, likeness = np.zeros(total), np.full(total, -np.inf)
    by_domain = mapped.means_by_domain()
    for domain, means in enumerate(by_domain):
        counts = mapped.counts_by_domain[domain]
        # A photo's true product may have no photo in this domain, and is a rival all the same.
        rivals = unit(np.where(counts[:, None] > 0, means, by_domain[domain - 1]))
        is_inside = np.broadcast_to(domains == domain, total)
        rows = np.flatnonzero(counts[mapped.products] > is_inside)
        for some, photos, best in _nearest(
            mapped.vectors, rows, mapped.products, rivals, mapped.counts
        ):
            own = mapped.products[some]
            others = means[own] * counts[own, None] - photos * is_inside[some, None]
            margins = best.values - np.einsum("nd,nd->n", photos, unit(others.astype(np.float32)))
            # Each domain counts by the photos of its own product that a photo is compared with.
            peers = counts[own] - is_inside[some]
            found.values[some] += peers * margins
            compared[some] += peers
            is_likest = best.values > likeness[some]
            likeness[some[is_likest]] = best.values[is_likest]
            found.products[some[is_likest]] = best.products[is_likest]
    found.values[:] = np.where(compared > 0, found.values / np.maximum(compared, 1), -np.inf)
    if mapped.domains is not None:
        is_alone = mapped.counts_by_domain[mapped.domains, mapped.products] == 1
        is_alone &= np.isfinite(found.values)
        found.values[is_alone] -= _usual_excess(found.values[is_alone])
    return found


def _usual_excess(margins: np.ndarray) -> float:
    """How far photos that can only be compared across domains stray although their label is right.

    A product's one stock photo fits its shop photos badly, so it must stand out from its like.
    """
    if len(margins) < _FEWEST_ALONE:
        return 0.0
    low, middle, high = np.quantile(margins, [0.25, 0.5, 0.75])
    return max(middle + _FENCE * (high - low), 0)


def of_products(mapped: Gallery) -> Rivals:
    """How alike two products' photos are, as a share of how alike each one's own photos are.

    It is about 1 for one product under two names, however few photos each has.
    """
    total = len(mapped.counts)
    found = Rivals(np.zeros(total, int), np.full(total, -np.inf))
    for means, counts in zip(mapped.means_by_domain(), mapped.counts_by_domain, strict=True):
        # The mean cosine over pairs of a product's photos. A lone photo is like itself alone.
        within = (counts * np.einsum("pd,pd->p", means, means) - 1) / np.maximum(counts - 1, 1)
        usual = np.median(within[counts > 1]) if (counts > 1).any() else 1.0
        within = np.where(counts > 1, np.maximum(within, max(usual / 2, 1e-3)), 1)
        means /= np.sqrt(within, dtype=np.float32)[:, None]
        for some, _, best in _nearest(
            means, np.flatnonzero(counts), np.arange(total), means, counts
        ):
            is_more = best.values > found.values[some]
            found.values[some[is_more]] = best.values[is_more]
            found.products[some[is_more]] = best.products[is_more]
    return found


def _nearest(
    vectors: np.ndarray, rows: np.ndarray, own: np.ndarray, products: np.ndarray, counts: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, Rivals]]:
    """Some rows at a time, with their vectors and their best product with photos but their own."""
    step, absent = max(_SCORES_AT_ONCE // max(products.shape), 1), np.flatnonzero(counts == 0)
    with progress.bar("Comparing", len(rows), "row") as bar:
        for some in (rows[start : start + step] for start in range(0, len(rows), step)):
            given, places = vectors[some].astype(np.float32), np.arange(len(some))
            scores = given @ products.T
            scores[:, absent] = scores[places, own[some]] = -np.inf
            best = scores.argmax(axis=1)
            yield some, given, Rivals(best, scores[places, best])
            bar.update(len(some))
