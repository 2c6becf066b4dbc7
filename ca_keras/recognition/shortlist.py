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
SHORTEST = 5
"""The length of the shortlist, unless cross-validation or the user asks for another."""
# More than the range of the scores.
_OUT_OF_REACH = 10.0


class Shortlister:
    """The photos' evidence has the weight one. A source without a weight is not even built."""

    def __init__(self, index: Index, head: str, fit: weights.Fit) -> None:
        balance = Balance(**weights.of_part(fit, "domain_balance"))
        own = weights.of_part(fit, "shortlist")
        self._pictured, self._name_weight = len(index.gallery.counts), float(own.get("names", 0))
        head = str(own.get("head", head))
        self._photos = PhotoEvidence(index, head, balance) if self._pictured else None
        self._others = {name: (float(own[name]), SOURCES[name](index)) for name in _weighed(own)}
        self._names = None
        if index.unpictured:
            self._names = self._others.get("names", (0, None))[1] or NameEvidence(index)

    def __call__(self, queries: Queries) -> tf.Tensor:
        """`[photos, products]`."""
        photos = self._photos(queries) if self._photos else queries.vectors[:, :0]
        scores = photos = _hiding(photos, queries)
        for weight, source in self._others.values():
            scores += weight * source(queries)
        if isinstance(self._names, NameEvidence):
            rest = self._names.of_unpictured(queries, photos, scores, self._name_weight)
            scores = tf.concat([scores, _hiding(rest, queries, self._pictured)], axis=1)
        return scores


def _weighed(own: weights.Fit) -> list[str]:
    return [name for name in SOURCES if own.get(name)]


def _hiding(scores: tf.Tensor, queries: Queries, first: int = 0) -> tf.Tensor:
    if queries.hidden is None:
        return scores
    return scores - _OUT_OF_REACH * tf.one_hot(queries.hidden - first, scores.shape[1])
