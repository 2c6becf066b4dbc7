"""Combining the two stages, once each has been fitted by itself."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.matching.network import MatchingNetwork
from ca_keras.matching.rehearsal import STRANGER, Rehearsal
from ca_keras.matching.shortlists import MOST_SEARCHED, Shortlist
from ca_keras.matching.training import FEWEST_SHORTLISTS

_STANDARD_ERRORS, _PULL = 2, 0.1


class Mix(NamedTuple):
    """The weight of each of the `terms` of a logit. The defaults hold until photos say otherwise.

    Attributes:
        first_stage: Stage one's score.
        few: One over the product's number of photos.
        many: The log of that number. With `few`, it takes back what many photos gain by chance.
        vectors: The Matching Network's logit by vectors.
        patches: Its logit by patches.
    """

    first_stage: float = 30.0
    few: float = 0.0
    many: float = 0.0
    vectors: float = 0.0
    patches: float = 0.4


_SIZES = np.array(Mix(30, 3, 1, 1, 0.5))


def terms(network: MatchingNetwork, shortlist: Shortlist) -> tf.Tensor:
    """`[photos, candidates, terms]`, whose product with a `Mix` is the logits."""
    counts = tf.minimum(shortlist.counts, MOST_SEARCHED)
    return tf.stack([shortlist.scores, 1 / counts, tf.math.log(counts), *network(shortlist)], -1)


def calibrate(values: np.ndarray, rehearsal: Rehearsal, untaught: np.ndarray) -> Mix:
    """The mix that suits the shortlists which held the right product, given all their `terms`.

    Attention by vectors reads what stage one has read, and f and g have seen most products. So it
    joins only if it clearly helps on the `untaught` rows, whose products they have not seen.
    """
    rows = np.flatnonzero((rehearsal.places != STRANGER) & ~rehearsal.missed)
    if len(rows) < FEWEST_SHORTLISTS:
        return Mix()
    values, places, products = values[rows], rehearsal.places[rows], rehearsal.truth(rows)
    plain = _fitted(values, places, products, Mix(), ("first_stage", "few", "many", "patches"))
    own = np.isin(rows, untaught)
    if len(set(products[own])) < 2:
        return plain
    values, places, products = values[own], places[own], products[own]
    full = _fitted(values, places, products, plain, ("first_stage", "vectors"))
    rescaled = _fitted(values, places, products, plain, ("first_stage",))
    gains = _losses(values, places, rescaled)[0] - _losses(values, places, full)[0]
    codes = np.unique(products, return_inverse=True)[1]
    gains = np.bincount(codes, gains) / np.bincount(codes)
    is_clear = gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
    return full if is_clear and full.vectors > 0 else plain


def _fitted(
    values: np.ndarray, places: np.ndarray, products: np.ndarray, start: Mix, free: tuple[str, ...]
) -> Mix:
    """A logistic regression over the candidates, in which every product weighs the same."""
    from scipy import optimize  # Only now, since it is slow to import.

    shares = 1 / np.bincount(products)[products]

    def loss_and_slope(moves: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slopes = _losses(values, places, Mix(*(start + moves * _SIZES)))
        return shares @ losses + _PULL * moves @ moves, shares @ slopes * _SIZES + 2 * _PULL * moves

    least = (np.array(Mix(3, -np.inf, -np.inf, 0, 0)) - start) / _SIZES
    bounds = [
        (low, None) if n in free else (0, 0) for n, low in zip(Mix._fields, least, strict=True)
    ]
    found = optimize.minimize(loss_and_slope, np.zeros(len(start)), jac=True, bounds=bounds)
    return Mix(*(start + found.x * _SIZES).tolist())


def _losses(values: np.ndarray, places: np.ndarray, mix: Mix) -> tuple[np.ndarray, np.ndarray]:
    """Each shortlist's cross-entropy, and its slopes with respect to the mix."""
    from scipy.special import log_softmax

    logs, right = log_softmax(values @ np.array(mix), axis=1), (np.arange(len(places)), places)
    return -logs[right], np.einsum("nk,nkt->nt", np.exp(logs), values) - values[right]
