"""Training the Matching Network on rehearsed shortlists, one part at a time."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ca_keras.matching.network import MatchingNetwork
from ca_keras.matching.rehearsal import STRANGER, Rehearsal
from ca_keras.matching.shortlists import Shortlist

_FEWEST_SHORTLISTS, _BATCH, _STEPS_IN_A_ROUND, _MOST_ROUNDS, _PATIENCE = 60, 64, 25, 12, 2
_DIAL_RATE, _EMBEDDING_RATE, _STANDARD_ERRORS = 0.03, 3e-4, 2


def train(network: MatchingNetwork, rehearsal: Rehearsal, rng: np.random.Generator) -> None:
    """The calibration, then the attention, then f and g, on two thirds of the products.

    The other third says when to stop. Attention, f and g stay only if they clearly help there,
    since a rule learned from a few dozen products easily spoils a good first stage.
    """
    members = np.flatnonzero(rehearsal.places != STRANGER)
    truth = rehearsal.candidates[members, rehearsal.places[members]]
    held_out = rng.permutation(np.unique(truth))[::3]
    is_checked = np.isin(truth, held_out)
    taught, checked = members[~is_checked], members[is_checked]
    if len(members) < _FEWEST_SHORTLISTS or not len(taught):
        return
    nothing = np.zeros(rehearsal.candidates.shape, bool)
    products = np.unique(truth[is_checked], return_inverse=True)[1]

    def losses(shortlist: Shortlist, places: tf.Tensor, hidden: tf.Tensor) -> tf.Tensor:
        logits = tf.where(hidden, -1e9, network(shortlist))
        return tf.nn.sparse_softmax_cross_entropy_with_logits(places, logits)

    def batch(rows: np.ndarray, hidden: np.ndarray) -> tuple[Shortlist, np.ndarray, np.ndarray]:
        return rehearsal.batch(rows), rehearsal.places[rows], hidden[rows]

    traced = tf.function(losses, autograph=False)
    checks = [batch(rows, nothing) for rows in np.array_split(checked, -(-len(checked) // _BATCH))]

    def loss_by_product() -> np.ndarray:
        each = np.concatenate([traced(*some) for some in checks])
        return np.bincount(products, each) / np.bincount(products)

    def descend(
        variables: list[keras.Variable], rate: float, hidden: np.ndarray, margin: float
    ) -> None:
        step, before = _stepper(losses, variables, rate), loss_by_product()
        best, best_round, kept = 0.0, -1, [variable.numpy() for variable in variables]
        for index in range(_MOST_ROUNDS):
            for _ in range(_STEPS_IN_A_ROUND):
                step(*batch(rng.choice(taught, _BATCH), hidden))
            gains = before - loss_by_product()
            gain = gains.mean() - margin * gains.std() / np.sqrt(len(gains))
            # A negative weight has learned only that a missed product was put in last.
            if gain > best and network.attention[0] >= 0:
                best, best_round, kept = gain, index, [variable.numpy() for variable in variables]
            elif index - best_round > _PATIENCE:
                break
        for variable, value in zip(variables, kept, strict=True):
            variable.assign(value)

    descend([network.calibration], _DIAL_RATE, nothing, 0)
    descend([network.calibration, network.attention], _DIAL_RATE, nothing, _STANDARD_ERRORS)
    # If f and g saw the held-out products, always as wrong answers, they would learn just that.
    hidden = np.isin(rehearsal.candidates, held_out)
    descend(network.embeddings, _EMBEDDING_RATE, hidden, _STANDARD_ERRORS)


def _stepper(losses: Callable, variables: list[keras.Variable], rate: float) -> Callable:
    optimiser = keras.optimizers.Adam(rate)
    optimiser.build(variables)

    def step(*batch: Any) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(losses(*batch))
        optimiser.apply(tape.gradient(loss, variables))

    return tf.function(step, autograph=False)
