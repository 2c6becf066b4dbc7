"""Making and using a person's profile through an export's own signatures, as a client does."""

import os
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
import tensorflow as tf

from ca_keras import files
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, some
from ca_keras.serving import metadata, models, signatures

Profile = Sequence[float] | np.ndarray | files.PathLike
FORMAT_VERSION = 1
_AGAIN = "Make it again with the command profile."


class _File(TypedDict):
    profile: list[float]  # A server's answer serves too, which has no `format_version`.


def make_profile(
    model: files.PathLike, support: Examples, *, skip_unreadable: bool = False
) -> list[float]:
    """What a person's few examples change in a model, as the numbers that `predict` takes.

    Args:
        model: The export of a predictor that keeps its classes, or of a regressor by prototypes.
        support: The person's examples, of any of the classes.
        skip_unreadable: Leaves out images that cannot be decoded.
    """
    export = Personal(model)
    names = export.classes
    if (names is None) == (support.targets is None):
        kind = "regresses, and needs --target" if names is None else "classifies"
        raise InputError(f"The examples do not suit this model, which {kind}.")
    support = support.with_columns(export.columns)
    support = support.decoded(export.example_shape, skip_unreadable=skip_unreadable)
    request: dict[str, Any] = export.as_request(support.inputs())
    if support.targets is None:
        if new := [repr(name) for name in support.class_names if name not in names]:
            raise InputError(
                f"This model lacks the class(es) {some(new)}. It has {some(names, 20)}. "
                "Spell them alike, or leave them out."
            )
        request["labels"] = np.array(support.class_names, object)[support.labels]
    elif support.targets.shape[1] == (count := export.width_of("targets")):
        request |= {"targets": support.targets, "used": np.ones(len(support), np.float32)}
    else:
        raise InputError(f"This model regresses {count} target(s). Name them with --target.")
    made = export.signatures["make_profile"](
        **{k: tf.constant(v)[None] for k, v in request.items()}
    )
    if not made["valid"][0]:
        raise InputError("The model cannot read these examples. Check their scale.")
    return made["profile"][0].numpy().tolist()


class Personal(models.Exported):
    """An export that answers for one person.

    Args:
        model: The export, or the folder of its versions.
        profile: The person's, or the file that the command `profile` wrote.
    """

    def __init__(self, model: Any, profile: Profile | None = None) -> None:
        version = metadata.locate(model) if isinstance(model, str | os.PathLike) else None
        if version is None:
            raise InputError(f"Profiles are for exports, and {model} is none. Run export first.")
        super().__init__(version)
        self.classes, self.signatures = metadata.read(version)["classes"], self._loaded.signatures
        if "serve_profile" not in self.signatures:
            raise InputError(
                f"{model} takes no profiles. Export a predictor from adapt --keep_classes, or a "
                "regressor that was trained with --learner=prototypes."
            )
        if profile is not None:
            self._profile = _numbers(profile)
            one = np.zeros((1, *self.example_shape), np.float32)
            fits = self._profile.shape == (self.width_of("profile"),)
            if not (fits and self(one, np.ones(1, bool))["valid"][0]):
                raise InputError(f"The profile was not made for {version}. {_AGAIN}")

    def __call__(self, inputs: np.ndarray, valid: np.ndarray) -> signatures.Outputs:
        """The outputs for decoded inputs. A profile of NaN makes its row invalid."""
        request = self.as_request(inputs)
        request["profile"] = np.where(valid[:, None], self._profile, np.float32("nan"))
        return self.signatures["serve_profile"](**{k: tf.constant(v) for k, v in request.items()})

    def as_request(self, inputs: np.ndarray) -> dict[str, np.ndarray]:
        """Decoded inputs as the two signatures take them."""
        if not self.takes_images:
            return {"inputs": inputs}
        pixels = np.rint(255 * inputs).astype(np.uint8)
        return {"image_bytes": np.array([tf.io.encode_png(one).numpy() for one in pixels], object)}

    def width_of(self, name: str) -> int:
        """The last size of one of the two signatures' inputs."""
        signature = self.signatures["serve_profile" if name == "profile" else "make_profile"]
        return signature.structured_input_signature[1][name].shape[-1]


def write_profile(path: files.PathLike, profile: list[float]) -> None:
    """Writes the file that `predict` takes in place of the numbers."""
    files.write_json(path, {"format_version": FORMAT_VERSION, "profile": profile})


def _numbers(profile: Profile) -> np.ndarray:
    if isinstance(profile, str | os.PathLike):
        path = files.existing(profile, "The profile")
        content = files.read_json(path, _AGAIN)
        content = files.as_record(content, _File, path, _AGAIN, FORMAT_VERSION)
        return np.array(content["profile"], np.float32)
    return np.asarray(profile, np.float32)
