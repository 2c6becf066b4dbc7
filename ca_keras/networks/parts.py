"""A backbone's parts: the networks that it joins, each of which may also describe patches.

To its callers a backbone is a model with one output. A catalogue looks inside, to weigh each
part for itself and to read the patches.
"""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from ca_keras.errors import InputError, some

_JOINED, _PART = "joined_parts", "part_"


def join(networks: Sequence[keras.Model]) -> keras.Model:
    """One backbone from models of pixels that give features, or `[features, patches]`."""
    networks = [part for network in networks for part in parts_of(network)]
    if len(networks) == 1 and not _has_patches(networks[0]):
        return networks[0]
    shapes = dict.fromkeys(network.input_shape[1:] for network in networks)
    if len(shapes) > 1:
        raise InputError(
            f"Joined backbones must take the same images, but these take {some(shapes)}. "
            "Set --image_size to that of the .keras file."
        )
    pixels, features = keras.Input(*shapes), []
    for index, network in enumerate(networks):
        if not _has_patches(network):  # At length one, so that no part drowns another.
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


def widths_of(backbone: keras.Model) -> list[int]:
    """How many of the features each part gives."""
    return [part.outputs[0].shape[-1] for part in parts_of(backbone)]


def patch_part(backbone: keras.Model) -> keras.Model | None:
    """The last part that describes patches. A catalogue keeps only this one's."""
    return next(filter(_has_patches, reversed(parts_of(backbone))), None)


def describe(backbone: keras.Model, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`float32 [photos, features]` and `bool [photos, patches, bits]`, with 0 patches for none."""
    features, bits = [], tf.zeros([tf.shape(pixels)[0], 0, 0], tf.bool)
    for part in parts_of(backbone):
        vector, *sketch = tf.nest.flatten(part(pixels, training=False))
        features.append(tf.cast(vector, tf.float32))
        bits = sketch[0] > 0 if sketch else bits
    return tf.concat(features, axis=1), bits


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


def _has_patches(network: keras.Model) -> bool:
    return len(network.outputs) == 2
