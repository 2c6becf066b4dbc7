"""The review: from unlabelled photos to missing products, photos to confirm, and drift."""

import collections
import datetime
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ca_keras import files, pages, progress
from ca_keras.catalog.opening import Snapshot
from ca_keras.catalog.photos import Photo
from ca_keras.catalog.store import Store
from ca_keras.data import images
from ca_keras.data.identifiers import as_typed
from ca_keras.errors import InputError, log
from ca_keras.recognition import confidence, drift, traffic
from ca_keras.recognition.decider import Decider
from ca_keras.recognition.pipeline import Scored

MOST_PHOTOS = 20_000
CONTEXT = "service"
"""The context that the page gives to confirmed photos."""
_MOST_GROUPS, _MOST_UNCERTAIN, _FEWEST_CHOICES = 50, 100, 3
_SHOWN_IN_A_GROUP, _PHOTO, _THUMBNAIL = 24, (192, 192, 3), (96, 96, 3)


def require_few(count: int) -> None:
    """Every photo is compared with every other, so there is a limit."""
    if count > MOST_PHOTOS:
        raise InputError(
            f"A review takes at most {MOST_PHOTOS:,} photos or items, and there are {count:,}. "
            "Give it a sample, or a shorter time's photos."
        )


def review(
    stored: Store, snapshot: Snapshot, photos: Sequence[Photo], report: files.PathLike | None
) -> dict[str, Any]:
    """What `Catalog.review` returns. For items of scenes, `stored` is `of_scenes`."""
    require_few(len(photos))
    if not (photos := _unseen(stored, photos, tell=True)):
        raise InputError("There is nothing to review: no photo or item that is not enrolled.")
    pipeline, labels, paths = snapshot.pipeline, snapshot.labels, [own.path for own in photos]
    features, scored = _scored(snapshot, photos)
    calibration = snapshot.scene_calibration if stored.is_of_scenes else snapshot.calibration
    decided = Decider(pipeline.confidence, calibration, labels)(scored, pipeline.length)
    with progress.doing("Comparing the photos"):
        rows = np.flatnonzero(confidence.likeness(scored.features) > 0)  # The others show nothing.
        own, vectors = (
            Scored(*(field[rows] for field in scored)),
            pipeline.metric(features[rows]).numpy(),
        )
        # A calibration for a complete range knows no strangers, but the catalogue's own model does.
        model, nearest = pipeline.confidence, own.features[:, confidence.FEATURES.index("nearest")]
        known = model.logit("known", own.features).numpy() - model.threshold
        groups = traffic.missing(vectors, known, own.indices[:, 0], nearest, _MOST_GROUPS)
        needs = traffic.rivalry(own.indices, own.scores)
        telling = traffic.most_telling(vectors, nearest, needs, _MOST_UNCERTAIN)
    sizes = np.sum(decided["choices"].numpy() >= 0, axis=1).clip(_FEWEST_CHOICES)
    counts = collections.Counter(decided["decision"].numpy().astype(str))
    found = {
        "photos": len(photos),
        "decisions": {name: counts[name] for name in ("accept", "choose", "retake")},
        "missing": [
            {
                "photos": [paths[row] for row in rows[group]],
                "nearest": labels[np.bincount(own.indices[group, 0]).argmax()],
            }
            for group in groups
        ],
        "uncertain": [
            {"photo": paths[row], "choices": [labels[n] for n in scored.indices[row, : sizes[row]]]}
            for row in rows[telling]
        ],
        "drift": _drift(stored, snapshot, _sample(features, scored)),
    }
    if report is not None:
        _write_page(report, found, stored, labels)
    return found


def _unseen(stored: Store, photos: Sequence[Photo], tell: bool = False) -> list[Photo]:
    if (enrolled := stored.photos.owners(own.digest for own in photos)) and tell:
        log.warning("Left out %d photos that are copies of enrolled ones.", len(enrolled))
    return [own for own in photos if own.digest not in enrolled]


def _scored(snapshot: Snapshot, photos: Sequence[Photo]) -> tuple[np.ndarray, Scored]:
    """The features that the metric takes, and the answers."""
    features, patches = (
        np.array([p.features for p in photos]),
        np.array([p.patches for p in photos]),
    )
    width = len(snapshot.pipeline.metric.centre)
    return features[:, :width], snapshot.pipeline.score_all(features, patches)


def _sample(features: np.ndarray, scored: Scored) -> drift.Sample:
    return drift.Sample(features, scored.indices[:, 0], confidence.likeness(scored.features))


def _drift(stored: Store, snapshot: Snapshot, now: drift.Sample) -> dict[str, Any]:
    held_back = _unseen(stored, stored.photos.held_back())
    if min(len(held_back), len(now.picks)) < drift.FEWEST_PHOTOS:
        remedy = "Review more" if len(held_back) >= drift.FEWEST_PHOTOS else "Run catalog calibrate"
        why = f"It takes {drift.FEWEST_PHOTOS} held-back photos, and as many new ones. {remedy}."
        return {"drifted": None, "reason": why, "products": []}
    ids, centre = list(stored.products.ids().values()), snapshot.pipeline.metric.centre

    def usual(product: int) -> np.ndarray:
        own = stored.photos.features_of(ids[product])
        return np.array(own, np.float32)[:, : len(centre)].mean(axis=0) if own else centre

    return drift.between(_sample(*_scored(snapshot, held_back)), now, snapshot.labels, usual)


def verdict(found: dict[str, Any]) -> list[str]:
    """A review's `drift` in sentences."""
    if found["drifted"] is None:
        return [f"Drift was not checked. {found['reason']}"]
    if not found["drifted"]:
        return ["There is no drift: these photos look like those of the calibration."]
    lines = ["There is drift, so the calibration may not hold. Label some and calibrate on them."]
    for test, text in (
        ("look", "They look different, as from another camera or place"),
        ("likeness", "They are less like the enrolled photos"),
    ):
        lines += [f"{text} (AUROC {found[test]['auroc']:.2f})."] * found[test]["drifted"]
    form = "The {photos} that were taken for {product} are less like it, as after a new design."
    return lines + [form.format(**own) for own in found["products"]]


def _write_page(
    path: files.PathLike, found: dict[str, Any], stored: Store, labels: list[str]
) -> None:
    def shown(paths: Sequence[str], shape: tuple[int, int, int]) -> list[dict[str, Any]]:
        pairs = zip(paths, images.decode_each(paths, shape), strict=True)
        return [
            {"path": os.path.abspath(own), "pixels": pixels}
            for own, pixels in pairs
            if isinstance(pixels, np.ndarray)
        ]

    groups, uncertain = found["missing"], found["uncertain"]
    offered = {own["nearest"] for own in groups}.union(*(own["choices"] for own in uncertain))
    examples = {
        label: shown(stored.photos.paths(stored.products.existing(label))[:1], _THUMBNAIL)
        for label in offered
    }
    pages.render(
        path,
        "review.html",
        "Catalogue review",
        script="review.js",
        found=found,
        drift=verdict(found["drift"]),
        groups=[
            own | {"shown": shown(own["photos"][:_SHOWN_IN_A_GROUP], _THUMBNAIL)} for own in groups
        ],
        uncertain=[own | {"shown": shown([own["photo"]], _PHOTO)} for own in uncertain],
        examples=examples,
        # A reader would take some for a spreadsheet's dates or numbers, unless they are marked.
        labels={own: not own.isdecimal() and as_typed(f"'{own}") == own for own in sorted(labels)},
        names=stored.products.names(),
        context="" if stored.state.settings().get("nocontext") else CONTEXT,
        manifest=f"confirmed-{datetime.date.today()}.csv",
    )
