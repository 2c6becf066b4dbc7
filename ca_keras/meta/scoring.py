"""Scores over episodes, with their intervals."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ca_keras import progress
from ca_keras.episodes.drawing import Batch, Episodes
from ca_keras.errors import require_at_least
from ca_keras.meta.learner import Learner

Answer = Callable[[Batch], Any]
"""Any method, as a function from a batch to `[tasks, queries, outputs]`."""


@dataclasses.dataclass(frozen=True)
class Score:
    """How a learner did on some episodes.

    Attributes:
        metric: "accuracy", a fraction, or "mse", the mean squared error.
        mean: The metric's mean over episodes.
        ci95: Half the width of its 95% interval over episodes. None for a single episode.
        by_context: The metric over the queries of each context.
        baselines: Other methods' scores on the same episodes. None for one that cannot be given.
        notes: Sentences on the baselines that win, or that are missing.
        by_episode: The metric in each episode.
    """

    metric: str
    mean: float
    ci95: float | None
    episodes: int
    ways: int
    shots: int
    queries: int
    seed: int
    transductive: bool
    by_context: dict[str, float]
    baselines: Mapping[str, Score | None] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    by_episode: tuple[float, ...] = dataclasses.field(default=(), repr=False)

    def as_dict(self) -> dict[str, Any]:
        """The fields, with the mean under the metric's name, and each baseline as its mean."""
        fields = {name: value for name, value in vars(self).items() if name != "by_episode"}
        fields["notes"], rivals = list(self.notes), self.baselines.items()
        fields["baselines"] = {name: found and found.mean for name, found in rivals}
        fields["baselines_by_context"] = {name: f and f.by_context for name, f in rivals}
        return {fields.pop("metric"): fields.pop("mean"), **fields}

    def __str__(self) -> str:
        task = f"{self.ways}-way " * (self.metric == "accuracy") + f"{self.shots}-shot"
        return (
            f"{self.metric} {spell(self.metric, self.mean, self.ci95)} (95% interval over "
            f"{self.episodes} {'transductive ' * self.transductive}{task} episodes, "
            f"seed {self.seed})"
        )


def score(learner: Learner, episodes: Episodes, count: int, transductive: bool = False) -> Score:
    """Adapts to the first `count` episodes, and scores their queries."""
    found = tally(lambda batch: learner.predict_episodes(batch, transductive), episodes, count)
    return dataclasses.replace(found, transductive=transductive)


def outcomes(answer: Answer, episodes: Episodes, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`[episodes, queries]`: whether each was right, or its squared error, and its row."""
    require_at_least(1, episodes=count)
    regresses = episodes.examples.targets is not None
    batches = math.ceil(count / episodes.meta_batch)
    found, rows = [], []
    with progress.bar("Evaluating", batches, "batch") as bar:
        for step in range(batches):
            batch = episodes.batch(step)
            outputs = np.asarray(answer(batch))
            if regresses:
                found.append(np.square(outputs - batch["query_targets"]).mean(axis=-1))
            else:
                found.append(outputs.argmax(axis=-1) == batch["query_targets"].argmax(axis=-1))
            rows.append(batch["query_rows"])
            bar.update()
    return np.concatenate(found)[:count].astype(float), np.concatenate(rows)[:count]


def tally(answer: Answer, episodes: Episodes, count: int) -> Score:
    """Scores any method on the first `count` episodes."""
    values, rows = outcomes(answer, episodes, count)
    regresses = episodes.examples.targets is not None
    by_context = {}
    if (context := episodes.examples.main_context) is not None:
        codes = context.codes[rows]
        present = np.unique(codes[codes >= 0])
        by_context = {context.levels[c]: float(values[codes == c].mean()) for c in present}
    return Score(
        metric="mse" if regresses else "accuracy",
        mean=float(values.mean()),
        ci95=interval(values.mean(axis=1)),
        episodes=count,
        ways=1 if regresses else episodes.ways,
        shots=episodes.shots,
        queries=episodes.queries,
        seed=episodes.seed,
        transductive=False,
        by_context=by_context,
        by_episode=tuple(values.mean(axis=1).tolist()),
    )


def interval(values: Any) -> float | None:
    """Half the width of the 95% Student interval of the values' mean. None for a single value."""
    freedom = len(values) - 1
    if freedom < 1:
        return None
    from scipy import special

    t = special.stdtrit(freedom, 0.975)
    return float(t * np.std(values, ddof=1) / math.sqrt(len(values)))


def spell(metric: str, mean: float, ci95: float | None = None) -> str:
    """A figure for people: accuracies in per cent, with the interval if there is one."""
    form = "{:.1%}" if metric == "accuracy" else "{:.3g}"
    return " ± ".join(form.format(value) for value in (mean, ci95) if value is not None)
