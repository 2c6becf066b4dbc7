"""A photo's colours as features, for backbones that were trained to ignore colour."""

import keras
import numpy as np
from keras import layers, ops

_CELLS, _STEPS, _BLUR, _DARKNESS, _FOCUS = 28, 16, 0.025, 0.1, 0.5


def histogram(pixels: keras.KerasTensor) -> keras.KerasTensor:
    """The square roots of a soft histogram of chromaticity, in which the middle counts most.

    Chromaticity is each channel's share of a pixel's light, so it changes little with exposure.
    """
    cells = layers.AveragePooling2D(max(pixels.shape[1] // _CELLS, 1))(pixels)
    side = cells.shape[1]
    cells = layers.Reshape((side * side, 3))(cells)
    shares = cells / (ops.sum(cells, axis=-1, keepdims=True) + _DARKNESS)
    steps = range(_STEPS + 1)
    bins = (
        np.array([(r, g, _STEPS - r - g) for r in steps for g in steps[: _STEPS + 1 - r]]) / _STEPS
    )
    # A softmax of these is a Gaussian in the distance to each bin.
    nearness = _fixed(shares, bins.T / _BLUR**2, -(bins**2).sum(axis=1) / (2 * _BLUR**2))
    window = np.exp(-((np.linspace(-1, 1, side) / _FOCUS) ** 2) / 2)
    window = np.outer(window, window).reshape(-1, 1) / window.sum() ** 2
    counts = _fixed(layers.Permute((2, 1))(layers.Softmax()(nearness)), window, np.zeros(1))
    return ops.sqrt(layers.Flatten()(counts))


def _fixed(x: keras.KerasTensor, kernel: np.ndarray, bias: np.ndarray) -> keras.KerasTensor:
    layer = layers.Dense(len(bias), trainable=False)
    y = layer(x)
    layer.set_weights([kernel, bias])
    return y
