"""Telling line drawings from other pictures, since other settings suit them."""

import numpy as np

from ca_keras.data import images
from ca_keras.data.examples import Examples

_SAMPLE, _SIDE, _MOST_OTHERS = 24, 56, 0.15
# Of 255: how far a pixel is from grey, and how far ink is from the paper.
_COLOUR, _INK = 12, 40
_MOST_INK, _MOST_SOLID, _THICKEST = 0.3, 0.25, 7


def are_line_drawings(examples: Examples) -> bool:
    """Whether nearly all of some image files show thin grey lines on a plain ground."""
    if not examples.is_encoded:
        return False
    rows = examples.rows[:: max(len(examples) // _SAMPLE, 1)]
    decoded = images.decode_each(examples.store[rows], (_SIDE, _SIDE, 3))
    found = [_is_line_drawing(own) for own in decoded if isinstance(own, np.ndarray)]
    return bool(found) and bool(np.mean(found) >= 1 - _MOST_OTHERS)


def _is_line_drawing(pixels: np.ndarray) -> bool:
    grey = pixels.mean(axis=2)
    is_ink = np.abs(grey - np.median(grey)) > _INK
    windows = np.lib.stride_tricks.sliding_window_view(is_ink, (_THICKEST, _THICKEST))
    is_thin = windows.all(axis=(2, 3)).sum() < _MOST_SOLID * is_ink.sum()
    is_plain = np.mean(np.abs(grey - np.median(grey)) < _COLOUR) > 1 - _MOST_INK
    return is_plain and is_thin and np.quantile(np.ptp(pixels, axis=2), 0.99) < _COLOUR
