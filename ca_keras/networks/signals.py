"""The temporal network, for `[time, channels]` signals of any kind and unit."""

import itertools
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from ca_keras.errors import InputError
from ca_keras.networks import bodies

SHORTEST = 4
_BANDS, _NEIGHBOURS = 8, 5
_QUANTILES, _LAGS = (0.1, 0.25, 0.5, 0.75, 0.9), (1, 2, 4, 8, 16, 32)
# What counts as no movement and as no power, for a channel whose deviation over all data is 1.
_STILL, _SILENT = 0.01, 0.003
# In training, the noise on each standardised statistic, and the share of filters that is dropped.
_NOISE, _DROPPED = 0.5, 0.5
_VALUES_AT_ONCE = 2**22


@keras.saving.register_keras_serializable("ca_keras")
class SignalStatistics(keras.Layer):
    """Describes `[examples, time, channels]` by numbers that do not depend on where a cycle starts.

    They are each channel's level, extremes, deviation and mean change, its share of power in up to
    eight bands of frequency, and its correlation with the next five channels.

    Args:
        full: Adds five quantiles of each channel, and its correlation with itself at six lags.
    """

    def __init__(self, full: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.full = full

    def call(self, signals: tf.Tensor) -> tf.Tensor:
        """`[examples, statistics]`."""
        length, channels = signals.shape[1:]
        x = tf.transpose(signals, [0, 2, 1])
        level = tf.reduce_mean(x, -1, keepdims=True)
        deviation = tf.sqrt(tf.reduce_mean(tf.square(x - level), -1, keepdims=True)) + _STILL
        change = tf.reduce_mean(tf.abs(x[..., 1:] - x[..., :-1]), -1, keepdims=True) + _STILL
        extremes = tf.stack([tf.reduce_min(x, -1), tf.reduce_max(x, -1)], -1)
        shape = (x - level) / deviation
        spectrum = tf.signal.rfft(shape)
        power = (tf.square(tf.math.real(spectrum)) + tf.square(tf.math.imag(spectrum))) / length**2
        bands = tf.tensordot(power, tf.constant(_bands(length), power.dtype), 1) + _SILENT
        logs = tf.math.log(tf.concat([deviation, change, bands], -1))
        own = tf.concat([level, tf.asinh(extremes), logs], -1)
        if self.full:
            places = [round(share * (length - 1)) for share in _QUANTILES]
            quantiles = tf.asinh(tf.gather(tf.math.top_k(x, length).values, places, axis=-1))
            lagged = (shape[..., lag:] * shape[..., :-lag] for lag in _LAGS if 2 * lag < length)
            echoes = [tf.reduce_mean(products, -1, keepdims=True) for products in lagged]
            own = tf.concat([own, quantiles, *echoes], -1)
        together = [
            tf.reduce_mean(shape[:, apart:] * shape[:, :-apart], -1)
            for apart in range(1, min(_NEIGHBOURS + 1, channels))
        ]
        return tf.concat([tf.reshape(own, [-1, channels * own.shape[-1]]), *together], -1)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {**super().get_config(), "full": self.full}


def temporal(sample: np.ndarray, width: int = 64, full: bool = True) -> keras.Model:
    """A signal's statistics, beside two dense layers over those and over strided convolutions.

    The statistics carry over to a new person or machine without training, and the convolutions
    learn the shapes and the order of events that they miss. Every channel and statistic is
    standardised like the `[examples, time, channels]` sample. There is no batch norm, which a
    support set of one person would mislead. Noise keeps training from learning its few people by
    heart.
    """
    inputs, scaled, statistics = _described(sample, full)
    x = layers.Reshape((scaled.shape[1], 1, scaled.shape[2]))(scaled)
    while x.shape[1] > SHORTEST:  # Conv2D, since the engine has fast forms of that.
        stride = 4 if x.shape[1] > 100 else 2
        x = layers.Conv2D(
            max(width // 2, 1), (2 * stride + 1, 1), (stride, 1), "same", activation="relu"
        )(x)
    shapes = layers.Dropout(_DROPPED, seed=1)(layers.GlobalAveragePooling2D()(x))
    statistics = layers.GaussianNoise(_NOISE, seed=2)(statistics)
    x = layers.Concatenate()([statistics, shapes])
    for _ in range(2):
        x = layers.Dense(width, activation="relu")(x)
    return keras.Model(inputs, layers.Concatenate()([statistics, x]), name="temporal")


def statistics_of(sample: np.ndarray, full: bool = True) -> keras.Model:
    """The part of `temporal` that is not trained."""
    inputs, _, statistics = _described(sample, full)
    return keras.Model(inputs, statistics, name="statistics")


def is_signal(shape: tuple[int, ...]) -> bool:
    """Whether inputs of this shape are taken for `[time, channels]`."""
    return len(shape) == 2 and shape[0] >= SHORTEST


def describe(shape: tuple[int, ...]) -> str:
    """For the log."""
    steps, channels = shape[0], int(np.prod(shape[1:]))
    return f"Each input is read as a signal of {steps} steps in {channels} channel(s)."


def _described(sample: np.ndarray, full: bool) -> tuple[Any, Any, Any]:
    """The input, its standardised channels and their standardised statistics."""
    if sample.ndim not in (2, 3) or sample.shape[1] < SHORTEST:
        raise InputError(
            f"The temporal network takes [time, channels] with at least {SHORTEST} steps, not "
            f"shape {sample.shape[1:]}. Choose another --network."
        )
    inputs, dtype = keras.Input(sample.shape[1:]), keras.config.floatx()
    channels = sample.reshape(*sample.shape[:2], -1)
    shaped = layers.Reshape(channels.shape[1:], dtype=dtype)(inputs)
    scaling, describe = bodies.standardising(channels), SignalStatistics(full, dtype=dtype)
    batches = np.array_split(channels, min(1 + channels.size // _VALUES_AT_ONCE, len(channels)))
    scaled = scaling(shaped)
    found = np.concatenate([describe(scaling(batch)) for batch in batches])
    # A statistic that hardly varies is rounding, which must not be blown up.
    return inputs, scaled, bodies.standardising(found, least=_STILL)(describe(scaled))


def _bands(length: int) -> np.ndarray:
    """`[frequencies, bands]` of 0 and 1. The bands widen geometrically."""
    frequencies = np.arange(length // 2 + 1)
    edges = np.unique(np.geomspace(2, len(frequencies) + 1, _BANDS + 1).round() - 1)
    return (
        np.stack([(a <= frequencies) & (frequencies < b) for a, b in itertools.pairwise(edges)], 1)
        * 1.0
    )
