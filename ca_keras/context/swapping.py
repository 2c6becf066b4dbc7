"""Makes an example look as if it came from another context."""

from collections.abc import Sequence

import numpy as np

from ca_keras.data.contexts import group_rows
from ca_keras.data.examples import Examples

# A channel that hardly varies in one context is mostly noise, which a larger gain would blow up.
_LARGEST_GAIN = 4


def contexts_with_a_look(examples: Examples, ways: int) -> list[np.ndarray]:
    """The rows of each context that takes part in swaps. Empty unless two do.

    The mean of a context with fewer than `ways` classes would show the class.
    """
    context = examples.main_context
    if context is None:
        return []
    codes = context.codes
    known = (rows for rows in group_rows(codes) if codes[rows[0]] >= 0)
    varied = [rows for rows in known if len(set(examples.labels[rows])) >= ways]
    return varied if len(varied) > 1 else []


class Looks:
    """Each context's mean input, and each channel's spread around that mean.

    The mean holds a lamp's colour or a fixed background, and the spread a camera's gain.

    Args:
        examples: Decoded examples.
        groups: The rows of each context. Other rows are never changed.
    """

    def __init__(self, examples: Examples, groups: Sequence[np.ndarray]) -> None:
        shape = examples.input_shape
        places = tuple(range(len(shape) - 1))
        self._context_of_row = np.full(len(examples), -1)
        self._means = np.zeros((len(groups), *shape), np.float32)
        self._spreads = np.zeros((len(groups), *[1] * len(places), shape[-1]), np.float32)
        for number, rows in enumerate(groups):
            self._context_of_row[rows] = number
            # One input at a time, since a context may be larger than memory.
            mean = sum(examples.inputs(row) / np.float64(len(rows)) for row in rows)
            squares = sum(np.mean((examples.inputs(row) - mean) ** 2, places) for row in rows)
            self._means[number], self._spreads[number] = mean, np.sqrt(squares / len(rows)) + 1e-9

    def swap(self, inputs: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Gives each of these rows' inputs the look of a random context, in place."""
        known = self._context_of_row[rows] >= 0
        old = self._context_of_row[rows][known]
        new = rng.integers(len(self._means), size=len(old))
        gain = np.clip(self._spreads[new] / self._spreads[old], 1 / _LARGEST_GAIN, _LARGEST_GAIN)
        inputs[known] = (inputs[known] - self._means[old]) * gain + self._means[new]
        return inputs
