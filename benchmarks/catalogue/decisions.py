"""How well `accept`, `confidence`, `known` and the audit do on real photos.

It takes the steps of `Catalog.build`, `calibrate` and `audit` on embeddings in memory, since
saving a backbone for each draw would take most of the time.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from absl import app, flags
from sklearn.metrics import roc_auc_score

import ca_keras as ca
from benchmarks import recording
from benchmarks.catalogue import protocols
from ca_keras import choices
from ca_keras.catalog import assessing, calibrating
from ca_keras.context.shift import Shift
from ca_keras.errors import ShortageError
from ca_keras.matching import fitting, suspicion
from ca_keras.matching.gallery import Enrolled, Gallery
from ca_keras.matching.judging import Judge, Trials
from ca_keras.matching.recogniser import Recogniser
from ca_keras.networks import embedding, parts

PROTOCOLS = {
    "grocery": protocols.grocery_decisions,
    "grozi": protocols.grozi_decisions,
    "validation": protocols.decisions_validation,
}
FOLDS, SPLITS, AUDITS = 5, 10, 10
PRECISIONS, SWAPPED, LOOKED_AT = (0.9, 0.95, 0.99), 0.02, 0.04
NEVER_REFUSED = 0.1  # So that the judge is scored in every draw. It does not depend on the bar.

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "Holds grocery and grozi.", required=True)
flags.DEFINE_list("protocols", ["grocery", "grozi"], f"Some of {', '.join(PROTOCOLS)}.")
flags.DEFINE_string("backbone", choices.CATALOGUE_BACKBONE, "The frozen network.")


class Photos(NamedTuple):
    """Embedded photos."""

    features: np.ndarray
    patches: np.ndarray
    products: np.ndarray
    contexts: np.ndarray

    def take(self, rows: np.ndarray) -> "Photos":
        return Photos(*(field[rows] for field in self))


class Fold(NamedTuple):
    """One catalogue's answers. `made_up` has each photo's signs with its own product hidden."""

    start: Judge
    real: Trials
    made_up: np.ndarray
    truth: np.ndarray


def embedded(backbone: keras.Model, photos: protocols.Photos) -> Photos:
    found = embedding.embed_all(backbone, protocols.examples(photos))
    _, products, contexts = map(np.array, zip(*photos, strict=True))
    return Photos(found.features.astype(np.float16), found.patches, products, contexts)


def as_enrolled(photos: Photos, unlabelled: np.ndarray, widths: tuple[int, ...]) -> Enrolled:
    own = photos.take(np.argsort(photos.products, kind="stable"))
    gallery = Gallery.of(own.features, np.unique(own.products, return_inverse=True)[1], widths)
    return Enrolled(gallery, own.patches, own.contexts, unlabelled)


def folds(backbone: keras.Model, known: Photos, asked: Photos, loose: np.ndarray) -> Iterator[Fold]:
    """Each product is a stranger in one fold."""
    products, widths = np.unique(known.products), tuple(parts.widths_of(backbone))
    for strangers in np.array_split(np.random.default_rng(0).permutation(products), FOLDS):
        kept = np.setdiff1d(products, strangers)
        photos, recipe = known.take(np.isin(known.products, kept)), fitting.Recipe()
        fit = fitting.fit(as_enrolled(photos, loose, widths), recipe)
        content = [*map(str, kept)], as_enrolled(photos, loose, widths)
        model = Recogniser(backbone, lambda content=content: content, fit, recipe)
        is_member = np.isin(asked.products, kept)
        truth = np.where(is_member, np.searchsorted(kept, asked.products), -1 - asked.products)
        real, hidden = calibrating.trials(model, np.float32(asked.features), asked.patches, truth)
        made_up = np.zeros_like(real.signs)
        made_up[is_member] = hidden
        yield Fold(model.rehearsed_judge, real, made_up, truth)


def half(truth: np.ndarray, by_product: bool, rng: np.random.Generator) -> np.ndarray:
    """A mask of half the members and half the strangers: of their photos, or of the products."""
    units, mask = truth if by_product else np.arange(len(truth)), np.zeros(len(truth), bool)
    for kind in (truth >= 0, truth < 0):
        mask |= np.isin(units, rng.permutation(np.unique(units[kind]))[::2])
    return mask


def judged(judge: Judge, bar: float, fresh: Trials) -> dict[str, Any]:
    """What a judge and a bar give on fresh photos."""
    confidence, familiarity = judge.confidence(fresh.signs), judge.logits(fresh.signs)[0].numpy()
    ideal = np.random.default_rng(0).random((20, len(confidence))) < confidence
    floors = [assessing.decisions(confidence, own, own)["calibration_error"] for own in ideal]
    return {
        "calibration_floor": np.mean(floors),
        **assessing.decisions(confidence, confidence >= bar, fresh.is_right),
        "auroc": roc_auc_score(fresh.is_member, familiarity),
        "members_known": np.mean(familiarity[fresh.is_member] >= judge.cut),
        "strangers_known": np.mean(familiarity[~fresh.is_member] >= judge.cut),
    }


def draw(fold: Fold, held: np.ndarray, precision: float) -> dict[str, Any]:
    """Calibrates on the `held` photos, and scores the others. A refusal covers nothing."""
    made_up = fold.made_up[held & fold.real.is_member]
    try:
        found = calibrating.from_trials(
            fold.start, fold.real.take(held), made_up, fold.truth[held], precision
        )
    except ShortageError:
        return {"refused": 1, "coverage": 0}
    scores = judged(Judge.of(found.judge), found.bar, fold.real.take(~held))
    return {**scores, "refused": 0, "missed": (scores["precision"] or 1) < precision - 0.01}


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
    """Before calibrating, and at each precision with both ways of halving the photos."""
    plain = [
        {
            **judged(fold.start, 0.95, fold.real),
            "accuracy": fold.real.is_right[fold.real.is_member].mean(),
            "auroc_of_best_score": roc_auc_score(fold.real.is_member, fold.real.signs[:, 1]),
        }
        for fold in answered
    ]
    found = {"uncalibrated": summary([[own] for own in plain])}
    for unit in ("photo", "product"):
        rng = np.random.default_rng(0)
        halves = [[half(f.truth, unit == "product", rng) for _ in range(SPLITS)] for f in answered]
        for precision in (*PRECISIONS, *[NEVER_REFUSED] * (unit == "photo")):
            pairs = zip(answered, halves, strict=True)
            draws = [[draw(fold, held, precision) for held in masks] for fold, masks in pairs]
            key = "calibrated" if precision == NEVER_REFUSED else f"{precision} by {unit}"
            found[key] = summary(draws)
    return found


def audited(photos: Photos, widths: tuple[int, ...], seed: int) -> dict[str, float]:
    """Gives some photos to random products before anything is fitted, and looks for them."""
    rng, count, products = np.random.default_rng(seed), len(photos.products), photos.products.copy()
    wrong = rng.choice(count, round(SWAPPED * count), replace=False)
    products[wrong] = [rng.choice(np.setdiff1d(photos.products, own)) for own in products[wrong]]
    enrolled = as_enrolled(photos._replace(products=products), photos.features[:0], widths)
    plain = enrolled.gallery
    shift = Shift.find(plain.vectors, plain.labels, enrolled.contexts, enrolled.unlabelled)
    rivals = suspicion.of_photos(gallery := suspicion.comparable(enrolled, shift))
    rows = np.argsort(products, kind="stable")[gallery.origins]
    listed = np.argsort(-rivals.values, kind="stable")[: np.sum(rivals.values > 0)]
    is_wrong = np.isin(rows, wrong)
    is_mended = np.unique(products)[rivals.products] == photos.products[rows]
    return {
        "found": is_wrong[listed[: int(LOOKED_AT * count)]].sum() / len(wrong),
        "mended": (is_wrong & is_mended)[listed].sum() / len(wrong),
        "listed": len(listed) / count,
    }


def main(_: list[str]) -> None:
    backbone = ca.load_backbone(FLAGS.backbone)
    for name in FLAGS.protocols:
        protocol, key = PROTOCOLS[name](Path(FLAGS.data)), f"{name}, {FLAGS.backbone}"
        known, asked = (embedded(backbone, some) for some in protocol[:2])
        loose = embedded(backbone, protocol.unlabelled) if protocol.unlabelled else known.take([])
        sizes = {"enrolled": len(known.products), "asked": len(asked.products)}
        found = decisions(list(folds(backbone, known, asked, loose.features)))
        recording.record("decisions", key, {**sizes, **found})
        # Grocery's training photos served for validation, so its audit is of the test photos.
        both = Photos(*map(np.concatenate, zip(known, asked, strict=True)))
        photos, widths = asked if name == "grocery" else both, tuple(parts.widths_of(backbone))
        found = summary([[audited(photos, widths, seed)] for seed in range(AUDITS)])
        recording.record("audits", key, {"photos": len(photos.products), **found})


if __name__ == "__main__":
    app.run(main)
