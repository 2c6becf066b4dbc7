"""Making and using a person's profile through an export's own signatures, as a client does."""

import os
from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np

from ca_keras import files
from ca_keras.data import held, images, limits
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, some
from ca_keras.serving import models, served
from ca_keras.serving.of_predictor import MOST_PHOTOS
from ca_keras.serving.served import Answers, Served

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
        skip_unreadable: Leaves out images that cannot be decoded, and numbers in other units.
    """
    export = export_of(model)
    names = export.described["classes"]
    if (names is None) == (support.targets is None):
        kind = "regresses, and needs --target" if names is None else "classifies"
        raise InputError(f"The examples do not suit this model, which {kind}.")
    support = support.with_columns(export.described["columns"])
    if export.takes_images and len(support) > MOST_PHOTOS:
        raise InputError(f"A profile takes at most {MOST_PHOTOS} photos, not {len(support)}.")
    support = support.as_pictures(export.example_shape) if export.takes_images else support
    if support.is_encoded and export.takes_images:
        problems = images.decode_all(support.files, export.example_shape)[1]
        support = support.without(problems, support.files, skip_unreadable)
        request = _request(export, np.array(list(map(images.content, support.files)), object))
    else:
        support = support.decoded(export.example_shape)
        support = limits.checked(support, limits.Limits.read(export.described), skip_unreadable)
        request = _request(export, support.inputs())
    if support.targets is None:
        if new := [repr(name) for name in support.class_names if name not in names]:
            raise InputError(
                f"This model lacks the class(es) {some(new)}. It has {some(names, 20)}. "
                "Spell them alike, or leave them out."
            )
        request["labels"] = np.array(support.class_names, object)[support.labels]
    elif support.targets.shape[1] == (count := _width(export, "make_profile", "targets")):
        request |= {"targets": support.targets, "used": np.ones(len(support), np.float32)}
    else:
        raise InputError(f"This model regresses {count} target(s). Name them with --target.")
    made = export("make_profile", **{name: rows[None] for name, rows in request.items()})
    if not made["valid"][0]:
        raise InputError("The model cannot read these examples. Check their scale.")
    return made["profile"][0].tolist()


def export_of(model: models.Source) -> Served:
    """An export that takes profiles."""
    if (version := models.version_of(model)) is None:
        raise InputError(f"Profiles are for exports, and {model} is none. Run export first.")
    if "serve_profile" not in (export := served.exported(version)).signatures:
        raise InputError(
            f"{model} takes no profiles. Export a predictor from adapt --keep_classes, or a "
            "regressor that was trained with --learner=prototypes."
        )
    return export


def asker(export: Served, profile: Profile) -> Callable[[np.ndarray], Answers]:
    """Answers batches for one person. The profile may be the file that `profile` wrote."""
    numbers = _numbers(profile)

    def ask(rows: np.ndarray) -> Answers:
        profiles = np.tile(numbers, (len(rows), 1))
        return export("serve_profile", **_request(export, rows), profile=profiles)

    fits = numbers.shape == (_width(export, "serve_profile", "profile"),)
    if not (fits and ask(np.zeros((1, *export.example_shape), np.float32))["valid"][0]):
        raise InputError(f"The profile was not made for this version of the model. {_AGAIN}")
    return ask


def _request(export: Served, rows: np.ndarray) -> dict[str, np.ndarray]:
    return {"image_bytes": held.as_files(rows)} if export.takes_images else {"inputs": rows}


def _width(export: Served, signature: str, name: str) -> int:
    """The last size of one of a signature's inputs."""
    return export.loaded.signatures[signature].structured_input_signature[1][name].shape[-1]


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
