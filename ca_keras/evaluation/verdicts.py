"""What the pairs of a comparison say, in figures and in words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ca_keras.meta.scoring import interval, spell

ARMS = {"context_agnostic": "with context labels", "baseline": "without context labels"}
Pair = Mapping[str, Any]


def summarise(
    splits: Sequence[Pair], metric: str, arms: Mapping[str, str] = ARMS
) -> dict[str, Any]:
    """The paired statistics of two arms, of which the second is the baseline, and their meaning.

    A pair of identical runs measures nothing, and is left out. Pairs in which the context plan was
    forced are also summed up apart from those with the plan of `train`.
    """
    counted = [pair for pair in splits if not pair.get("identical")]
    found = _statistics(counted or splits, arms) | ({} if counted else {"ci95": None})
    by_plan = {
        name: own
        for name in ("default", "forced")
        if (own := [pair for pair in counted if pair.get("plan", "default") == name])
    }
    sentences = []
    for name, own in by_plan.items():
        subject = "Context labels"
        if name == "forced":
            share = f"On {len(own)} of {len(splits)} splits, " * (len(own) < len(splits))
            sentences.append(f"{share}train would do nothing with the context labels.")
            subject = "Forced on, they"
        elif len(by_plan) > 1:
            subject = "Where train would use them, context labels"
        sentences.append(_finding(own, metric, arms, subject))
    if same := len(splits) - len(counted):
        sentences.append(
            f"In {same} of {len(splits)} pairs the two runs are identical, which measures nothing. "
            "The log says which setting had no effect."
        )
    return {
        "metric": metric,
        **found,
        "pairs": len(counted),
        "by_plan": {name: _statistics(own, arms) for name, own in by_plan.items() if arms == ARMS},
        "verdict": " ".join(sentences),
        "arms": dict(arms),
        "splits": list(splits),
    }


def _statistics(pairs: Sequence[Pair], arms: Mapping[str, str]) -> dict[str, Any]:
    own, rival = (np.array([pair[arm]["score"] for pair in pairs]) for arm in arms)
    means = dict(zip(arms, (float(own.mean()), float(rival.mean())), strict=True))
    return {**means, "difference": float(np.mean(own - rival)), "ci95": interval(own - rival)}


def _finding(pairs: Sequence[Pair], metric: str, arms: Mapping[str, str], subject: str) -> str:
    *means, difference, ci95 = _statistics(pairs, arms).values()
    words = ["with them", "without"] if arms == ARMS else list(arms.values())
    subject = subject if arms == ARMS else words[0].removeprefix("with ")
    if ci95 is None:
        finding = "cannot be judged: one split cannot tell, so raise --seeds"
    elif abs(difference) <= ci95:
        finding = "made no clear difference"
    else:
        finding = "helped" if (difference > 0) == (metric == "accuracy") else "hurt"
    levels = " and ".join(f"{spell(metric, m)} {w}" for m, w in zip(means, words, strict=True))
    basis = f" (95% interval over {len(pairs)} pairs of runs)" * (ci95 is not None)
    gap = spell(metric, difference, ci95)
    return f"{subject} {finding}: {metric} {levels}, a difference of {gap}{basis}."
