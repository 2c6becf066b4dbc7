"""How boxes overlap. A box is a row of its left, top, right and bottom edges."""

import numpy as np
import tensorflow as tf

SAME = 0.5
"""The `iou` from which a found box counts as a true one."""


def areas(boxes: np.ndarray | tf.Tensor) -> tf.Tensor:
    """`[boxes]`."""
    return tf.reduce_prod(boxes[:, 2:] - boxes[:, :2], axis=1)


def shared(first: np.ndarray | tf.Tensor, second: np.ndarray | tf.Tensor) -> tf.Tensor:
    """`[first, second]`, the area that each pair has in common."""
    sides = tf.minimum(first[:, None, 2:], second[:, 2:]) - tf.maximum(
        first[:, None, :2], second[:, :2]
    )
    return tf.reduce_prod(tf.nn.relu(sides), axis=2)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`[first, second]`, each pair's intersection over its union."""
    first, second = (np.reshape(own, (-1, 4)).astype(float) for own in (first, second))
    both = shared(first, second)
    return (both / (areas(first)[:, None] + areas(second) - both + 1e-12)).numpy()


def matched(found: np.ndarray, scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each found box, the row of its true one, or -1. The surest choose first.

    A true box of NaN stands for a photo of one product, which is then the first that was found.
    """
    if np.isnan(truth).all():
        return np.where(np.arange(len(scores)) == 0, 0, -1)
    truth = np.nan_to_num(truth)
    overlaps, rows = iou(found, truth), np.full(len(scores), -1)
    for row in np.argsort(-np.asarray(scores), kind="stable") if overlaps.size else ():
        if overlaps[row].max() >= SAME:
            rows[row] = overlaps[row].argmax()
            overlaps[:, rows[row]] = 0
    return rows


def average_precision(scores: np.ndarray, is_true: np.ndarray, true_boxes: int) -> float:
    """The area under the curve of precision against recall, as Pascal VOC has it since 2010."""
    hits = np.asarray(is_true)[np.argsort(-np.asarray(scores), kind="stable")]
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1] @ hits / max(true_boxes, 1))
