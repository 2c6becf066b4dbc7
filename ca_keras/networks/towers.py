"""SigLIP and DINOv2, built from checkpoints in the layout of Hugging Face's `transformers`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import layers

from ca_keras.networks import integers, transformer
from ca_keras.networks.checkpoints import (
    FILES,
    applied,
    clip_blocks,
    embedded_patches,
    opened,
    pairs,
)

# What `transformers` assumes where a SigLIP configuration is silent.
_SIGLIP_BASE = {"num_hidden_layers": 12, "num_attention_heads": 12}


class Tower(NamedTuple):
    """What a vision transformer makes of some pixels.

    Attributes:
        summary: `[photos, width]`: the class token, or the pooled output.
        patches: After each block, the `[photos, patches, width]` tokens.
        norm: The layer norm that follows the last block.
    """

    summary: keras.KerasTensor
    patches: list[keras.KerasTensor]
    norm: keras.Layer


def is_siglip(folder: Path) -> bool:
    """Whether a folder holds a checkpoint that `siglip` reads."""
    config = folder / FILES[0]
    return config.is_file() and json.loads(config.read_bytes()).get("model_type") == "siglip"


def siglip(folder: Path, pixels: keras.KerasTensor, fast: bool = False) -> Tower:
    """The image tower of SigLIP (Zhai et al., 2023) or SigLIP 2, on pixels in [-1, 1]."""
    config, whole = opened(folder)
    config = {**_SIGLIP_BASE, **config["vision_config"]}

    def read(name: str) -> np.ndarray:
        return whole(f"vision_model.{name}")

    places = read("embeddings.position_embedding.weight")
    tokens = embedded_patches(pixels, pairs(read, "embeddings.patch_embedding"), places, 0)
    sizes = {"heads": config["num_attention_heads"], "tanh_gelu": True}
    blocks = clip_blocks(read, config)
    # In integers, the first block would cause more error than all the others together.
    patches, norm = _encoded(tokens, blocks, 1 if fast else None, **sizes), transformer.layer_norm()
    tokens = applied(norm, patches[-1], pairs(read, "post_layernorm"))
    kernels = np.split(read("head.attention.in_proj_weight").T, 3, axis=1)
    biases = np.split(read("head.attention.in_proj_bias"), 3)
    probe = read("head.probe")[0] @ kernels[0] + biases[0]
    parts = "attention.out_proj", "layernorm", "mlp.fc1", "mlp.fc2"
    weights = [probe, kernels[1], biases[1], kernels[2], biases[2]]
    weights += pairs(read, *(f"head.{part}" for part in parts))
    pooling = transformer.AttentionPooling(hidden=len(weights[-2]), **sizes)
    return Tower(applied(pooling, tokens, weights), patches, norm)


def siglip_text(folder: Path) -> keras.Model:
    """SigLIP's text tower, from `[texts, places, width]` vectors of tokens to `[texts, width]`."""
    config, whole = opened(folder)
    config = {**_SIGLIP_BASE, **config["text_config"]}

    def read(name: str) -> np.ndarray:
        return whole(f"text_model.{name}")

    places = read("embeddings.position_embedding.weight")
    words = keras.Input(places.shape)
    tokens = applied(transformer.Tokens(), layers.Reshape((1, *places.shape))(words), [places])
    stages = _encoded(tokens, clip_blocks(read, config), None, config["num_attention_heads"], True)
    last = applied(transformer.layer_norm(), stages[-1][:, -1], pairs(read, "final_layer_norm"))
    head = pairs(read, "head")
    summary = applied(layers.Dense(len(head[1])), last, head)
    return keras.Model(words, layers.UnitNormalization()(summary))


def dinov2(folder: Path, pixels: keras.KerasTensor, fast: bool = False) -> Tower:
    """DINOv2 (Oquab et al., 2023), on pixels that are normalised as ImageNet's."""
    config, read = opened(folder)
    places = read("embeddings.position_embeddings")[0].copy()
    places[0] += read("embeddings.cls_token")[0, 0]
    tokens = embedded_patches(
        pixels, pairs(read, "embeddings.patch_embeddings.projection"), places, 1
    )
    attention = (f"attention.attention.{part}" for part in ("query", "key", "value"))
    halves = {
        "layer_scale1": ("norm1", *attention, "attention.output.dense"),
        "layer_scale2": ("norm2", "mlp.fc1", "mlp.fc2"),
    }

    def block(prefix: str) -> list[np.ndarray]:
        weights = []
        for scale, parts in halves.items():
            *rest, kernel, bias = pairs(read, *(f"{prefix}.{part}" for part in parts))
            gain = read(f"{prefix}.{scale}.lambda1")
            weights += [*rest, kernel * gain, bias * gain]
        return weights

    blocks = (block(f"encoder.layer.{index}") for index in range(config["num_hidden_layers"]))
    stages = _encoded(tokens, blocks, 0 if fast else None, config["num_attention_heads"])
    norm = transformer.layer_norm()
    summary = applied(norm, stages[-1], pairs(read, "layernorm"))[:, 0]
    return Tower(summary, [stage[:, 1:] for stage in stages], norm)


def _encoded(
    tokens: keras.KerasTensor,
    blocks: Iterable[list[np.ndarray]],
    integers_from: int | None,
    heads: int,
    tanh_gelu: bool = False,
) -> list[keras.KerasTensor]:
    """The tokens after each block. A block comes as the weights of a `transformer.Block`."""
    tokens, stages, turn = layers.Rescaling(transformer.FOLDED_SCALE)(tokens), [], None
    for index, weights in enumerate(blocks):
        sizes, weights = (heads, len(weights[-2]), tanh_gelu), transformer.folded(weights, heads)
        if index == integers_from:
            turn = integers.rotation(tokens.shape[-1])
            tokens = _turned(tokens, turn)
        if turn is None:
            tokens = upright = applied(transformer.FoldedBlock(*sizes), tokens, weights)
        else:
            weights = integers.quantised(weights, turn)
            tokens = applied(integers.IntegerBlock(*sizes), tokens, weights)
            upright = _turned(tokens, turn.T)
        stages.append(layers.Rescaling(1 / transformer.FOLDED_SCALE)(upright))
    return stages


def _turned(tokens: keras.KerasTensor, turn: np.ndarray) -> keras.KerasTensor:
    dense = layers.Dense(len(turn), use_bias=False, kernel_initializer="zeros")
    return applied(dense, tokens, [turn])
