"""From a whole photo's file to its items: the finder's boxes, each with the recogniser's answer."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from ca_keras.data import decoding
from ca_keras.data.decoding import Shape
from ca_keras.recognition import overlap
from ca_keras.recognition.finder import LEAST_LOGIT, Finder

MOST_ITEMS = 200
Answer = dict[str, tf.Tensor]
_CROPS_AT_ONCE = 16
_INSIDE, _COST_OF_NESTING, _COST_OF_CLUTTER = 0.8, 0.6, 3.0


class Scene(NamedTuple):
    """One photo.

    Attributes:
        items: Arrays with a row for each item, the most prominent first: the recogniser's, with
            `boxes` in pixels of the upright photo, and `box_scores`, the chance of being a product.
        size: Its width and height.
        truncated: Whether the finder had more boxes than `MOST_ITEMS`.
        valid: Whether it could be read.
    """

    items: Answer
    size: tf.Tensor
    truncated: tf.Tensor
    valid: tf.Tensor


def reader(
    finder: Finder, answer: Callable[[tf.Tensor], Answer], shape: Shape
) -> Callable[[tf.Tensor], Scene]:
    """A graph for one file. The `familiarity` in each crop's `answer` moves its box's logit."""
    traced = tf.function(answer, input_signature=[tf.TensorSpec([None, *shape])], autograph=False)

    def read(file: tf.Tensor) -> Scene:
        pixels, valid = decoding.each_row(
            lambda data: decoding.decode_image(data, finder.shape), [file]
        )
        nothing = tf.zeros([0, 4]), tf.zeros([0])
        boxes, logits = tf.cond(
            valid[0], lambda: finder(pixels[0], MOST_ITEMS + 1), lambda: nothing
        )
        crops, edges, size, is_whole = _crops(file, boxes[:MOST_ITEMS], shape)
        count, found = tf.shape(edges)[0], _in_batches(traced, crops)
        familiarity = found.pop("familiarity")[:count]
        own = logits[:count] + familiarity
        own -= _COST_OF_NESTING * tf.cast(_is_outdone(edges, own), tf.float32)
        chances, salience = tf.sigmoid(own), _salience(boxes[:count], familiarity)
        prominence = tf.where(own > LEAST_LOGIT, chances * salience, -1)
        rows = tf.math.top_k(prominence, tf.reduce_sum(tf.cast(prominence >= 0, tf.int32))).indices
        found |= {"boxes": edges, "box_scores": chances}
        items = {name: tf.gather(values, rows) for name, values in found.items()}
        return Scene(items, size, tf.size(logits) > MOST_ITEMS, valid[0] & is_whole)

    return tf.function(read, input_signature=[tf.TensorSpec([], tf.string)], autograph=False)


def _crops(file: tf.Tensor, boxes: tf.Tensor, shape: Shape) -> tuple[tf.Tensor, ...]:
    """The crops, their edges, the photo's size, and whether it can be read at full resolution."""

    def filled(rows: tf.Tensor, count: int) -> tf.Tensor:
        gaps = [[0, count - tf.shape(rows)[0]], *[[0, 0]] * (rows.shape.rank - 1)]
        return tf.ensure_shape(tf.pad(rows, gaps), [count, *rows.shape[1:]])

    def cut(data: tf.Tensor) -> tuple[tf.Tensor, ...]:
        crops, edges = decoding.decode_boxes(data, boxes, shape)
        return filled(crops, MOST_ITEMS), filled(edges[:-1], MOST_ITEMS), edges[-1, 2:]

    (crops, edges, size), valid = decoding.each_row(cut, [file])
    count = tf.shape(boxes)[0] * tf.cast(valid[0], tf.int32)
    # Some backbones fail on an empty batch, so there is always one crop.
    crops, edges = crops[0, : tf.maximum(count, 1)], tf.cast(edges[0, :count], tf.float32)
    return crops, edges, tf.cast(size[0], tf.float32), valid[0]


def _in_batches(answer: tf.types.experimental.PolymorphicFunction, crops: tf.Tensor) -> Answer:
    """So that memory does not grow with the items."""
    count = (tf.shape(crops)[0] - 1) // _CROPS_AT_ONCE + 1
    arrays = {
        name: tf.TensorArray(
            own.dtype, count, element_shape=[None, *own.shape[1:]], infer_shape=False
        )
        for name, own in answer.get_concrete_function().structured_outputs.items()
    }

    def one(index: tf.Tensor, arrays: dict[str, tf.TensorArray]) -> tuple:
        some = crops[index * _CROPS_AT_ONCE : (index + 1) * _CROPS_AT_ONCE]
        found = answer(tf.cast(some, tf.float32) / 255)
        return index + 1, {name: own.write(index, found[name]) for name, own in arrays.items()}

    _, arrays = tf.while_loop(
        lambda index, _: index < count, one, (0, arrays), parallel_iterations=1
    )
    return {name: own.concat() for name, own in arrays.items()}


def _is_outdone(boxes: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Whether a likelier box lies in it or around it, so that it holds several or a half."""
    areas = overlap.areas(boxes)
    is_nested = overlap.shared(boxes, boxes) > _INSIDE * tf.minimum(areas[:, None], areas)
    return tf.reduce_any(is_nested & (logits > logits[:, None]), axis=1)


def _salience(boxes: tf.Tensor, familiarity: tf.Tensor) -> tf.Tensor:
    """Larger for large boxes and for those near the middle, unless they are like no product."""
    off_centre = tf.reduce_sum(((boxes[:, :2] + boxes[:, 2:]) / 2 - 0.5) ** 2, axis=1)
    trust = tf.exp(_COST_OF_CLUTTER * tf.minimum(familiarity, 0))
    return tf.sqrt(tf.nn.relu(overlap.areas(boxes))) * (1 - off_centre) * trust
