"""Whether today's photos still look like those of the calibration, overall and by product.

Among thousands of photos any difference is significant, so each test also asks for a clear one.
Their risks of a false alarm add up to 4%.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ca_keras import algebra
from ca_keras.data.contexts import group_rows

FEWEST_PHOTOS = 10
# For each test, the risk of a false alarm and the least AUROC.
_LOOK, _LIKENESS, _PRODUCTS = (0.01, 0.7), (0.01, 0.65), (0.02, 0.8)
_MOST_PHOTOS, _MOST_OF_A_PRODUCT, _FEWEST_OF_A_PRODUCT = 500, 20, 3
_FOLDS, _PERMUTATIONS, _RIDGE = 5, 999, 0.5


class Sample(NamedTuple):
    """Photos' features, their first labels, and their `confidence.likeness`."""

    features: np.ndarray
    picks: np.ndarray
    likeness: np.ndarray


def between(
    then: Sample, now: Sample, labels: Sequence[str], usual: Callable[[int], np.ndarray]
) -> dict[str, Any]:
    """The `drift` of a review, given each product's `usual` features."""
    look = _verdict(*_in_look(then, now, usual), *_LOOK)
    likeness = _verdict(*_has_fallen(then.likeness, now.likeness), *_LIKENESS)
    counts = [np.bincount(own.picks, minlength=len(labels)) for own in (then, now)]
    compared, products = np.flatnonzero(np.minimum(*counts) >= _FEWEST_OF_A_PRODUCT), []
    for product in compared.tolist():
        test = _has_fallen(*(own.likeness[own.picks == product] for own in (then, now)))
        if (found := _verdict(*test, _PRODUCTS[0] / len(compared), _PRODUCTS[1])).pop("drifted"):
            products.append(
                {"product": labels[product], "photos": int(counts[1][product]), **found}
            )
    return {
        "drifted": look["drifted"] or likeness["drifted"] or bool(products),
        "look": look,
        "likeness": likeness,
        "products": sorted(products, key=lambda own: own["p_value"]),
        "products_compared": len(compared),
    }


def _verdict(auroc: float, p_value: float, risk: float, least: float) -> dict[str, Any]:
    own = {"auroc": float(auroc), "p_value": float(p_value)}
    return {"drifted": bool(p_value <= risk and auroc >= least), **own}


def _has_fallen(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """The AUROC and the p-value of Mann and Whitney's test."""
    from scipy.stats import mannwhitneyu  # Only now, since it is slow to import.

    test = mannwhitneyu(before, after, alternative="greater")
    return test.statistic / len(before) / len(after), test.pvalue


def _in_look(then: Sample, now: Sample, usual: Callable[[int], np.ndarray]) -> tuple[float, float]:
    """How well a ridge regression tells the two apart, with a permutation test.

    What sells changes from day to day, and is no drift. So it reads how each photo differs from its
    product's enrolled ones, and is asked only about products that it has not seen.
    """
    rng = np.random.default_rng(0)
    then, now = _few(then, rng), _few(now, rng)
    products, picks = np.unique_inverse(np.append(then.picks, now.picks))
    x = np.vstack([then.features, now.features]) - np.array([*map(usual, products)])[picks]
    x, is_now = (x - x.mean(axis=0)).astype(float), np.arange(len(x)) >= len(then.picks)
    gram, folds = x @ x.T, (picks if len(products) >= _FOLDS else np.arange(len(x))) % _FOLDS
    # Each photo's score is linear in the other folds' sides, so a permutation needs no new fit.
    weights = np.zeros_like(gram)
    for own in (folds == fold for fold in range(_FOLDS)):
        penalty = _RIDGE * np.diag(gram).mean() or 1
        weights[np.ix_(~own, own)] = algebra.ridge(gram[~own][:, ~own], gram[~own][:, own], penalty)
    sides = np.vstack([is_now, *(rng.permutation(is_now) for _ in range(_PERMUTATIONS))])
    scores = (sides - is_now.mean()) @ weights
    fits = np.sum(scores * (sides - is_now.mean()), axis=1)
    return _has_fallen(scores[0, is_now], scores[0, ~is_now])[0], np.mean(fits >= fits[0])


def _few(sample: Sample, rng: np.random.Generator) -> Sample:
    """Some of the photos, of which no product has many."""
    each = [rng.permutation(rows)[:_MOST_OF_A_PRODUCT] for rows in group_rows(sample.picks)]
    rows = rng.permutation(np.concatenate(each))[:_MOST_PHOTOS]
    return Sample(*(field[rows] for field in sample))
