"""The file of sample requests that Serving replays on loading a version, and `verify` too."""

import posixpath
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf import message
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

FILE = "assets.extra/tf_serving_warmup_requests"
Request = tuple[str, Mapping[str, np.ndarray]]
"""A signature, and its inputs by name."""


def write(version: Path, requests: Iterable[Request]) -> None:
    """Writes one `PredictionLog` per request. If any fails, Serving refuses the version."""
    with tf.io.TFRecordWriter(str(version / FILE)) as writer:
        for signature, inputs in requests:
            tensors = {name: tf.make_tensor_proto(rows) for name, rows in inputs.items()}
            request = {"model_spec": {"signature_name": signature}, "inputs": tensors}
            writer.write(PredictionLog(predict_log={"request": request}).SerializeToString())


def read(version: str) -> list[Request] | None:
    """A version's requests, or None if the file is damaged. Serving can do without the file."""
    path = posixpath.join(version, FILE)
    try:
        records = tf.data.TFRecordDataset(path) if tf.io.gfile.exists(path) else ()
        logs = [PredictionLog.FromString(record.numpy()) for record in records]
    except (tf.errors.DataLossError, message.DecodeError):
        return None
    return [
        (
            request.model_spec.signature_name or "serving_default",
            {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()},
        )
        for request in (log.predict_log.request for log in logs if log.HasField("predict_log"))
    ]
