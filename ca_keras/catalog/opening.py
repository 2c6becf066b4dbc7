"""A stored catalogue made ready to answer, with whatever its last edits left to be done."""

import contextlib
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ca_keras.catalog import calibration, database, naming, solved
from ca_keras.catalog.store import Store
from ca_keras.errors import InputError, log
from ca_keras.recognition import fitting
from ca_keras.recognition.decision import Calibration, percent
from ca_keras.recognition.options import Options
from ca_keras.recognition.pipeline import Pipeline
from ca_keras.recognition.weights import Fit, as_part


class Snapshot(NamedTuple):
    """A catalogue at one revision. `paths` and `photo_ids` are by the photos' origins."""

    revision: int
    pipeline: Pipeline
    calibration: Calibration | None
    scene_calibration: Calibration | None
    finder: tuple[str, Fit] | None
    labels: list[str]
    details: dict[str, dict[str, str]]
    paths: np.ndarray
    photo_ids: np.ndarray


def fit_of(stored: Store, folder: Path) -> Fit:
    """The stored fit, which must be whole."""
    if not (fit := stored.state.fit()):
        command = shlex.join(["ca-keras", "catalog", "refit", f"--catalog={folder}"])
        raise InputError(
            f"The trained recogniser in {folder / database.FILE} is damaged. Run {command} to "
            "train it again."
        )
    return fit


def current(folder: Path) -> Snapshot:
    """The catalogue with all names embedded and its calibration renewed.

    These are stored if the catalogue can be written now. Otherwise the next opening redoes them.
    """
    with database.opened(folder) as stored:
        found, new_names = as_stored(stored, folder)
        before, kinds = (found.calibration, found.scene_calibration), (stored, stored.of_scenes())
        after = tuple(
            _renewed(kind, found.pipeline, own)
            if own and (new_names or (own.outdated and not own.failure))
            else own
            for kind, own in zip(kinds, before, strict=True)
        )
    found = found._replace(calibration=after[0], scene_calibration=after[1])
    if new_names or after != before:
        with contextlib.suppress(InputError):
            with database.completing(folder, found.revision) as stored:
                stored.products.set_name_embeddings(new_names)
                for kind, own in zip((stored, stored.of_scenes()), after, strict=True):
                    if own:
                        kind.state.set_calibration(own)
            found = found._replace(revision=found.revision + 1)
    return found


def as_stored(stored: Store, folder: Path) -> tuple[Snapshot, dict[int, np.ndarray]]:
    """The catalogue with its calibration as it lies, and the names that had to be embedded."""
    fit, options = fit_of(stored, folder), Options(**stored.state.settings())
    fit |= as_part("blanks", stored.state.blanks())
    names, new_names = naming.embedded(stored) if naming.are_read(stored, fit) else (None, {})
    if stored.photos.count() < fitting.LARGE:
        enrolled = stored.enrolled()._replace(names=names)
        labels, paths, ids = list(enrolled.labels), np.asarray(enrolled.paths), enrolled.ids
        pipeline = Pipeline.of(enrolled, fit, options)
    else:
        listed = stored.listed()
        pipeline, origins = solved.pipeline_of(stored, listed, names, fit, folder)
        labels, ids = listed.labels, np.zeros(origins.max() + 1, int)
        paths = np.full(len(ids), "", object)
        paths[origins], ids[origins] = listed.paths, listed.ids
    calibrations = stored.state.calibration(), stored.of_scenes().state.calibration()
    state = stored.state.revision(), pipeline, *calibrations, stored.state.finder()
    return Snapshot(*state, labels, stored.products.details(), paths, np.asarray(ids)), new_names


def _renewed(stored: Store, pipeline: Pipeline, before: Calibration) -> Calibration:
    if not stored.photos.has_held_back():
        return before._replace(outdated=True)
    found = calibration.calibrate(stored, pipeline, before.asked)
    if found.outdated and before.asked_recall:  # Choices alone must not end what is accepted.
        other = calibration.calibrate(stored, pipeline, before.asked._replace(recall=None))
        if not other.outdated:
            log.warning("%s Meanwhile the recall is %s.", found.failure, other.recall or "unknown")
            found = other._replace(asked_recall=before.asked_recall)
    if not found.outdated:
        log.info(
            "Calibrated again after an edit. A precision of %s now covers %.1f%% of the photos.",
            *(percent(found.precision), 100 * found.coverage),
        )
    return found
