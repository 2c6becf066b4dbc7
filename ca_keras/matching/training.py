"""Training the Matching Network by itself, on its own loss over rehearsed shortlists."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from ca_keras.matching.network import MatchingNetwork, attend
from ca_keras.matching.rehearsal import STRANGER, Rehearsal
from ca_keras.matching.shortlists import Shortlist
from ca_keras.matching.similarities import Similarity

FEWEST_SHORTLISTS = 60
_BATCH, _STEPS_IN_A_ROUND, _MOST_ROUNDS, _PATIENCE, _MOST_CHECKED = 32, 25, 12, 1, 600
_DIAL_RATE = 0.03


def train(network: MatchingNetwork, rehearsal: Rehearsal, rng: np.random.Generator) -> np.ndarray:
    """Trains each similarity on two thirds of the products. The other third says when to stop.

    Returns the rows of the shortlists for that third.
    """
    members = np.flatnonzero(rehearsal.places != STRANGER)
    held_out = rng.permutation(np.unique(rehearsal.truth(members)))[::3]
    is_checked = np.isin(rehearsal.truth(members), held_out)
    taught, checked = members[~is_checked], members[is_checked]
    if len(members) >= FEWEST_SHORTLISTS and len(taught):
        # If f and g saw the held-out products, always as wrong answers, they would learn just that.
        hidden = np.isin(rehearsal.candidates, held_out)
        few = rng.permutation(checked)[:_MOST_CHECKED]
        for similarity in filter(None, (network.vectors, network.patches)):
            _descend(similarity, rehearsal, hidden, lambda: rng.choice(taught, _BATCH), few)
    return checked


def _descend(
    similarity: Similarity,
    rehearsal: Rehearsal,
    hidden: np.ndarray,
    draw: Callable[[], np.ndarray],
    checked: np.ndarray,
) -> None:
    """Keeps the weights under which the checked shortlists had their lowest loss."""
    variables = [similarity.dial, *similarity.layer_weights]
    dial, rest = keras.optimizers.Adam(_DIAL_RATE), keras.optimizers.Adam(similarity.rate)
    dial.build(variables[:1])
    rest.build(variables[1:])

    def losses(shortlist: Shortlist, places: tf.Tensor, hidden: tf.Tensor) -> tf.Tensor:
        logits = tf.where(hidden, -1e9, attend(similarity(shortlist), shortlist.counts))
        return tf.nn.sparse_softmax_cross_entropy_with_logits(places, logits)

    @tf.function(autograph=False)
    def step(shortlist: Shortlist, places: tf.Tensor, hidden: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(losses(shortlist, places, hidden))
        slopes = tape.gradient(loss, variables)
        dial.apply(slopes[:1])
        rest.apply(slopes[1:])

    def checked_loss() -> float:
        batches = np.array_split(checked, -(-len(checked) // (4 * _BATCH)))
        each = (losses(rehearsal.batch(rows), rehearsal.places[rows], False) for rows in batches)
        return float(np.concatenate(list(each)).mean())

    best, best_round, kept = checked_loss(), -1, [variable.numpy() for variable in variables]
    for index in range(_MOST_ROUNDS):
        for rows in (draw() for _ in range(_STEPS_IN_A_ROUND)):
            step(rehearsal.batch(rows), rehearsal.places[rows], hidden[rows])
        if (loss := checked_loss()) < best:
            best, best_round, kept = loss, index, [variable.numpy() for variable in variables]
        elif index - best_round > _PATIENCE:
            break
    for variable, value in zip(variables, kept, strict=True):
        variable.assign(value)
