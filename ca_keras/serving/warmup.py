"""The file of sample requests that Serving replays on loading a version, and `verify` too.

Field numbers are from tensorflow_serving/apis/{prediction_log,predict,model}.proto. Encoding them
here saves a dependency on Serving's API.
"""

import posixpath
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf import empty_pb2, message, unknown_fields
from tensorflow.core.framework import tensor_pb2

FILE = "assets.extra/tf_serving_warmup_requests"
Request = tuple[str, Mapping[str, np.ndarray]]
"""A signature, and its inputs by name."""


def write(version: Path, requests: Iterable[Request]) -> None:
    """Writes one `PredictionLog` per request. If any fails, Serving refuses the version."""
    with tf.io.TFRecordWriter(str(version / FILE)) as writer:
        for signature, inputs in requests:
            request = _field(1, _field(3, signature.encode()))
            for name, value in inputs.items():
                tensor = tf.make_tensor_proto(value).SerializeToString()
                request += _field(2, _field(1, name.encode()) + _field(2, tensor))
            writer.write(_field(6, _field(1, request)))


def read(version: str) -> list[Request] | None:
    """A version's requests, or None if the file is damaged. Serving can do without the file."""
    path = posixpath.join(version, FILE)
    try:
        records = tf.data.TFRecordDataset(path) if tf.io.gfile.exists(path) else ()
        logs = [log for record in records for log in _fields(record.numpy(), 6)]
        return [_request(_fields(log, 1)[0]) for log in logs]
    except (tf.errors.DataLossError, message.DecodeError, IndexError):
        return None


def _request(content: bytes) -> Request:
    names = _fields(_fields(content, 1)[0], 3) or [b"serving_default"]
    entries = ((_fields(entry, 1)[0], _fields(entry, 2)[0]) for entry in _fields(content, 2))
    parse = tensor_pb2.TensorProto.FromString
    return names[0].decode(), {key.decode(): tf.make_ndarray(parse(raw)) for key, raw in entries}


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field."""
    # A BytesList with one value is exactly such a field, with the number 1.
    return bytes([number << 3 | 2]) + tf.train.BytesList(value=[content]).SerializeToString()[1:]


def _fields(content: bytes, number: int) -> list[bytes]:
    """The values of a message's length-delimited fields with this number."""
    found = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(content))
    return [field.data for field in found if field.field_number == number]
