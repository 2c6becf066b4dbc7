"""A photo's colours as features, for backbones that were trained to ignore colour."""

import keras
import numpy as np
from keras import layers, ops

_CELLS, _STEPS, _BLUR, _DARKNESS, _FOCUS = 28, 16, 0.025, 0.1, 0.5
_ROWS, _COLUMNS = 14, 4


def layout(pixels: keras.KerasTensor) -> keras.KerasTensor:
    """The chromaticity in each cell of a grid. Its rows are fine, since packs have bands."""
    cell = max(pixels.shape[1] // _ROWS, 1), max(pixels.shape[2] // _COLUMNS, 1)
    return layers.Flatten()(_chromaticity(layers.AveragePooling2D(cell)(pixels)))


def histogram(pixels: keras.KerasTensor) -> keras.KerasTensor:
    """The square roots of a soft histogram of chromaticity, in which the middle counts most."""
    cells = layers.AveragePooling2D(max(pixels.shape[1] // _CELLS, 1))(pixels)
    side = cells.shape[1]
    shares = _chromaticity(layers.Reshape((side * side, 3))(cells))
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


def _chromaticity(cells: keras.KerasTensor) -> keras.KerasTensor:
    """Each channel's share of the light, which changes little with exposure."""
    return cells / (ops.sum(cells, axis=-1, keepdims=True) + _DARKNESS)


def _fixed(x: keras.KerasTensor, kernel: np.ndarray, bias: np.ndarray) -> keras.KerasTensor:
    layer = layers.Dense(len(bias), trainable=False)
    y = layer(x)
    layer.set_weights([kernel, bias])
    return y
