"""Stage one: every product's score for a photo, as the weighted sum of its sources of evidence."""

import tensorflow as tf

from ca_keras.recognition import weights
from ca_keras.recognition.domain_balance import Balance
from ca_keras.recognition.evidence import Index, Queries, Source
from ca_keras.recognition.name_evidence import NameEvidence
from ca_keras.recognition.photo_evidence import PhotoEvidence

SOURCES: dict[str, type[Source]] = {
    "names": NameEvidence,
}
"""The sources besides the photos, by the name under which their weight is stored."""
# More than the range of the scores.
_OUT_OF_REACH = 10.0


class Shortlister:
    """The photos' evidence has the weight one. A source without a weight is not even built."""

    def __init__(self, index: Index, head: str, fit: weights.Fit) -> None:
        balance = Balance(**weights.of_part(fit, "domain_balance"))
        own = weights.of_part(fit, "shortlist")
        self._photos = PhotoEvidence(index, str(own.get("head", head)), balance)
        self._others = [
            (float(own[name]), source(index)) for name, source in SOURCES.items() if own.get(name)
        ]

    def __call__(self, queries: Queries) -> tf.Tensor:
        """`[photos, products]`."""
        scores = self._photos(queries)
        for weight, source in self._others:
            scores += weight * source(queries)
        if queries.hidden is not None:
            scores -= _OUT_OF_REACH * tf.one_hot(queries.hidden, scores.shape[1])
        return scores
