"""A run's folder: what was trained, on what, and the learner that came of it."""

import dataclasses
import functools
import shlex
from typing import Any

import keras

from ca_keras import choices, files
from ca_keras.data import encoded, limits
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, ShortageError, log, require_choice, some
from ca_keras.meta import scoring
from ca_keras.meta.learner import Learner
from ca_keras.meta.ordinary import Ordinary
from ca_keras.meta.personalising import Personaliser
from ca_keras.meta.predictor import Predictor
from ca_keras.networks import copying, embedding, loading
from ca_keras.training import baseline_models, checkpoints
from ca_keras.training.copies import SAMPLE, TEST, TRAIN, VAL, Copies
from ca_keras.training.description import FILE, REMEDY, Description
from ca_keras.training.winner import Winner

_BASELINE = "baseline.npz"
_CHECKPOINTS = {"trained": checkpoints.BEST, "start": checkpoints.START, "last": None}


class Run:
    """Opens the folder that `train` wrote.

    Args:
        path: The folder.
        checkpoint: "best" is what validation chose, which may be a baseline. The others are the
            learner's: "trained" at its best validation, "last" and the untrained "start".

    Attributes:
        path: The folder.
        settings: The run's `Settings`.
    """

    def __init__(self, path: files.PathLike, checkpoint: str = "best") -> None:
        require_choice("checkpoint", checkpoint, choices.CHECKPOINTS)
        self.path = files.existing(path, "The run")
        self.description = Description.read(self.path)
        self.settings, self.plan = self.description.settings, self.description.plan
        self.copies = Copies(self.path, self.description)
        self._checkpoint = checkpoint
        self._baselines: dict[str, Ordinary] = {}
        self.winner = Winner.read(self.path) if checkpoint == "best" else Winner(checkpoint)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @functools.cached_property
    def learner(self) -> Learner:
        """The learner, with the weights of the chosen checkpoint."""
        learner = loading.rebuild(self.description.learner, self.path)
        if not isinstance(learner, Learner):
            raise InputError(f"{self.path / FILE} is damaged: it has no learner. {REMEDY}")
        return self.restore(learner)

    @property
    def history(self) -> list[dict[str, float]]:
        """At each validation: the `step`, the `validation` score, and means of training's logs."""
        return self._progress.history

    def summary(self) -> dict[str, Any]:
        """The `iterations` done, `tasks_per_second`, `best_step`, its `validation` and `winner`."""
        done = self._progress
        tasks = done.timed_steps * self.settings.meta_batch
        return {
            "iterations": done.step,
            "tasks_per_second": tasks / done.seconds if done.seconds else 0.0,
            "seconds": done.seconds,
            "best_step": done.best and done.best["step"],
            "validation": done.best and done.best["validation"],
            "winner": self.winner.name,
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
            skip_unreadable: Leaves out images that cannot be decoded, and numbers in other units.
            keep_classes: Answers with all the training classes, of which the support has some.
            baseline: Adapts "nearest_mean" or "fine_tuned" in place of what validation chose.
        """
        if keep_classes and baseline:
            raise InputError("A baseline cannot keep classes. Drop --baseline or --keep_classes.")
        baseline = None if keep_classes else baseline or self.winner.baseline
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
        takes_images, columns = self.description.takes_images, self.description.reading["columns"]
        checkpoint = "start" if self.winner.checkpoint == "start" else self._checkpoint
        source = f"run {self.path.resolve().name}, {checkpoint} checkpoint"
        source += f", baseline {baseline}" if baseline else ""
        names, profiler = adapted.class_names, adapted.profiler
        given = () if support is None else (support.store[row] for row in support.rows)
        digests = [digest.hex() for digest, _ in encoded.read_each(given) if digest]
        return Predictor(
            network,
            names,
            takes_images,
            columns,
            source,
            profiler=profiler,
            support_digests=digests,
            limits=self.description.limits,
        )

    # For the library's other packages. None of these is part of the public API.

    @functools.cached_property
    def personaliser(self) -> Personaliser:
        """The learner's body under a head that keeps the training classes."""
        train = self.copies.part(name := self.description.training_part or TRAIN)
        if name == SAMPLE:
            log.info("This run stored only a sample of its training part, whose classes are kept.")
        if self.settings.nocontext:
            return Personaliser(self.learner, dataclasses.replace(train, contexts=()))
        val = self.copies.part(VAL) if self.settings.task == "context" else None
        is_comparable = val is not None and self.knows_classes_of(val)
        return Personaliser(self.learner, train, val if is_comparable else None)

    def knows_classes_of(self, examples: Examples) -> bool:
        """Whether all these examples' classes are those of training."""
        if examples.targets is not None or not (name := self.description.training_part):
            return False
        return set(examples.class_names) <= set(self.copies.part(name).class_names)

    def personalises(self, examples: Examples) -> bool:
        """Whether `adapt` starts from what training knows of these classes, even if not asked."""
        is_personal = (self.settings.task, self.settings.learner) == ("context", "prototypes")
        return is_personal and self.knows_classes_of(examples)

    def answerer(self, examples: Examples) -> scoring.Answer:
        """What `adapt` would answer in episodes of these examples."""
        if self.winner.baseline:
            return self.baseline(self.winner.baseline).answerer(examples)
        if self.personalises(examples):
            return self.personaliser.answerer(examples)
        return self.learner.predict_episodes

    def baseline(self, name: str) -> Ordinary:
        """One of `choices.BASELINES`. The first call for "fine_tuned" trains it."""
        require_choice("baseline", name, choices.BASELINES)
        if name == "nearest_mean" and name not in self._baselines:
            self._baselines[name] = baseline_models.nearest_mean(
                self.settings, self.training_sample
            )
        elif name not in self._baselines:
            train, val = self.copies.part(TRAIN), self.copies.part(VAL)
            try:
                body = copying.copy_of(self.learner.body, self.learner.example_shape)
            except InputError as error:
                raise ShortageError("It needs a copy of the body.", str(error)) from error
            body.set_weights(self.copies.initial_weights())
            steps, cache = self._progress.step, self.path / _BASELINE
            self._baselines[name] = baseline_models.fine_tuned(
                self.settings, body, train, val, steps, cache
            )
        return self._baselines[name]

    @property
    def test_examples(self) -> Examples:
        """The test split, as the learner takes it."""
        return self.copies.part(TEST)

    @property
    def training_sample(self) -> Examples:
        """A fixed sample of the training split, as the learner takes it."""
        return self.copies.part(SAMPLE)

    def prepare(self, examples: Examples, skip_unreadable: bool) -> Examples:
        """Other examples as the learner takes them: decoded, or embedded by the backbone."""
        own, given = self.description.reading["target"], examples.target_names
        if own and given and [n.casefold() for n in own] != [n.casefold() for n in given]:
            raise InputError(
                f"This run predicts {some(own)}, not {some(given)}. "
                f"Pass --target={shlex.quote(','.join(own))}, or train another run."
            )
        examples = examples.with_columns(self.description.reading["columns"])
        if self._backbone is not None:
            return embedding.embed(self._backbone, examples, skip_unreadable=skip_unreadable)
        shape = self.learner.example_shape
        examples = examples.as_pictures(shape) if self.description.takes_images else examples
        examples = examples.decoded(shape, skip_unreadable=skip_unreadable)
        return limits.checked(examples, self.description.limits, skip_unreadable)

    def restore(self, learner: Learner) -> Learner:
        """Gives a learner of this run's form the weights of the chosen checkpoint."""
        first = _CHECKPOINTS[self.winner.checkpoint]
        if self._checkpoint == "start" and not (self.path / checkpoints.START).is_file():
            raise InputError(f"{self.path} did not keep its start. Drop --checkpoint=start.")
        if checkpoints.restore(self.path, learner, first=first, optimiser=False) is None:
            raise InputError(f"{self.path} has no checkpoint yet. Run train again to go on.")
        return learner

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
    def _progress(self) -> checkpoints.Progress:
        return checkpoints.read_latest(self.path)[1]

    @functools.cached_property
    def _backbone(self) -> keras.Model | None:
        return embedding.unchanging(self.copies.backbone()) if self.settings.backbone else None
