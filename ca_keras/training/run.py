"""A run's folder: what was trained, on what, and the learner that came of it."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import keras
import numpy as np

from ca_keras import choices, files
from ca_keras.context import plan as plans
from ca_keras.data import storage
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, ShortageError, log, require_choice, some
from ca_keras.meta.learner import Learner
from ca_keras.meta.ordinary import Ordinary
from ca_keras.meta.personalising import Personaliser
from ca_keras.meta.predictor import Predictor
from ca_keras.networks import copying, embedding, loading
from ca_keras.training import baseline_models, checkpoints
from ca_keras.training.settings import Settings

FORMAT_VERSION = 1
DESCRIPTION, BACKBONE, TEST, SAMPLE = "run.json", "backbone.keras", "test", "train_sample"
TRAIN, VAL, START, BASELINE = "train", "val", "initial_weights.npz", "baseline.npz"
_RESTORE = "Restore it from a backup, or train again with another --run."
_TRAIN_AGAIN = "Run the same train command again to restore it."


class _Reading(TypedDict):
    columns: list[str]
    target: list[str]
    context: list[str]


class _Description(TypedDict):
    format_version: int
    settings: Settings
    data: dict[str, int | str]
    takes_images: bool
    reading: _Reading
    learner: dict[str, Any]
    plan: NotRequired[plans.Plan]
    digests: NotRequired[dict[str, str]]
    backbone_file: NotRequired[str]
    keys: NotRequired[dict[str, str]]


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
        require_choice("checkpoint", checkpoint, choices.CHECKPOINTS)
        self.path = files.existing(path, "The run")
        self.description = _read_description(self.path)
        self.settings: Settings = files.as_record(
            self.description["settings"], Settings, path, _RESTORE
        )
        self._checkpoint = checkpoint
        self._baselines: dict[str, Ordinary] = {}

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @functools.cached_property
    def learner(self) -> Learner:
        """The learner, with the weights of the chosen checkpoint."""
        learner = loading.rebuild(self.description["learner"], self.path)
        if not isinstance(learner, Learner):
            raise InputError(f"{self.path / DESCRIPTION} is damaged: it has no learner. {_RESTORE}")
        return self.restore(learner)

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

    def adapt(
        self,
        support: Examples | None = None,
        *,
        skip_unreadable: bool = False,
        keep_classes: bool = False,
        baseline: str | None = None,
    ) -> Predictor:
        """Adapts a copy of the learner to a few examples, with any number per class.

        Args:
            support: The examples. With `keep_classes` there may be none.
            skip_unreadable: Leaves out images that cannot be decoded.
            keep_classes: Answers with all the training classes, of which the support has some.
            baseline: Adapts "nearest_mean" or "fine_tuned" in place of the learner.
        """
        if keep_classes and baseline:
            raise InputError("A baseline cannot keep classes. Drop --baseline or --keep_classes.")
        if support is not None:
            prepared = self.prepare(support, skip_unreadable)
            adapted = self._adapted(prepared, keep_classes, baseline)
            self._name_mixture(prepared)
        elif keep_classes:
            adapted = self.personaliser.adapt(None)
        else:
            raise InputError("Give a few examples with --support, or pass --keep_classes.")
        network = adapted.network
        if self._backbone is not None:
            # Keras refuses two layers of one name, and gives the same ones out in each process.
            self._backbone.name, network.name = "backbone", "adapted"
            network = keras.Sequential(
                [keras.Input(self._backbone.input_shape[1:]), self._backbone, network]
            )
        takes_images, columns = self.description["takes_images"], self.reading["columns"]
        source = f"run {self.path.resolve().name}, {self._checkpoint} checkpoint"
        source += f", baseline {baseline}" if baseline else ""
        names, profiler = adapted.class_names, adapted.profiler
        return Predictor(network, names, takes_images, columns, source, profiler=profiler)

    # For the library's other packages. None of these is part of the public API.

    @functools.cached_property
    def plan(self) -> plans.Plan:
        """What context labels changed in training."""
        if "plan" in self.description:
            return files.as_record(self.description["plan"], plans.Plan, self.path, _RESTORE)
        return plans.recover(self.settings_as_trained, self.training_sample)

    @property
    def settings_as_trained(self) -> Settings:
        """`settings`, in which a run from before there was swapping does not swap."""
        knew_swaps = "swap_context" in self.description["settings"]
        return self.settings if knew_swaps else dataclasses.replace(self.settings, swap_context=0.0)

    @property
    def reading(self) -> dict[str, list[str]]:
        """The `columns`, `target` and `context` that the training data was read with."""
        return self.description["reading"]

    @property
    def keys(self) -> dict[str, str]:
        """`Examples.keys` of the training data."""
        return self.description.get("keys", {})

    @property
    def keeps_its_parts(self) -> bool:
        """Whether training stored what `for_baselines` reads. Early releases did not."""
        return "is_training_sampled" in self.description

    @functools.cached_property
    def personaliser(self) -> Personaliser:
        """The learner's body under a head that keeps the training classes."""
        train = self._training_examples
        if not self.keeps_its_parts:
            log.info("This run stored only a sample of its training part, whose classes are kept.")
        if self.settings.nocontext:
            return Personaliser(self.learner, dataclasses.replace(train, contexts=()))
        val = self._stored_examples(VAL) if self.settings.task == "context" else None
        is_comparable = val is not None and self.knows_classes_of(val)
        return Personaliser(self.learner, train, val if is_comparable else None)

    def knows_classes_of(self, examples: Examples) -> bool:
        """Whether all these examples' classes are those of training."""
        known = self._training_examples.class_names
        return examples.targets is None and set(examples.class_names) <= set(known)

    def personalises(self, examples: Examples) -> bool:
        """Whether `adapt` starts from what training knows of these classes, even if not asked."""
        is_personal = (self.settings.task, self.settings.learner) == ("context", "prototypes")
        return is_personal and self.knows_classes_of(examples)

    def baseline(self, name: str) -> Ordinary:
        """One of `choices.BASELINES`. The first call for "fine_tuned" trains it."""
        require_choice("baseline", name, choices.BASELINES)
        if name == "nearest_mean" and name not in self._baselines:
            self._baselines[name] = baseline_models.nearest_mean(
                self.settings, self.training_sample
            )
        elif name not in self._baselines:
            train, val, start = self.for_baselines()
            try:
                body = copying.copy_of(self.learner.body, self.learner.example_shape)
            except InputError as error:
                raise ShortageError("It needs a copy of the body.", str(error)) from error
            body.set_weights(start)
            steps, cache = self._progress.step, self.path / BASELINE
            self._baselines[name] = baseline_models.fine_tuned(
                self.settings, body, train, val, steps, cache
            )
        return self._baselines[name]

    def for_baselines(self) -> tuple[Examples, Examples, list[np.ndarray]]:
        """The training and validation parts, and the body's initial weights."""
        if not self.keeps_its_parts:
            raise ShortageError(
                "This run is from a release that did not store its training part.",
                "Train again, with another --run, to get one.",
            )
        try:
            start, _ = files.read_arrays(self.path / START)
        except (FileNotFoundError, InputError) as error:
            raise InputError(
                f"{self.path / START} is missing or damaged. {_TRAIN_AGAIN}"
            ) from error
        weights = [start[str(index)] for index in range(len(start))]
        return self._stored_examples(TRAIN), self._stored_examples(VAL), weights

    @property
    def test_examples(self) -> Examples:
        """The test split, as the learner takes it."""
        return self._stored_examples(TEST)

    @property
    def training_sample(self) -> Examples:
        """A fixed sample of the training split, as the learner takes it."""
        return self._stored_examples(SAMPLE)

    def prepare(self, examples: Examples, skip_unreadable: bool) -> Examples:
        """Other examples as the learner takes them: decoded, or embedded by the backbone."""
        own, given = self.reading["target"], examples.target_names
        if own and given and [n.casefold() for n in own] != [n.casefold() for n in given]:
            raise InputError(
                f"This run predicts {some(own)}, not {some(given)}. Pass --target={','.join(own)}, "
                "or train another run."
            )
        examples = examples.with_columns(self.reading["columns"])
        if self._backbone is not None:
            return embedding.embed(self._backbone, examples, skip_unreadable=skip_unreadable)
        return examples.decoded(self.learner.example_shape, skip_unreadable=skip_unreadable)

    def restore(self, learner: Learner) -> Learner:
        """Gives a learner of this run's form the weights of the chosen checkpoint."""
        is_best = self._checkpoint != "last"
        if checkpoints.restore(self.path, learner, best=is_best, optimiser=False) is None:
            raise InputError(f"{self.path} has no checkpoint yet. Run train again to go on.")
        return learner

    def has_its_backbone(self) -> bool:
        """Whether the backbone's file is the one that training wrote, as far as is known."""
        path = self.path / BACKBONE
        if not path.is_file():
            return False
        recorded = self.description.get("backbone_file")
        return recorded is None or recorded == files.digest(path)

    def _adapted(self, support: Examples, keep_classes: bool, baseline: str | None) -> Predictor:
        if baseline:
            return self.baseline(baseline).adapt(support)
        if keep_classes or (self.personalises(support) and len(support.class_names) > 1):
            return self.personaliser.adapt(support, keep_classes)
        return self.learner.adapt(support)

    def _name_mixture(self, support: Examples) -> None:
        context = support.main_context if self.settings.task == "context" else None
        tasks = support.class_names if support.targets is not None else context and context.levels
        if tasks and len(tasks) > 1:
            log.warning(
                "The support has rows of %d tasks (%s), so the predictor fits their mixture. "
                "Keep the rows of one task to fit that one.",
                *(len(tasks), some(tasks)),
            )

    @functools.cached_property
    def _training_examples(self) -> Examples:
        return self._stored_examples(TRAIN if self.keeps_its_parts else SAMPLE)

    @functools.cached_property
    def _progress(self) -> checkpoints.Progress:
        return checkpoints.read_latest(self.path)[1]

    @functools.cached_property
    def _backbone(self) -> keras.Model | None:
        if not self.settings.backbone:
            return None
        if not self.has_its_backbone():
            raise InputError(
                f"{self.path / BACKBONE} is missing, or is not the one that this run was trained "
                f"over. {_TRAIN_AGAIN}"
            )
        return loading.load(self.path / BACKBONE)

    def _stored_examples(self, name: str) -> Examples:
        for suffix in (".npy", ".npz"):
            if not (path := self.path / f"{name}{suffix}").is_file():
                raise InputError(f"{path} is missing. {_TRAIN_AGAIN}")
        return storage.load_examples(self.path / name)


def _read_description(folder: Path) -> dict[str, Any]:
    path = folder / DESCRIPTION
    if not path.is_file():
        raise InputError(f"{folder} is not a run: it has no {DESCRIPTION}. Check --run.")
    description = files.read_json(path, _RESTORE)
    files.as_record(description, _Description, path, _RESTORE, FORMAT_VERSION)
    if not {"learner"} <= description["settings"].keys() <= vars(Settings()).keys():
        raise InputError(f"{path} is damaged: it has other settings. {_RESTORE}")
    return description
