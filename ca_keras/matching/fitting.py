"""Fitting a recogniser to a gallery: the whitening, the Matching Network and `known`."""

import dataclasses
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from ca_keras import progress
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
_DIAL_ROUNDS, _DIAL_RATE, _EMBEDDING_ROUNDS, _EMBEDDING_RATE = 8, 0.03, 16, 1e-3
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
    products = rehearsal.products[members]
    checked = np.isin(products, rng.permutation(np.unique(products))[::3])
    train, check = members[~checked], members[checked]
    if len(members) < _FEWEST_SHORTLISTS or not len(train):
        return

    @tf.function(autograph=False, reduce_retracing=True)
    def losses(shortlist: Shortlist, places: tf.Tensor) -> tf.Tensor:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(places, network(shortlist))

    def held_out_loss() -> float:
        batches = np.array_split(check, -(-len(check) // _BATCH))
        return float(np.concatenate([losses(*batch(rows)) for rows in batches]).mean())

    def batch(rows: np.ndarray) -> tuple[Shortlist, tf.Tensor]:
        return rehearsal.batch(rows), tf.constant(rehearsal.places[rows])

    with progress.bar(
        "Training the Matching Network", _DIAL_ROUNDS + _EMBEDDING_ROUNDS, "round"
    ) as bar:
        for variables, rounds, rate in (
            ([network.dials], _DIAL_ROUNDS, _DIAL_RATE),
            (network.embeddings, _EMBEDDING_ROUNDS, _EMBEDDING_RATE),
        ):
            step = _stepper(losses, variables, rate)
            best, best_round, kept = held_out_loss(), -1, [v.numpy() for v in variables]
            for index in range(rounds):
                for _ in range(_STEPS_IN_A_ROUND):
                    step(*batch(rng.choice(train, _BATCH)))
                bar.update()
                if (loss := held_out_loss()) < best:
                    best, best_round, kept = loss, index, [v.numpy() for v in variables]
                elif index - best_round >= _PATIENCE:
                    break
            for variable, value in zip(variables, kept, strict=True):
                variable.assign(value)


def _stepper(losses: Callable, variables: list[keras.Variable], rate: float) -> Callable:
    optimiser = keras.optimizers.Adam(rate)
    optimiser.build(variables)

    def step(shortlist: Shortlist, places: tf.Tensor) -> None:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([variable.value for variable in variables])
            loss = tf.reduce_mean(losses.python_function(shortlist, places))  # type: ignore[attr-defined]
        optimiser.apply(tape.gradient(loss, [variable.value for variable in variables]))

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
