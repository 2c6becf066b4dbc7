"""`ca-keras adapt`."""

from absl import flags

from ca_keras import files
from ca_keras.cli import data_flags
from ca_keras.cli.command import Command, Flags, Result, require
from ca_keras.errors import InputError, some
from ca_keras.meta.predictor import require_keras_suffix
from ca_keras.training.run import BACKBONE, CHECKPOINTS, Run


def _define(values: Flags) -> None:
    require(values, "run", "The folder that train wrote.")
    require(values, "support", f"The few examples. {data_flags.FORMS}")
    require(values, "model", "The .keras file to write.")
    flags.DEFINE_enum("checkpoint", "best", CHECKPOINTS, "The weights to start from.", values)
    data_flags.define_columns(values)


def _run(values: Flags, _: list[str]) -> Result:
    require_keras_suffix(values.model)
    run = Run(values.run, values.checkpoint)
    read = [run.path / BACKBONE, values.support, *(run.settings.backbone or "").split("+")]
    files.require_no_input(values.model, "--model", read, kind=".keras")
    try:  # With the column that told the run's tasks apart, to notice rows of several.
        support = data_flags.read(values, values.support, run.reading)
    except InputError:
        if not run.reading["context"]:
            raise
        support = data_flags.read(values, values.support, {**run.reading, "context": []})
    predictor = run.adapt(support, skip_unreadable=values.skip_unreadable)
    predictor.save(values.model)
    names = list(predictor.class_names or ())
    what = f"{len(names)} classes ({some(names)})" if names else f"{len(support)} examples"
    data = {"classes": names, "model": values.model}
    return Result(data, [f"Adapted to {what}, and saved {values.model}."])


ADAPT = Command(_define, _run)
