"""Resuming a run with what it was trained with, and noticing anything else."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ca_keras.context import probing
from ca_keras.data.splits import Split
from ca_keras.errors import InputError, log, some
from ca_keras.meta.learner import Learner
from ca_keras.networks import precision
from ca_keras.networks.identity import weights_digest
from ca_keras.training import checkpoints
from ca_keras.training.description import Description, is_run
from ca_keras.training.run import Run
from ca_keras.training.settings import Settings

_FREE_SETTINGS = "iterations", "execution"
# The share of their size by which the features of one backbone may differ between devices.
_ROUNDING = 0.02
# Entries of a Keras configuration that say what things are called, or how weights start.
_INCIDENTAL = ("name", "module", "_id", "initializer", "seed", "_config", "_layers")


def with_stored(settings: Settings, given: Mapping[str, Any], folder: Path) -> Settings:
    """The settings, with those of any run in the folder in place of all that were not given."""
    if not is_run(folder):
        return settings
    stored = dataclasses.asdict(Description.read(folder).settings).items()
    kept = {n: v for n, v in stored if given.get(n) is None and v != getattr(settings, n)}
    if kept:
        named = some((f"{name}={value!r}" for name, value in kept.items()), 12)
        log.warning("Using the stored settings of %s, unlike a new run: %s.", folder, named)
    return dataclasses.replace(settings, **kept)


def require_same_settings(run: Run, settings: Settings) -> None:
    """Refuses other settings, and names the difference."""
    old, new = dataclasses.asdict(run.settings), dataclasses.asdict(settings)
    changed = [name for name in old if old[name] != new[name] and name not in _FREE_SETTINGS]
    _refuse(run, [f"{name} was {old[name]!r} and is now {new[name]!r}" for name in changed])


def digests(
    photos: Sequence[bytes], backbone: keras.Model | None, body: keras.Model | None
) -> dict[str, str]:
    """What stands for the things that the fingerprint of prepared examples cannot show."""
    found = {} if body is None else {"body": weights_digest(body)}
    if backbone is not None:
        found["photos"] = hashlib.sha256(b"".join(photos)).hexdigest()[:24]
        found["backbone"] = weights_digest(backbone)
    return found


def require_same_inputs(
    run: Run, now: Description, learner: Learner, parts: Split, backbone: keras.Model | None
) -> None:
    """Refuses other data, another backbone or another body than those in the run's description."""
    stored = run.description
    old, new = stored.digests, now.digests
    changed = [
        f"the data's {name} changed" + f" from {was} to {now.data[name]}" * isinstance(was, int)
        for name, was in stored.data.items()
        if was != now.data.get(name, was) and name != "network"
    ]
    names = [name for name in ("photos", "backbone") if name in old]
    _refuse(run, changed or [f"the {name} changed" for name in names if old[name] != new.get(name)])
    if backbone is not None and not _has_same_features(run, parts, backbone):
        _refuse(run, ["the backbone gives other features, so it or the photos changed"])
    is_own = "body" in old or "body" in new
    if stored.data.get("network") != now.data["network"] or (
        is_own and not _has_same_layers(stored.learner, now.learner)
    ):
        _refuse(run, ["the body's layers changed"])
    if is_own and not checkpoints.has_same_frozen_weights(run.path, learner):
        _refuse(run, ["the body's frozen weights changed"])
    # A script that builds its body without a seed must be able to resume.
    if "body" in old and old["body"] != new.get("body"):
        log.warning(
            "The body has other weights than those that %s started from. They are not used, and "
            "the run keeps its own. Choose another --run to start from them.",
            run.path,
        )


def _refuse(run: Run, changes: list[str]) -> None:
    if changes:
        raise InputError(
            f"{run.path} holds a different run: {'; '.join(changes[:4])}. "
            "Use the same settings and data to resume it, or choose another --run."
        )


def _has_same_features(run: Run, parts: Split, backbone: keras.Model) -> bool:
    """Tells apart backbones with equal weights, and serves runs that stored no digests."""
    try:
        stored = run.test_examples, run.training_sample
    except InputError:
        return True
    share = precision.rounding(backbone, _ROUNDING)
    for old, new in zip(stored, (parts.test, probing.sample_of(parts.train)), strict=True):
        if (len(old), old.input_shape) != (len(new), new.input_shape):
            return False
        gaps = np.linalg.norm(old.inputs() - new.inputs(), axis=1)
        if (gaps > share * np.linalg.norm(old.inputs(), axis=1) + 1e-6).any():
            return False
    return True


def _has_same_layers(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Compares two learners' bodies. An option that only one version of Keras has is left out."""
    old, new = (
        dict(_options(learner["config"].get("body"), "", {})) for learner in (first, second)
    )
    kinds = {key for key in (*old, *new) if key.endswith("class_name") and "dtype" not in key}
    return all(old.get(key) == new.get(key) for key in kinds | (old.keys() & new.keys()))


def _options(config: Any, path: str, places: dict[str, str]) -> Iterator[tuple[str, Any]]:
    """Each value in a model's configuration by its path. Layers go by their paths too."""
    if isinstance(config, Mapping):
        if "inbound_nodes" in config:
            places[config["name"]] = path
        for key, value in config.items():
            if key == "keras_history":
                yield f"{path}/{key}", (places.get(value[0]), value[2])
            elif key == "class_name" or not key.endswith(_INCIDENTAL):
                yield from _options(value, f"{path}/{key}", places)
    elif isinstance(config, list | tuple):
        for index, value in enumerate(config):
            yield from _options(value, f"{path}/{index}", places)
    else:
        yield path, config
