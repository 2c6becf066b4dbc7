"""What adapting returns: an ordinary model that carries its class names."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from ca_keras import files
from ca_keras.data.limits import Limits
from ca_keras.engine import layer_tools
from ca_keras.errors import InputError
from ca_keras.meta.profilers import Profiler
from ca_keras.networks import loading

FORMAT_VERSION = 1


@keras.saving.register_keras_serializable("ca_keras")
class Predictor(keras.Model):
    """An adapted classifier or regressor. An input's result never depends on its batch.

    Calling it maps `float32 [examples, *example_shape]`, with pixels in [0, 1], to class
    probabilities in the order of `class_names`, or to values. `ca_keras.predict` takes files.

    Attributes:
        network: Stock layers from inputs to logits or values.
        class_names: None for a regressor.
        takes_images: Whether the inputs are pixels, so that image files can be decoded for it.
        columns: For a model of table rows, the names of its input columns.
        source: The run that it was adapted from, which an export records.
        profiler: What lets one export serve any person, if only the head differs between them.
        support_digests: They stand for the examples it was adapted to, which a gate leaves out.
        limits: The range of numbers outside which `predict` and an export call an input invalid.
            Set it to None to have every input answered.
    """

    def __init__(
        self,
        network: keras.Model,
        class_names: Sequence[str] | None = None,
        takes_images: bool = False,
        columns: Sequence[str] = (),
        source: str = "",
        format_version: int = FORMAT_VERSION,
        profiler: Profiler | None = None,
        support_digests: Sequence[str] = (),
        limits: Limits | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        layer_tools.keep_input_precision(network)
        self.network = network
        self.class_names = None if class_names is None else tuple(class_names)
        self.takes_images, self.columns = takes_images, tuple(columns)
        self.support_digests = tuple(support_digests)
        self.source, self.profiler, self.limits = source, profiler, limits
        self.example_shape = tuple(network.input_shape[1:])
        self.built = True

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """Class probabilities, or values."""
        outputs = self.network(inputs, training=False)
        return outputs if self.class_names is None else tf.nn.softmax(outputs)

    def features(self, inputs: tf.Tensor) -> tf.Tensor:
        """What the last layer of an adapted network reads."""
        rest = self.network
        while isinstance(rest, keras.Sequential):
            *first, rest = rest.layers
            for layer in first:
                inputs = layer(inputs, training=False)
        return inputs

    def answer(self, inputs: tf.Tensor, top_k: int) -> dict[str, tf.Tensor]:
        """The `indices` and `scores` of the best `top_k` classes, or a regressor's `value`."""
        if self.class_names is None:
            return {"value": self(inputs)}
        scores, indices = tf.math.top_k(self(inputs), min(top_k, len(self.class_names)))
        return {"indices": indices, "scores": scores}

    def save(self, filepath: files.PathLike, **kwargs: Any) -> None:
        """Writes a `.keras` file, whole or not at all."""
        require_keras_suffix(filepath)
        with files.atomic(filepath) as scratch:
            super().save(scratch, **kwargs)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        profiler = self.profiler and keras.saving.serialize_keras_object(self.profiler)
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "network": keras.saving.serialize_keras_object(self.network),
            "class_names": self.class_names and list(self.class_names),
            "takes_images": self.takes_images,
            "columns": list(self.columns),
            "source": self.source,
            "support_digests": list(self.support_digests),
            **({"profiler": profiler} if profiler else {}),
            **({"limits": dataclasses.asdict(self.limits)} if self.limits else {}),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Predictor:
        """Rebuilds a predictor from `get_config`."""
        files.require_format("This predictor", config["format_version"], FORMAT_VERSION)
        profiler = keras.saving.deserialize_keras_object(config.get("profiler"))
        network, limits = loading.built(config["network"]), Limits.read(config)
        return cls(**{**config, "network": network, "profiler": profiler, "limits": limits})


def require_keras_suffix(path: files.PathLike) -> None:
    """Refuses a name that Keras would not save a model under."""
    if not str(path).endswith(".keras"):
        raise InputError(f"A predictor's file name must end in .keras, unlike {path}.")
