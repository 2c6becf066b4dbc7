"""Made-up input for a model, in each of the forms that signatures take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.data.limits import Limits

TENSOR_KEY = "inputs"


class Samples(NamedTuple):
    """One row each: decoded, as `serving_default` takes it, and as a serialised `tf.Example`."""

    tensor: np.ndarray
    default: np.ndarray
    examples: np.ndarray


def made_up(
    shape: Sequence[int],
    image_key: str | None,
    columns: Sequence[str],
    limits: Limits | None = None,
) -> Samples:
    """A valid row for a model of images, which has an `image_key`, or of numbers."""
    tensor = np.linspace(0, 1, np.prod(shape), dtype=np.float32).reshape(1, *shape)
    if limits:
        tensor = ((1 + tensor) / 2 * limits.usual).astype(np.float32)
    row: dict[str, Any]
    if image_key:
        grey = (255 * tensor[0, ..., :1]).astype(np.uint8)
        default = np.array([tf.io.encode_jpeg(grey).numpy()], object)
        row = {image_key: {"bytes_list": {"value": list(default)}}}
    else:
        default, keys = tensor, columns or [TENSOR_KEY]
        values = zip(keys, tensor.reshape(len(keys), -1).tolist(), strict=True)
        row = {key: {"float_list": {"value": value}} for key, value in values}
    example = tf.train.Example(features={"feature": row}).SerializeToString()
    return Samples(tensor, default, np.array([example], object))
