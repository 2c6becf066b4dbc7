"""The signature for TFX's Evaluator, whose metrics take a score's column for its class."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from ca_keras.serving.outputs import Outputs, hashed

SIGNATURE = "all_classes"


def in_fixed_order(names: Sequence[str]) -> list[str]:
    """The model's own order, unless the classes are numbered from 0.

    Evaluator looks a label up by its name, but takes an integer label for the column itself.
    """
    numbers = [str(number) for number in range(len(names))]
    return numbers if set(names) == set(numbers) else list(names)


def all_classes(
    names: Sequence[str], ranked: Callable[[tf.Tensor], Outputs]
) -> Callable[[tf.Tensor], Outputs]:
    """Spreads the `labels` and `scores` that `ranked` gives over one column for each class."""
    classes = in_fixed_order(names)
    # An export may hold no lookup table, so a label's column is found through its hash.
    hashes = hashed(tf.constant(classes)).numpy()
    order = hashes.argsort()

    def spread(examples: tf.Tensor) -> Outputs:
        found = ranked(examples)
        with tf.device("/CPU:0"):
            size = tf.shape(found["labels"], tf.int64)
            places = tf.searchsorted(hashes[order], tf.reshape(hashed(found["labels"]), [-1]))
            # An invalid row's empty labels land anywhere, with their scores of zero.
            columns = tf.reshape(tf.gather(order, tf.minimum(places, len(classes) - 1)), size)
            cells = columns + len(classes) * tf.range(size[0])[:, None]
            scores = tf.math.unsorted_segment_sum(found["scores"], cells, size[0] * len(classes))
            return {
                "classes": tf.tile([classes], [tf.shape(examples)[0], 1]),
                "scores": tf.reshape(scores, [-1, len(classes)]),
                "valid": found["valid"],
            }

    return spread
