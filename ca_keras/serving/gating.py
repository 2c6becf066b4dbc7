"""The gate before serving: a new export must be no worse than any that a server may be running."""

import collections
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ca_keras.catalog import enrolment
from ca_keras.data import encoded, scenes
from ca_keras.data.contexts import as_name
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log, quietly, some
from ca_keras.recognition import overlap
from ca_keras.serving import metadata, predicting, publishing, repository
from ca_keras.serving.rows import Row
from ca_keras.serving.signatures import Servable

# Any version may be the one in service after a rollback, but each takes a pass over the examples.
_RECENT_VERSIONS = 5
# Processors round differently, so one regressor's error may differ this much from itself.
_ROUNDING = 1e-5


class _Marks(NamedTuple):
    """How one version did. Each array has an entry for each example.

    Attributes:
        classes: Its own.
        errors: 1 for a wrong first label and otherwise 0, or a regressor's absolute error.
        has_class: Whether it could have been right.
        accepted: None for a model that does not decide.
        precision: What its calibration promises, or None.
        false_accepts: In scenes, the accepted items that are no example's.
    """

    classes: set[str]
    errors: np.ndarray
    has_class: np.ndarray
    accepted: np.ndarray | None = None
    precision: float | None = None
    false_accepts: int = 0

    def accepts(self) -> dict[str, float] | None:
        """The shares of all examples that it accepts `rightly` and `wrongly`."""
        if self.accepted is None:
            return None
        rightly, wrongly = (int(np.sum(self.accepted & (self.errors == n))) for n in (0, 1))
        count = len(self.errors)
        return {"rightly": rightly / count, "wrongly": (wrongly + self.false_accepts) / count}


class Gate:
    """Labelled examples that can judge a model. Others are refused before anything is written.

    With `scene`, each is a box that the model must find in its photo, and not only name.
    """

    def __init__(
        self, examples: Examples, servable: Servable, to: str, tolerance: float, scene: bool = False
    ) -> None:
        examples, self._scene = enrolment.part_of(servable.labelled(examples), "test", "val"), scene
        if scene:
            examples = scenes.unseen(examples, servable.seen_scenes)
        names = servable.model.class_names
        if names is None and examples.targets is None:
            raise InputError("The model predicts numbers. Name the gate's in --target.")
        if names is not None and examples.targets is not None:
            raise InputError("The model predicts classes, so the gate needs labels. Drop --target.")
        self._examples, self._counts = _unseen(examples, servable)
        self._names = [as_name(name) for name in self._examples.class_names]
        own = {*map(as_name, names or self._names)}
        if own.isdisjoint(self._names):
            raise InputError(
                f"The model has none of the gate's classes: {some(self._names)}. "
                f"Label the examples with its own names: {some(names or ())}."
            )
        if absent := [name for name in self._names if name not in own]:
            log.warning("Not in the model, so they count as strangers: %s.", some(absent))
        self._measure = "mae" if names is None else "accuracy"
        self._to, self._tolerance = to, tolerance
        self._leftovers = publishing.leftovers(to)

    def check(self, staged: Path) -> dict[str, Any]:
        """The figures against the best earlier version. Raises if any of them is better."""
        publishing.clear(self._leftovers)
        log.info("Scoring the gate's %d examples.", len(self._examples))
        new = self._marks(str(staged))
        compared: list[dict[str, Any]] = []
        for version in self._rivals():
            log.info("Scoring %s on them.", version)
            try:
                old = self._marks(version, new.classes)
            except InputError as error:
                cause = f"The gate cannot compare with {version}. {error}"
                if not compared:
                    remedy = f"To publish all the same, rename it {version}{repository.WITHDRAWN}."
                    raise InputError(f"{cause} {remedy}") from error
                log.warning(cause)
            else:
                compared.append(self._compared(new, old, version))
        if not compared:
            log.info("No version is served yet, so the gate has nothing to compare with.")
            return self._compared(new, new, None) | {"served": None, "served_accepts": None}
        return (min if self._measure == "mae" else max)(compared, key=lambda f: f["served"])

    def _rivals(self) -> list[str]:
        """The newest whole versions, and any that are pinned."""
        with quietly():  # The file's faults are named once the version is published.
            pins = repository.pinned(self._to)
        found: list[str] = []
        others = []
        for number, version in repository.versions(self._to).items():
            if len(found) >= _RECENT_VERSIONS and number not in pins:
                others.append(number)
            elif repository.is_whole(version):
                found.append(version)
            else:
                log.warning("Passed over %s, which is not a whole export.", version)
        if others:
            log.info("The gate leaves out the older versions %s.", some(others))
        return found

    def _marks(self, version: str, new_classes: set[str] | None = None) -> _Marks:
        """Scores a version. An earlier one may know some of the `new_classes` by other names."""
        described, targets = metadata.read(version), self._examples.targets
        if (described["classes"] is None) != (targets is not None):
            raise InputError("It is another kind of model, so check --to.")
        if self._scene:
            described["calibration"] = described.get("scenes", {}).get("calibration")
            rows, false_accepts = _found(version, self._examples, "scenes" in described)
        else:
            rows, false_accepts = predicting.predict(version, self._examples, top_k=1), 0
        invalid = (row for row in rows if not row["valid"])
        unread = [f"{row['input']} ({row.get('error', 'no answer')})" for row in invalid]
        # An earlier classifier is simply wrong about a file that only the new one can read.
        if unread and not new_classes:
            raise InputError(f"The gate cannot read {some(unread)}. Mend them, or take them out.")
        if targets is not None:
            values = np.array([row["value"] for row in rows])
            if values.shape != targets.shape:
                count = values.shape[1]
                raise InputError(f"The model predicts {count} number(s). Give as many in --target.")
            return _Marks(set(), np.abs(values - targets).mean(axis=1), np.ones(len(rows), bool))
        classes = {*map(as_name, described["classes"])}
        answers = np.array([as_name("".join(row["labels"])) for row in rows])
        names, labels = self._names.copy(), self._examples.labels
        for label, name in enumerate(names):
            if new_classes and name in new_classes - classes:
                [(usual, _)] = collections.Counter(answers[labels == label].tolist()).most_common(1)
                is_former = usual in classes - new_classes and usual not in self._names
                names[label] = usual if is_former else name
        truth = np.array(names)[labels]
        accepted = np.array([row["accept"] for row in rows]) if "accept" in rows[0] else None
        promise = (described.get("calibration") or {}).get("precision")
        errors, has_class = 1.0 * (answers != truth), np.isin(truth, [*classes])
        return _Marks(classes, errors, has_class, accepted, promise, false_accepts)

    def _compared(self, new: _Marks, old: _Marks, version: str | None) -> dict[str, Any]:
        """Strangers to both count only for `accept`. A class that one lacks counts against it."""
        scored, measure = new.has_class | old.has_class, self._measure
        labels, before, after = (
            self._examples.labels[scored],
            old.errors[scored],
            new.errors[scored],
        )

        def score(errors: np.ndarray) -> float:
            return float(errors.mean() if measure == "mae" else 1 - errors.mean())

        rounding = _ROUNDING * (before.mean() if measure == "mae" else 1e-4)
        losses = np.bincount(labels, after - before)
        worse = [i for i in np.argsort(-losses, kind="stable") if losses[i] > rounding]
        found = {
            "measure": measure,
            "examples": len(labels),
            **self._counts,
            "strangers": int((~scored).sum()),
            "against": version,
            "new": score(after),
            "served": score(before),
            "new_accepts": new.accepts(),
            "served_accepts": old.accepts(),
            "worse": [self._names[i] for i in worse],
        }
        is_worse = np.mean(after - before) > self._tolerance + rounding
        if not is_worse and _loss_of_accept(new, old) <= self._tolerance + rounding:
            return found
        changes = (
            f"{self._names[i]} ({_spelled(measure, score(before[labels == i]))} "
            f"to {_spelled(measure, score(after[labels == i]))})"
            for i in worse
        )
        lost = [name for name in self._names if name in old.classes - new.classes]
        raise InputError(
            f"The new version is worse{' on scenes' * self._scene} than {version}, so it was not "
            f"published. {summary(found)} "
            + f"These got worse: {some(changes, 20)}. " * bool(is_worse)
            + f"It no longer has {some(lost)}: if you meant that, relabel the gate. " * bool(lost)
            + "Mend the model, or allow the loss with --gate_tolerance. To stop comparing with "
            f"that version, rename it {version}{repository.WITHDRAWN}."
        )


def summary(found: dict[str, Any]) -> str:
    """What `Gate.check` found, for people."""
    measure, served = found["measure"], found["served"]
    name = "accuracy" if measure == "accuracy" else "mean absolute error"
    text = f"Its {name} on {found['examples']} examples is {_spelled(measure, found['new'])}"
    text += (
        "." if served is None else f", against {_spelled(measure, served)} for {found['against']}."
    )
    shares = "{rightly:.1%} rightly and {wrongly:.1%} wrongly".format
    if new := found["new_accepts"]:
        old = found["served_accepts"]
        text += f" It accepts {shares(**new)}" + (f", against {shares(**old)}." if old else ".")
    apart = [f"{found[key]} {key}" for key in ("copies", "repeats", "strangers") if found[key]]
    return text + f" The {name} leaves out {some(apart)}." * bool(apart)


def _loss_of_accept(new: _Marks, old: _Marks) -> float:
    """The larger of two shares: right answers no longer accepted, and further wrong ones that are.

    A model that accepts more may add as many errors as the promised precision allows those answers.
    """
    if (before := old.accepts()) is None:
        return 0.0
    after = new.accepts() or dict.fromkeys(before, 0.0)
    gain, precision = after["rightly"] - before["rightly"], old.precision or new.precision or 1.0
    allowed = max(gain, 0) * (1 - precision) / precision
    return max(-gain, after["wrongly"] - before["wrongly"] - allowed)


def _found(version: str, examples: Examples, has_finder: bool) -> tuple[list[Row], int]:
    """For each example the item at its box, if there is one, and the other accepted items."""
    labelled, others = scenes.by_photo(examples), 0
    rows: list[Row] = [{"valid": True, "labels": [], "accept": False}] * len(examples)
    if not has_finder:
        return rows, 0
    answers = predicting.predict(version, [own.file for own in labelled], top_k=1, scene=True)
    for scene, answer in zip(labelled, answers, strict=True):
        items = answer["items"][: 1 if np.isnan(scene.boxes).all() else None]
        boxes, scores = (np.array([item[key] for item in items]) for key in ("box", "box_score"))
        for item, row in zip(items, overlap.matched(boxes, scores, scene.boxes), strict=True):
            others += int(row < 0 and item["accept"])
            if row >= 0:
                rows[scene.rows[row]] = {"valid": True, **item}
    return rows, others


def _unseen(examples: Examples, servable: Servable) -> tuple[Examples, dict[str, int]]:
    """The examples that are evidence, and the numbers of `copies` and `repeats` that are not."""
    digests = [digest for digest, _ in encoded.read_each(examples.store[r] for r in examples.rows)]
    held = servable.holds(digests)
    is_copy, is_repeat, seen = np.array([d in held for d in digests]), [], set()
    if is_copy.all():
        raise InputError(
            f"All {len(examples)} of the gate's examples are copies of those that the model was "
            "made from, so nothing can be scored. Give examples that it has not seen."
        )
    for row, digest in enumerate(digests):
        target = None if examples.targets is None else examples.targets[row].tobytes()
        key = digest or row, examples.labels[row], target  # A missing file has no digest.
        is_repeat.append(key in seen and not is_copy[row])
        seen.add(key)
    counts = {"copies": int(is_copy.sum()), "repeats": int(sum(is_repeat))}
    if counts["copies"]:
        log.warning("Left out %d copies of examples that the model has.", counts["copies"])
    if counts["repeats"]:
        log.warning("Left out %d examples that repeat others.", counts["repeats"])
    return examples.take(~is_copy & ~np.array(is_repeat)), counts


def _spelled(measure: str, value: float) -> str:
    return f"{value:.1%}" if measure == "accuracy" else f"{value:.4g}"
