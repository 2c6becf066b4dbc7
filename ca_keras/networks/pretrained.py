"""The pretrained weights that have a name here: where they come from, and under which licence."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import keras

from ca_keras.engine.keras_internals import layers_of
from ca_keras.networks import checkpoints


class Weights(NamedTuple):
    """A repository on Hugging Face with its commit, or a source that fixes its own weights."""

    source: str
    revision: str | None
    licence: str = "Apache-2.0"


WEIGHTS = {
    "siglip2-base": Weights(
        "google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
    ),
    "dinov2-small": Weights("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "dinov2-base": Weights("facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415"),
    "resnet18": Weights("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    "resnet50": Weights("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
    "owlvit-base": Weights(
        "google/owlvit-base-patch32", "cbc355fb364588351c5d51c7f74465e8e7ec6f72"
    ),
    "inception_v3": Weights("keras.applications.InceptionV3", None, "MIT"),
}


def downloaded(name: str, files: Sequence[str] = checkpoints.FILES) -> Path:
    """The folder of a checkpoint. Once it is here, the hub is not asked."""
    import huggingface_hub as hub  # Only now, since it is optional.

    source, revision, _ = WEIGHTS[name]
    kept = [hub.try_to_load_from_cache(source, file, revision=revision) for file in files]
    if all(isinstance(path, str) for path in kept):
        return Path(str(kept[0])).parent
    return Path(hub.snapshot_download(source, revision=revision, allow_patterns=[*files]))


def credit(name: str) -> keras.Layer:
    """A layer that does nothing, and whose name says in every saved copy whose weights follow."""
    return keras.layers.Identity(name=f"pretrained_{name}")


def held_by(model: keras.Layer) -> list[dict[str, str | None]]:
    """The source, revision and licence of the named weights that a model holds."""
    inside = {layer.name for layer in layers_of(model)}
    return [w._asdict() for name, w in WEIGHTS.items() if f"pretrained_{name}" in inside]
