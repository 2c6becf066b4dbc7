"""A photo's patches in a form small enough to keep: 128 signs each."""

import keras
import numpy as np
from keras import layers, ops

_BITS = 128


def sketch(tokens: keras.KerasTensor) -> keras.KerasTensor:
    """From `[photos, patches, width]` to `[photos, patches, bits]`, of which only signs matter.

    The share of equal signs between two patches tells the angle between them. What all patches of
    a photo share is taken away first, since the backbone's features say that already, and since
    it is where a studio differs most from a shop. Nothing here is fitted to any photos.
    """
    width = tokens.shape[-1]
    standard = layers.LayerNormalization(center=False, scale=False)(tokens)
    projection = layers.Dense(_BITS, use_bias=False, trainable=False)
    projected = projection(standard)
    # RandomState's numbers are the same in every NumPy release.
    square = np.linalg.qr(np.random.RandomState(0).normal(size=(max(width, _BITS), _BITS)))[0]
    projection.set_weights([square[:width]])
    return projected - ops.mean(projected, axis=1, keepdims=True)
