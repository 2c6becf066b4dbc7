"""The finder: from a whole photo to the boxes that may hold one product each."""

from collections.abc import Mapping
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ca_keras.data import decoding
from ca_keras.recognition import overlap

# Four tiles lie in the corners, each with this share of the photo's sides.
_TILE, _CORNERS = 0.6, ((0.0, 0.0), (0.4, 0.0), (0.0, 0.4), (0.4, 0.4))
_AT_AN_EDGE, _SUPPRESSED, _SMALL_SIDE = 0.01, 0.4, 0.125
_BEHIND_THE_BEST, _HOPELESS = 1.0, -3.0
LEAST_LOGIT = -0.75
"""From this a box counts as a product's."""
STARTING = {
    name: np.array(own, "f4") for name, own in (("prompts", 1), ("bias", 1), ("tile", -0.7))
}
"""The weights of a finder that has been fitted to nothing."""


class Proposals(NamedTuple):
    """What the network sees in one photo.

    Attributes:
        boxes: `[boxes, 4]`, as shares of the photo.
        prompts: `[boxes]`, how much each looks like a thing that is sold, as a logit.
        features: `[boxes, features]`.
        in_tile: `[boxes]`, 1 for those that come from a tile.
    """

    boxes: tf.Tensor
    prompts: tf.Tensor
    features: tf.Tensor
    in_tile: tf.Tensor


class Finder:
    """A network that proposes boxes, and a logistic regression that scores them.

    Args:
        network: From pixels to `[photos, boxes, ...]` boxes, logits and features.
        weights: As `STARTING`, and any for the `features`.

    Attributes:
        shape: What a photo is decoded to, so that a tile has the network's size.
    """

    def __init__(self, network: keras.Model, weights: Mapping[str, np.ndarray] = STARTING) -> None:
        self.network, self._weights, self._side = network, weights, network.input_shape[1]
        self.shape = (round(self._side / _TILE), round(self._side / _TILE), 3)
        spec = tf.TensorSpec([1, *network.input_shape[1:]])
        self._run = tf.function(lambda x: network(x), input_signature=[spec], autograph=False)

    def __call__(self, pixels: tf.Tensor, most: int) -> tuple[tf.Tensor, tf.Tensor]:
        """The boxes and logits in `uint8` pixels, surest first. Small boxes ask for tiles."""
        whole = self.of_whole(pixels)
        found = self._kept(whole, most)
        is_small = overlap.areas(found[0]) < _SMALL_SIDE**2
        are_small = 2 * tf.reduce_sum(tf.cast(is_small, tf.int32)) > tf.size(is_small)
        return tf.cond(
            are_small, lambda: self._kept(self.with_tiles(whole, pixels), most), lambda: found
        )

    def of_whole(self, pixels: tf.Tensor) -> Proposals:
        """One pass over the photo."""
        seen = tf.clip_by_value(decoding.resize(pixels, [self._side] * 2) / 255, 0, 1)
        boxes, prompts, features = (own[0] for own in self._run(seen[None]))
        return Proposals(tf.clip_by_value(boxes, 0, 1), prompts, features, 0 * prompts)

    def with_tiles(self, whole: Proposals, pixels: tf.Tensor) -> Proposals:
        """Adds a pass over each tile, without the boxes that its inner edges cut."""

        @tf.autograph.experimental.do_not_convert
        def of_tile(corner: tf.Tensor) -> tuple[tf.Tensor, ...]:
            left, top = tf.unstack(tf.cast(corner > 0, tf.int32) * (self.shape[0] - self._side))
            seen = tf.slice(pixels, [top, left, 0], [self._side, self._side, 3])
            boxes, *rest = (own[0] for own in self._run(tf.cast(seen, tf.float32)[None] / 255))
            is_cut = tf.where(
                corner > 0, boxes[:, :2] < _AT_AN_EDGE, boxes[:, 2:] > 1 - _AT_AN_EDGE
            )
            boxes = tf.clip_by_value(boxes, 0, 1) * _TILE + tf.tile(corner, [2])
            return boxes, *rest, ~tf.reduce_any(is_cut, axis=1)

        types = tf.float32, tf.float32, tf.float32, tf.bool
        *tiles, is_whole = tf.map_fn(
            of_tile, tf.constant(_CORNERS), fn_output_signature=types, parallel_iterations=1
        )
        tiles = [tf.boolean_mask(own, is_whole) for own in tiles]
        pairs = zip(whole, [*tiles, tf.ones_like(tiles[1])], strict=True)
        return Proposals(*(tf.concat(pair, axis=0) for pair in pairs))

    def logits(self, found: Proposals) -> tf.Tensor:
        """For each box, the logit of its holding one whole product."""
        own = self._weights
        logits = own["prompts"] * found.prompts + own["tile"] * found.in_tile + own["bias"]
        return (
            logits + tf.linalg.matvec(found.features, own["features"])
            if "features" in own
            else logits
        )

    def _kept(self, found: Proposals, most: int) -> tuple[tf.Tensor, tf.Tensor]:
        logits = self.logits(found)
        # The best few go on even if they are doubtful, since the recogniser may know them.
        least = tf.clip_by_value(tf.reduce_max(logits) - _BEHIND_THE_BEST, _HOPELESS, LEAST_LOGIT)
        rows = tf.image.non_max_suppression(found.boxes, logits, most, _SUPPRESSED, least)
        return tf.gather(found.boxes, rows), tf.gather(logits, rows)


def needs_tiles(boxes: np.ndarray) -> bool:
    """Whether these true boxes, as shares of their photo, are small enough for tiles to be run."""
    return bool(np.median(overlap.areas(boxes)) < (1.25 * _SMALL_SIDE) ** 2)
