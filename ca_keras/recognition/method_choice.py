"""Choosing stage one's head and its amount of whitening, down to none, by cross-validation."""

import collections

import numpy as np

from ca_keras.recognition import cross_validation, folds, regression
from ca_keras.recognition.domain_balance import Balance
from ca_keras.recognition.gallery import Enrolled, Gallery
from ca_keras.recognition.metric import SHRINKAGE
from ca_keras.recognition.options import Options
from ca_keras.recognition.photo_evidence import HEADS, PhotoEvidence
from ca_keras.recognition.weights import Fit

FEWEST_QUERIES = 30
_SHRINKAGES, _ROUNDS = (SHRINKAGE, 3.0, np.inf), 3


def best(
    sample: Enrolled, fit: Fit, options: Options, rng: np.random.Generator
) -> tuple[str, float]:
    """The head and the shrinkage that answer most held-out photos rightly, product by product."""
    heads = HEADS if options.head == "auto" else (options.head,)
    shrinkages = (np.inf,) if "metric" in options.without else _SHRINKAGES
    gallery, hits, truth = sample.gallery, collections.defaultdict(list), list[int]()
    for kept, rows in folds.draw(gallery, Gallery.dissimilar_half, _ROUNDS, 0, rng):
        truth.extend(gallery.products[rows])
        for shrinkage in shrinkages:
            index = cross_validation.index_of(
                sample, kept, fit | {"metric/shrinkage": np.array(shrinkage)}
            )
            queries = cross_validation.queries_of(sample, rows, index.metric)
            for head in heads:
                answers = np.argmax(PhotoEvidence(index, head, Balance())(queries), axis=1)
                hits[head, shrinkage].extend(answers == gallery.products[rows])
    if len(truth) < FEWEST_QUERIES:
        return heads[0], shrinkages[0]
    accuracies = {
        key: regression.means_by(np.array(truth), np.array(own)) for key, own in hits.items()
    }
    by_head = {
        head: max(((head, own) for own in shrinkages), key=lambda key: accuracies[key].mean())
        for head in heads
    }
    if len(heads) == 1:
        return by_head[heads[0]]
    # Folds cannot ask about a product's only photo. Where that is a stock photo without a context,
    # the linear head is far better at finding it, so the nearest mean must then lead clearly.
    gains = accuracies[by_head["cosine"]] - accuracies[by_head["linear"]]
    needed = 2 * gains.std() / np.sqrt(len(gains)) * (gallery.counts == 1).any()
    return by_head["cosine" if gains.mean() > needed else "linear"]
