"""How well the three decisions keep their promises on real photos, and how much they cover.

Each result is recorded as it comes, and the same command again goes on with the rest.
"""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from absl import app, flags
from sklearn.metrics import roc_auc_score

import ca_keras as ca
from benchmarks import recording
from benchmarks.catalogue import protocols
from benchmarks.catalogue.protocols import Photos
from ca_keras import choices
from ca_keras.catalog import calibration, evaluation
from ca_keras.catalog.calibration import Answered
from ca_keras.networks import embedding
from ca_keras.recognition import confidence
from ca_keras.recognition.decider import Decider
from ca_keras.recognition.decision import Asked
from ca_keras.recognition.pipeline import Pipeline, Scored

DRAWS_IN_ALL, FEW = 50, 300

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "Holds grocery and racks.", required=True)
flags.DEFINE_list("protocols", "complete,strangers,listed,racks", "Which to run.")
flags.DEFINE_enum("half", "report", ["tune", "report"], "The racks that are asked about.")

backbone = functools.cache(lambda: ca.load_backbone(choices.CATALOGUE_BACKBONE))


class Fold(NamedTuple):
    """One catalogue and its answers. `is_listed` marks photos of products without shop photos."""

    pipeline: Pipeline
    labels: tuple[str, ...]
    answers: Answered
    scored: Scored
    is_listed: np.ndarray


def fold_of(catalog: ca.Catalog, asked: ca.Examples, listed: Any = ()) -> Fold:
    model, names = catalog.recogniser(), np.array(asked.class_names)[asked.labels]
    found = embedding.embed_all(model.backbone, asked)
    given, truth = (found.features, found.patches), calibration.numbered(model.class_names, names)
    answers = calibration.answered(model.pipeline, *given, truth)
    scored, is_listed = model.pipeline.score_all(*given), np.isin(names, listed)
    return Fold(model.pipeline, model.class_names, answers, scored, is_listed)


def draw(fold: Fold, held: np.ndarray, fresh: np.ndarray, asked: Asked) -> dict[str, Any]:
    """Calibrates on some photos, and scores others. A refusal covers nothing."""
    start = calibration.blank(asked, fold.pipeline.confidence)
    found = calibration.fitted(start, fold.answers.take(held), fold.labels)[0]
    own, scored = fold.answers.take(fresh), Scored(*(field[fresh] for field in fold.scored))
    decider = Decider(fold.pipeline.confidence, found, fold.labels)
    decided = {name: value.numpy() for name, value in decider(scored, fold.pipeline.length).items()}
    is_known, accepted = own.products >= 0, decided["accept"]
    figures = evaluation.decisions(decided["confidence"], accepted, own.is_right)
    figures |= {"refused": found.outdated, "missed": (figures["precision"] or 1) < asked.precision}
    figures["coverage_unlisted"] = np.mean(accepted & ~fold.is_listed[fresh])
    if not is_known.all():
        figures["auroc"] = roc_auc_score(is_known, decider.confidence.logit("known", own.features))
    if found.recall:
        figures |= evaluation.of_choices(decided["choices"][is_known], own.products[is_known])
        figures |= {"promised": found.recall, "recall_missed": figures["recall"] < found.recall}
    return figures


def halves(fold: Fold, how: str, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Masks of the photos that calibrate, and of those that are scored."""
    rng, truth, scenes = np.random.default_rng(0), fold.answers.products, fold.answers.scenes
    for _ in range(count):
        ranks = rng.permutation(len(truth))
        held = ranks < len(truth) // 2
        if how == "scene":
            held = np.isin(scenes, rng.permutation(np.unique(scenes))[::2])
        elif how == "stranger":
            seen = np.isin(truth, rng.permutation(np.unique(truth[truth < 0]))[::2])
            held = np.where(truth < 0, seen, held)
        kept = {"few": ranks < FEW, "assumed": held & (truth >= 0)}
        yield kept.get(how, held), ~held


def without(part: str) -> Any:
    """While it is entered, the confidence lacks the products' biases, or some of its features."""
    if part == "biases":
        return mock.patch.object(confidence, "product_biases", lambda *own: np.zeros(own[-1]))
    stiff = {name: 1e6 for name in confidence._SPREADS if part and part in name}
    return mock.patch.dict(confidence._SPREADS, stiff)


def record(key: str, fold: Fold, count: int, *cases: tuple[Asked, str]) -> None:
    """For each case, every figure of each draw."""
    entry: dict[str, Any] = {
        "photos": len(fold.is_listed),
        "accuracy": fold.answers.is_right.mean(),
    }
    for asked, how in cases:
        unit, _, part = how.partition(" without ")
        with without(part):
            draws = [draw(fold, *masks, asked) for masks in halves(fold, unit, count)]
        entry[f"{asked.precision} by {how}"] = {
            name: " ".join("nan" if own.get(name) is None else f"{own[name]:.4g}" for own in draws)
            for name in sorted(set().union(*draws))
        }
    recording.record("decisions", key, entry)


def built(photos: Photos, folder: str, **options: Any) -> ca.Catalog:
    return ca.Catalog.build(protocols.examples(photos), folder, backbone=backbone(), **options)


def complete(data: Path, scratch: str) -> None:
    """All of grocery's products are enrolled."""
    if "complete" not in recording.read("decisions"):
        enrolled, asked, *_ = protocols.grocery_all(data)
        fold = fold_of(built(enrolled, scratch), protocols.examples(asked))
        cases = [(Asked(precision, 0.99, 0), "photo") for precision in (0.95, 0.99)]
        record("complete", fold, DRAWS_IN_ALL, *cases, (Asked(0.95, None, 0), "few"))


def strangers(data: Path, scratch: str, are_listed: bool = False) -> None:
    """Each product lacks its shop photos in one of five catalogues."""
    enrolled, asked, *_ = protocols.grocery_all(data)
    for number, absent in enumerate(protocols.FIFTHS):
        if (key := f"{'listed' if are_listed else 'strangers'}, {number}") in recording.read(
            "decisions"
        ):
            continue
        kept, folder = [own for own in enrolled if own.product not in absent], f"{scratch}/{number}"
        if are_listed:
            stock, names = protocols.grocery(data, "stock"), protocols.grocery_names(data)
            catalog, cases = (
                built(kept + stock, folder, names=names),
                [(Asked(0.95, None, 0), "photo")],
            )
        else:
            catalog = built(kept, folder)
            cases = [(Asked(0.95), how) for how in ("photo", "stranger", "stranger without biases")]
            cases += [(Asked(0.95), f"photo without {own}") for own in ("biases", "tuned")]
            cases += [
                (Asked(0.95, None, 0.2), "assumed"),
                (Asked(0.9), "photo"),
                (Asked(0.9), "few"),
            ]
        fold = fold_of(catalog, protocols.examples(asked), absent.astype(str) if are_listed else ())
        record(key, fold, DRAWS_IN_ALL // len(protocols.FIFTHS), *cases)


def listed(data: Path, scratch: str) -> None:
    """Those products have their name and their stock photo, as all the others do."""
    strangers(data, scratch, are_listed=True)


def racks(data: Path, scratch: str) -> None:
    """The racks that chose the settings are enrolled, and the others are asked about."""
    paths, labels, rack = protocols.racks(data)
    is_enrolled = np.isin(rack, np.unique(rack)[FLAGS.half == "tune" :: 2])
    name = "racks" if FLAGS.half == "report" else "tuning racks"
    if f"{name}, complete" not in recording.read("decisions"):
        known = ca.Examples.from_arrays(paths[is_enrolled].tolist(), labels[is_enrolled])
        catalog = ca.Catalog.build(known, scratch, backbone=backbone())
        for key, rows, share in (
            (f"{name}, strangers", ~is_enrolled, None),
            (f"{name}, complete", ~is_enrolled & np.isin(labels, labels[is_enrolled]), 0),
        ):
            fold = fold_of(catalog, ca.Examples.from_arrays(paths[rows].tolist(), labels[rows]))
            scenes = np.unique_inverse([path.partition("#")[0] for path in paths[rows]])[1]
            fold = fold._replace(answers=fold.answers._replace(scenes=scenes))
            cases = [
                (Asked(own, None, share), how)
                for own in (0.7, 0.8, 0.9)
                for how in ("photo", "scene")
            ]
            record(key, fold, DRAWS_IN_ALL, *cases)


def main(_: list[str]) -> None:
    known = {run.__name__: run for run in (complete, strangers, listed, racks)}
    for name in FLAGS.protocols:
        with tempfile.TemporaryDirectory() as scratch:
            known[name](Path(FLAGS.data), scratch)


if __name__ == "__main__":
    app.run(main)
