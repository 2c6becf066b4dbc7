"""Seeded augmentation of `[classes, examples, ..., height, width, channels]` images or clips."""

from collections.abc import Collection

import numpy as np

OF_EPISODES = ("turns", "colour")
"""These need the other examples of a class or of an episode."""
_MOVES = ("shift", "mirror", "tilt", "warp", "crop")
NAMES = (*OF_EPISODES, *_MOVES, "thicken", "blur", "light", "noise")
_LARGEST_SHIFT = 0.08
_LARGEST_TILT = np.radians(30)
_LARGEST_SHEAR, _LARGEST_STRETCH = 0.4, 0.15
_CROPS, _LARGEST_BLUR, _LARGEST_LIGHT = (0.6, 0.95), 0.012, 0.4


def apply(names: Collection[str], inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Augments in place. A turn is shared by a class; the rest differ by example, not by frame."""
    if "turns" in names:
        for group, turns in zip(inputs, rng.integers(4, size=len(inputs)), strict=True):
            group[:] = np.rot90(group, turns, axes=(-3, -2))
    if "colour" in names:
        _recolour(inputs, rng)
    if set(_MOVES) & set(names):
        for group in inputs:
            for example in group:
                example[:] = _move(example, names, rng)
    if "thicken" in names:
        _thicken(inputs, rng)
    if "blur" in names:
        _blur(inputs, rng)
    if "light" in names:
        _relight(inputs, rng)
    if "noise" in names:
        spread = inputs.std(tuple(range(2, inputs.ndim)), keepdims=True)
        inputs += rng.random(spread.shape) * spread * rng.standard_normal(inputs.shape, np.float32)
    return inputs


def _thicken(inputs: np.ndarray, rng: np.random.Generator) -> None:
    """Spreads each example's dark parts, or its light ones, by up to a pixel."""
    amount = rng.uniform(-1, 1, (*inputs.shape[:2], *[1] * (inputs.ndim - 2)))
    signed = np.sign(amount, dtype=np.float32) * inputs
    spread = signed.copy()
    for axis in (-3, -2):
        lines = np.moveaxis(spread, axis, 0)
        lines[1:] = np.maximum(lines[1:], lines[:-1])
        lines[:-1] = np.maximum(lines[:-1], lines[1:])
    inputs += amount * (spread - signed)


def _blur(inputs: np.ndarray, rng: np.random.Generator) -> None:
    from scipy import ndimage  # Only now, since it is slow to import.

    for example in (example for group in inputs for example in group):
        width = rng.uniform(0, _LARGEST_BLUR) * min(example.shape[-3:-1])
        example[:] = ndimage.gaussian_filter(example, width, axes=(-3, -2))


def _relight(inputs: np.ndarray, rng: np.random.Generator) -> None:
    """Changes each example's brightness, contrast and saturation."""
    places, shape = tuple(range(2, inputs.ndim)), (*inputs.shape[:2], *[1] * (inputs.ndim - 2))
    for axes in (None, places, -1):
        centre = inputs.mean(axes, keepdims=True) if axes else 0
        inputs += rng.uniform(-_LARGEST_LIGHT, _LARGEST_LIGHT, shape) * (inputs - centre)


def _recolour(inputs: np.ndarray, rng: np.random.Generator) -> None:
    """Gives each example the channel means and spreads of a random one among them."""
    places = tuple(range(2, inputs.ndim - 1))
    mean, spread = inputs.mean(places, keepdims=True), inputs.std(places, keepdims=True)
    donors = tuple(rng.integers(size, size=inputs.shape[:2]) for size in inputs.shape[:2])
    inputs[:] = (inputs - mean) * (spread[donors] / (spread + 1e-3)) + mean[donors]


def _move(image: np.ndarray, names: Collection[str], rng: np.random.Generator) -> np.ndarray:
    """Resamples at the nearest pixel, repeating the border."""
    height, width = image.shape[-3:-1]
    mirror, tilt, down, across = rng.uniform(-1, 1, 4)
    y, x = np.arange(height)[:, None] - (height - 1) / 2, np.arange(width) - (width - 1) / 2
    if "mirror" in names and mirror > 0:
        x = -x
    if "tilt" in names:
        cos, sin = np.cos(tilt * _LARGEST_TILT), np.sin(tilt * _LARGEST_TILT)
        y, x = cos * y - sin * x, sin * y + cos * x
    if "warp" in names:
        slant, lean = rng.uniform(-_LARGEST_SHEAR, _LARGEST_SHEAR, 2)
        tall, wide = 1 + rng.uniform(-_LARGEST_STRETCH, _LARGEST_STRETCH, 2)
        y, x = tall * y + lean * x, wide * x + slant * y
    if "crop" in names:
        tall, wide = rng.uniform(*_CROPS, 2)
        low, left = rng.uniform(-0.5, 0.5, 2) * [(1 - tall) * height, (1 - wide) * width]
        y, x = tall * y + low, wide * x + left
    if "shift" in names:
        y, x = y + down * _LARGEST_SHIFT * height, x + across * _LARGEST_SHIFT * width
    rows = np.clip(y + height / 2, 0, height - 1).astype(np.intp)
    columns = np.clip(x + width / 2, 0, width - 1).astype(np.intp)
    pixels = image.reshape(*image.shape[:-3], height * width, -1)
    return pixels.take(rows * width + columns, axis=-2)
