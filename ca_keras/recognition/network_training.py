"""Training one similarity of the Matching Network by its own loss, on held-out shortlists."""

import keras
import numpy as np
import tensorflow as tf

from ca_keras.recognition.cross_validation import HeldOut
from ca_keras.recognition.matching_network import attend
from ca_keras.recognition.similarities import Similarity
from ca_keras.recognition.support import Candidates

_BATCH, _STEPS_IN_A_ROUND, _MOST_ROUNDS, _PATIENCE, _MOST_CHECKED = 32, 25, 12, 1, 600
_SCALE_RATE = 0.03


def train(
    similarity: Similarity, held_out: HeldOut, unseen: np.ndarray, rng: np.random.Generator
) -> None:
    """Trains on all but the `unseen` products, and keeps the weights that do best on those."""
    places, is_unseen = held_out.places, np.isin(held_out.truth, unseen)
    taught = np.flatnonzero((places >= 0) & ~is_unseen)
    checked = rng.permutation(np.flatnonzero((places >= 0) & is_unseen))[:_MOST_CHECKED]
    if not len(taught) or not len(checked):
        return
    # If f and g saw the unseen products, always as wrong answers, they would learn just that.
    hidden = np.isin(held_out.products, unseen)
    variables = [similarity.log_scale, *similarity.layer_weights]
    scale, rest = keras.optimizers.Adam(_SCALE_RATE), keras.optimizers.Adam(similarity.rate)
    scale.build(variables[:1])
    rest.build(variables[1:])

    def losses(candidates: Candidates, places: tf.Tensor, hidden: tf.Tensor) -> tf.Tensor:
        logits = tf.where(hidden, -1e9, attend(similarity(candidates), candidates.counts))
        return tf.nn.sparse_softmax_cross_entropy_with_logits(places, logits)

    @tf.function(autograph=False)
    def step(candidates: Candidates, places: tf.Tensor, hidden: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(losses(candidates, places, hidden))
        slopes = tape.gradient(loss, variables)
        scale.apply(slopes[:1])
        rest.apply(slopes[1:])

    def checked_loss() -> float:
        each = [losses(some, places[rows], False) for rows, some in held_out.batches(checked)]
        return float(np.concatenate(each).mean())

    best, best_round, kept = checked_loss(), -1, [variable.numpy() for variable in variables]
    for index in range(_MOST_ROUNDS):
        for rows in rng.choice(taught, (_STEPS_IN_A_ROUND, _BATCH)):
            step(held_out.batch(rows), places[rows], hidden[rows])
        if (loss := checked_loss()) < best:
            best, best_round, kept = loss, index, [variable.numpy() for variable in variables]
        elif index - best_round > _PATIENCE:
            break
    for variable, value in zip(variables, kept, strict=True):
        variable.assign(value)
