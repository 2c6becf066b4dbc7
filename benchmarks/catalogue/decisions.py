"""How well `accept`, `confidence` and `known` do on real photos, also with a caller's hints."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags
from sklearn.metrics import roc_auc_score

import ca_keras as ca
from benchmarks import recording
from benchmarks.catalogue import protocols
from benchmarks.catalogue.embedded import Photos
from ca_keras import choices
from ca_keras.catalog import calibration, evaluation
from ca_keras.catalog.calibration import Answered
from ca_keras.recognition import confidence, patch_matches
from ca_keras.recognition.confidence import FEATURES, Confidence
from ca_keras.recognition.decision import Calibration
from ca_keras.recognition.hints import Hints
from ca_keras.recognition.pipeline import Pipeline, Scored

PROTOCOLS = {
    "grocery": protocols.grocery_decisions,
    "grozi": protocols.grozi_decisions,
    "validation": protocols.decisions_validation,
}
FOLDS, SPLITS, PRECISIONS = 5, 10, (0.9, 0.95, 0.99)
IDLE = "lead+prominence+nearest"
DROPPED = "odds", "best", "lead", "prominence", "nearest", "patches+patch_lead", "in_span", IDLE
TOTE, MISPICKED, BATCH = 5, 0.1, 64

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "Holds grocery and grozi.", required=True)
flags.DEFINE_list("protocols", ["grocery", "grozi"], f"Some of {', '.join(PROTOCOLS)}.")
flags.DEFINE_string("backbone", choices.CATALOGUE_BACKBONE, "The frozen network.")


class Fold(NamedTuple):
    """One catalogue, its answers, and by kind of hint those for each item with its first photo."""

    pipeline: Pipeline
    answers: Answered
    hinted: dict[str, tuple[Scored, np.ndarray]]


def folds(
    backbone: keras.Model, known: Photos, asked: Photos, loose: np.ndarray | None
) -> Iterator[Fold]:
    """Each product is a stranger in one fold."""
    products, rng = np.unique(known.products), np.random.default_rng(0)
    for strangers in np.array_split(rng.permutation(products), FOLDS):
        kept = np.setdiff1d(products, strangers)
        pipeline = known.take(np.isin(known.products, kept)).pipeline(backbone, loose)
        is_known = np.isin(asked.products, kept)
        truth = np.where(is_known, np.searchsorted(kept, asked.products), -1 - asked.products)
        answers = calibration.answered(pipeline, asked.features, asked.patches, truth)
        yield Fold(pipeline, answers, with_hints(pipeline, asked, truth, rng))


def pairs_of(truth: np.ndarray) -> np.ndarray:
    """For each photo, the first of a pair of neighbouring files of one product that it is in."""
    rows = np.arange(len(truth))
    starts = np.maximum.accumulate(np.where(np.diff(truth, prepend=np.nan) != 0, rows, 0))
    return rows - (rows - starts) % 2


def with_hints(
    pipeline: Pipeline, asked: Photos, truth: np.ndarray, rng: np.random.Generator
) -> dict[str, tuple[Scored, np.ndarray]]:
    """Pairs of views, and totes that hold the truth and the wrong product that is most like it."""

    def scored(items: np.ndarray, listed: np.ndarray) -> Scored:
        found = []
        for start in range(0, len(listed), BATCH):
            rows = (items >= start) & (items < start + BATCH)
            given = tf.cast(asked.features[rows], "float32"), asked.patches[rows]
            queries = pipeline.queries(given[0], patch_matches.unpacked(given[1]))
            hints = Hints(items[rows] - start, listed[start : start + BATCH])
            found.append(pipeline.score(queries, hints, 1))
        return Scored(*map(np.concatenate, zip(*found, strict=True)))

    rows, everything = np.arange(len(truth)), np.ones((len(truth), pipeline.products), bool)
    plain = scored(rows, everything)
    wrong = plain.shortlist[rows, (plain.shortlist[:, 0] == truth).astype(int)]
    twins = np.where(plain.indices[:, 0] == truth, wrong, plain.indices[:, 0])
    own, tote = np.where(truth >= 0, truth, twins), ~everything
    for products in (*rng.integers(pipeline.products, size=(TOTE - 2, len(rows))), twins, own):
        tote[rows, products] = True
    # `matches` is `accept` and the expected label, which is the same as a list of one.
    expected = np.where(rng.random(len(rows)) < MISPICKED, twins, own)
    matches = plain._replace(is_first=plain.indices[:, 0] == expected)
    firsts, items = np.unique_inverse(pairs_of(truth))
    return {
        "among": (scored(rows, tote), rows),
        "expect": (matches, rows),
        "together": (scored(items, everything[: len(firsts)]), firsts),
    }


def half(truth: np.ndarray, units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A mask of half the enrolled products' units, and of half the strangers'."""
    mask = np.zeros(len(truth), bool)
    for kind in (truth >= 0, truth < 0):
        mask |= np.isin(units, rng.permutation(np.unique(units[kind]))[::2])
    return mask


def judged(model: Confidence, bar: float, fresh: Answered) -> dict[str, Any]:
    """What a confidence and a bar give on fresh photos."""
    chances, familiarity = model(fresh.features), model.logit("known", fresh.features).numpy()
    ideal = np.random.default_rng(0).random((20, len(chances))) < chances
    floors = [evaluation.decisions(chances, own, own)["calibration_error"] for own in ideal]
    is_known = fresh.products >= 0
    return {
        "calibration_floor": np.mean(floors),
        **evaluation.decisions(chances, chances >= bar, fresh.is_right),
        "auroc": roc_auc_score(is_known, familiarity),
        "auroc_of_right": roc_auc_score(fresh.is_right, chances),
        "members_known": np.mean(familiarity[is_known] >= model.threshold),
        "strangers_known": np.mean(familiarity[~is_known] >= model.threshold),
    }


def calibrated(fold: Fold, held: np.ndarray, precision: float) -> Calibration:
    return calibration.fitted(fold.pipeline.confidence, fold.answers.take(held), precision)[0]


def outcome(found: Calibration, scores: dict[str, Any]) -> dict[str, Any]:
    """A refusal covers nothing, and a draw misses if it falls more than a point short."""
    if found.outdated:
        return {"refused": 1, "coverage": 0}
    kept = {key: scores[key] for key in ("coverage", "precision")}
    return {**kept, "missed": (scores["precision"] or 1) < found.precision - 0.01}


def draw(fold: Fold, held: np.ndarray, precision: float) -> dict[str, dict[str, Any]]:
    """Calibrates on the `held` photos, and scores the others: as they are, and with each hint."""
    found, truth = calibrated(fold, held, precision), fold.answers.products
    plain = judged(Confidence(found.confidence), found.bar, fold.answers.take(~held))
    outcomes = {"calibrated": plain, "plain": outcome(found, plain)}
    for kind, (scored, rows) in fold.hinted.items():
        decided, fresh = fold.pipeline.decide(scored, found), ~held[rows]
        given = decided["confidence"].numpy(), decided["accept"].numpy()
        given += (scored.indices[:, 0] == truth[rows],)
        outcomes[kind] = outcome(found, evaluation.decisions(*(own[fresh] for own in given)))
    return outcomes


def summary(by_fold: list[list[dict[str, Any]]]) -> dict[str, Any]:
    """Counts of draws, and each figure's mean with half its 95% interval over the folds."""
    draws = [own for fold in by_fold for own in fold]
    counts = {key: int(sum(own.get(key, 0) for own in draws)) for key in ("refused", "missed")}
    figures = {}
    for key in sorted({key for own in draws for key in own} - counts.keys()):
        values = ([own[key] for own in fold if own.get(key) is not None] for fold in by_fold)
        if means := [float(np.mean(some)) for some in values if some]:
            figures[key] = [round(float(np.mean(means)), 4), round(ca.interval(means) or 0, 4)]
    return {"draws": len(draws), **counts, **figures}


def decisions(answered: list[Fold]) -> dict[str, Any]:
    """Before calibrating, and at each precision with each way of halving the photos."""
    best = list(FEATURES).index("best")
    plain = [
        {
            **judged(fold.pipeline.confidence, 1, own := fold.answers),
            "accuracy": own.is_right[own.products >= 0].mean(),
            "auroc_of_best_score": roc_auc_score(own.products >= 0, own.features[:, best]),
        }
        for fold in answered
    ]
    found = {"uncalibrated": summary([[own] for own in plain])}
    units = {"photo": lambda truth: np.arange(len(truth)), "product": np.array, "pair": pairs_of}
    for unit, units_of in units.items():
        rng, truths = np.random.default_rng(0), [fold.answers.products for fold in answered]
        halves = [[half(own, units_of(own), rng) for _ in range(SPLITS)] for own in truths]
        for precision in PRECISIONS[: 2 if unit == "pair" else None]:
            pairs = zip(answered, halves, strict=True)
            draws = [[draw(fold, held, precision) for held in masks] for fold, masks in pairs]
            keys = {"plain": f"{precision} by {unit}"}
            if unit == "pair":
                keys = {kind: f"{precision} with {kind}" for kind in ("plain", *answered[0].hinted)}
            elif unit == "photo":  # The confidence does not depend on the precision.
                keys["calibrated"] = "calibrated"
            for kind, key in keys.items():
                found[key] = summary([[own[kind] for own in fold] for fold in draws])
    return found


def without_features(answered: list[Fold]) -> dict[str, Any]:
    """What the AUROCs lose without each feature, when it is fitted to half of the products."""

    def aurocs(fold: Fold, held: np.ndarray, dropped: str) -> np.ndarray:
        kept, own = np.array([name not in dropped.split("+") for name in FEATURES]), fold.answers
        own = own._replace(features=own.features * kept, as_strangers=own.as_strangers * kept)
        found = calibrated(fold._replace(answers=own), held, 0.5)
        scores = judged(Confidence(found.confidence), 1, own.take(~held))
        return np.array([scores["auroc"], scores["auroc_of_right"]])

    rng, losses = np.random.default_rng(0), dict[str, list]()
    for fold in answered:
        halves = [half(fold.answers.products, fold.answers.products, rng) for _ in range(4)]
        whole = np.mean([aurocs(fold, held, "") for held in halves], axis=0)
        for name in DROPPED:
            known, right = whole - np.mean([aurocs(fold, held, name) for held in halves], axis=0)
            losses.setdefault(name, []).append([{"auroc": known, "auroc_of_right": right}])
    return {name: summary(by_fold) for name, by_fold in losses.items()}


def main(_: list[str]) -> None:
    backbone = ca.load_backbone(FLAGS.backbone)
    for name in FLAGS.protocols:
        protocol, key = PROTOCOLS[name](Path(FLAGS.data)), f"{name}, {FLAGS.backbone}"
        known, asked = (Photos.of(backbone, some) for some in protocol[:2])
        loose = Photos.of(backbone, protocol.unlabelled).features if protocol.unlabelled else None
        found = {"enrolled": len(known.products), "asked": len(asked.products)}
        if name == "validation":
            # The ablation starts from all features, also those that the library no longer fits.
            with mock.patch.dict(confidence._SPREADS, dict.fromkeys(IDLE.split("+"), 0.1)):
                found |= without_features(list(folds(backbone, known, asked, loose)))
            recording.record("confidence_features", key, found)
        else:
            answered = list(folds(backbone, known, asked, loose))
            recording.record("decisions", key, found | decisions(answered))


if __name__ == "__main__":
    app.run(main)
