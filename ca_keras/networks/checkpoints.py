"""From a checkpoint in the layout of Hugging Face's `transformers` to Keras layers."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ca_keras.errors import InputError
from ca_keras.networks import transformer

FILES = ("config.json", "model.safetensors")
Reader = Callable[[str], np.ndarray]


def opened(folder: Path) -> tuple[dict[str, Any], Reader]:
    """A checkpoint's configuration, and what reads its weights by name."""
    from safetensors import safe_open  # Only now, since it is optional.

    config, weights = (folder / name for name in FILES)
    return json.loads(config.read_bytes()), safe_open(weights, "np").get_tensor


def pairs(read: Reader, *names: str) -> list[np.ndarray]:
    """Each layer's weight and bias, with the weight's axes reversed into Keras's order."""
    return [read(f"{name}.{kind}").T for name in names for kind in ("weight", "bias")]


def applied(
    layer: keras.Layer, inputs: keras.KerasTensor, weights: Sequence[np.ndarray]
) -> keras.KerasTensor:
    """The outputs of a layer with these weights."""
    outputs = layer(inputs)
    layer.set_weights(weights)
    return outputs


def embedded_patches(
    pixels: keras.KerasTensor, projection: list[np.ndarray], places: np.ndarray, leading: int
) -> keras.KerasTensor:
    """The embedded patches. Their places are interpolated for an image of another size."""
    kernel, bias = projection
    size, width = len(kernel), len(bias)
    if pixels.shape[1] < size:
        raise InputError(f"This backbone needs images of {size} pixels. Raise --image_size.")
    grid = applied(layers.Conv2D(width, size, size), pixels, [kernel.swapaxes(0, 1), bias])
    side = math.isqrt(len(places) - leading)
    resized = ops.image.resize(
        places[leading:].reshape(side, side, width), grid.shape[1:3], "bicubic"
    )
    places = np.concatenate([places[:leading], np.reshape(resized, (-1, width))])
    return applied(transformer.Tokens(leading), grid, [places])


def clip_blocks(read: Reader, config: dict[str, Any]) -> Iterable[list[np.ndarray]]:
    """The weights of each `transformer.Block` of an encoder whose names are those of CLIP."""
    attention = (f"self_attn.{part}_proj" for part in ("q", "k", "v", "out"))
    parts = "layer_norm1", *attention, "layer_norm2", "mlp.fc1", "mlp.fc2"
    for index in range(config["num_hidden_layers"]):
        yield pairs(read, *(f"encoder.layers.{index}.{part}" for part in parts))
