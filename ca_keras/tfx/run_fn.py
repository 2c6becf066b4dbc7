"""The function that TFX's Trainer calls. It reads plain attributes, and does not import TFX."""

import dataclasses
import json
import posixpath
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ca_keras import devices, files
from ca_keras.catalog.catalog import Catalog
from ca_keras.context import eraser_layers
from ca_keras.data import notices
from ca_keras.data.contexts import group_rows
from ca_keras.data.examples import Examples
from ca_keras.data.reading import read_examples
from ca_keras.errors import InputError, log, require_at_least
from ca_keras.meta.predictor import Predictor
from ca_keras.serving import for_evaluator, repository
from ca_keras.serving.exporting import export
from ca_keras.serving.predicting import predict
from ca_keras.tfx import artifacts
from ca_keras.training import copies
from ca_keras.training.run import Run
from ca_keras.training.trainer import train

_NOT_USED = {
    "transform_graph_path": "The export decodes images itself, so give Trainer the raw examples.",
    "schema_path": "The features are named in custom_config.",
    "hyperparameters": "Put them in custom_config['settings'].",
    "eval_steps": "All of eval_files is scored.",
}


@dataclasses.dataclass(frozen=True)
class _Config:
    """The keys of `custom_config`."""

    method: str = "maml"
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    image_key: str = "image"
    label_key: str = "label"
    context: str | Sequence[str] = ()
    support: str | Sequence[str] | None = None
    support_per_class: int = 20
    calibration: str | Sequence[str] | None = None
    precision: float | None = None
    top_k: int = 5

    @property
    def skipping(self) -> dict[str, Any]:
        return {"skip_unreadable": self.settings.get("skip_unreadable", False)}

    def read(self, source: str | Sequence[str], *, with_context: bool = True) -> Examples:
        context = self.context if with_context else ()
        return read_examples(
            source, context=context, image_key=self.image_key, label_key=self.label_key
        )


def tfx_run_fn(fn_args: Any) -> None:
    """Learns from `train_files`, and writes the SavedModel that Evaluator and Pusher take.

    Give TFX's Trainer `run_fn="ca_keras.tfx_run_fn"`. `train_steps` is a learner's iterations. With
    a `base_model`, a catalogue keeps its products and a learner starts from its body. `eval_files`
    are scored and never learned from. Whatever else is given is named in a warning.

    The keys of `custom_config` are:
        method: "catalog", or the name of a learner. By default "maml".
        settings: Keywords for `Catalog.build`, or for `train`.
        image_key, label_key, context: The features. By default "image", "label" and "context".
        support: Examples in any form that `read_examples` takes. A catalogue enrols them too, and
            a learner is adapted to them.
        support_per_class: Without `support`, a learner is adapted to this many training examples
            of each class. By default 20.
        calibration, precision: Held-back examples, in the same forms, and what `Catalog.calibrate`
            asks of them. Without these or a calibrated `base_model`, a catalogue accepts nothing.
        top_k: How many classes an answer lists. By default 5.
    """
    given = {name: value for name, value in vars(fn_args).items() if value}
    config = _config(given.get("custom_config", {}))
    for name in (name for name in _NOT_USED if name in given):
        log.warning("Passed over %s. %s", name, _NOT_USED[name])
    devices.announce()
    examples = config.read(fn_args.train_files)
    support = config.read(config.support, with_context=False) if config.support else None
    recipe = {"method": config.method, "settings": config.settings}
    model: Catalog | Predictor
    with tempfile.TemporaryDirectory() as scratch:  # Runs and catalogues need a local folder.
        folder, base = Path(scratch, "model"), Path(scratch, "base")
        if "base_model" in given:
            artifacts.fetch(fn_args.base_model, recipe, base)
        if config.method == "catalog":
            if "train_steps" in given:
                log.warning("Passed over train_steps, which only a learner has.")
            model = _catalogue(config, examples, support, folder, base)
            names = list(model.products())
        else:
            run = _run(config, examples, given.get("train_steps"), folder, base)
            repository.copy_tree(folder / "logs", fn_args.model_run_dir)
            support = support or _few_of(examples, config.support_per_class)
            model = run.adapt(support, **config.skipping)
            model.save(folder / "predictor.keras")
            copies.drop_examples(folder)
            names = list(model.class_names or ())
        _warn_of_numbers(names, config.label_key)
        options: dict[str, Any] = {"top_k": config.top_k, "image_key": config.image_key}
        export(model, fn_args.serving_model_dir, versioned=False, **options)
        artifacts.keep(folder, recipe, fn_args.serving_model_dir)
        if "eval_files" in given:
            _score(model, config, fn_args.eval_files, fn_args.model_run_dir)


def _config(given: dict[str, Any]) -> _Config:
    keys = [field.name for field in dataclasses.fields(_Config)]
    unknown = [key for key in given if key not in keys]
    notices.passed_over(unknown, "key(s) of custom_config", f"It takes {', '.join(keys)}.")
    config = _Config(**{key: given[key] for key in keys if key in given})
    require_at_least(1, top_k=config.top_k, support_per_class=config.support_per_class)
    if "support_per_class" in given and (config.support or config.method == "catalog"):
        log.warning("Passed over support_per_class, which is for a learner without support.")
    if (config.calibration or config.precision) and config.method != "catalog":
        log.warning("Passed over calibration and precision, which are for a catalogue.")
    return config


def _catalogue(
    config: _Config, examples: Examples, support: Examples | None, folder: Path, base: Path
) -> Catalog:
    if base.exists():
        catalog = Catalog(base.rename(folder))
        catalog.add(examples, **config.skipping)
    else:
        catalog = Catalog.build(examples, folder, **config.settings)
    if support is not None:
        catalog.add(support, **config.skipping)
    if config.calibration or config.precision:
        held_back = (
            config.read(config.calibration, with_context=False) if config.calibration else None
        )
        catalog.calibrate(held_back, config.precision, **config.skipping)
    return catalog


def _run(config: _Config, examples: Examples, steps: int | None, folder: Path, base: Path) -> Run:
    if steps and "iterations" in config.settings:
        log.warning("Passed over train_steps, since the settings give the iterations.")
    settings = {"learner": config.method, "iterations": steps, **config.settings}
    body = None
    if base.exists():
        earlier = Run(base)
        body = earlier.learner.body
        body = (
            eraser_layers.taken_from(body) if earlier.plan and earlier.plan.erase_context else body
        )
    return train(examples, folder, body=body, **settings)


def _few_of(examples: Examples, per_class: int) -> Examples:
    """Some examples of each class, drawn at random, since records may be sorted by context."""
    shuffled = np.random.default_rng(0).permutation(len(examples))
    groups = group_rows(examples.labels[shuffled])
    return examples.take(np.concatenate([shuffled[rows[:per_class]] for rows in groups]))


def _warn_of_numbers(names: list[str], label_key: str) -> None:
    columns = [str(column) for column in range(len(names))]
    if all(name.isdigit() for name in names) and for_evaluator.in_fixed_order(names) != columns:
        log.warning(
            "The classes are numbers, but not 0 to %d. Evaluator takes an integer label for a "
            "column, so store %s as a string.",
            *(len(names) - 1, label_key),
        )


def _score(model: Catalog | Predictor, config: _Config, patterns: list[str], logs: str) -> None:
    """Writes `evaluation.json`. Evaluator decides on the model, so a failure here only warns."""
    try:
        examples = config.read(patterns)
        if isinstance(model, Catalog):
            found = model.evaluate(examples, skip_unreadable=True)
        else:
            found = _accuracy(model, examples)
    except InputError as error:
        log.warning("Passed over eval_files. %s", error)
        return
    log.info("Accuracy on %d examples of eval_files: %.3f.", found["photos"], found["accuracy"])
    with files.writing(logs):
        tf.io.gfile.makedirs(logs)
        with tf.io.gfile.GFile(posixpath.join(logs, "evaluation.json"), "w") as file:
            json.dump(found, file, indent=1)


def _accuracy(predictor: Predictor, examples: Examples) -> dict[str, Any]:
    """Over the readable examples of the predictor's own classes."""
    truths = (examples.class_names[label] for label in examples.labels)
    known, answers = set(predictor.class_names or ()), predict(predictor, examples, top_k=1)
    pairs = zip(truths, answers, strict=True)
    hits = [row["labels"] == [truth] for truth, row in pairs if row["valid"] and truth in known]
    if not hits:
        raise InputError("No readable example has one of the model's classes.")
    if left_out := len(examples) - len(hits):
        log.warning("Left out %d examples that are unreadable or of other classes.", left_out)
    return {"accuracy": float(np.mean(hits)), "photos": len(hits)}
