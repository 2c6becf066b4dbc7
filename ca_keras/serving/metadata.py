"""What an export says about itself, in `assets.extra`, where Serving leaves files alone."""

import json
import posixpath
from typing import Any, TypedDict

import keras
import numpy as np
import tensorflow as tf

from ca_keras import files
from ca_keras.errors import InputError
from ca_keras.serving.signatures import Servable
from ca_keras.version import __version__

FORMAT_VERSION = 1
FILE, GRAPH = "assets.extra/ca_keras.json", "saved_model.pb"


class _Required(TypedDict):
    format_version: int
    classes: list[str] | None
    input_shape: list[int]
    image_key: str | None
    columns: list[str]


def describe(servable: Servable, top_k: int, image_key: str) -> dict[str, Any]:
    """The metadata of a model's export."""
    model, names = servable.model, servable.model.class_names
    return {
        "format_version": FORMAT_VERSION,
        "classes": None if names is None else list(names),
        "top_k": None if names is None else min(top_k, len(names)),
        "input_shape": list(model.example_shape),
        "image_key": image_key if model.takes_images else None,
        "columns": list(model.columns),
        **servable.facts(),
        "versions": {
            "ca_keras": __version__,
            "keras": keras.__version__,
            "tensorflow": tf.__version__,
        },
    }


def read(version: str) -> dict[str, Any]:
    """The metadata of one exported version."""
    try:
        with tf.io.gfile.GFile(posixpath.join(version, FILE), "rb") as file:
            found = json.load(file)
    except (tf.errors.NotFoundError, ValueError) as error:
        raise InputError(f"{version} has no readable {FILE}. Export the model again.") from error
    path, remedy = posixpath.join(version, FILE), "Export the model again."
    files.as_record(found, _Required, path, remedy, FORMAT_VERSION)
    return found


def is_calibrated(described: dict[str, Any]) -> bool:
    """Whether the export has a calibration that holds."""
    calibration = described.get("calibration")
    return bool(calibration and not calibration.get("outdated"))


def upgraded(outputs: dict[str, np.ndarray], described: dict[str, Any]) -> dict[str, np.ndarray]:
    """A signature's outputs, with those that an older catalogue's export lacks."""
    if "known" not in outputs or "calibrated" in outputs:
        return outputs
    calibrated, known = outputs["valid"] & is_calibrated(described), outputs["known"]
    accept = outputs.get("accept", False) & calibrated
    decision = np.select([~outputs["valid"], accept, known], ["", "accept", "choose"], "retake")
    more = {"accept": accept} if "accept" in outputs else {}
    choices = np.where((known | accept)[:, None], outputs["labels"], b"")
    return {**outputs, **more, "calibrated": calibrated, "decision": decision, "choices": choices}
