"""The range of a model's training data, by which inputs in other units are noticed."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ca_keras.data.arrays import LARGEST
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log, some

_MARGIN, _SPIKE = 4, 1000
_VALUES_AT_ONCE = 2**22


@dataclasses.dataclass(frozen=True)
class Limits:
    """Bounds on an input's *peaks*: the largest absolute value in each channel, or table column.

    Attributes:
        most: For each channel.
        least: For each channel, and then for the largest of each three neighbours, since gravity
            shows on some axis of a sensor however it is held. Zero passes, being zero in any unit.
    """

    most: list[float]
    least: list[float]

    @classmethod
    def of(cls, examples: Examples) -> Limits:
        """Limits that lie well beyond these examples of numbers."""
        peaks = np.concatenate([_peaks(inputs) for _, inputs in _batches(examples)], dtype=float)
        smallest, small, large, largest = np.quantile(peaks, [0, 0.1, 0.9, 1], axis=0)
        # A channel that is nearly always zero has shown little of its range.
        most = np.where(large > 0, _MARGIN * largest, LARGEST)[: examples.input_shape[-1]]
        # The more the smallest peaks scatter, the less they say.
        least = smallest**2 / np.maximum(small, 1 / LARGEST**2) / _MARGIN
        if (
            len(examples.input_shape) == 1
        ):  # A single number with a sign can be as near zero as it likes.
            least[: len(most)] *= np.min([x.min(0) for _, x in _batches(examples)], axis=0) >= 0
        return cls(*([float(f"{bound:.2g}") for bound in bounds] for bounds in (most, least)))

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Limits | None:
        """Those in a predictor's configuration or an export's metadata, if it has any."""
        return cls(**stored["limits"]) if stored.get("limits") else None

    @property
    def usual(self) -> np.ndarray:
        """For each channel, a peak that is within the limits."""
        return np.where(np.less(self.most, LARGEST), np.divide(self.most, _MARGIN), 1)

    def excess(self, inputs: Any) -> tf.Tensor:
        """`[inputs, bounds]`: 1 for a peak that is too large, -1 for one too small, or else 0."""
        peaks = _peaks(inputs)
        most = [*self.most, *[LARGEST] * (len(self.least) - len(self.most))]
        is_small = (peaks < self.least) & (peaks > 0)
        return tf.cast(peaks > most, tf.int32) - tf.cast(is_small, tf.int32)


def are_within(limits: Limits | None, inputs: tf.Tensor) -> tf.Tensor:
    """Whether a model with these limits, or with none, can answer each input."""
    fits = tf.reduce_all(tf.abs(inputs) <= LARGEST, axis=range(1, inputs.shape.rank))
    return fits if limits is None else fits & tf.reduce_all(limits.excess(inputs) == 0, axis=1)


def problems(limits: Limits | None, inputs: np.ndarray, columns: Sequence[str]) -> dict[int, str]:
    """For each input that is not `are_within`, the reason."""
    found = {}
    for row in np.flatnonzero(~are_within(limits, tf.constant(inputs))).tolist():
        found[row] = f"it has a value that is NaN, infinite or beyond {LARGEST:g}"
        if limits and are_within(None, tf.constant(inputs[row, None]))[0]:
            excess, count = limits.excess(inputs[row, None])[0].numpy(), len(limits.most)
            place = np.flatnonzero(excess)[0]
            first, width = (place, 1) if place < count else (place - count, 3)
            names = columns or [f"channel {index}" for index in range(count)]
            found[row] = (
                f"its values in {', '.join(names[first : first + width])} are far "
                f"{'larger' if excess[place] > 0 else 'smaller'} than any in training; "
                "check their units"
            )
    return found


def checked(examples: Examples, limits: Limits | None, skip: bool) -> Examples:
    """Refuses examples that are beyond the limits by name or, with `skip`, leaves them out."""
    found = {
        start + row: f"example {start + row} ({reason})"
        for start, inputs in (_batches(examples) if limits else ())
        for row, reason in problems(limits, inputs, examples.columns).items()
    }
    if not found:
        return examples
    said = f"{len(found)} of {len(examples)} examples do not suit the model: "
    said += some(found.values(), 3)
    if not skip or len(found) == len(examples):
        raise InputError(f"{said}. Mend them, or pass --skip_unreadable to leave them out.")
    log.warning("%s. They are left out.", said)
    return examples.take(np.setdiff1d(np.arange(len(examples)), list(found)))


def spikes(examples: Examples) -> np.ndarray:
    """The examples with a peak that dwarfs those of nine in ten."""
    peaks = np.concatenate([_peaks(inputs) for _, inputs in _batches(examples)])
    large = np.quantile(peaks, 0.9, axis=0, method="lower")
    return np.flatnonzero(((peaks > _SPIKE * large) & (large > 0)).any(axis=1))


def _batches(examples: Examples) -> Iterator[tuple[int, np.ndarray]]:
    size = max(_VALUES_AT_ONCE // int(np.prod(examples.input_shape)), 1)
    for start in range(0, len(examples), size):
        yield start, examples.inputs(slice(start, start + size))


def _peaks(inputs: Any) -> tf.Tensor:
    peaks = tf.reduce_max(tf.abs(tf.cast(inputs, tf.float32)), axis=range(1, len(inputs.shape) - 1))
    threes = tf.maximum(tf.maximum(peaks[:, :-2], peaks[:, 1:-1]), peaks[:, 2:])
    return tf.concat([peaks, threes], axis=1)
