"""The gate before serving: a new export must score no worse than the one that it would replace."""

from pathlib import Path
from typing import Any

import numpy as np

from ca_keras.catalog import enrolling
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log, some
from ca_keras.serving import metadata, predicting
from ca_keras.serving.questions import plain

# Processors round differently, so one regressor's error may differ this much from itself.
_ROUNDING = 1e-5


def suited(examples: Examples, names: tuple[str, ...] | None) -> Examples:
    """The examples to score. Refuses those that cannot score a model with these classes."""
    examples = enrolling.part_of(examples, "test", "val")
    if names is None and examples.targets is None:
        raise InputError("The model predicts numbers. Name the gate's column for them in --target.")
    if names is not None and examples.targets is not None:
        raise InputError("The model predicts classes, so the gate needs labels. Drop --target.")
    if names is not None and {*map(plain, names)}.isdisjoint(map(plain, examples.class_names)):
        raise InputError(
            f"The model has none of the gate's classes: {some(examples.class_names)}. "
            f"Label the examples with its own names: {some(names)}."
        )
    return examples


def check(staged: Path, to: str, examples: Examples, tolerance: float) -> dict[str, Any]:
    """Both versions' scores. Raises if the staged one is worse by more than the tolerance."""
    measure = "accuracy" if examples.targets is None else "mae"
    served = metadata.locate(to)
    if served and (metadata.read(served)["classes"] is None) != (measure == "mae"):
        raise InputError(
            f"{served} is another kind of model, so no gate can compare it. Check --to."
        )
    log.info("Scoring the gate's %d examples.", len(examples))
    new = _scores(str(staged), examples)
    found = {"measure": measure, "examples": len(new), "new": float(new.mean()), "served": None}
    if served is None:
        log.info("No version is served yet, so the gate has nothing to compare with.")
        return {**found, "worse": []}
    old = _scores(served, examples)
    losses = old - new if measure == "accuracy" else new - old
    by_class = np.bincount(examples.labels, losses)
    rounding = 0 if measure == "accuracy" else _ROUNDING * old.mean()
    worse = [i for i in np.argsort(-by_class, kind="stable") if by_class[i] > rounding]
    found |= {"served": float(old.mean()), "worse": [examples.class_names[i] for i in worse]}
    if losses.mean() > tolerance + rounding:
        changes = (
            f"{examples.class_names[i]} ({_spelled(measure, old[examples.labels == i].mean())} "
            f"to {_spelled(measure, new[examples.labels == i].mean())})"
            for i in worse
        )
        raise InputError(
            f"The new version is worse than {served}, so it was not published. {summary(found)} "
            f"These got worse: {some(changes, 20)}. "
            "Mend the model, or allow it with --gate_tolerance."
        )
    return found


def summary(found: dict[str, Any]) -> str:
    """What `check` found, for people."""
    measure, served = found["measure"], found["served"]
    name = "accuracy" if measure == "accuracy" else "mean absolute error"
    against = "" if served is None else f", against {_spelled(measure, served)} now served"
    return (
        f"Its {name} on {found['examples']} examples is {_spelled(measure, found['new'])}{against}."
    )


def _spelled(measure: str, value: float) -> str:
    return f"{value:.1%}" if measure == "accuracy" else f"{value:.4g}"


def _scores(version: str, examples: Examples) -> np.ndarray:
    """For each example, whether a version is right, or else its absolute error."""
    rows = predicting.predict(version, examples, top_k=1)
    if unreadable := [row["input"] for row in rows if not row["valid"]]:
        raise InputError(f"The gate cannot read {some(unreadable)}. Mend them, or take them out.")
    if examples.targets is None:
        truth = (examples.class_names[label] for label in examples.labels)
        return np.array(
            [plain(row["labels"][0]) == plain(name) for row, name in zip(rows, truth, strict=True)],
            float,
        )
    values = np.array([row["value"] for row in rows])
    if values.shape != examples.targets.shape:
        raise InputError(
            f"The model predicts {values.shape[1]} number(s). Give as many in --target."
        )
    return np.abs(values - examples.targets).mean(axis=1)
