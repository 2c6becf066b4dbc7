"""OWL-ViT (Minderer et al., 2022) as a network that proposes boxes and knows no product."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from ca_keras.networks import backbones, checkpoints, pretrained, scaling, transformer
from ca_keras.networks.checkpoints import Reader, applied, clip_blocks, pairs

MODEL = "owlvit-base"
THINGS = (
    *("product", "package", "bottle", "can", "box", "carton", "jar", "bag", "tube", "cup"),
    *("drink", "snack", "fruit", "vegetable", "book", "shoe", "toy", "tool"),
)
"""A box starts from its scores as "a photo of a THING". Each is one word of the vocabulary."""
_VOCABULARY, _EPSILON = "vocab.json", 1e-5
_MEAN, _DEVIATION = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_QUICK = 1.702  # CLIP's GELU is x · sigmoid(1.702 x).


class _CausalBlock(transformer.FoldedBlock):
    """A word reads only those before it."""

    def _read(self, queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        later = np.triu(np.full([keys.shape[2]] * 2, -1e9, np.float32), 1)
        weights = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True) + later)
        read = tf.transpose(weights @ values, [0, 2, 1, 3])
        return tf.reshape(read, [-1, self.heads * values.shape[-1]])


def load() -> keras.Model:
    """The `network` of the pretrained weights, which are downloaded once."""
    with backbones.fetching(MODEL), backbones.in_full_precision():
        return network(pretrained.downloaded(MODEL, (*checkpoints.FILES, _VOCABULARY)))


def network(folder: Path, things: Sequence[str] = THINGS) -> keras.Model:
    """From pixels in [0, 1] to `[photos, boxes, ...]` boxes, logits and features.

    A box is its left, top, right and bottom, as shares of the photo.
    """
    config, read = checkpoints.opened(folder)
    pixels = keras.Input((*[config["vision_config"]["image_size"]] * 2, 3))
    scaled = scaling.standardising(_MEAN, _DEVIATION)(pretrained.credit(MODEL)(pixels))
    tokens = _vision(scaled, _below(read, "owlvit.vision_model"), config["vision_config"])
    features = _normed(tokens[:, 1:] * tokens[:, :1], read, "layer_norm")

    def dense(x: keras.KerasTensor, name: str, activation: str | None = None) -> keras.KerasTensor:
        weights = pairs(read, name)
        return applied(layers.Dense(len(weights[1]), activation), x, weights)

    hidden = dense(dense(features, "box_head.dense0", "gelu"), "box_head.dense1", "gelu")
    moves = layers.Reshape((1, -1, 4))(dense(hidden, "box_head.dense2"))
    centred = ops.sigmoid(applied(transformer.Tokens(), moves, [_anchors(features.shape[1])]))
    middle, half = centred[..., :2], centred[..., 2:] / 2
    vectors = layers.UnitNormalization()(dense(features, "class_head.dense0"))
    prompts = layers.Dense(len(things), use_bias=False)
    cosines = applied(prompts, vectors, [prompt_vectors(folder, things).T])
    scale = dense(features, "class_head.logit_scale", "elu") + 1
    logits = ops.logsumexp((cosines + dense(features, "class_head.logit_shift")) * scale, axis=2)
    boxes = ops.concatenate([middle - half, middle + half], axis=2)
    return keras.Model(pixels, [boxes, logits, features], name="finder")


def prompt_vectors(folder: Path, things: Sequence[str]) -> np.ndarray:
    """`[things, width]` at length one, by the text tower, which is needed for nothing else."""
    config, whole = checkpoints.opened(folder)
    read, numbers = (
        _below(whole, "owlvit.text_model"),
        json.loads((folder / _VOCABULARY).read_bytes()),
    )
    start = ["<|startoftext|>", *(f"{word}</w>" for word in ("a", "photo", "of", "a"))]
    rows = [[numbers[token] for token in (*start, f"{own}</w>", "<|endoftext|>")] for own in things]
    words = read("embeddings.token_embedding.weight")[np.array(rows)]
    words += read("embeddings.position_embedding.weight")[: words.shape[1]]
    tokens = _encoded(tf.constant(words), read, config["text_config"], _CausalBlock)
    last = _normed(tokens[:, -1], read, "final_layer_norm")
    return tf.math.l2_normalize(last @ whole("owlvit.text_projection.weight").T, 1).numpy()


def _vision(pixels: keras.KerasTensor, read: Reader, config: dict[str, Any]) -> keras.KerasTensor:
    kernel = read("embeddings.patch_embedding.weight").T
    places = read("embeddings.position_embedding.weight").copy()
    places[0] += read("embeddings.class_embedding")
    tokens = checkpoints.embedded_patches(pixels, [kernel, 0 * places[0]], places, 1)
    tokens = _encoded(_normed(tokens, read, "pre_layernorm"), read, config, transformer.FoldedBlock)
    return _normed(tokens, read, "post_layernorm")


def _encoded(tokens: Any, read: Reader, config: dict[str, Any], kind: type) -> Any:
    """Symbolic tokens or real ones, through all blocks."""
    heads, scale = config["num_attention_heads"], transformer.scale_for(_EPSILON)
    tokens = layers.Rescaling(scale)(tokens)
    for *first, kernel, bias, back, last in clip_blocks(read, config):
        block = kind(heads, len(bias), swish=True)
        block.build(tuple(tokens.shape))
        weights = [*first, kernel * _QUICK, bias * _QUICK, back / _QUICK, last]
        block.set_weights(transformer.folded(weights, heads, scale))
        tokens = block(tokens)
    return layers.Rescaling(1 / scale)(tokens)


def _anchors(count: int) -> np.ndarray:
    """For each patch, the logits of the centre and the size that its box starts from."""
    side = math.isqrt(count)
    steps = np.arange(1, side + 1) / side
    x, y = (own.ravel() for own in np.meshgrid(steps, steps))
    boxes = np.column_stack([x, y, np.full((count, 2), 1 / side)])
    return np.log(boxes + 1e-4) - np.log1p(1e-4 - boxes)


def _normed(tokens: Any, read: Reader, name: str) -> Any:
    layer = layers.LayerNormalization(epsilon=_EPSILON)
    layer.build(tuple(tokens.shape))
    layer.set_weights(pairs(read, name))
    return layer(tokens)


def _below(read: Reader, prefix: str) -> Reader:
    return lambda name: read(f"{prefix}.{name}")
