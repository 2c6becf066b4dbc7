"""`train`: starts a run in a folder, or resumes it."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from ca_keras import choices, files
from ca_keras.data.examples import Examples
from ca_keras.data.limits import Limits
from ca_keras.data.splits import Split
from ca_keras.errors import InputError, log
from ca_keras.meta.learner import Learner
from ca_keras.networks import embedding, signals
from ca_keras.networks.backbones import load_backbone
from ca_keras.networks.copying import trainable_copy
from ca_keras.training import (
    augmenting,
    building,
    changes,
    checkpoints,
    choosing,
    context_tasks,
    copies,
    doubts,
    preparing,
    presets,
    unused,
    winner,
)
from ca_keras.training import plan as plans
from ca_keras.training.description import FORMAT_VERSION, Description, is_run
from ca_keras.training.loop import Loop
from ca_keras.training.run import Run
from ca_keras.training.settings import Settings


def train(
    examples: Examples,
    path: files.PathLike,
    *,
    body: keras.Model | None = None,
    skip_unreadable: bool = False,
    baselines: bool = True,
    **settings: Any,
) -> Run:
    """Splits the examples and meta-trains, in the scope of any `tf.distribute` strategy.

    A run that is in the folder resumes with its stored settings, or is returned if it is finished.
    Other settings, data, backbone, layers or frozen weights are refused, but more `iterations` are
    not.

    Args:
        examples: What to learn from.
        path: The run's folder.
        body: Your own model from inputs to features, in place of the preset's. A copy is trained.
        skip_unreadable: Leaves out images that cannot be decoded, in place of naming them.
        baselines: Also trains the body plainly, and lets validation choose what `adapt` uses.
        **settings: Any fields of `Settings`.
    """
    chosen = changes.with_stored(presets.resolve(examples, settings), settings, Path(path))
    if not is_run(Path(path)) and (kind := presets.kind_of_pictures(examples, chosen)):
        log.info("%s", kind.reason)
    unused.announce(settings, chosen, examples, body)
    chooses = baselines and chosen.preset != "paper"
    return carry_out(chosen, examples, Path(path), body, skip_unreadable, chooses=chooses)


def carry_out(
    s: Settings,
    examples: Examples,
    folder: Path,
    body: keras.Model | None = None,
    skip_unreadable: bool = False,
    must_act: bool = False,
    chooses: bool = False,
) -> Run:
    """`train`, once the settings are resolved. `must_act` forces a plan that would do nothing."""
    is_chief = _checked_strategy(s).extended.should_checkpoint
    earlier, backbone = _earlier_run(folder, s), _backbone(s)
    prepared, photos = preparing.prepare(examples, s, body, backbone, skip_unreadable)
    parts = preparing.checked_split(prepared, s)
    if backbone is not None and s.has_copies:
        parts = parts._replace(train=augmenting.with_copies(parts.train, examples, backbone, s))
    if earlier:  # If it stored no plan, the probe gives the same one again.
        plan = earlier.plan or plans.resolve(s, parts.train)
    else:
        plan = plans.resolve(s, parts.train, parts.val, must_act)
    episodes = building.training_episodes(s, parts.train, plan)
    validation = building.scored_episodes(s, parts.val)
    building.scored_episodes(s, parts.test)  # A test that cannot be drawn is refused now.
    body = None if body is None else trainable_copy(body, prepared.input_shape)
    learner = building.new_learner(s, parts.train, plan, body, parts.val)
    now = _described(s, plan, examples, prepared, photos, learner, backbone, body)
    with files.claimed(folder, wait=False, writes=is_chief):
        progress = _open(folder, now, learner, parts, backbone, is_chief)
        if progress.step < s.iterations:
            doubts.announce(s, examples, has_own_body=body is not None)
            _announce(s, plan, parts, progress.step, has_own_body=body is not None)
            if is_chief:
                with files.writing(folder):
                    (folder / winner.FILE).unlink(missing_ok=True)
            Loop(folder, s, learner, progress, validation).run(episodes, plan.erase_context)
        if chooses and is_chief and not (folder / winner.FILE).exists():
            _choose(Run(folder), learner).write(folder)
        finished = Run(folder)
        finished.learner = finished.restore(learner)
    return finished


def _choose(run: Run, learner: Learner) -> winner.Winner:
    if not tf.distribute.has_strategy():
        return choosing.choose(run, learner)
    with ThreadPoolExecutor(1) as outside:  # The chief works alone, and a scope is one thread's.
        return outside.submit(choosing.choose, run).result()


def _checked_strategy(s: Settings) -> tf.distribute.Strategy:
    strategy = tf.distribute.get_strategy()
    if s.meta_batch % strategy.num_replicas_in_sync:
        raise InputError(
            f"--meta_batch is {s.meta_batch}, but must be a multiple of the "
            f"{strategy.num_replicas_in_sync} replicas."
        )
    return strategy


def _earlier_run(folder: Path, settings: Settings) -> Run | None:
    """The run to resume, or None if the folder is free for a new one."""
    beginnings = *copies.EXAMPLE_FILES, copies.BACKBONE, copies.START
    try:
        files.require_unused(folder, "--run", beginnings)
    except InputError:
        if not is_run(folder):  # Asked second, since the chief may be starting it just now.
            raise
        changes.require_same_settings(earlier := Run(folder), settings)
        return earlier
    return None


def _backbone(settings: Settings) -> keras.Model | None:
    if not settings.backbone:
        return None
    backbone = embedding.unchanging(load_backbone(settings.backbone, settings.image_size))
    if (size := backbone.input_shape[1:3]) != (settings.image_size,) * 2:
        log.info("The backbone takes %d by %d pixels, so --image_size has no effect.", *size)
    return backbone


def _described(
    settings: Settings,
    plan: plans.Plan,
    examples: Examples,
    prepared: Examples,
    photos: list[bytes],
    learner: Learner,
    backbone: keras.Model | None,
    body: keras.Model | None,
) -> Description:
    shapes = str([tuple(weight.shape) for weight in learner.body.weights])
    is_resized = backbone is not None and examples.input_shape != backbone.input_shape[1:]
    takes_images = examples.are_images or is_resized
    return Description(
        FORMAT_VERSION,
        settings,
        plan,
        data={**prepared.fingerprint(with_inputs=backbone is None), "network": shapes},
        digests=changes.digests(photos, backbone, body),
        takes_images=takes_images,
        limits=None if takes_images else Limits.of(examples),
        reading={
            "columns": list(examples.columns),
            "target": list(examples.target_names),
            "context": [context.name for context in examples.contexts if examples.columns][:1],
        },
        keys=dict(examples.keys),
        learner=keras.saving.serialize_keras_object(learner),
    )


def _open(
    folder: Path,
    now: Description,
    learner: Learner,
    parts: Split,
    backbone: keras.Model | None,
    is_chief: bool,
) -> checkpoints.Progress:
    """Checks what the folder holds, restores the learner from it, and stores what is missing."""
    earlier = _earlier_run(folder, now.settings)  # Another process may have started it meanwhile.
    if earlier:
        changes.require_same_inputs(earlier, now, learner, parts, backbone)
    start = learner.body.get_weights()
    progress = checkpoints.restore(folder, learner) or checkpoints.Progress.at_start()
    if earlier:
        stored = earlier.description
        kept = {"digests": now.digests | stored.digests, "backbone_file": stored.backbone_file}
        is_finished = progress.step >= now.settings.iterations
        now = dataclasses.replace(stored if is_finished else now, plan=now.plan, **kept)  # type: ignore[arg-type]
    if is_chief:
        now = copies.Copies(folder, now).complete(parts, backbone, start)
        if not earlier or now != earlier.description:
            now.write(folder)
    return progress


def _announce(s: Settings, plan: plans.Plan, parts: Split, step: int, has_own_body: bool) -> None:
    sizes = (f"{len(part.class_names)} {name}" for name, part in parts._asdict().items())
    log.info("%s: %s.", parts.train.unit.capitalize(), ", ".join(sizes))
    if s.network in choices.TEMPORAL_NETWORKS and not has_own_body:
        log.info("%s", signals.describe(parts.train.input_shape))
    if s.task == "context" and parts.train.targets is None:
        log.info("%s", context_tasks.describe(*parts))
    log.info("Context plan: %s", plan.describe())
    if step:
        log.info("Resuming at step %d.", step)
