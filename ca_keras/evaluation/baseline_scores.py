"""Baselines on the same episodes as a run's score, and what to say about them."""

import dataclasses

import numpy as np

from ca_keras import choices
from ca_keras.episodes.drawing import Episodes
from ca_keras.errors import ShortageError
from ca_keras.meta import scoring
from ca_keras.meta.scoring import Score, spell
from ca_keras.training.run import Run
from ca_keras.training.winner import NAMES

_BASELINES = {
    "trained": "trained learner",
    "nearest_mean": "nearest mean",
    "fine_tuned": "fine-tuning",
    "unadapted": "no examples",
    "kept_classes": "kept classes",
}


def added_to(score: Score, run: Run, episodes: Episodes) -> Score:
    """The score with its `baselines`, and `notes` on those that win or cannot be given."""
    data, notes = episodes.examples, []
    answers = {}
    if run.winner.name not in ("trained", "last") and not score.transductive:
        notes.append(f"This run answers with {NAMES[run.winner.name]}.")
        answers["trained"] = Run(run.path, "trained").answerer(data)
    for name in choices.BASELINES:
        try:
            answers[name] = run.baseline(name).answerer(data)
        except ShortageError as error:
            notes.append(f"There is no baseline of {_BASELINES[name]}. {error}")
    if run.knows_classes_of(data):
        answers["unadapted"] = run.personaliser.answerer(data, adapts=False)
        if score.transductive or run.winner.baseline or not run.personalises(data):
            answers["kept_classes"] = run.personaliser.answerer(data)
    found = {name: scoring.tally(a, episodes, score.episodes) for name, a in answers.items()}
    if run.description.is_training_sampled:
        notes.append("The training part is too large to keep, so the baselines had a sample of it.")
    sign = 1 if score.metric == "accuracy" else -1
    for name, rival in found.items():
        leads = sign * np.subtract(rival.by_episode, score.by_episode)
        if leads.mean() > 0:
            notes.append(_win(name, leads, score.metric))
    baselines = dict.fromkeys(choices.BASELINES) | found
    return dataclasses.replace(score, baselines=baselines, notes=tuple(notes))


def _win(name: str, leads: np.ndarray, metric: str) -> str:
    """It gives no advice, since a choice that rests on the test would flatter its score."""
    margin = scoring.interval(leads)
    doubt = "" if margin is not None and leads.mean() > margin else ", which may be chance"
    lead = spell(metric, leads.mean(), margin).replace("%", "") + " points" * (metric == "accuracy")
    return f"On these episodes, '{_BASELINES[name]}' beats this run by {lead}{doubt}."


def table(score: Score) -> list[list[str]]:
    """A header, a row for all episodes and one for each context, with a column for each method."""
    rivals = {_BASELINES[name]: found for name, found in score.baselines.items() if found}
    scores = {"this run": score, **rivals}
    rows = [[score.metric, *scores], ["all", *(spell(s.metric, s.mean) for s in scores.values())]]
    for context in score.by_context:
        rows.append([context, *(spell(s.metric, s.by_context[context]) for s in scores.values())])
    return rows


def lines(score: Score) -> list[str]:
    """The score, its table and its notes, as a command prints them."""
    rows = table(score)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = (
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    )
    return [str(score), *(aligned if score.baselines or score.by_context else ()), *score.notes]
