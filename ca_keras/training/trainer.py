"""`train`: starts a run in a folder, or resumes it."""

import dataclasses
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ca_keras import files
from ca_keras.context import plan as plans
from ca_keras.context import probing
from ca_keras.data import storage
from ca_keras.data.examples import Examples
from ca_keras.data.splits import Split
from ca_keras.errors import InputError, log
from ca_keras.networks import signals
from ca_keras.networks.backbones import load_backbone
from ca_keras.networks.copying import trainable_copy
from ca_keras.training import (
    building,
    changes,
    checkpoints,
    context_tasks,
    preparing,
    presets,
    run,
    unused,
)
from ca_keras.training.loop import Loop
from ca_keras.training.run import Run
from ca_keras.training.settings import Settings

_MOST_STORED_BYTES = 2**29


def train(
    examples: Examples,
    path: files.PathLike,
    *,
    body: keras.Model | None = None,
    skip_unreadable: bool = False,
    **settings: Any,
) -> Run:
    """Splits the examples and meta-trains, in the scope of any `tf.distribute` strategy.

    The same call again resumes the run, or returns it if it is finished. Other settings, data,
    backbone, layers or frozen weights are refused, except for more `iterations`.

    Args:
        examples: What to learn from.
        path: The run's folder.
        body: Your own model from inputs to features, in place of the preset's. A copy is trained.
        skip_unreadable: Leaves out images that cannot be decoded, in place of naming them.
        **settings: Any fields of `Settings`.
    """
    chosen = presets.resolve(examples, with_earlier_defaults(Path(path), examples, settings))
    unused.announce(settings, chosen, examples, body)
    return carry_out(chosen, examples, Path(path), body, skip_unreadable)


def train_with(
    classes: building.Classes, examples: Examples, path: files.PathLike, **settings: Any
) -> Run:
    """`train`, with a variant of the learner or of the adversary."""
    return carry_out(presets.resolve(examples, settings), examples, Path(path), classes=classes)


def carry_out(
    settings: Settings,
    examples: Examples,
    folder: Path,
    body: keras.Model | None = None,
    skip_unreadable: bool = False,
    classes: building.Classes = building.STOCK,
    must_act: bool = False,
) -> Run:
    """`train`, once the settings are resolved. `must_act` forces a plan that would do nothing."""
    s, strategy = settings, tf.distribute.get_strategy()
    is_chief = strategy.extended.should_checkpoint
    if s.meta_batch % strategy.num_replicas_in_sync:
        raise InputError(
            f"--meta_batch is {s.meta_batch}, but must be a multiple of the "
            f"{strategy.num_replicas_in_sync} replicas."
        )
    earlier = _earlier_run(folder, s)
    backbone = _backbone(s)
    prepared = preparing.prepare(examples, s, body, backbone, skip_unreadable)
    parts = preparing.checked_split(prepared, s)
    plan = _plan(earlier, s, parts, must_act)
    episodes = building.training_episodes(s, parts.train, plan)
    validation = building.scored_episodes(s, parts.val)
    building.scored_episodes(s, parts.test)  # A test that cannot be drawn is refused now.
    own_body = None if body is None else trainable_copy(body, prepared.input_shape)
    learner = building.new_learner(s, parts.train, plan, own_body, classes, parts.val)
    description = {
        "format_version": run.FORMAT_VERSION,
        "settings": dataclasses.asdict(s),
        "plan": dataclasses.asdict(plan),
        "data": {
            **prepared.fingerprint(with_inputs=backbone is None),
            "network": str([tuple(weight.shape) for weight in learner.body.weights]),
        },
        "digests": changes.digests(examples, backbone, own_body),
        "takes_images": examples.are_images,
        "reading": {
            "columns": examples.columns,
            "target": examples.target_names,
            "context": [context.name for context in examples.contexts if examples.columns][:1],
        },
        "keys": dict(examples.keys),
        "learner": keras.saving.serialize_keras_object(learner),
    }
    with files.claimed(folder, wait=False, writes=is_chief):
        if earlier := _earlier_run(folder, s):  # Another process may have started it meanwhile.
            changes.require_same_inputs(earlier, description, learner, parts)
            description["digests"] |= earlier.description.get("digests", {})
        start = learner.body.get_weights()
        progress = checkpoints.restore(folder, learner) or checkpoints.Progress.at_start()
        is_finished = progress.step >= s.iterations
        if is_chief:
            added = _store_inputs(folder, earlier, parts, backbone)
            if not earlier or (earlier.keeps_its_parts and not _has_its_parts(earlier)):
                added |= _store_for_baselines(folder, parts, start)
            elif earlier.keeps_its_parts:
                added["is_training_sampled"] = earlier.description["is_training_sampled"]
            kept = earlier.description if earlier and is_finished else description
            if not earlier or kept | added != earlier.description:
                files.write_json(folder / run.DESCRIPTION, kept | added)
        if not is_finished:
            sizes = (f"{len(part.class_names)} {name}" for name, part in parts._asdict().items())
            log.info("%s: %s.", prepared.unit.capitalize(), ", ".join(sizes))
            if s.network == "temporal" and body is None:
                log.info("%s", signals.describe(prepared.input_shape))
            if s.task == "context" and prepared.targets is None:
                log.info("%s", context_tasks.describe(*parts))
            plan.announce()
            if progress.step:
                log.info("Resuming at step %d.", progress.step)
            loop = Loop(folder, s, learner, progress, validation, classes.watch)
            loop.run(episodes, plan.erase_context)
        finished = Run(folder)
        finished.learner = finished.restore(learner)
    return finished


def with_earlier_defaults(
    folder: Path, examples: Examples, given: dict[str, Any]
) -> dict[str, Any]:
    """A run from before a preset changed resumes as it was started."""
    if not (folder / run.DESCRIPTION).exists():
        return given
    earlier, kept = Run(folder), dict[str, Any]()
    stored, old = earlier.description["settings"], earlier.settings
    if "task" not in stored:
        is_flattened = len(earlier.description["learner"]["config"].get("example_shape", ())) == 2
        names = ["task", "learner", *(presets.SIGNALS if is_flattened else ())]
        kept |= {name: getattr(old, name) for name in names}
    if examples.source == "omniglot" and not old.train_ways:
        kept |= {name: getattr(old, name) for name in presets.OMNIGLOT} | {"train_ways": old.ways}
    return given | {name: value for name, value in kept.items() if given.get(name) is None}


def _earlier_run(folder: Path, settings: Settings) -> Run | None:
    """The run to resume, or None if the folder is free for a new one."""
    try:
        stems = (f"{stem}.*" for stem in (run.TEST, run.SAMPLE, run.TRAIN, run.VAL))
        files.require_unused(folder, "--run", [*stems, run.BACKBONE, run.START])
    except InputError:
        if not (folder / run.DESCRIPTION).exists():
            raise
        earlier = Run(folder)
        changes.require_same_settings(earlier, settings)
        return earlier
    return None


def _backbone(settings: Settings) -> keras.Model | None:
    if not settings.backbone:
        return None
    backbone = load_backbone(settings.backbone, settings.image_size)
    if (size := backbone.input_shape[1:3]) != (settings.image_size,) * 2:
        log.info("The backbone takes %d by %d pixels, so --image_size has no effect.", *size)
    return backbone


def _plan(earlier: Run | None, settings: Settings, parts: Split, must_act: bool) -> plans.Plan:
    """A resumed run keeps its plan. If it stored none, all its examples give the same again."""
    if earlier and "plan" in earlier.description:
        return earlier.plan
    if earlier:
        return plans.resolve(earlier.settings_as_trained, parts.train)
    return plans.resolve(settings, parts.train, parts.val, must_act)


def _store_inputs(
    folder: Path, earlier: Run | None, parts: Split, backbone: keras.Model | None
) -> dict[str, Any]:
    """Writes what evaluating and adapting need, unless it is there and whole.

    Returns:
        Entries for the run's description.
    """
    if not earlier or not _has_its_examples(earlier):
        storage.save_examples(parts.test, folder / run.TEST)
        storage.save_examples(probing.sample_of(parts.train), folder / run.SAMPLE)
    if backbone is None:
        return {}
    if not (earlier and "backbone_file" in earlier.description and earlier.has_its_backbone()):
        with files.atomic(folder / run.BACKBONE) as scratch:
            backbone.save(scratch)
    return {"backbone_file": files.digest(folder / run.BACKBONE)}


def _store_for_baselines(folder: Path, parts: Split, start: list[np.ndarray]) -> dict[str, Any]:
    """Writes the other two parts and the initial weights, so that baselines need nothing else."""
    most = max(_MOST_STORED_BYTES // parts.train.store[0].nbytes, 1)
    for stem, part in ((run.TRAIN, parts.train), (run.VAL, parts.val)):
        storage.save_examples(part.at_most(most), folder / stem)
    files.write_arrays(folder / run.START, {str(i): w for i, w in enumerate(start)}, {})
    return {"is_training_sampled": len(parts.train) > most}


def _has_its_parts(earlier: Run) -> bool:
    try:
        return bool(earlier.for_baselines())
    except InputError:
        return False


def _has_its_examples(earlier: Run) -> bool:
    try:
        return bool(earlier.test_examples and earlier.training_sample)
    except InputError:
        return False
