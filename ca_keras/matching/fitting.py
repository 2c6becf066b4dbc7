"""Fitting a recogniser to a gallery: the whitening, the Matching Network and `known`."""

import dataclasses

import numpy as np
import tensorflow as tf

from ca_keras.errors import InputError, require_at_least, require_choice
from ca_keras.matching import training
from ca_keras.matching.gallery import Gallery
from ca_keras.matching.heads import HEADS, Whitening
from ca_keras.matching.network import MatchingNetwork
from ca_keras.matching.rehearsal import STRANGER, Rehearsal, rehearse
from ca_keras.matching.shortlists import Shortlist

Fit = dict[str, np.ndarray]
"""The whitening's `centre` and `matrix`, the `threshold` of `known`, and the network's weights."""

_LONGEST_SHORTLIST = 50
_UNCALIBRATED_THRESHOLD = 0.9


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a catalogue's recogniser is made. See `Catalog.build`."""

    head: str = "linear"
    shortlist: int = 5
    full_context: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("head", self.head, HEADS)
        require_at_least(1, shortlist=self.shortlist)
        require_at_least(0, seed=self.seed)
        if self.shortlist > _LONGEST_SHORTLIST:
            raise InputError(f"A shortlist holds at most {_LONGEST_SHORTLIST} products.")


def fit(gallery: Gallery, recipe: Recipe) -> Fit:
    """Everything that a catalogue learns from its embeddings."""
    network = MatchingNetwork(gallery.vectors.shape[1], recipe.full_context, recipe.seed)
    rehearsal = rehearse(gallery, recipe.head, recipe.shortlist, recipe.seed)
    threshold = _UNCALIBRATED_THRESHOLD
    if rehearsal is not None:
        training.train(network, rehearsal, np.random.default_rng(recipe.seed))
        threshold = _threshold(rehearsal)
    weights = {name: variable.numpy() for name, variable in network.named_variables().items()}
    return {**vars(Whitening.fit(gallery)), "threshold": np.array([threshold], "f4"), **weights}


def familiarity(shortlist: Shortlist) -> tf.Tensor:
    """How much each photo is like its best candidate. `known` compares this with a threshold."""
    return tf.reduce_max(shortlist.scores, axis=1)


def _threshold(rehearsal: Rehearsal) -> float:
    """Where as large a share of members is turned away as of strangers is let in.

    With only one kind to go by, it errs on a twentieth of that kind.
    """
    values = familiarity(rehearsal.shortlists).numpy()
    is_stranger = rehearsal.places == STRANGER
    members, strangers = np.sort(values[~is_stranger]), np.sort(values[is_stranger])
    if not len(members) or not len(strangers):
        return float(np.quantile(values, 0.05 if len(members) else 0.95))
    shares = np.linspace(0, 0.5, 501)
    low, high = np.quantile(members, shares), np.quantile(strangers, 1 - shares)
    crossing = np.argmax(np.append(low[:-1] >= high[:-1], True))
    return float(low[crossing] + high[crossing]) / 2
