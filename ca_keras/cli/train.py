"""`ca-keras train`."""

import dataclasses

from ca_keras.cli import data_flags, training_flags
from ca_keras.cli.command import Command, Flags, Result
from ca_keras.meta.scoring import spell
from ca_keras.training.trainer import train


def _run(values: Flags, _: list[str]) -> Result:
    strategy = training_flags.strategy(values)
    examples = data_flags.read(values, values.data)
    with strategy.scope():
        settings = training_flags.settings(values)
        run = train(examples, values.run, skip_unreadable=values.skip_unreadable, **settings)
    summary = run.summary()
    metric = "accuracy" if examples.targets is None else "mse"
    lines = [
        f"Trained {summary['iterations']} iterations at {summary['tasks_per_second']:.1f} tasks "
        f"per second. Best validation {metric}: {spell(metric, summary['validation'])}, at "
        f"iteration {summary['best_step']}.",
        f"Next: ca-keras evaluate --run={values.run}",
    ]
    plan = dataclasses.asdict(run.plan)
    return Result({**summary, "run": values.run, "context_plan": plan}, lines)


TRAIN = Command(training_flags.define, _run)
