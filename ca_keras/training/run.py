"""A run's folder: what was trained, on what, and the learner that came of it."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import Any

import keras

from ca_keras import files
from ca_keras.data import storage
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, require_choice
from ca_keras.meta.learner import Learner
from ca_keras.meta.predictor import Predictor
from ca_keras.networks import embedding, loading
from ca_keras.training import checkpoints
from ca_keras.training.settings import Settings

FORMAT_VERSION = 1
CHECKPOINTS = ("best", "last")
DESCRIPTION, BACKBONE, TEST, SAMPLE = "run.json", "backbone.keras", "test", "train_sample"


class Run:
    """Opens the folder that `train` wrote.

    Args:
        path: The folder.
        checkpoint: "best", by validation, or "last".

    Attributes:
        path: The folder.
        settings: The run's `Settings`.
    """

    def __init__(self, path: files.PathLike, checkpoint: str = "best") -> None:
        require_choice("checkpoint", checkpoint, CHECKPOINTS)
        self.path = files.existing(path, "The run")
        self._description = read_description(self.path)
        self.settings = Settings(**self._description["settings"])
        self._checkpoint = checkpoint

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @functools.cached_property
    def learner(self) -> Learner:
        """The learner, with the weights of the chosen checkpoint."""
        return self._restored(loading.rebuild(self._description["learner"], self.path))

    @property
    def history(self) -> list[dict[str, float]]:
        """At each validation: the `step`, the `validation` score, and means of training's logs."""
        return self._progress.history

    def summary(self) -> dict[str, Any]:
        """The `iterations` done, `tasks_per_second`, `best_step` and its `validation` score."""
        done = self._progress
        tasks = done.timed_steps * self.settings.meta_batch
        return {
            "iterations": done.step,
            "tasks_per_second": tasks / done.seconds if done.seconds else 0.0,
            "seconds": done.seconds,
            "best_step": done.best and done.best["step"],
            "validation": done.best and done.best["validation"],
        }

    def adapt(self, support: Examples, *, skip_unreadable: bool = False) -> Predictor:
        """Fine-tunes a copy of the learner on a few examples, with any number per class."""
        adapted = self.learner.adapt(self._prepared(support, skip_unreadable))
        network = adapted.network
        if self._backbone is not None:
            network = keras.Sequential(
                [keras.Input(self._backbone.input_shape[1:]), self._backbone, network]
            )
        takes_images, columns = self._description["takes_images"], self._reading["columns"]
        source = f"run {self.path.resolve().name}, {self._checkpoint} checkpoint"
        return Predictor(network, adapted.class_names, takes_images, columns, source)

    # For the library's own use.

    @property
    def _reading(self) -> dict[str, Any]:
        """The columns that the training data was read with."""
        return self._description["reading"]

    @functools.cached_property
    def _progress(self) -> checkpoints.Progress:
        return checkpoints.read_latest(self.path)[1]

    @functools.cached_property
    def _backbone(self) -> keras.Model | None:
        return loading.load(self.path / BACKBONE) if self.settings.backbone else None

    def _examples(self, name: str) -> Examples:
        return storage.load_examples(self.path / name)

    def _prepared(self, examples: Examples, skip_unreadable: bool) -> Examples:
        """The examples as the learner takes them: decoded, or embedded by the backbone."""
        examples = examples.with_columns(self._reading["columns"])
        if self._backbone is not None:
            return embedding.embed(self._backbone, examples, skip_unreadable=skip_unreadable)
        return examples.decoded(self.learner.example_shape, skip_unreadable=skip_unreadable)

    def _restored(self, learner: Learner) -> Learner:
        arrays, _ = checkpoints.read_latest(self.path, best=self._checkpoint != "last")
        if not arrays:
            raise InputError(f"{self.path} has no checkpoint yet. Run train again to go on.")
        checkpoints.restore(learner, arrays, optimiser=False)
        return learner


def read_description(folder: Path) -> dict[str, Any]:
    """The content of a run's `run.json`."""
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder} is not a run: it has no {DESCRIPTION}. Check --run.")
    description = files.read_json(folder / DESCRIPTION)
    files.require_format(f"The run {folder}", description["format_version"], FORMAT_VERSION)
    return description


def require_same(folder: Path, settings: Settings, data: dict[str, Any]) -> None:
    """Refuses to resume with other settings or other data, and names the difference."""
    stored = read_description(folder)
    old, new = dataclasses.asdict(Settings(**stored["settings"])), dataclasses.asdict(settings)
    changed = [
        f"{name} was {old[name]!r} and is now {new[name]!r}"
        for name in old
        if old[name] != new[name] and name not in ("iterations", "execution")
    ]
    changed = changed or [
        f"the data's {name} changed" + f" from {was} to {data[name]}" * isinstance(was, int)
        for name, was in stored["data"].items()
        if name in data and was != data[name]
    ]
    if changed:
        raise InputError(
            f"{folder} holds a different run: {'; '.join(changed[:4])}. "
            "Use the same settings and data to resume it, or choose another --run."
        )
