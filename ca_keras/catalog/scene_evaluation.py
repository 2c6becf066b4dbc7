"""Scoring whole photos, and the page that shows their missed, false and misnamed boxes."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from ca_keras import files, pages
from ca_keras.catalog import evaluation
from ca_keras.catalog.calibration import numbered
from ca_keras.catalog.scene_reading import Read
from ca_keras.data import drawing
from ca_keras.recognition import overlap

_WRONGLY_ACCEPTED = "wrongly accepted"
_COLOURS = {
    _WRONGLY_ACCEPTED: "#9b1fa8",
    "missed": "#d7191c",
    "false": "#2c7bb6",
    "misnamed": "#e08a00",
    "right": "#1a9641",
}
_FIGURES = {
    "box_ap50": "Average precision of the boxes",
    "box_recall": "True boxes that were found",
    "recall": "Enrolled products that were found and rightly named",
    "precision": "Items that are rightly named, strangers aside",
    "coverage": "Items accepted",
    "accepted_precision": "Accepted items that are right",
    "choice_recall": "Found products that are among their item's choices",
}
_SCENES_SHOWN = 20


class _Marked(NamedTuple):
    """A scene, each true box's product or a negative number, and how each item fared."""

    scene: Read
    products: np.ndarray
    is_right: np.ndarray
    is_stranger: np.ndarray


def evaluate(
    scenes: Sequence[Read],
    labels: Sequence[str],
    calibrating: Container[bytes],
    report: files.PathLike | None,
) -> dict[str, Any]:
    """What `Catalog.evaluate` returns for scenes, given the enrolled labels."""
    marked = [_marked(scene, labels) for scene in scenes]
    items = {k: np.concatenate([own.items[k] for own in scenes]) for k in scenes[0].items}
    products, is_right, is_stranger = (
        np.concatenate([own[i] for own in marked]) for i in (1, 2, 3)
    )
    is_true = np.concatenate([own.rows >= 0 for own in scenes])
    is_old = [any(photo.digest in calibrating for photo in own.held_back()) for own in scenes]
    is_judged = np.repeat(np.logical_not(is_old) | all(is_old), [len(own.rows) for own in scenes])
    accepted = items["accept"] & is_judged
    truth = np.concatenate([own.products[own.scene.rows] for own in marked])
    is_enrolled = is_true & ~is_stranger
    of_choices: dict[str, Any] = dict.fromkeys(("recall", "mean_choices"))
    if is_enrolled.any():
        of_choices = evaluation.of_choices(
            np.where(items["choices"] != b"", items["indices"], -1)[is_enrolled], truth[is_enrolled]
        )
    found = {
        "box_ap50": overlap.average_precision(items["box_scores"], is_true, len(products)),
        "box_recall": float(is_true.sum() / len(products)),
        "precision": float(is_right.sum() / max((~is_stranger).sum(), 1)),
        "recall": float(is_right.sum() / max((products >= 0).sum(), 1)),
        "scenes": len(scenes),
        "boxes": len(products),
        "strangers": int((products < 0).sum()),
        "items": len(is_true),
        "missed": len(products) - int(is_true.sum()),
        "false": int((~is_true).sum()),
        "misnamed": int((is_true & ~is_right & ~is_stranger).sum()),
        "calibrated": bool(items["calibrated"].any()),
        "calibration_scenes": sum(is_old),
        "coverage": float(accepted.sum() / max(is_judged.sum(), 1)),
        "accepted_precision": float(is_right[accepted].mean()) if accepted.any() else None,
        "choice_recall": of_choices["recall"],
        "mean_choices": of_choices["mean_choices"],
        "by_scene": {own.scene.file: _counts(own) for own in marked},
    }
    if report is not None:
        _write_page(report, found, marked, labels)
    return found


def _marked(scene: Read, labels: Sequence[str]) -> _Marked:
    products, is_true = numbered(labels, scene.labels), scene.rows >= 0
    is_right = is_true & (scene.items["indices"][:, 0] == products[scene.rows])
    return _Marked(scene, products, is_right, is_true & (products[scene.rows] < 0))


def _counts(own: _Marked) -> dict[str, Any]:
    return {
        "boxes": len(own.products),
        "enrolled": int((own.products >= 0).sum()),
        "right": int(own.is_right.sum()),
        "box_scores": own.scene.items["box_scores"].astype(float).round(3).tolist(),
        "is_true": (own.scene.rows >= 0).tolist(),
    }


def _write_page(
    path: files.PathLike, found: dict[str, Any], marked: list[_Marked], labels: Sequence[str]
) -> None:
    """The scenes with the most wrongly accepted items come first, and then those with faults."""

    def boxes(own: _Marked) -> list[tuple[str, np.ndarray, str]]:
        scene, listed = own.scene, []
        for item, row in enumerate(scene.rows):
            answer, is_sound = (
                labels[scene.items["indices"][item, 0]],
                own.is_right | own.is_stranger,
            )
            kind = "false" if row < 0 else "right" if is_sound[item] else "misnamed"
            text = f"{scene.labels[row]}, taken for {answer}" if kind == "misnamed" else answer
            if scene.items["accept"][item] and not own.is_right[item]:
                kind, text = (
                    _WRONGLY_ACCEPTED,
                    f"{scene.labels[row] if row >= 0 else 'no product'}, taken for {answer}",
                )
            listed.append((kind, scene.items["boxes"][item], text))
        whole = np.array([0, 0, *scene.size])
        for row in np.setdiff1d(range(len(scene.labels)), scene.rows):
            box = np.where(np.isnan(scene.boxes[row]), whole, scene.boxes[row])
            listed.append(("missed", box, scene.labels[row]))
        return sorted(listed, key=lambda entry: list(_COLOURS).index(entry[0]))

    scenes = [(own.scene, boxes(own)) for own in marked]
    scenes.sort(key=lambda pair: -sum(kind != "right" for kind, *_ in pair[1]))
    scenes.sort(key=lambda pair: -sum(kind == _WRONGLY_ACCEPTED for kind, *_ in pair[1]))
    shown = []
    for scene, listed in scenes[:_SCENES_SHOWN]:
        marks = [
            drawing.Mark(box, str(number) * (kind != "right"), _COLOURS[kind])
            for number, (kind, box, _) in enumerate(listed, 1)
        ]
        faults = [(n, kind, text) for n, (kind, _, text) in enumerate(listed, 1) if kind != "right"]
        picture = np.asarray(drawing.drawn(scene.file, scene.size, marks))
        shown.append({"file": scene.file, "picture": picture, "faults": faults})
    figures = [(text, f"{found[k]:.1%}") for k, text in _FIGURES.items() if found[k] is not None]
    pages.render(
        path, "scenes.html", "Scenes", found=found, figures=figures, scenes=shown, colours=_COLOURS
    )
