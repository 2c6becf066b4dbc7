"""`Served`: a model's signatures as a client sees them, whether or not it has been exported."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ca_keras.errors import InputError
from ca_keras.serving import metadata
from ca_keras.serving.signatures import Servable

Answers = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Served:
    """What answers requests.

    Attributes:
        described: The metadata that an export has.
        signatures: Functions of tensors that are given by name.
        loaded: What holds an export's variables.
        through_cache: See `Servable`. An export has none.
    """

    described: dict[str, Any]
    signatures: Mapping[str, Any]
    loaded: Any = None
    through_cache: Any = None

    @property
    def example_shape(self) -> tuple[int, ...]:
        """The shape of one decoded input."""
        return tuple(self.described["input_shape"])

    @property
    def takes_images(self) -> bool:
        """Whether `serving_default` takes image files."""
        return bool(self.described["image_key"])

    def __call__(self, signature: str, **inputs: np.ndarray) -> Answers:
        """A signature's outputs."""
        given = {
            name: tf.constant(rows, tf.string if rows.dtype == object else tf.float32)
            for name, rows in inputs.items()
        }
        found = {name: rows.numpy() for name, rows in self.signatures[signature](**given).items()}
        return metadata.upgraded(found, self.described)


# Tracing a large backbone takes seconds, so a loop over `predict` keeps the last graphs.
@functools.lru_cache(2)
def live(servable: Servable, top_k: int) -> Served:
    """The signatures that an export of this model would have."""
    described = metadata.describe(servable, top_k, "image")
    return Served(described, servable.endpoints(top_k), through_cache=servable.through_cache(top_k))


def exported(version: str) -> Served:
    """The signatures of one exported version."""
    described = metadata.read(version)
    try:
        loaded = tf.saved_model.load(version)
    except Exception as error:  # Each damaged file makes the loader raise another kind.
        raise InputError(
            f"{version} is not a whole export: {metadata.GRAPH} or the files in variables/ "
            "are missing or damaged. Export the model again."
        ) from error
    return Served(described, loaded.signatures, loaded)
