"""Small bodies to meta-train from scratch."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from ca_keras.errors import InputError

SMALLEST_POOLED = 16


def conv4(
    input_shape: Sequence[int], filters: int = 64, *, pool: bool = True, leaky: bool = False
) -> keras.Model:
    """Four blocks of 3x3 convolution, batch norm and ReLU that each halve the image.

    Each image is standardised first, so that exposure and the shade of a page do not matter.

    Args:
        input_shape: `(height, width, channels)`.
        filters: Channels in every block.
        pool: Halves by max-pooling. Otherwise by stride, which is about four times cheaper.
        leaky: Uses leaky ReLU, as MAML++ does.
    """
    if len(input_shape) != 3:
        raise InputError(f"Conv-4 takes (height, width, channels), not {tuple(input_shape)}.")
    if pool and min(input_shape[:2]) < SMALLEST_POOLED:
        raise InputError("Conv-4 with pooling needs images of 16 pixels. Raise --image_size.")
    blocks = [layers.LayerNormalization([1, 2, 3], center=False, scale=False)]
    for _ in range(4):
        # Batch norm would cancel a bias. Pooling before ReLU gives the same values for less work.
        blocks += [
            layers.Conv2D(filters, 3, 1 if pool else 2, "same", use_bias=False),
            layers.BatchNormalization(epsilon=1e-5),
            *([layers.MaxPooling2D()] if pool else []),
            layers.LeakyReLU(0.01) if leaky else layers.ReLU(),
        ]
    return keras.Sequential([keras.Input(input_shape), *blocks, layers.Flatten()], name="conv4")


def strokes(input_shape: Sequence[int], filters: int = 64) -> keras.Model:
    """Four convolutions for small drawings, which learn more than Conv-4's in the same time.

    The first is wide and strided, the next two pool, and the last joins the places that are left.
    It has no ReLU, so that the cosine between two drawings can be negative.
    """
    if len(input_shape) != 3:
        raise InputError(f"strokes takes (height, width, channels), not {tuple(input_shape)}.")
    standard = layers.LayerNormalization([1, 2, 3], center=False, scale=False)
    body = keras.Sequential([keras.Input(input_shape), standard], name="strokes")

    def convolve(*arguments: Any) -> None:
        body.add(layers.Conv2D(*arguments, use_bias=False))
        body.add(layers.BatchNormalization(epsilon=1e-5))

    convolve(max(filters // 2, 1), 5, 2, "same")
    body.add(layers.ReLU())
    for _ in range(2):
        convolve(filters, 3, 1, "same")
        body.add(layers.MaxPooling2D(min(2, *body.output_shape[1:3])))
        body.add(layers.ReLU())
    convolve(2 * filters, min(3, *body.output_shape[1:3]))
    body.add(layers.Flatten())
    return body


def mlp(sample: np.ndarray, width: int = 64) -> keras.Model:
    """Two dense layers over inputs that are standardised like the `[examples, ...]` sample.

    It has no batch norm, which a support set of one person doing one thing would mislead.
    """
    rows = sample.reshape(len(sample), -1)
    variance = np.where(rows.var(axis=0) > 1e-12, rows.var(axis=0), 1)
    return keras.Sequential(
        [
            keras.Input(sample.shape[1:]),
            *_standardising(rows, variance.tolist()),
            layers.Dense(width, activation="relu"),
            layers.Dense(width, activation="relu"),
        ],
        name="mlp",
    )


def linear(sample: np.ndarray, start: np.ndarray | None = None) -> keras.Model:
    """A linear map of features that are centred like the sample. It starts as this matrix, or I."""
    rows = sample.reshape(len(sample), -1)
    variance = [float(rows.var(axis=0).mean()) or 1.0] * rows.shape[1]
    dense = layers.Dense(rows.shape[1], kernel_initializer="identity")
    inputs = keras.Input(sample.shape[1:])
    body = keras.Sequential([inputs, *_standardising(rows, variance), dense], name="linear")
    if start is not None:
        dense.kernel.assign(start)
    return body


def standardising(sample: np.ndarray, least: float = 0.0) -> keras.Layer:
    """Scales the last axis like the sample's. A deviation below `least` counts as that."""
    rows = sample.reshape(-1, sample.shape[-1])
    mean, deviation = rows.mean(0, np.float64), np.maximum(rows.std(0, np.float64), least)
    # Normalization would not divide by less than 1e-7, and magnetic fields in tesla are less.
    scale = 1 / np.where(deviation > 1e-7 * abs(mean), deviation, np.where(mean, abs(mean), 1))
    return layers.Rescaling(scale.tolist(), (-scale * mean).tolist(), dtype=keras.config.floatx())


def _standardising(rows: np.ndarray, variance: list[float]) -> list[keras.Layer]:
    """In full precision under any policy, since raw values may not fit 16 bits."""
    mean, dtype = rows.mean(axis=0).tolist(), keras.config.floatx()
    return [
        layers.Flatten(dtype=dtype),
        layers.Normalization(mean=mean, variance=variance, dtype=dtype),
    ]
