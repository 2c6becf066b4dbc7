"""Optimiser steps as pure functions, for use inside compiled tasks."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import keras
import tensorflow as tf

from ca_keras.engine.pure_body import Weights

_BETA_2, _EPSILON = 0.999, 1e-8


class AdamState(NamedTuple):
    """Adam's moving averages, and how many steps they have seen."""

    first: Weights
    second: Weights
    count: tf.Tensor

    @classmethod
    def fresh(cls, weights: Weights) -> "AdamState":
        """The state before any step."""
        zeros = {name: tf.zeros_like(value) for name, value in weights.items()}
        return cls(zeros, zeros, tf.zeros([], next(iter(weights.values())).dtype))


def gradients(tape: tf.GradientTape, loss: tf.Tensor, weights: Weights) -> Weights:
    """The loss's gradients, dense, and zero for weights that it does not use."""
    found = tape.gradient(loss, weights, unconnected_gradients="zero")
    return {name: tf.convert_to_tensor(gradient) for name, gradient in found.items()}


def values_of(variables: Mapping[str, keras.Variable]) -> Weights:
    """The variables' values as they are now."""
    return {name: tf.identity(variable.value) for name, variable in variables.items()}


def select(weights: Weights, names: Iterable[str]) -> Weights:
    """The named weights."""
    return {name: weights[name] for name in names}


def adam(
    weights: Weights, slopes: Weights, state: AdamState, rate: float | tf.Tensor, beta_1: float
) -> tuple[Weights, AdamState]:
    """One Adam step on the weights that have slopes."""
    count = state.count + 1
    warmed = tf.sqrt(1 - _BETA_2**count)
    rate, epsilon = rate * warmed / (1 - beta_1**count), _EPSILON * warmed
    first = {n: beta_1 * state.first[n] + (1 - beta_1) * g for n, g in slopes.items()}
    second = {n: _BETA_2 * state.second[n] + (1 - _BETA_2) * g * g for n, g in slopes.items()}
    moved = {n: weights[n] - rate * first[n] / (tf.sqrt(second[n]) + epsilon) for n in slopes}
    return {**weights, **moved}, AdamState(first, second, count)
