"""Pretrained backbones, all in one form: from pixels in [0, 1] to one vector of features."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ca_keras import files
from ca_keras.errors import InputError
from ca_keras.networks import colours, loading

DEFAULT = "dinov2-small"
_HANDLES = {
    "dinov2-small": "hf://facebook/dinov2-small",
    "dinov2-base": "hf://facebook/dinov2-base",
    "resnet18": "hf://timm/resnet18.a1_in1k",
    "resnet50": "hf://timm/resnet50.a1_in1k",
}
_IMAGENET_MEAN, _IMAGENET_DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


def load_backbone(name: files.PathLike = DEFAULT, image_size: int = 224) -> keras.Model:
    """A model from `[photos, height, width, channels]` in [0, 1] to `[photos, features]`.

    Args:
        name: dinov2-small, dinov2-base, resnet18, resnet50 or inception_v3; a keras-hub handle or
            preset folder whose model takes ImageNet-normalised pixels; or a `.keras` file whose
            model takes pixels in [0, 1]. A feature map is averaged.
        image_size: The side of the input, unless a `.keras` model fixes it.
    """
    name = str(name)
    if name.lower().endswith(".keras"):
        return as_backbone(loading.load(name), image_size)
    if name == "inception_v3":
        return inception_v3(image_size)
    network = _from_hub(_HANDLES.get(name, name), image_size)
    pixels = keras.Input((image_size, image_size, 3))
    scale, offset = 1 / _IMAGENET_DEVIATION, -_IMAGENET_MEAN / _IMAGENET_DEVIATION
    normalised = layers.Rescaling(scale.tolist(), offset.tolist())(pixels)
    if isinstance(network.input, dict):
        normalised = dict.fromkeys(network.input, normalised)
    if type(network).__name__ == "DINOV2Backbone":
        return keras.Model(pixels, _dinov2_features(network, normalised, pixels), name="backbone")
    return keras.Model(pixels, _pooled(network(normalised)), name="backbone")


def as_backbone(model: keras.Model, image_size: int = 224) -> keras.Model:
    """A user's model of pixels in [0, 1], with a fixed input size and a vector as its output."""
    shape = getattr(model, "input_shape", None)
    if not isinstance(shape, tuple) or len(shape) != 4 or shape[3] not in (1, 3):
        raise InputError(
            f"A backbone must take one batch of grey or RGB images, but {model.name} takes {shape}."
        )
    if all(shape[1:]) and len(model.output_shape) == 2:
        return model
    pixels = keras.Input((shape[1] or image_size, shape[2] or image_size, shape[3]))
    return keras.Model(pixels, _pooled(model(pixels)), name="backbone")


def inception_v3(image_size: int, weights: str | None = "imagenet") -> keras.Model:
    """Inception-v3 from `keras.applications`."""
    shape = (image_size, image_size, 3)
    try:
        network = keras.applications.InceptionV3(False, weights, input_shape=shape, pooling="avg")
    except Exception as error:  # Keras raises a bare Exception when a download fails.
        raise _unavailable("inception_v3", error) from error
    return keras.Sequential([keras.Input(shape), layers.Rescaling(2, -1), network], name="backbone")


def _from_hub(handle: str, image_size: int) -> keras.Model:
    try:
        import keras_hub  # Only now, since it is optional and slow to import.

        return keras_hub.models.Backbone.from_preset(
            handle, image_shape=(image_size, image_size, 3)
        )
    except ImportError as error:
        raise InputError(
            f"The backbone {handle} needs the extra `pretrained` ({error}). Run "
            "pip install '.[pretrained]' in ca_keras's folder, or pass a .keras file as --backbone."
        ) from error
    except Exception as error:  # Each hub's client raises its own kinds.
        raise _unavailable(handle, error) from error


def _dinov2_features(
    network: keras.Model, inputs: Any, pixels: keras.KerasTensor
) -> keras.KerasTensor:
    """What a thing is, by the class token, and at half that length its texture and its colours."""
    earlier = network.layernorm(network.pyramid_outputs[f"stage{network.num_layers * 3 // 4}"])
    patches = layers.GlobalAveragePooling1D()(earlier[:, 1 + network.num_register_tokens :])
    tokens = keras.Model(network.input, [network.output[:, 0], patches], name="dinov2")(inputs)
    kind, texture = (layers.UnitNormalization()(token) for token in tokens)
    details = layers.Concatenate()([texture, colours.histogram(pixels)])
    return layers.Concatenate()([kind, layers.Rescaling(0.5)(details)])


def _unavailable(name: str, error: Exception) -> InputError:
    reason = (str(error).strip() or type(error).__name__).splitlines()[0][:160]
    return InputError(
        f"The backbone {name} could not be loaded ({reason}). Check the name and the network, or "
        "pass a .keras file as --backbone."
    )


def _pooled(features: keras.KerasTensor) -> keras.KerasTensor:
    if not isinstance(features, keras.KerasTensor):
        raise InputError("A backbone must return one tensor of features.")
    if len(features.shape) == 3:  # Tokens, of which the first stands for the whole image.
        return features[:, 0]
    return ops.mean(features, axis=(1, 2)) if len(features.shape) == 4 else features
