"""Comparing photos only in the directions in which the catalogue's products differ.

A stranger that resembles an enrolled product, such as another variety of apple, differs from it in
those directions. A photo of that product from another shelf differs mostly in others.
"""

import numpy as np
import tensorflow as tf

from ca_keras.recognition import tables
from ca_keras.recognition.gallery import Gallery, blocks, unit


class Span:
    """For each joined backbone, the space of the products' means. Many products fill all of it."""

    def __init__(self, mapped: Gallery) -> None:
        self._widths, products = list(mapped.widths), len(mapped.counts)
        self._bases: dict[int, tf.Variable] = {}
        self._own_directions: dict[int, np.ndarray] = {}
        if not 0 < products < max(self._widths):
            return
        means = mapped.means()
        for index, block in enumerate(blocks(mapped.widths)):
            if products < self._widths[index]:
                left, sizes, right = np.linalg.svd(means[:, block], full_matrices=False)
                is_real = sizes > 1e-3 * sizes[0]
                self._bases[index] = tables.table(right.T * is_real, f"span_{index}", free=1)
                directions = unit(left * is_real / sizes.clip(1e-12))
                # The last row stands for all products without a photo.
                self._own_directions[index] = np.pad(directions, [(0, 1), (0, 0)])

    def cosines(self, queries: tf.Tensor, means: tf.Tensor, hidden: np.ndarray | None) -> tf.Tensor:
        """`[photos, candidates]`, the mean over backbones, without each photo's `hidden` product.

        Args:
            queries: `[photos, features]`.
            means: `[photos, candidates, features]`.
            hidden: `int [photos]`.
        """
        found, vectors = [], tf.concat([queries[:, None], means], axis=1)
        for index, part in enumerate(tf.split(vectors, self._widths, axis=2)):
            if index in self._bases:
                part = tf.einsum("bkd,dr->bkr", part, self._bases[index])
                if hidden is not None:
                    own = self._own_directions[index].take(hidden, axis=0, mode="clip")[:, None]
                    part -= own * tf.reduce_sum(own * part, axis=2, keepdims=True)
            part = tf.math.l2_normalize(part, axis=2)
            found.append(tf.reduce_sum(part[:, :1] * part[:, 1:], axis=2))
        return sum(found) / len(found)
