"""A backbone's last block as a network of its own, which a catalogue tunes as f and g.

The backbone keeps its own last block, and the tuned copy reads the same tokens beside it.
"""

from typing import NamedTuple

import keras
from keras import layers

from ca_keras.errors import InputError
from ca_keras.networks import backbones, parts, precision, transformer

_RATE, _RATE_OF_KEYS = 1e-4, 1.2e-3


class Tail(NamedTuple):
    """The end of one of a backbone's parts.

    Attributes:
        part: The number of that part.
        tokens: Where in it the tail begins. None for its pixels, if it is no transformer.
        network: A copy of what follows, from the tokens to a vector of length one.
    """

    part: int
    tokens: keras.KerasTensor | None
    network: keras.Model

    @property
    def rates(self) -> list[float]:
        """Adam's rate for each trainable weight. Where a pooling block looks matters most."""
        keys = [block.key.kernel for block in filter(_pools, self.network.layers)]
        weights = self.network.trainable_weights
        return [_RATE_OF_KEYS if any(w is key for key in keys) else _RATE for w in weights]


def pooling_part(backbone: keras.Model) -> int | None:
    """The first part that ends in attention pooling, which is a hundredth of its work."""
    has_pooling = [any(map(_pools, part.layers)) for part in parts.parts_of(backbone)]
    return has_pooling.index(True) if any(has_pooling) else None


def of(backbone: keras.Model) -> Tail:
    """The pooling block, or else the first part's last block, or else all of that part."""
    index = pooling_part(backbone) or 0
    part = parts.parts_of(backbone)[index]
    if pooling_part(backbone) is None and precision.is_reduced(part):
        raise InputError("Integer weights cannot be fine-tuned. Drop :fast, or --fine_tune_epochs.")
    blocks = [layer for layer in part.layers if isinstance(layer, transformer.Block)]
    tokens = blocks[-1].input if blocks else None
    with backbones.in_full_precision():
        last = blocks[-1] if blocks else keras.Model(part.inputs[0], part.outputs[0])
        config = last.get_config() | {"trainable": True} if blocks else last.get_config()
        inputs, copy = keras.Input(last.input.shape[1:]), type(last).from_config(config)
        vectors = copy(inputs)
        copy.set_weights(last.get_weights())
        vectors = vectors[:, 0] if len(vectors.shape) == 3 else vectors
        network = keras.Model(inputs, layers.UnitNormalization()(vectors))
    if not network.trainable_weights:
        raise InputError("The backbone has no trainable weights. Drop --fine_tune_epochs.")
    return Tail(index, tokens, network)


def tapped(backbone: keras.Model, tail: Tail) -> keras.Model:
    """The tail's part, with the tokens as one more output."""
    part = parts.parts_of(backbone)[tail.part]
    with backbones.in_full_precision():
        return keras.Model(part.input, [*part.outputs, parts.as_output(parts.TOKENS, tail.tokens)])


def attached(backbone: keras.Model, tail: Tail) -> keras.Model:
    """A backbone that also gives what the tail does."""
    networks = parts.parts_of(backbone)
    (pixels,), outputs = networks[tail.part].inputs, networks[tail.part].outputs
    with backbones.in_full_precision():
        tuned = tail.network(pixels if tail.tokens is None else tail.tokens)
        networks[tail.part] = keras.Model(pixels, [*outputs, parts.as_output(parts.TUNED, tuned)])
        return parts.join(networks)


def _pools(layer: keras.Layer) -> bool:
    return isinstance(layer, transformer.AttentionPooling)
