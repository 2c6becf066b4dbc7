"""A backbone's parts: the networks that it joins, each of which may have further outputs.

To its callers a backbone is a model with one output. A catalogue looks inside, to weigh each
part for itself and to read those outputs: a sketch of the patches, and vectors of other kinds.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from ca_keras.errors import InputError, some

_JOINED, _PART, _PATCHES = "joined_parts", "part_", "patches"
FEATURES, SURFACE, TUNED, TOKENS = KINDS = "features", "surface", "tuned", "tail_input"
"""What `describe` lays side by side, in this order. All but the first are names of outputs.

The surface is what a network's first blocks see: print, colour and texture. The tuned vector is
what the Matching Network's f and g give, and the tokens are what they read.
"""


def join(networks: Sequence[keras.Model]) -> keras.Model:
    """One backbone from models of pixels whose first output is their features."""
    networks = [part for network in networks for part in parts_of(network)]
    if len(networks) == 1 and len(networks[0].outputs) == 1:
        return networks[0]
    shapes = dict.fromkeys(network.input_shape[1:] for network in networks)
    if len(shapes) > 1:
        raise InputError(
            f"Joined backbones must take the same images, but these take {some(shapes)}. "
            "Set --image_size to that of the .keras file."
        )
    pixels, features = keras.Input(*shapes), []
    for index, network in enumerate(networks):
        if len(network.outputs) == 1:  # At length one, so that no part drowns another.
            own = keras.Input(*shapes)
            network = keras.Model(own, layers.UnitNormalization()(network(own)))
        network.name = f"{_PART}{index}"
        features.append(tf.nest.flatten(network(pixels))[0])
    return keras.Model(pixels, layers.Concatenate(name=_JOINED)(features), name="backbone")


def parts_of(backbone: keras.Model) -> list[keras.Model]:
    """The networks that were joined, or the backbone itself."""
    if [layer.name for layer in backbone.layers[-1:]] != [_JOINED]:
        return [backbone]
    count = sum(layer.name.startswith(_PART) for layer in backbone.layers)
    return [backbone.get_layer(f"{_PART}{index}") for index in range(count)]


def as_output(kind: str, values: keras.KerasTensor) -> keras.KerasTensor:
    """Marks an output of a part as one of the `KINDS`."""
    return layers.Identity(name=kind)(values)


def widths_of(backbone: keras.Model, *kinds: str) -> list[int]:
    """The width of each vector of these kinds that `describe` gives. By default of all kinds."""
    return [width for kind, _, width in _vectors(backbone) if kind in (kinds or KINDS)]


def columns_of(backbone: keras.Model) -> list[np.ndarray]:
    """For each part, where its own description lies in that of the backbone."""
    _, owners, widths = zip(*_vectors(backbone), strict=True)
    return [np.flatnonzero(np.repeat(owners, widths) == own) for own in sorted(set(owners))]


def patch_part(backbone: keras.Model) -> keras.Model | None:
    """The last part that describes patches. A catalogue keeps only this one's."""
    return next((p for p in reversed(parts_of(backbone)) if _PATCHES in _named(p, p.outputs)), None)


def describe(backbone: keras.Model, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`float32 [photos, features]` and `bool [photos, patches, bits]`, with 0 patches for none."""
    found = [_named(part, part(pixels, training=False)) for part in parts_of(backbone)]
    vectors = [
        tf.reshape(tf.cast(found[index][kind], tf.float32), [-1, width])
        for kind, index, width in _vectors(backbone)
    ]
    sketches = [own[_PATCHES] > 0 for own in found if _PATCHES in own]
    return tf.concat(vectors, 1), [tf.zeros([tf.shape(pixels)[0], 0, 0], tf.bool), *sketches][-1]


def describe_in_halves(backbone: keras.Model, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`describe`, as a graph that runs two halves of the photos at once.

    Each half then has work for the cores that wait between the other's operations.
    """
    count = tf.shape(pixels)[0]
    half = (count + 1) // 2

    def one(index: tf.Tensor, *arrays: tf.TensorArray) -> list[Any]:
        found = describe(backbone, pixels[index * half : (index + 1) * half])
        return [index + 1, *(a.write(index, x) for a, x in zip(arrays, found, strict=True))]

    halves = tf.clip_by_value(count, 1, 2)
    sketched = patch_part(backbone)
    shapes = (
        (None, sum(widths_of(backbone))),
        sketched.output_shape[1] if sketched else (None, 0, 0),
    )
    arrays = (
        tf.TensorArray(dtype, halves, element_shape=shape, infer_shape=False)
        for dtype, shape in zip((tf.float32, tf.bool), shapes, strict=True)
    )
    _, features, bits = tf.while_loop(lambda index, *_: index < halves, one, [0, *arrays])
    return features.concat(), bits.concat()


def _named(part: keras.Model, outputs: Any) -> dict[str, Any]:
    """A part's outputs by their kinds. One without such a name is the second, the patches."""
    first, *others = tf.nest.flatten(outputs)
    names = (name if name in KINDS else _PATCHES for name in others and part.output_names[1:])
    return {FEATURES: first, **dict(zip(names, others, strict=True))}


def _vectors(backbone: keras.Model) -> list[tuple[str, int, int]]:
    """The kind, the part and the width of each vector in a description."""
    named = [_named(part, part.outputs) for part in parts_of(backbone)]
    return [
        (kind, index, math.prod(own[kind].shape[1:]))
        for kind in KINDS
        for index, own in enumerate(named)
        if kind in own
    ]
