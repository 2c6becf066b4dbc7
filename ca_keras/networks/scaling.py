"""How each pretrained network wants its pixels scaled. Every layer here takes pixels in [0, 1]."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import layers

from ca_keras.errors import log

_PROCESSOR = "preprocessor_config.json"


def standardising(mean: Sequence[float], deviation: Sequence[float]) -> keras.Layer:
    """Subtracts each channel's mean, and divides by its deviation."""
    scale = 1 / np.array(deviation, float)
    return layers.Rescaling(scale.tolist(), (-scale * mean).tolist())


def imagenet() -> keras.Layer:
    """The scaling of most networks that were trained on ImageNet, and of DINOv2."""
    return standardising([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def of_preset(handle: str) -> keras.Layer:
    """The scaling that is published with a keras-hub preset, or with a Hugging Face model."""
    import keras_hub  # Only now, since it is optional and slow to import.
    from keras_hub.src.utils import preset_utils

    # keras-hub reads the weights of a `transformers` model, but seldom its image processor.
    if preset_utils.check_file_exists(handle, _PROCESSOR):
        config = preset_utils.load_json(handle, _PROCESSOR)
        if "image_mean" in config and config.get("do_normalize", True):
            return standardising(config["image_mean"], config["image_std"])
    try:
        converter = keras_hub.layers.ImageConverter.from_preset(handle)
    except (ValueError, FileNotFoundError):
        converter = None
    if converter is None:
        log.info("%s does not say how to scale pixels, so it gets ImageNet's scaling.", handle)
        return imagenet()
    scale = 255 * np.array(1 if converter.scale is None else converter.scale, float)
    offset = np.array(0 if converter.offset is None else converter.offset, float)
    return layers.Rescaling(scale.tolist(), offset.tolist())
