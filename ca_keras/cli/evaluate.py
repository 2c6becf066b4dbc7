"""`ca-keras evaluate`."""

from absl import flags

import ca_keras as ca
from ca_keras import choices
from ca_keras.cli import data_flags
from ca_keras.cli.command import Command, Flags, Result, require

_NUMBERS = {
    "ways": "Classes in an episode. By default the run's.",
    "shots": "Support examples per class. By default the run's.",
    "queries": "Query examples per class. By default 5, or what the smallest class can spare.",
    "seed": "Picks the episodes. By default the run's.",
}
_SWITCHES = {
    "transductive": "Normalises queries with their own statistics, which flatters the score.",
    "within_context": "Draws each episode from one context.",
}


def _define(values: Flags) -> None:
    require(values, "run", "The folder that train wrote.")
    flags.DEFINE_enum("checkpoint", "best", choices.CHECKPOINTS, choices.CHECKPOINT_HELP, values)
    flags.DEFINE_integer("episodes", 600, "How many episodes to draw.", flag_values=values)
    for name, text in _NUMBERS.items():
        flags.DEFINE_integer(name, None, text, flag_values=values)
    for name, text in _SWITCHES.items():
        flags.DEFINE_bool(name, False, text, values)
    text = "Takes the support from one context and the queries from others. By default the run's."
    flags.DEFINE_bool("across_contexts", None, text, values)
    flags.DEFINE_bool("baselines", True, "Also scores the baselines, on the same episodes.", values)
    data_flags.define(values)


def _run(values: Flags, _: list[str]) -> Result:
    from ca_keras.evaluation import baseline_scores

    run = ca.Run(values.run, values.checkpoint)
    examples, stored = None, run.description
    if values.data or values.dataset:
        examples = data_flags.read(values, values.data, stored.reading, stored.keys)
    else:
        data_flags.name_unused(values, "the run's own test split")
    names = ("episodes", "skip_unreadable", "baselines", "across_contexts", *_NUMBERS, *_SWITCHES)
    score = ca.evaluate(run, examples, **{name: getattr(values, name) for name in names})
    return Result(score.as_dict(), baseline_scores.lines(score))


EVALUATE = Command(_define, _run)
