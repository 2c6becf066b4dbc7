"""`ca-keras train`."""

import dataclasses
import shlex

from absl import flags

import ca_keras as ca
from ca_keras.cli import data_flags, training_flags
from ca_keras.cli.command import Command, Flags, Result


def _define(values: Flags) -> None:
    training_flags.define(values)
    text = "Lets validation choose between the learner and its baselines, and ends with a test."
    flags.DEFINE_bool("baselines", True, text, values)


def _run(values: Flags, _: list[str]) -> Result:
    from ca_keras.evaluation import baseline_scores
    from ca_keras.meta.scoring import spell

    strategy = training_flags.strategy(values)
    examples = data_flags.read(values, values.data)
    with strategy.scope():
        settings = training_flags.settings(values)
        settings |= {name: getattr(values, name) for name in ("skip_unreadable", "baselines")}
        run = ca.train(examples, values.run, **settings)
    summary = run.summary()
    metric = "accuracy" if examples.targets is None else "mse"
    lines = [
        f"Trained {summary['iterations']} iterations at {summary['tasks_per_second']:.1f} tasks "
        f"per second. Best validation {metric}: {spell(metric, summary['validation'])}, at "
        f"iteration {summary['best_step']}.",
        *filter(None, [run.winner.reason]),
    ]
    data = {**summary, "run": values.run, "context_plan": run.plan and dataclasses.asdict(run.plan)}
    if values.baselines and strategy.extended.should_checkpoint:
        # A learner that belongs to a strategy is opened again, for this machine alone.
        run = run if values.strategy == "default" else ca.Run(run.path)
        score = ca.evaluate(run, episodes=run.settings.validation_episodes)
        data |= {"test": score.as_dict(), "baselines": score.as_dict()["baselines"]}
        first, *rest = baseline_scores.lines(score)
        lines += [f"On the test split: {first}", *rest]
    return Result(data, [*lines, f"Next: ca-keras evaluate --run={shlex.quote(values.run)}"])


TRAIN = Command(_define, _run)
