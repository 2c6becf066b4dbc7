"""`ca-keras adapt`."""

from __future__ import annotations

from absl import flags

import ca_keras as ca
from ca_keras import choices, files
from ca_keras.cli import data_flags
from ca_keras.cli.command import Command, Flags, Result, require
from ca_keras.errors import InputError, some


def _define(values: Flags) -> None:
    require(values, "run", "The folder that train wrote.")
    text = f"The few examples. {data_flags.FORMS} Required without --keep_classes."
    flags.DEFINE_string("support", None, text, values)
    text = "Answers with all the training classes, of which the support may have some or none."
    flags.DEFINE_bool("keep_classes", False, text, values)
    flags.DEFINE_enum(
        "baseline", None, choices.BASELINES, "Adapts this, whatever validation chose.", values
    )
    require(values, "model", "The .keras file to write.")
    flags.DEFINE_enum("checkpoint", "best", choices.CHECKPOINTS, choices.CHECKPOINT_HELP, values)
    data_flags.define_columns(values)


def _run(values: Flags, _: list[str]) -> Result:
    from ca_keras.meta.predictor import require_keras_suffix
    from ca_keras.training.copies import BACKBONE
    from ca_keras.training.winner import NAMES

    if not (values.support or values.keep_classes):
        raise InputError(f"--support is required without --keep_classes. {data_flags.FORMS}")
    require_keras_suffix(values.model)
    run = ca.Run(values.run, values.checkpoint)
    read = [run.path / BACKBONE, values.support, *(run.settings.backbone or "").split("+")]
    files.require_no_input(values.model, "--model", read, kind=".keras")
    support = _support(values, run)
    options = {
        name: getattr(values, name) for name in ("skip_unreadable", "keep_classes", "baseline")
    }
    predictor = run.adapt(support, **options)
    predictor.save(values.model)
    names, count = list(predictor.class_names or ()), len(support or ())
    what = f"{len(names)} classes ({some(names)})" if names else f"{count} examples"
    if values.keep_classes:
        given = len(support.class_names) if support else 0
        what = f"{count} examples of {given} classes, kept all {what}"
    data = {"classes": names, "model": values.model}
    used = values.baseline or (run.winner.checkpoint if values.keep_classes else run.winner.name)
    subject = "" if used in ("trained", "last") else f" {NAMES[used]}"
    return Result(data, [f"Adapted{subject} to {what}, and saved {values.model}."])


def _support(values: Flags, run: ca.Run) -> ca.Examples | None:
    if not values.support:
        data_flags.name_unused(values, "a run without --support")
        return None
    reading, keys = run.description.reading, run.description.keys
    try:  # With the column that told the run's tasks apart, to notice rows of several.
        return data_flags.read(values, values.support, reading, keys)
    except InputError:
        if not reading["context"]:
            raise
        return data_flags.read(values, values.support, {**reading, "context": []}, keys)


ADAPT = Command(_define, _run)
