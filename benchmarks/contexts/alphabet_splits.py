"""Splits of Omniglot by alphabet, as it is or with a nuisance planted in each alphabet."""

import colorsys

import numpy as np

import ca_keras as ca
from benchmarks.contexts.gains import PLANTED
from pipelines import alphabets

_LEVELS = 10


def draw(
    omniglot: ca.Examples, setting: str, seed: int, tuning: bool, shuffled: bool
) -> ca.Examples:
    """One split. `setting` is a planted nuisance, or a number of alphabets as in the paper."""
    is_planted = setting in PLANTED
    trained, tested = _LEVELS if is_planted else int(setting) - 1, 3 if tuning or is_planted else 1
    parts = alphabets.parts(omniglot, trained, tested, seed, tuning=tuning)
    rows, rng = np.flatnonzero(parts != ""), np.random.default_rng([2, seed])
    pixels, contexts, parts = omniglot.store[rows], omniglot.contexts[0].codes[rows], parts[rows]
    in_training = parts == "train"
    if is_planted:
        levels = rng.integers(_LEVELS, size=len(rows))
        levels[in_training] = np.unique(contexts[in_training], return_inverse=True)[1]
        pixels, contexts = _plant(setting, pixels / 255, levels), levels
    if shuffled:
        contexts[in_training] = rng.permutation(contexts[in_training])
    return ca.Examples.from_arrays(pixels, omniglot.labels[rows], contexts=contexts, parts=parts)


def _plant(kind: str, pages: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Black on white `[images, side, side, 1]` in [0, 1], as `uint8` with one of ten nuisances."""
    shares = np.arange(_LEVELS) / _LEVELS
    if kind == "tint":
        papers = np.array([colorsys.hsv_to_rgb(hue, 0.6, 1) for hue in shares])
        pages = pages * papers[levels, None, None]
    elif kind == "texture":
        tiles = np.random.default_rng(2).uniform(0.5, 1, (_LEVELS, 4, 4, 1))
        pages = pages * np.tile(tiles, (1, 7, 7, 1))[levels]
    elif kind == "slant":
        pages = _slanted(pages, np.linspace(-0.7, 0.7, _LEVELS)[levels])
    elif kind == "stripes":  # Their direction shows the context. They move, so their mean is flat.
        angles, places = np.pi * shares[levels, None, None, None], np.arange(pages.shape[1])
        along = np.cos(angles) * places[:, None, None] + np.sin(angles) * places[:, None]
        phases = np.random.default_rng(2).uniform(0, 2 * np.pi, angles.shape)
        pages = pages * (0.75 + 0.25 * np.sin(2 * np.pi * along / 5 + phases))
    else:
        for step in range(3):  # Each step widens strokes by up to one pixel.
            wider = np.minimum(pages, np.roll(pages, (-1) ** step, axis=1))
            wider = np.minimum(wider, np.roll(wider, (-1) ** step, axis=2))
            amount = np.clip(3 * shares[levels] - step, 0, 1)[:, None, None, None]
            pages = pages + amount * (wider - pages)
    return np.round(255 * pages).astype(np.uint8)


def _slanted(pages: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Moves each line of pixels sideways, in proportion to its distance from the middle."""
    places = np.arange(pages.shape[1])
    sources = places + slopes[:, None, None] * (places[:, None] - places.mean())
    columns = np.clip(np.round(sources), 0, places[-1]).astype(int)
    return np.take_along_axis(pages, columns[..., None], axis=2)
