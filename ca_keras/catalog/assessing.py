"""Scoring a recogniser on labelled photos, and the page that shows what it confuses."""

import collections
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from ca_keras import files, pages
from ca_keras.catalog.enrolling import Batch
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log, some
from ca_keras.matching import baselines
from ca_keras.matching.gallery import Gallery
from ca_keras.matching.recogniser import Recogniser

_PAIRS, _SHOWN, _THUMBNAIL = 12, 3, (112, 112, 3)
_FIGURES = {
    "accuracy": "Accuracy",
    "first_stage": "Stage one alone",
    "second_stage": "The Matching Network alone, on the shortlist",
    "shortlist_recall": "The product is on the shortlist",
    "baseline_matching": "Baseline: matching on stage one's features",
    "baseline_classifier": "Baseline: a linear head on raw features",
    "baseline_embeddings": "Baseline: matching on raw features",
    "known": "Photos called known",
    "coverage": "Photos accepted, strangers included",
    "precision": "Accepted answers that are right",
}


def without_copies(batch: Batch, enrolled: Container[bytes]) -> Batch:
    """The photos that are not enrolled, since those would flatter any score."""
    is_copy = np.array([digest in enrolled for digest in batch.digests])
    if is_copy.all():
        raise InputError(
            f"All {len(is_copy)} photos are copies of enrolled ones, so they are left out and "
            "nothing can be scored. Give photos that the catalogue has not seen."
        )
    if is_copy.any():
        log.warning("Left out %d photos that are copies of enrolled ones.", is_copy.sum())
    return batch.take(~is_copy) if is_copy.any() else batch


def numbered(recogniser: Recogniser, names: Sequence[str]) -> np.ndarray:
    """Each product's index. Those that are not enrolled are named, and get negative ones."""
    enrolled = {name: index for index, name in enumerate(recogniser.class_names)}
    absent = [name for name in names if name not in enrolled]
    if len(absent) == len(names):
        raise InputError(
            f"None of these products is in the catalogue: {some(names)}. "
            "Label the photos with the names in catalog list."
        )
    if absent:
        log.warning("Not in the catalogue, so they count as strangers: %s.", some(absent))
    return np.array([enrolled.get(name, -1 - place) for place, name in enumerate(names)])


def decisions(
    confidence: np.ndarray, accepted: np.ndarray, is_right: np.ndarray
) -> dict[str, float | None]:
    """How good `accept` and `confidence` are. The latter's error is over ten equal ranges."""
    gaps = np.bincount(np.minimum(10 * confidence, 9).astype(int), confidence - is_right)
    return {
        "coverage": float(accepted.mean()),
        "precision": float(is_right[accepted].mean()) if accepted.any() else None,
        "calibration_error": float(np.abs(gaps).sum() / len(is_right)),
    }


def assess(
    recogniser: Recogniser, gallery: Gallery, batch: Batch, names: Sequence[str]
) -> tuple[dict[str, Any], list[str]]:
    """The figures of `Catalog.evaluate`, and the best product for each photo.

    `names` are the batch's classes as the catalogue spells them.
    """
    truth = numbered(recogniser, names)[batch.photos.labels]
    member = truth >= 0
    found = recogniser.match_all(batch.features, batch.patches)
    features, metric = batch.features[member], recogniser.metric
    answers = {
        "accuracy": found["indices"][member, 0],
        "first_stage": found["ranking"][member, 0],
        "second_stage": found["matched"][member],
        "baseline_matching": baselines.match(gallery.mapped(metric), metric(features)),
        "baseline_classifier": baselines.classify(gallery, features),
        "baseline_embeddings": baselines.match(gallery, features),
    }
    ranked = found["ranking"][member] == truth[member, None]
    hits = {name: answer == truth[member] for name, answer in answers.items()}
    hits |= {"shortlist_recall": ranked.any(axis=1), "known": found["known"][member]}
    figures = _summary(hits, batch.photos, member, names)
    figures |= decisions(found["confidence"], found["accept"], found["indices"][:, 0] == truth)
    figures["recall_by_length"] = ranked.mean(axis=0).cumsum().tolist()
    if not member.all():
        from sklearn.metrics import roc_auc_score  # Only now, since it is slow to import.

        figures["strangers"] = {
            "photos": int((~member).sum()),
            "known": float(found["known"][~member].mean()),
            "auroc": float(roc_auc_score(member, found["familiarity"])),
        }
    return figures, [recogniser.class_names[index] for index in found["indices"][:, 0]]


def _summary(
    hits: dict[str, np.ndarray], photos: Examples, member: np.ndarray, names: Sequence[str]
) -> dict[str, Any]:
    """The mean of each kind of hit: overall, by product and by context."""
    from scipy.stats import binomtest  # Only now, since it is slow to import.

    def by(groups: Sequence[str], codes: np.ndarray) -> dict[str, dict[str, float]]:
        counts = np.bincount(codes + 1)[1:]
        sums = {name: np.bincount(codes + 1, values)[1:] for name, values in hits.items()}
        return {
            groups[i]: {
                "photos": int(counts[i]),
                **{n: float(sums[n][i] / counts[i]) for n in sums},
            }
            for i in np.flatnonzero(counts).tolist()
        }

    count, accuracy, context = int(member.sum()), hits["accuracy"].mean(), photos.main_context
    # Wilson's interval, whose longer arm stays honest where all of a few photos are right.
    bounds = binomtest(int(hits["accuracy"].sum()), count).proportion_ci(method="wilson")
    return {
        **{name: float(values.mean()) for name, values in hits.items()},
        "ci95": float(max(accuracy - bounds.low, bounds.high - accuracy)),
        "photos": count,
        "by_product": by(names, photos.labels[member]),
        "by_context": by(context.levels, context.codes[member]) if context else {},
    }


def write_page(
    path: files.PathLike,
    found: dict[str, Any],
    photos: Examples,
    names: Sequence[str],
    answers: list[str],
) -> None:
    """The figures, and the most confused products side by side."""
    mistaken, rows_of = collections.defaultdict(list), collections.defaultdict(list)
    for row, (label, answer) in enumerate(zip(photos.labels, answers, strict=True)):
        rows_of[truth := names[label]].append(row)
        if truth != answer and truth in found["by_product"]:
            mistaken[truth, answer].append(row)

    def shown(rows: list[int]) -> np.ndarray:
        few = photos.take(np.array(rows[:: max(len(rows) // _SHOWN, 1)][:_SHOWN], int))
        pixels = (few.decoded(_THUMBNAIL) if few.is_encoded else few).inputs()
        return (255 * pixels.clip(0, 1)).astype("u1")

    worst = sorted(mistaken.items(), key=lambda item: -len(item[1]))[:_PAIRS]
    confusions = [
        {
            "products": [(truth, shown(rows)), (answer, shown(rows_of[answer]))],
            "share": f"{len(rows)} of {len(rows_of[truth])}",
        }
        for (truth, answer), rows in worst
    ]
    pages.render(
        path,
        "catalog.html",
        "Catalogue evaluation",
        photos=found["photos"],
        copies=found["copies"],
        interval=f"{found['ci95']:.1%}",
        figures=[
            (text, f"{found[name]:.1%}")
            for name, text in _FIGURES.items()
            if found[name] is not None
        ],
        contexts=[(n, c["photos"], f"{c['accuracy']:.1%}") for n, c in found["by_context"].items()],
        confusions=confusions,
    )
