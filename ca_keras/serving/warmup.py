"""Sample requests for every signature, and the file from which Serving replays them on loading."""

import io
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from ca_keras.serving.signatures import TENSOR_KEY

FILE = "assets.extra/tf_serving_warmup_requests"
Request = tuple[str, str, np.ndarray]
"""A signature, the name of its input, and that input."""


def requests(metadata: dict[str, Any], images: Sequence[bytes] = ()) -> list[Request]:
    """A valid request for each signature: of these image files, or else of made-up input."""
    shape = metadata["input_shape"]
    tensor = np.linspace(0, 1, np.prod(shape), dtype=np.float32).reshape(1, *shape)
    rows: list[dict[str, Any]]
    if metadata["image_key"]:
        images = images or [_jpeg(tensor[0])]
        default = ("image_bytes", np.array(images, object))
        rows = [{metadata["image_key"]: {"bytes_list": {"value": [image]}}} for image in images]
    else:
        default = (TENSOR_KEY, tensor)
        keys = metadata["columns"] or [TENSOR_KEY]
        values = zip(keys, tensor.reshape(len(keys), -1).tolist(), strict=True)
        rows = [{key: {"float_list": {"value": value}} for key, value in values}]
    serialised = [tf.train.Example(features={"feature": row}).SerializeToString() for row in rows]
    examples = np.array(serialised, object)
    found = [
        ("serving_default", *default),
        ("serve_tensor", TENSOR_KEY, tensor),
        ("serve_examples", "examples", examples),
    ]
    return found if metadata["classes"] is None else [*found, ("classify", "inputs", examples)]


def write(version: Path, metadata: dict[str, Any]) -> None:
    """Writes one `PredictionLog` per signature. If any fails, Serving refuses the version."""
    with tf.io.TFRecordWriter(str(version / FILE)) as writer:
        for signature, name, value in requests(metadata):
            # Field numbers are from tensorflow_serving/apis/{prediction_log,predict,model}.proto.
            tensor = tf.make_tensor_proto(value).SerializeToString()
            model_spec = _field(1, _field(3, signature.encode()))
            inputs = _field(2, _field(1, name.encode()) + _field(2, tensor))
            writer.write(_field(6, _field(1, model_spec + inputs)))


def faults(version: str) -> list[str]:
    """What would keep Serving from reading a version's file. It can do without one."""
    path = posixpath.join(version, FILE)
    try:
        if tf.io.gfile.exists(path):
            list(tf.data.TFRecordDataset(path))
    except tf.errors.DataLossError:
        return [f"{FILE} is damaged."]
    return []


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field. Encoding it here saves a dependency on Serving's API."""
    # A BytesList with one value is exactly such a field, with the number 1.
    return bytes([number << 3 | 2]) + tf.train.BytesList(value=[content]).SerializeToString()[1:]


def _jpeg(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray((255 * pixels[..., 0]).astype(np.uint8)).save(file, "JPEG")
    return file.getvalue()
