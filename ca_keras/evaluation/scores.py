"""`evaluate`: a run's score on its test split, or on other data."""

import numpy as np

from ca_keras import files
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log
from ca_keras.evaluation import baseline_scores
from ca_keras.meta import scoring
from ca_keras.meta.scoring import Score
from ca_keras.training import building, context_tasks
from ca_keras.training.run import Run


def evaluate(
    run: Run | files.PathLike,
    examples: Examples | None = None,
    *,
    episodes: int = 600,
    ways: int | None = None,
    shots: int | None = None,
    queries: int | None = None,
    seed: int | None = None,
    transductive: bool = False,
    within_context: bool = False,
    skip_unreadable: bool = False,
    baselines: bool = True,
    across_contexts: bool | None = None,
) -> Score:
    """Adapts to random episodes as `Run.adapt` would, and scores their queries.

    Args:
        run: A run, or its folder.
        examples: Other data, all of which is used. By default the run's test split.
        episodes: How many to draw.
        ways: Classes in each. By default the run's, as are `shots` and `seed`.
        shots: Support examples per class.
        queries: Query examples per class. By default five, or what the smallest class can spare.
        seed: Picks the episodes.
        transductive: Scores the learner with queries normalised by their own statistics, which
            flatters it.
        within_context: Draws each episode from one of the contexts that have enough classes.
        skip_unreadable: Leaves out images that cannot be decoded.
        baselines: Also scores the baselines on the same episodes. The first time, that trains the
            run's network plainly.
        across_contexts: Takes each episode's support from one context, and its queries from the
            others. By default as in the run's validation, unless `within_context` is asked for.
    """
    run = run if isinstance(run, Run) else Run(run)
    data = run.test_examples if examples is None else run.prepare(examples, skip_unreadable)
    if (data.targets is None) == bool(run.learner.regressed):
        kind = "regresses, and needs --target" if run.learner.regressed else "classifies"
        raise InputError(f"The data does not suit this run, which {kind}.")
    if ways is not None and data.targets is not None:
        log.warning("--ways has no effect: a regression task has no classes.")
    if run.settings.task == "context" and ways is None:  # A new person may lack some classes.
        found = context_tasks.sizes(data, shots or run.settings.shots)[0]
        ways = min(run.settings.ways, found if found > 1 else max(len(data.class_names), 2))
    if within_context and data.targets is None:
        data = _large_contexts(data, ways or run.settings.ways)
    drawn = building.scored_episodes(
        run.settings,
        data,
        ways=ways,
        shots=shots,
        queries=queries,
        seed=seed,
        within_context=float(within_context),
        across_contexts=bool(across_contexts) if within_context else across_contexts,
    )
    if transductive:
        score = scoring.score(run.learner, drawn, episodes, transductive)
    else:
        score = scoring.tally(run.answerer(data), drawn, episodes)
    return baseline_scores.added_to(score, run, drawn) if baselines else score


def _large_contexts(examples: Examples, ways: int) -> Examples:
    context = examples.main_context
    codes = np.full(len(examples), -1) if context is None else context.codes
    owners = np.unique(np.stack([codes, examples.labels])[:, codes >= 0], axis=1)[0]
    sizes = np.bincount(owners, minlength=1)
    large = np.flatnonzero(sizes >= ways)
    if not len(large):
        fewer = f", or pass --ways={sizes.max()}" if sizes.max() > 1 else ""
        raise InputError(f"No context has {ways} classes. Drop --within_context{fewer}.")
    return examples.take(np.isin(codes, large))
