"""Fitting a recogniser to a gallery: the whitening, the Matching Network and `known`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ca_keras.errors import InputError, require_at_least, require_choice
from ca_keras.matching.gallery import Gallery
from ca_keras.matching.heads import HEADS, Whitening
from ca_keras.matching.network import MatchingNetwork
from ca_keras.matching.rehearsal import STRANGER, Rehearsal, rehearse
from ca_keras.matching.shortlists import Shortlist

Fit = dict[str, np.ndarray]
"""The whitening's `centre` and `matrix`, the `threshold` of `known`, and the network's weights."""

_LONGEST_SHORTLIST = 50
_FEWEST_SHORTLISTS, _BATCH, _STEPS_IN_A_ROUND, _PATIENCE = 60, 64, 25, 2
_MOST_ROUNDS, _DIAL_RATE, _EMBEDDING_RATE = 12, 0.03, 3e-4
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
        _train(network, rehearsal, np.random.default_rng(recipe.seed))
        threshold = _threshold(rehearsal)
    weights = {name: variable.numpy() for name, variable in network.named_variables().items()}
    return {**Whitening.fit(gallery)._asdict(), "threshold": np.float32([threshold]), **weights}


def familiarity(shortlist: Shortlist) -> tf.Tensor:
    """How much each photo is like its best candidate. `known` compares this with a threshold."""
    return tf.reduce_max(shortlist.scores, axis=1)


def _train(network: MatchingNetwork, rehearsal: Rehearsal, rng: np.random.Generator) -> None:
    """The dials first, then f and g. Each stops where it did best on products held out from it."""
    members = np.flatnonzero(rehearsal.places != STRANGER)
    truth = rehearsal.candidates[members, rehearsal.places[members]]
    held_out = rng.permutation(np.unique(truth))[::3]
    train, check = (members[np.isin(truth, held_out) == wanted] for wanted in (False, True))
    if len(members) < _FEWEST_SHORTLISTS or not len(train):
        return
    nothing = np.zeros(rehearsal.candidates.shape, bool)

    def loss(shortlist: Shortlist, places: tf.Tensor, hidden: tf.Tensor) -> tf.Tensor:
        logits = tf.where(hidden, -1e9, network(shortlist))
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(places, logits))

    def batch(rows: np.ndarray, hidden: np.ndarray) -> tuple[Shortlist, np.ndarray, np.ndarray]:
        return rehearsal.batch(rows), rehearsal.places[rows], hidden[rows]

    traced = tf.function(loss, autograph=False)
    checks = [batch(rows, nothing) for rows in np.array_split(check, -(-len(check) // _BATCH))]

    def descend(variables: list[keras.Variable], rate: float, hidden: np.ndarray) -> None:
        step = _stepper(loss, variables, rate)
        best, best_round, kept = np.inf, 0, []
        for index in range(_MOST_ROUNDS):
            if (found := np.mean([traced(*some) for some in checks])) < best:
                best, best_round, kept = found, index, [variable.numpy() for variable in variables]
            elif index - best_round >= _PATIENCE:
                break
            for _ in range(_STEPS_IN_A_ROUND):
                step(*batch(rng.choice(train, _BATCH), hidden))
        for variable, value in zip(variables, kept, strict=True):
            variable.assign(value)

    descend([network.dials], _DIAL_RATE, nothing)
    # If f and g saw the held-out products, always as wrong answers, they would learn just that.
    descend(network.embeddings, _EMBEDDING_RATE, np.isin(rehearsal.candidates, held_out))


def _stepper(loss: Callable, variables: list[keras.Variable], rate: float) -> Callable:
    optimiser = keras.optimizers.Adam(rate)
    optimiser.build(variables)

    def step(*batch: Any) -> None:
        with tf.GradientTape() as tape:
            value = loss(*batch)
        optimiser.apply(tape.gradient(value, variables))

    return tf.function(step, autograph=False)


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
