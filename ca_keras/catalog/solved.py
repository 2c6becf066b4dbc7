"""What opening a large catalogue would compute, kept in its folder and mapped from there.

That is each photo through the metric, and each product's vectors in the head. The files never
change, and are made again if they are deleted. What edits have added since is computed into spare
rows of this process's own copy, and after many edits the files are written anew.
"""

import contextlib
import hashlib
import math
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock
import numpy as np

from ca_keras import files, progress
from ca_keras.catalog.store import Listed, Store
from ca_keras.errors import log
from ca_keras.recognition import photo_evidence, tables, tuned_metric, weights
from ca_keras.recognition.domain_shift import DomainShift
from ca_keras.recognition.evidence import Index
from ca_keras.recognition.gallery import Gallery, Names, Rearranged
from ca_keras.recognition.metric import Metric
from ca_keras.recognition.options import Options
from ca_keras.recognition.photo_evidence import PANEL
from ca_keras.recognition.pipeline import Pipeline, reads_patches
from ca_keras.recognition.tuned_metric import TunedPhotos

FOLDER = "solved"
_SPARE, _CHUNK, _ODD = 2048, 2048, np.uint64(0x9E3779B97F4A7C15)
_BY_PHOTO = "photos", "tuned", "patches", "looks"
_NAMES = {*_BY_PHOTO, "photo_keys", "product_keys", "panels"}
_Arrays = dict[str, np.ndarray]


def pipeline_of(
    stored: Store, listed: Listed, names: Names | None, fit: weights.Fit, folder: Path
) -> tuple[Pipeline, np.ndarray]:
    """The pipeline, and the origin that each of the `listed` photos has in it."""
    options, layout = Options(**stored.state.settings()), stored.state.layout()
    place = folder / FOLDER / hashlib.sha256(weights.as_bytes(fit)).hexdigest()[:24]
    keys, kept = listed.checksums ^ listed.ids.astype(np.uint64) * _ODD, _read(place)
    slots = _places(keys, kept.get("photo_keys", keys[:0]))
    is_new, written = slots < 0, len(kept.get("photo_keys", ()))
    is_due = not kept or max(is_new.sum(), written - np.sum(~is_new)) > _SPARE
    if is_due:
        arrays = _allocated(stored, fit, len(keys) + _SPARE)
        for name in _BY_PHOTO if kept else ():
            arrays[name][np.flatnonzero(~is_new)] = kept[name][slots[~is_new]]
        slots = np.arange(len(keys))
    else:
        arrays, slots[is_new] = dict(kept), written + np.arange(is_new.sum())
        for name in _BY_PHOTO:  # No export may hold what was removed.
            arrays[name][np.setdiff1d(np.arange(written), slots, assume_unique=True)] = 0
    _fill(arrays, stored, fit, listed.ids[is_new], slots[is_new])

    domains = _domains(listed.contexts, arrays["looks"][slots], DomainShift.of(fit))
    order = np.lexsort((domains, listed.products))
    vectors = Rearranged(arrays["photos"], slots[order])
    widths, metric = tuple(layout.widths) or vectors.shape[1:], Metric.of(fit)
    has_both = domains.any() and not domains.all()
    own = vectors, listed.products[order], widths, slots[order]
    gallery = Gallery(*own, domains[order] if has_both else None)  # type: ignore[arg-type]
    maps = weights.of_part(fit, "head") or weights.of_part(kept, "head")
    maps = maps or photo_evidence.solved_head(gallery, str(fit.get("shortlist/head", options.head)))
    sums = np.add.reduceat((keys * (2 * domains + 1).astype(np.uint64))[order], gallery.starts)
    arrays["panels"], places = _class_vectors(gallery, metric, maps, sums, kept)
    if is_due:
        arrays["panels"] = _with_room(_without_gaps(arrays["panels"], places), len(sums))
        places = np.arange(len(sums))
        arrays |= {"photo_keys": keys, "product_keys": sums, **weights.as_part("head", maps)}
        arrays = _written(place, arrays)

    used = {name: arrays[name][: slots.max() + 1] for name in _BY_PHOTO}
    vectors.table, unpictured = used["photos"], len(listed.labels) - len(gallery.counts)
    panels = arrays["panels"][:, : _panels_for(places.max() + 1)]
    index = Index(gallery, metric, names, unpictured, (panels, places))
    tuned = TunedPhotos(used["tuned"], layout.tuned[0], widths, fit) if used["tuned"].size else None
    return Pipeline(index, tables.table(used["patches"], "patches"), fit, options, tuned), slots


def erase(folder: Path) -> None:
    """Deletes the files."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder / FOLDER)


def _places(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each key is, or -1."""
    order = np.append(np.argsort(among), -1)
    found = order[np.searchsorted(among[order[:-1]], keys)]
    return np.where(np.append(among, np.uint64(0))[found] == keys, found, -1)


def _allocated(stored: Store, fit: weights.Fit, rows: int) -> _Arrays:
    (patches, size), tuned = stored.state.layout().patches, tuned_metric.metric_of(fit)
    return {
        "photos": np.zeros((rows, len(fit["metric/centre"])), np.float16),
        "tuned": np.zeros((rows, len(tuned.centre) if tuned else 0), np.float16),
        "patches": np.zeros((rows, patches * reads_patches(fit), size), np.uint8),
        "looks": np.zeros(rows, bool),
    }


def _fill(
    arrays: _Arrays, stored: Store, fit: weights.Fit, ids: np.ndarray, slots: np.ndarray
) -> None:
    """Reads these photos, which are in the order of their ids, and maps them into these rows."""
    metric, tuned, shift = Metric.of(fit), tuned_metric.metric_of(fit), DomainShift.of(fit)
    with progress.bar("Preparing the index", len(ids), "photo") as bar:
        for some in (slice(start, start + _CHUNK) for start in range(0, len(ids), _CHUNK)):
            features, patches = stored.embeddings(ids[some])
            (frozen, rest), rows = np.split(features, [len(metric.centre)], axis=1), slots[some]
            arrays["photos"][rows] = metric(frozen)
            arrays["tuned"][rows] = tuned(rest) if tuned else 0
            arrays["patches"][rows] = patches[:, : arrays["patches"].shape[1]]
            arrays["looks"][rows] = shift.looks(frozen) if shift else False
            bar.update(len(rows))


def _domains(contexts: list[str], looks: np.ndarray, shift: DomainShift | None) -> np.ndarray:
    named = shift.of_contexts(contexts) if shift else np.zeros(len(looks), int)
    return np.where(named < 0, looks, named)


def _class_vectors(
    gallery: Gallery, metric: Metric, maps: weights.Fit, keys: np.ndarray, kept: _Arrays
) -> tuple[np.ndarray, np.ndarray]:
    """The panels, and each product's place in them. Only changed products are computed or moved."""
    if len(panels := kept.get("panels", np.zeros(0))) != len(gallery.counts_by_domain):
        vectors = photo_evidence.class_vectors(gallery, metric, maps)
        return photo_evidence.in_panels(vectors), np.arange(len(keys))
    if len(keys) > panels.shape[1] * PANEL:
        panels = _with_room(panels, len(keys))
    places, by_place = _places(keys, kept["product_keys"]), panels.transpose(1, 3, 0, 2)
    free = np.setdiff1d(np.arange(max(len(keys), len(kept["product_keys"]))), places)
    by_place[divmod(free, PANEL)] = 0
    if (is_new := places < 0).any():
        places[is_new] = free[: is_new.sum()]
        changed = photo_evidence.class_vectors(gallery.take(is_new[gallery.products]), metric, maps)
        by_place[divmod(places[is_new], PANEL)] = changed.swapaxes(0, 1)
    return panels, places


def _without_gaps(panels: np.ndarray, places: np.ndarray) -> np.ndarray:
    if (places == np.arange(len(places))).all():
        return panels
    return photo_evidence.in_panels(
        panels.transpose(1, 3, 0, 2)[divmod(places, PANEL)].swapaxes(0, 1)
    )


def _with_room(panels: np.ndarray, products: int) -> np.ndarray:
    own = panels[:, : _panels_for(products)]
    return np.pad(own, [(0, 0), (0, _panels_for(products + _SPARE) - own.shape[1]), (0, 0), (0, 0)])


def _panels_for(products: int) -> int:
    return math.ceil(products / PANEL)


def _read(place: Path) -> _Arrays:
    """The arrays that were written for this fit, as private copies. None if any is cut short."""
    for found in place.parent.glob(f"{place.name}-*"):
        with contextlib.suppress(OSError, ValueError, EOFError):
            names = {*_NAMES, *(f"head/{path.stem}" for path in (found / "head").iterdir())}
            return {name: np.load(found / f"{name}.npy", "c") for name in names}
    return {}


def _written(place: Path, arrays: _Arrays) -> _Arrays:
    """Replaces all earlier files. Where nothing can be written, the arrays stay in memory."""
    try:
        with progress.doing("Storing the index"), _whole(place) as scratch:
            (scratch / "head").mkdir()
            for name, array in arrays.items():
                with (scratch / f"{name}.npy").open("wb") as file:
                    np.save(file, array)
                    file.flush()
                    os.fsync(file.fileno())
            return {name: np.load(scratch / f"{name}.npy", "c") for name in arrays}
    except OSError as error:
        log.warning(
            "%s cannot be written (%s), so every opening is slow.",
            *(place.parent, error.strerror or error),
        )
        return arrays


@contextlib.contextmanager
def _whole(place: Path) -> Iterator[Path]:
    place.parent.mkdir(exist_ok=True)
    with filelock.FileLock(place.parent / ".lock"):
        for earlier in place.parent.iterdir():  # Whoever has them mapped goes on undisturbed.
            shutil.rmtree(earlier, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=files.SCRATCH_PREFIX, dir=place.parent) as scratch:
            (inner := Path(scratch, "arrays")).mkdir()
            yield inner
            inner.rename(f"{place}-{uuid.uuid4().hex}")
