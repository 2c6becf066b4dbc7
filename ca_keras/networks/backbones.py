"""Pretrained backbones, all in one form: from pixels in [0, 1] to one vector of features."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import keras
from keras import layers, ops

from ca_keras import files
from ca_keras.errors import InputError
from ca_keras.networks import (
    colours,
    loading,
    parts,
    patches,
    precision,
    pretrained,
    scaling,
    towers,
    transformer,
)
from ca_keras.networks.towers import Tower

DEFAULT = "dinov2-small"
FAST = ":fast"
_COLOUR_BESIDE_TEXTURE = 0.18


def load_backbone(name: files.PathLike = DEFAULT, image_size: int = 224) -> keras.Model:
    """A model from `[photos, height, width, channels]` in [0, 1] to `[photos, features]`.

    Args:
        name: siglip2-base, dinov2-small, dinov2-base, resnet18, resnet50 or inception_v3; a
            keras-hub handle or preset folder; a folder with a SigLIP checkpoint; or a `.keras` file
            whose model takes pixels in [0, 1]. A feature map is averaged. Several names joined by
            "+" give their features side by side. With ":fast" at the very end, the SigLIP and
            DINOv2 networks among them multiply in 8-bit integers.
        image_size: The side of the input, unless a `.keras` model fixes it.
    """
    text = str(name)
    fast = text.endswith(FAST) and not os.path.exists(text)
    text = text.removesuffix(FAST) if fast else text
    with in_full_precision():
        names = [text] if os.path.exists(text) else [piece.strip() for piece in text.split("+")]
        if any(piece.endswith(FAST) and not os.path.exists(piece) for piece in names):
            raise InputError(f"Write {FAST} once, at the very end of the backbone's name {name}.")
        backbone = parts.join([_single(piece, image_size, fast) for piece in names])
    if fast and not precision.is_reduced(backbone):
        raise InputError(
            f"{text} has no fast form, which only SigLIP and DINOv2 have. Drop {FAST}."
        )
    return backbone


def as_backbone(model: keras.Model, image_size: int = 224) -> keras.Model:
    """A user's model of pixels in [0, 1], with a fixed input size and a vector as its output."""
    shape = getattr(model, "input_shape", None)
    if not isinstance(shape, tuple) or len(shape) != 4 or shape[3] not in (1, 3):
        raise InputError(
            f"A backbone must take one batch of grey or RGB images, but {model.name} takes {shape}."
        )
    if len(model.outputs) != 1:
        raise InputError(f"A backbone must return one tensor of features, unlike {model.name}.")
    if all(shape[1:]) and len(model.output_shape) == 2:
        return model
    pixels = keras.Input((shape[1] or image_size, shape[2] or image_size, shape[3]))
    return keras.Model(pixels, _pooled(model(pixels)), name="backbone")


def inception_v3(image_size: int, weights: str | None = "imagenet") -> keras.Model:
    """Inception-v3 from `keras.applications`."""
    shape = (image_size, image_size, 3)
    with fetching("inception_v3"):
        network = keras.applications.InceptionV3(False, weights, input_shape=shape, pooling="avg")
    before = keras.Input(shape), pretrained.credit("inception_v3"), layers.Rescaling(2, -1)
    return keras.Sequential([*before, network], name="backbone")


def _single(name: str, image_size: int, fast: bool) -> keras.Model:
    """One network, from pixels to its features and any further outputs of a part."""
    if name.lower().endswith(".keras"):
        return as_backbone(loading.load(name), image_size)
    if name == "inception_v3":
        return inception_v3(image_size)
    pixels = keras.Input((image_size, image_size, 3))
    with fetching(name):
        is_named = name in pretrained.WEIGHTS
        source = str(pretrained.downloaded(name)) if is_named else name
        inputs = pretrained.credit(name)(pixels) if is_named else pixels
        if is_named and name.startswith("dinov2"):
            return _dinov2(towers.dinov2(Path(source), scaling.imagenet()(inputs), fast), pixels)
        if towers.is_siglip(Path(source)):
            tower = towers.siglip(Path(source), layers.Rescaling(2, -1)(inputs), fast)
            return _siglip(tower, pixels)
        return _from_keras_hub(source, inputs, pixels)


def _siglip(tower: Tower, pixels: keras.KerasTensor) -> keras.Model:
    """The pooled output. Its last patches are too alike, so earlier ones are sketched."""
    features = layers.UnitNormalization()(tower.summary)
    earlier = tower.patches[len(tower.patches) * 3 // 4 - 1]
    return keras.Model(pixels, [features, patches.sketch(earlier)])


def _dinov2(tower: Tower, pixels: keras.KerasTensor) -> keras.Model:
    """What a thing is, by the class token, and at half that length its texture and its colours."""
    earlier = tower.norm(tower.patches[len(tower.patches) * 3 // 4 - 1])
    texture = layers.UnitNormalization()(layers.GlobalAveragePooling1D()(earlier))
    details = layers.Rescaling(0.5)(layers.Concatenate()([texture, colours.histogram(pixels)]))
    features = layers.Concatenate()([layers.UnitNormalization()(tower.summary), details])
    sketch = patches.sketch(tower.norm(tower.patches[-1]))
    return keras.Model(pixels, [features, sketch, _surface(tower, pixels)])


def _surface(tower: Tower, pixels: keras.KerasTensor) -> keras.KerasTensor:
    """Near twins differ in print and colour, which the later blocks have learned to ignore."""
    early = tower.patches[max(len(tower.patches) // 3 - 1, 0)]
    early = layers.LayerNormalization(epsilon=1e-9, center=False, scale=False)(early)
    texture = layers.UnitNormalization()(layers.GlobalAveragePooling1D()(early))
    colour = layers.Rescaling(_COLOUR_BESIDE_TEXTURE)(colours.layout(pixels))
    return parts.as_output(parts.SURFACE, layers.Concatenate()([texture, colour]))


def _from_keras_hub(
    handle: str, inputs: keras.KerasTensor, pixels: keras.KerasTensor
) -> keras.Model:
    import keras_hub  # Only now, since it is optional and slow to import.

    network = keras_hub.models.Backbone.from_preset(handle, image_shape=pixels.shape[1:])
    inputs = scaling.of_preset(handle)(inputs)
    if isinstance(network.input, dict):
        inputs = dict.fromkeys(network.input, inputs)
    if type(network).__name__ != "DINOV2Backbone":
        return keras.Model(pixels, _pooled(network(inputs)), name="backbone")
    stages = [network.pyramid_outputs[f"stage{n + 1}"] for n in range(network.num_layers)]
    last, *tokens = keras.Model(network.input, [network.output, *stages])(inputs)
    tokens = [stage[:, 1 + network.num_register_tokens :] for stage in tokens]
    # A copy, since Keras cannot load a layer that is shared with a nested model.
    norm = transformer.layer_norm()
    norm.build(last.shape)
    norm.set_weights(network.layernorm.get_weights())
    return _dinov2(Tower(last[:, 0], tokens, norm), pixels)


@contextlib.contextmanager
def fetching(name: str) -> Iterator[None]:
    """Says why a backbone's weights could not be had."""
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        raise InputError(
            f"The backbone {name} needs the extra `pretrained` ({error}). Run "
            "pip install '.[pretrained]' in ca_keras's folder, or pass a .keras file as --backbone."
        ) from error
    except Exception as error:  # Each hub's client raises its own kinds, and Keras a bare one.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:160]
        raise InputError(
            f"The backbone {name} could not be loaded ({reason}). Check the name and the network, "
            "or pass a .keras file as --backbone."
        ) from error


@contextlib.contextmanager
def in_full_precision() -> Iterator[None]:
    """Stored features must not depend on the dtype policy of whoever computed them."""
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)


def _pooled(features: keras.KerasTensor) -> keras.KerasTensor:
    if not isinstance(features, keras.KerasTensor):
        raise InputError("A backbone must return one tensor of features.")
    if len(features.shape) == 3:  # Tokens, of which the first stands for the whole image.
        return features[:, 0]
    return ops.mean(features, axis=(1, 2)) if len(features.shape) == 4 else features
