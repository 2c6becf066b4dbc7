"""Letting validation choose among a run's learner, its untrained start and its baselines.

Episodes reuse a few classes or people, so those are the units of evidence, and not the episodes.
"""

import numpy as np

from ca_keras import choices
from ca_keras.errors import ShortageError, log
from ca_keras.meta import scoring
from ca_keras.meta.learner import Learner
from ca_keras.training import building, checkpoints
from ca_keras.training.copies import VAL
from ca_keras.training.run import Run
from ca_keras.training.winner import NAMES, Winner


def choose(run: Run, learner: Learner | None = None) -> Winner:
    """Scores each candidate on the validation episodes. `learner` is one that is compiled already.

    A rival needs a lead that is beyond its 95% interval. But where the start holds a signal's
    statistics, training on a few people seldom adds to them. So there the start is kept unless
    training gains a standard error (Breiman et al., "Classification and Regression Trees", 1984).
    """
    val = run.copies.part(VAL)
    episodes, count = building.scored_episodes(run.settings, val), run.settings.validation_episodes
    sign, scores, by_unit = 1 if val.targets is None else -1, {}, {}

    def score(name: str, answer: scoring.Answer) -> None:
        values, rows = scoring.outcomes(answer, episodes, count)
        if np.isfinite(values).all():
            units = np.unique_inverse(val.labels[rows].ravel())[1]
            scores[name] = float(values.mean())
            by_unit[name] = sign * np.bincount(units, values.ravel()) / np.bincount(units)

    def beats(name: str, other: str, is_clearly: bool = True) -> bool:
        if name not in by_unit or len(leads := by_unit[name] - by_unit[other]) < 2:
            return False
        margin = scoring.interval(leads) if is_clearly else leads.std(ddof=1) / len(leads) ** 0.5
        return leads.mean() > margin and sign * scores[name] > sign * scores[other]

    # Over features, the start has competed with the checkpoints already.
    has_start = (run.path / checkpoints.START).is_file() and not run.settings.is_over_features
    for name in ["start"] * has_start + ["trained"]:
        candidate = Run(run.path, name)
        learner = candidate.learner = candidate.restore(learner) if learner else candidate.learner
        score(name, candidate.answerer(val))
    favours_start = "start" in scores and candidate.personalises(val) and _has_statistics(run)
    takes_start = (
        not beats("trained", "start", False) if favours_start else beats("start", "trained")
    )
    own = "start" if takes_start else "trained"
    for name in choices.BASELINES:
        try:
            score(name, candidate.baseline(name).answerer(val))
        except ShortageError as error:
            log.warning("Validation cannot try %s. %s", NAMES[name], error)
    better = [name for name in choices.BASELINES if beats(name, own)]
    baseline = max(better, key=lambda name: sign * scores[name], default=None)
    metric = "accuracy" if val.targets is None else "mse"
    listed = ", ".join(f"{scoring.spell(metric, scores[n])} for {NAMES[n]}" for n in scores)
    if baseline or (takes_start and not favours_start):
        cause = f"it is clearly ahead over the {len(by_unit[own])} {val.unit}"
    else:
        cause = "training added too little to it" if takes_start else "no rival is clearly ahead"
    reason = f"Validation chose {NAMES[baseline or own]}, since {cause}. The {metric} is {listed}."
    return Winner(own, baseline, scores, reason)  # type: ignore[arg-type]


def _has_statistics(run: Run) -> bool:
    return (
        run.settings.network in choices.TEMPORAL_NETWORKS and "body" not in run.description.digests
    )
