"""Joining both stages into one logit for each candidate, once each has been fitted by itself."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ca_keras.recognition import matching_network, regression
from ca_keras.recognition.evidence import SHARPNESS
from ca_keras.recognition.matching_network import MatchingNetwork
from ca_keras.recognition.regression import Prior
from ca_keras.recognition.support import MOST_SEARCHED, Candidates

Terms = Mapping[str, Any]
"""By name, `[photos, candidates]` arrays or tensors."""

PRIORS = {
    "shortlist": Prior(SHARPNESS, 67, least=3),
    # These two take back what a product gains by chance from having many photos.
    "few_photos": Prior(0, 6.7, least=-np.inf),
    "many_photos": Prior(0, 2.2, least=-np.inf),
    "patches": Prior(0.4, 1.1),
    "vectors": Prior(0, 2.2),
}
_STANDARD_ERRORS = 2


def terms(network: MatchingNetwork, candidates: Candidates) -> dict[str, tf.Tensor]:
    """Stage one's score, two functions of each product's number of photos, and stage two's."""
    counts = tf.clip_by_value(candidates.counts, 1, MOST_SEARCHED)
    of_photos = {
        "few_photos": 1 / counts,
        "many_photos": tf.math.log(counts),
        **matching_network.logits(network, candidates),
        **matching_network.tuned_logits(candidates),
    }
    has_photos, scores = candidates.counts > 0, candidates.scores
    lead = scores - tf.reduce_max(tf.where(has_photos, scores, -1), axis=1, keepdims=True)
    # The second counts only where plain matching answers, which cannot judge by a name.
    first = {"shortlist": scores, "lead_by_name": tf.where(has_photos, 0.0, lead)}
    return first | tf.nest.map_structure(candidates.neutral, of_photos)


def logits(values: Terms, weights: Mapping[str, Any]) -> Any:
    """The weighted sum of the terms."""
    return sum(float(weights.get(name, 0)) * values[name] for name in values)


def fitted(values: Terms, places: np.ndarray, products: np.ndarray) -> dict[str, float]:
    """The weights that suit shortlists with the right product at these places."""
    priors = {name: PRIORS[name] for name in values if name in PRIORS}
    return regression.conditional_logit(values, places, regression.evenly(products), priors)


def clearly_helps(name: str, values: Terms, places: np.ndarray, products: np.ndarray) -> bool:
    """Whether a term lowers the products' mean loss by more than their differences explain."""
    others = {key: value for key, value in values.items() if key != name}
    losses = [
        tf.nn.sparse_softmax_cross_entropy_with_logits(
            places, logits(some, fitted(some, places, products))
        )
        for some in (others, values)
    ]
    gains = regression.means_by(products, np.subtract(*losses))
    error = gains.std() / np.sqrt(len(gains))
    return len(gains) > 1 and gains.mean() > _STANDARD_ERRORS * error + 1e-4
