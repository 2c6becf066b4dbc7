"""`train`: starts a run in a folder, or resumes it."""

import dataclasses
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from ca_keras import files
from ca_keras.data import storage
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log
from ca_keras.meta.predictor import copy_of
from ca_keras.networks.backbones import load_backbone
from ca_keras.training import building, checkpoints, preparing, presets, run
from ca_keras.training.loop import Loop
from ca_keras.training.run import Run


def train(
    examples: Examples,
    path: files.PathLike,
    *,
    body: keras.Model | None = None,
    skip_unreadable: bool = False,
    **settings: Any,
) -> Run:
    """Splits the examples and meta-trains, in the scope of any `tf.distribute` strategy.

    The same call again resumes the run, or returns it if it is finished. Other settings or other
    data are refused, except for more `iterations`.

    Args:
        examples: What to learn from.
        path: The run's folder.
        body: Your own model from inputs to features, in place of the preset's. A copy is trained.
        skip_unreadable: Leaves out images that cannot be decoded, in place of naming them.
        **settings: Any fields of `Settings`.
    """
    folder = Path(path)
    chosen = presets.resolve(examples, settings)
    strategy = tf.distribute.get_strategy()
    is_chief = strategy.extended.should_checkpoint
    if chosen.meta_batch % strategy.num_replicas_in_sync:
        raise InputError(
            f"--meta_batch is {chosen.meta_batch}, but must be a multiple of the "
            f"{strategy.num_replicas_in_sync} replicas."
        )
    if (folder / run.DESCRIPTION).exists():
        run.require_same(folder, chosen, {})
    else:
        files.require_unused(folder, "--run")
    backbone = load_backbone(chosen.backbone, chosen.image_size) if chosen.backbone else None
    prepared = preparing.prepare(examples, chosen, body, backbone, skip_unreadable)
    parts = preparing.checked_split(prepared, chosen)
    episodes = building.training_episodes(chosen, parts.train)
    validation = building.scored_episodes(chosen, parts.val)
    own_body = None if body is None else copy_of(body, prepared.input_shape, with_weights=True)
    learner = building.new_learner(chosen, parts.train, own_body)
    description = {
        "format_version": run.FORMAT_VERSION,
        "settings": dataclasses.asdict(chosen),
        "data": {
            **prepared.fingerprint(with_inputs=backbone is None),
            "network": str([tuple(weight.shape) for weight in learner.body.weights]),
        },
        "takes_images": examples.are_images,
        "reading": {
            "columns": examples.columns,
            "target": examples.target_names,
            "context": [context.name for context in examples.contexts if examples.columns][:1],
        },
        "learner": keras.saving.serialize_keras_object(learner),
    }
    with files.claimed(folder, wait=False, writes=is_chief):
        if (folder / run.DESCRIPTION).exists():
            run.require_same(folder, chosen, description["data"])
        elif is_chief:
            storage.save_examples(parts.test, folder / run.TEST)
            storage.save_examples(preparing.sample_of(parts.train), folder / run.SAMPLE)
            if backbone is not None:
                with files.atomic(folder / run.BACKBONE) as scratch:
                    backbone.save(scratch)
        arrays, progress = checkpoints.read_latest(folder)
        if progress.step < chosen.iterations:
            if is_chief:
                files.write_json(folder / run.DESCRIPTION, description)
            sizes = (f"{len(part.class_names)} {name}" for name, part in parts._asdict().items())
            log.info("%s: %s.", prepared.unit.capitalize(), ", ".join(sizes))
            if progress.step:
                log.info("Resuming at step %d.", progress.step)
            checkpoints.restore(learner, arrays)
            Loop(folder, chosen, learner, progress, validation).run(episodes)
        finished = Run(folder)
        finished.learner = finished._restored(learner)
    return finished
