"""The signature for TFX's Evaluator, whose metrics take a score's column for its class."""

from collections.abc import Sequence

import tensorflow as tf

from ca_keras.recognition import tables
from ca_keras.serving.outputs import Lookup, Outputs

SIGNATURE = "all_classes"


def in_fixed_order(names: Sequence[str]) -> list[str]:
    """The model's own order, unless the classes are numbered from 0.

    Evaluator looks a label up by its name, but takes an integer label for the column itself.
    """
    numbers = [str(number) for number in range(len(names))]
    return numbers if set(names) == set(numbers) else list(names)


class Columns:
    """One column for each class.

    Attributes:
        tables: All that it holds.
    """

    def __init__(self, names: Sequence[str]) -> None:
        classes = in_fixed_order(names)
        self._classes, self._lookup = tables.texts(classes, "columns"), Lookup(classes, "column")
        self.tables = [self._classes, *self._lookup.tables]

    def spread(self, found: Outputs) -> Outputs:
        """Spreads an answer's `labels` and `scores` over the columns."""
        with tf.device("/CPU:0"):
            shape, count = tf.shape(found["labels"]), self._lookup.size()
            places = self._lookup.places(tf.reshape(found["labels"], [-1]))
            # An invalid row's empty labels land in the last column, with their scores of zero.
            columns = tf.reshape(tf.minimum(places, count - 1), shape)
            cells = columns + count * tf.range(shape[0])[:, None]
            scores = tf.math.unsorted_segment_sum(found["scores"], cells, shape[0] * count)
            return {
                "classes": tf.tile(self._classes[None], [shape[0], 1]),
                "scores": tf.reshape(scores, [shape[0], count]),
                "valid": found["valid"],
            }
