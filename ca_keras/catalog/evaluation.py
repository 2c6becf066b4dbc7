"""Scoring a recogniser on labelled photos, and the page that shows what it confuses."""

import collections
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from ca_keras import files, pages
from ca_keras.catalog.calibration import numbered
from ca_keras.catalog.enrolment import Batch
from ca_keras.catalog.opening import Snapshot
from ca_keras.catalog.store import Store
from ca_keras.data import images
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log, some
from ca_keras.recognition import plain_methods
from ca_keras.recognition.decider import Decider

_PAIRS, _SHOWN, _ACCEPTED_SHOWN, _THUMBNAIL = 12, 3, 50, (112, 112, 3)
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
    "recall": "The product is among the choices",
    "retaken": "Enrolled products' photos to take again",
}


def evaluate(
    stored: Store, snapshot: Snapshot, given: Batch, report: files.PathLike | None
) -> dict[str, Any]:
    """What `Catalog.evaluate` returns."""
    batch = _without_copies(given, stored.photos.owners(given.digests))
    labels = list(map(stored.products.spelling, batch.photos.class_names))
    require_enrolled(stored, labels)
    truth = numbered(snapshot.labels, labels)[batch.photos.labels]
    pipeline, is_known = snapshot.pipeline, truth >= 0
    scored = pipeline.score_all(batch.features, batch.patches)
    decider = Decider(pipeline.confidence, snapshot.calibration, snapshot.labels)
    decided = {name: own.numpy() for name, own in decider(scored, pipeline.length).items()}
    gallery = stored.enrolled(with_patches=False).gallery
    features = batch.features[is_known, : sum(gallery.widths)]
    mapped = gallery.mapped(pipeline.metric), pipeline.metric(features).numpy()
    answers = {
        "accuracy": scored.indices[is_known, 0],
        "first_stage": scored.shortlist[is_known, 0],
        "second_stage": scored.matched[is_known],
        "baseline_matching": plain_methods.match(*mapped),
        "baseline_classifier": plain_methods.classify(gallery, features),
        "baseline_embeddings": plain_methods.match(gallery, features),
    }
    ranked = scored.shortlist[is_known] == truth[is_known, None]
    hits = {name: answer == truth[is_known] for name, answer in answers.items()}
    hits |= {"shortlist_recall": ranked.any(axis=1), "known": decided["known"][is_known]}
    found = _summary(hits, batch.photos, is_known, labels)
    calibrating = {photo.digest for photo in stored.photos.held_back()}
    is_fresh = np.array([digest not in calibrating for digest in batch.digests])
    rows, is_right = is_fresh if is_fresh.any() else ~is_fresh, scored.indices[:, 0] == truth
    found |= decisions(decided["confidence"][rows], decided["accept"][rows], is_right[rows])
    own = rows & is_known if (rows & is_known).any() else is_known
    found |= of_choices(decided["choices"][own], truth[own])
    found |= {
        "calibrated": bool(decided["calibrated"][0]),
        "calibration_photos": int((~is_fresh).sum()),
        "recall_by_length": ranked.mean(axis=0).cumsum().tolist(),
        "copies": len(given.photos) - len(batch.photos),
    }
    if not is_known.all():
        from sklearn.metrics import roc_auc_score  # Only now, since it is slow to import.

        familiarity = decider.confidence.logit("known", scored.features)
        found["strangers"] = {
            "photos": int((~is_known).sum()),
            "known": float(decided["known"][~is_known].mean()),
            "auroc": float(roc_auc_score(is_known, familiarity)),
        }
    if report is not None:
        best = [snapshot.labels[index] for index in scored.indices[:, 0]]
        order = np.argsort(-decided["confidence"], kind="stable")
        accepted = {
            r: decided["confidence"][r] for r in order[(decided["accept"] & ~is_right)[order]]
        }
        _write_page(report, found, batch.photos, labels, best, accepted)
    return found


def require_enrolled(stored: Store, labels: Sequence[str]) -> None:
    """Names the labels that count as strangers, and refuses photos that have no others."""
    distinct = list(dict.fromkeys(labels))
    absent = [label for label in distinct if stored.products.find(label) is None]
    if len(absent) == len(distinct):
        raise InputError(
            f"None of these products is in the catalogue: {some(distinct)}. "
            "Label the photos with the names in catalog list."
        )
    if absent:
        log.warning("Not in the catalogue, so they count as strangers: %s.", some(absent))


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


def of_choices(choices: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """How good `[photos, places]` choices are, for photos of enrolled products."""
    return {
        "recall": float((choices == truth[:, None]).any(axis=1).mean()),
        "mean_choices": float((choices >= 0).sum(axis=1).mean()),
        "retaken": float((choices[:, 0] < 0).mean()),
    }


def _without_copies(batch: Batch, enrolled: Container[bytes]) -> Batch:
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


def _summary(
    hits: dict[str, np.ndarray], photos: Examples, is_known: np.ndarray, names: Sequence[str]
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

    count, accuracy, context = int(is_known.sum()), hits["accuracy"].mean(), photos.main_context
    # Wilson's interval, whose longer arm stays honest where all of a few photos are right.
    bounds = binomtest(int(hits["accuracy"].sum()), count).proportion_ci(method="wilson")
    return {
        **{name: float(values.mean()) for name, values in hits.items()},
        "ci95": float(max(accuracy - bounds.low, bounds.high - accuracy)),
        "photos": count,
        "by_product": by(names, photos.labels[is_known]),
        "by_context": by(context.levels, context.codes[is_known]) if context else {},
    }


def _write_page(
    path: files.PathLike,
    found: dict[str, Any],
    photos: Examples,
    names: Sequence[str],
    answers: list[str],
    wrongly_accepted: dict[int, float],
) -> None:
    """The wrongly accepted photos, the figures, and the most confused products side by side."""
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
    accepted = [
        {
            "photo": shown([row])[0],
            "path": images.describe(photos.files[row] if photos.is_encoded else b"", row),
            "truth": (truth := names[photos.labels[row]]),
            "is_stranger": truth not in found["by_product"],
            "answer": answers[row],
            "others": shown(rows_of[answers[row]]),
            "confidence": f"{chance:.1%}",
        }
        for row, chance in list(wrongly_accepted.items())[:_ACCEPTED_SHOWN]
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
        accepted=accepted,
        accepted_count=len(wrongly_accepted),
        calibrated=found["calibrated"],
        mean_choices=found["mean_choices"],
    )
