"""Opening whatever can answer: a predictor's file, a catalogue's folder or an export."""

import os
from pathlib import Path

import numpy as np
import tensorflow as tf

from ca_keras import files
from ca_keras.catalog import database
from ca_keras.catalog.catalog import Catalog
from ca_keras.errors import InputError, log
from ca_keras.meta.predictor import Predictor
from ca_keras.networks import loading
from ca_keras.serving import metadata, signatures

Source = Predictor | Catalog | files.PathLike


class Exported:
    """An exported version, run through its own `serve_tensor` signature."""

    def __init__(self, version: str) -> None:
        described = metadata.read(version)
        self.example_shape = tuple(described["input_shape"])
        self.takes_images, self.columns = bool(described["image_key"]), tuple(described["columns"])
        try:
            self._loaded = tf.saved_model.load(version)
        except Exception as error:  # Each damaged file makes the loader raise another kind.
            raise InputError(
                f"{version} is not a whole export: {metadata.GRAPH} or the files in variables/ "
                "are missing or damaged. Export the model again."
            ) from error
        self.class_names = described["classes"]
        self.takes_items = "serve_views" in self._loaded.signatures

    def __call__(self, inputs: np.ndarray, valid: np.ndarray) -> signatures.Outputs:
        """The outputs for decoded inputs. The signature calls rows of NaN invalid."""
        marked = np.where(valid.reshape(-1, *[1] * len(self.example_shape)), inputs, np.nan)
        return self._loaded.signatures["serve_tensor"](tf.constant(marked, tf.float32))

    def answer_items(
        self, inputs: np.ndarray, valid: np.ndarray, among: np.ndarray
    ) -> signatures.Outputs:
        """What `items.answerer` gives. Decoded photos reach `serve_views` as lossless files."""
        photos = np.full(valid.shape, b"", object)
        for place in map(tuple, np.argwhere(valid & np.isfinite(inputs).all(axis=(2, 3, 4)))):
            pixels = np.rint(255 * inputs[place].clip(0, 1)).astype(np.uint8)
            photos[place] = tf.io.encode_png(pixels, compression=0).numpy()
        serve = self._loaded.signatures["serve_views"]
        return serve(image_bytes=tf.constant(photos), among=tf.constant(among))


def load_model(path: files.PathLike) -> Predictor | Catalog:
    """Opens a predictor's `.keras` file or a catalogue's folder. No code is run from either."""
    source = files.existing(path, "The model")
    if (source / database.FILE).exists():
        return Catalog(source)
    if source.is_dir():
        is_run = (source / "run.json").exists()
        remedy = "It is a run: make a predictor with adapt." if is_run else "Check --model."
        raise InputError(f"{path} is not a predictor or a catalogue. {remedy}")
    model = loading.load(source)
    if not isinstance(model, Predictor):
        raise InputError(f"{path} is a Keras model but not a predictor. Make one with adapt.")
    return model


def answering(model: Source) -> signatures.Model | Exported:
    """The object that answers for a model or its path."""
    if isinstance(model, str | os.PathLike):
        version = None if Path(model).is_file() else metadata.locate(model)
        if version is not None:
            return Exported(version)
        model = load_model(model)
    if not isinstance(model, Predictor | Catalog):
        raise InputError(
            f"A {type(model).__name__} cannot answer. Adapt it to a support set first."
        )
    if not isinstance(model, Catalog):
        return model
    recogniser = model.recogniser()
    if recogniser.calibrated and recogniser.calibrated.outdated:
        log.warning(recogniser.calibrated.caveat)
    return recogniser
