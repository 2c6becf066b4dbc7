"""Scoring a recogniser on labelled photos, and the page that shows what it confuses."""

import collections
from typing import Any

import numpy as np
import tensorflow as tf

from ca_keras import files, pages
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log, some
from ca_keras.matching import baselines
from ca_keras.matching.gallery import Gallery
from ca_keras.matching.recogniser import Recogniser

_BATCH, _PAIRS, _SHOWN, _THUMBNAIL = 64, 12, 3, (112, 112, 3)
_FIGURES = {
    "accuracy": "Accuracy",
    "first_stage": "Stage one alone",
    "shortlist_recall": "The product is on the shortlist",
    "baseline_classifier": "Baseline: a linear head on raw features",
    "baseline_embeddings": "Baseline: matching on raw features",
    "known": "Photos called known",
}


def match_all(
    recogniser: Recogniser, features: np.ndarray, top_k: int = 1
) -> dict[str, np.ndarray]:
    """`Recogniser.match` for any number of photos."""
    batches = np.split(features, range(_BATCH, len(features), _BATCH))
    found = [recogniser.match(tf.constant(batch), top_k) for batch in batches]
    return {name: np.concatenate([part[name] for part in found]) for name in found[0]}


def assess(
    recogniser: Recogniser, gallery: Gallery, photos: Examples, features: np.ndarray
) -> tuple[dict[str, Any], list[str]]:
    """The figures of `Catalog.evaluate`, and the best product for each photo."""
    numbers = {name: number for number, name in enumerate(recogniser.class_names)}
    truth = np.array([numbers.get(name, -1) for name in photos.class_names])[photos.labels]
    member = truth >= 0
    if not member.any():
        raise InputError(
            f"None of these products is in the catalogue: {some(photos.class_names)}. "
            "Label the photos with the names in catalog list."
        )
    found = match_all(recogniser, features)
    ranked = found["ranking"][member] == truth[member, None]
    hits = {
        "accuracy": found["indices"][member, 0] == truth[member],
        "first_stage": ranked[:, 0],
        "shortlist_recall": ranked.any(axis=1),
        "baseline_classifier": baselines.classify(gallery, features[member]) == truth[member],
        "baseline_embeddings": baselines.match(gallery, features[member]) == truth[member],
        "known": found["known"][member],
    }
    figures = _summary(hits, photos.take(member))
    figures["recall_by_length"] = ranked.mean(axis=0).cumsum().tolist()
    if not member.all():
        absent = (name for name in photos.class_names if name not in numbers)
        log.warning("Not in the catalogue, so they only test `known`: %s.", some(absent))
        figures["strangers"] = {
            "photos": int((~member).sum()),
            "known": float(found["known"][~member].mean()),
            "auroc": auroc(found["familiarity"][member], found["familiarity"][~member]),
        }
    return figures, [recogniser.class_names[index] for index in found["indices"][:, 0]]


def auroc(high: np.ndarray, low: np.ndarray) -> float:
    """The chance that one of `high` exceeds one of `low`. A tie counts half."""
    below = sum(np.searchsorted(np.sort(low), high, side) for side in ("left", "right"))
    return float(np.mean(below) / (2 * len(low)))


def _summary(hits: dict[str, np.ndarray], photos: Examples) -> dict[str, Any]:
    """The mean of each kind of hit, overall and by product, and the accuracy's interval."""
    count, accuracy = len(photos), hits["accuracy"].mean()
    counts = np.bincount(photos.labels)
    means = {name: np.bincount(photos.labels, values) / counts for name, values in hits.items()}
    return {
        **{name: float(values.mean()) for name, values in hits.items()},
        "ci95": float(1.96 * np.sqrt(accuracy * (1 - accuracy) / count)),
        "photos": count,
        "by_product": {
            product: {"photos": int(counts[i]), **{name: float(means[name][i]) for name in means}}
            for i, product in enumerate(photos.class_names)
        },
    }


def write_page(
    path: files.PathLike, found: dict[str, Any], photos: Examples, answers: list[str]
) -> None:
    """The figures, and the most confused products side by side."""
    truths = [photos.class_names[label] for label in photos.labels]
    mistaken, rows_of = collections.defaultdict(list), collections.defaultdict(list)
    for row, (truth, answer) in enumerate(zip(truths, answers, strict=True)):
        rows_of[truth].append(row)
        if truth != answer and truth in found["by_product"]:
            mistaken[truth, answer].append(row)

    def shown(product: str, rows: list[int]) -> pages.Markup:
        few = photos.take(np.array(rows[:: max(len(rows) // _SHOWN, 1)][:_SHOWN], int))
        pixels = (few.decoded(_THUMBNAIL) if few.is_encoded else few).inputs()
        images = (pages.photo((255 * image.clip(0, 1)).astype("u1"), product) for image in pixels)
        return pages.tag("div", pages.tag("div", product), *images)

    worst = sorted(mistaken.items(), key=lambda item: -len(item[1]))[:_PAIRS]
    pairs = [
        (
            shown(truth, rows),
            shown(answer, rows_of[answer]),
            f"{len(rows)} of {len(rows_of[truth])}",
        )
        for (truth, answer), rows in worst
    ]
    figures = [(text, f"{found[name]:.1%}") for name, text in _FIGURES.items()]
    interval = f"{found['photos']} photos. The accuracy's 95% interval is ± {found['ci95']:.1%}."
    sections = [
        pages.tag("p", interval),
        pages.table(["Measure", "Share of photos"], figures),
        pages.tag("h2", "Most confused products"),
        pages.table(["These photos", "were taken for", "Photos"], pairs)
        if pairs
        else pages.tag("p", "No photo was mistaken."),
    ]
    pages.write(path, "Catalogue evaluation", sections)
