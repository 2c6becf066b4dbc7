"""A catalogue's finder: its file, and fitting it to the enrolled boxes or to pasted scenes."""

import collections
import contextlib
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np
from PIL import Image

from ca_keras import files, progress
from ca_keras.catalog import augmenting, database, pasting, state
from ca_keras.catalog.store import Store
from ca_keras.data import encoded, images, notices, transcoding
from ca_keras.data.encoded import Encoded
from ca_keras.errors import InputError, log
from ca_keras.networks import identity, loading, owl
from ca_keras.networks.cache import Cache
from ca_keras.recognition import finder_fitting
from ca_keras.recognition.finder import STARTING, Finder, Proposals, needs_tiles
from ca_keras.recognition.weights import Fit

CACHE = "finder"
_FEWEST_SCENES, _MOST_SCENES, _MOST_PASTED, _LONGEST_PASTED = 3, 40, 80, 640


def network_of(folder: Path, digest: str) -> keras.Model:
    """The network in a catalogue's folder. Another one in its place is refused."""
    path = folder / database.FINDER
    if not path.is_file() or files.digest(path) != digest:
        raise InputError(
            f"{path} is missing, or is not this catalogue's finder. Put that file back, or run "
            "catalog refit --scenes."
        )
    return loading.load(path)


def keep(stored: Store, folder: Path, network: keras.Model, weights: Fit) -> None:
    """Gives a catalogue this finder. It finds other boxes, so no earlier ones calibrate it."""
    path, (digest, _) = folder / database.FINDER, stored.state.finder() or ("", None)
    if not path.is_file() or files.digest(path) != digest:
        with files.atomic(path) as scratch:
            network.save(scratch)
    stored.state.set_finder(files.digest(path), weights)
    if found := (scenes := stored.of_scenes()).state.calibration():
        scenes.photos.set_held_back([])
        scenes.state.set_calibration(found._replace(outdated=True, failure=""))


def fitted(photos: Sequence[Encoded], seed: int) -> tuple[keras.Model, Fit]:
    """A new finder's network, and its weights for these enrolled photos."""
    finder, rng = Finder(owl.load()), np.random.default_rng(seed)
    boxes = collections.defaultdict(list)
    for photo in photos:
        if box := encoded.box_of(photo):
            boxes[str(encoded.file_of(photo))].append(box)
    chosen = sorted(boxes, key=lambda file: -len(boxes[file]))[:_MOST_SCENES]
    if len(chosen) >= _FEWEST_SCENES:
        log.info("Fitting the finder to the boxes of %d scenes.", len(chosen))
        if scenes := list(_boxed(finder, {file: boxes[file] for file in sorted(chosen)})):
            return finder.network, finder_fitting.fit(scenes, are_pasted=False)
    if products := list(_cut_out([photos[n] for n in rng.permutation(len(photos))[:_MOST_PASTED]])):
        log.info("Fitting the finder to scenes that are pasted together from enrolled photos.")
        return finder.network, finder_fitting.fit(_pasted(finder, products, rng), are_pasted=True)
    log.warning("No enrolled photo can be read, so the finder keeps its starting scores.")
    return finder.network, dict(STARTING)


def intact(stored: Store) -> list[str]:
    """The enrolled photos that are still where they were. The others are named."""
    paths = sorted(path for own in stored.photos.all_paths().values() for path in own)
    gone = {str(file) for file in map(encoded.file_of, paths) if not Path(str(file)).is_file()}
    if paths and all(encoded.file_of(path) in gone for path in paths):
        raise InputError(
            f"The finder is fitted to the enrolled files, and none is there, such as {min(gone)}. "
            "Run this in the folder where they were enrolled, or build anew with --scenes."
        )
    notices.passed_over(sorted(gone), "enrolled photo(s) whose files the finder cannot find")
    return [path for path in paths if encoded.file_of(path) not in gone]


def _boxed(finder: Finder, scenes: dict[str, list]) -> Iterator[tuple[Proposals, np.ndarray]]:
    """What the network proposes in each scene stays in the feature cache."""
    name = f"{CACHE}-{identity.weights_digest(finder.network)}"
    with (
        contextlib.closing(Cache(name, np.ones(1))) as cache,
        progress.bar("Reading scenes", len(scenes), "scene") as bar,
    ):
        for (file, own), pixels in zip(
            scenes.items(), images.decode_each(scenes, finder.shape), strict=True
        ):
            if isinstance(pixels, images.Unreadable):
                log.warning("The finder is fitted without %s: %s.", file, pixels.reason)
                continue
            corners, sides = np.hsplit(np.array(own), 2)
            size = transcoding.upright_size(encoded.stored(file).data)
            boxes = np.hstack([corners, corners + sides]) / np.tile(size, 2)
            key = encoded.digest(pixels) + bytes([needs_tiles(boxes)])
            if not (content := cache.get([key]).get(key)):
                found = _proposals(finder, pixels, boxes)._asdict()
                cache.put(
                    {key: (content := state.packed({k: np.array(v) for k, v in found.items()}))}
                )
            yield Proposals(**state.unpacked(content)), boxes
            bar.update()


def _pasted(
    finder: Finder, products: list[Image.Image], rng: np.random.Generator
) -> Iterator[tuple[Proposals, np.ndarray]]:
    with progress.bar("Pasting scenes", len(pasting.ROWS), "scene") as bar:
        for pixels, boxes in pasting.scenes(products, finder.shape[0], rng):
            if len(boxes):
                yield _proposals(finder, pixels, boxes), boxes
            bar.update()


def _proposals(finder: Finder, pixels: np.ndarray, boxes: np.ndarray) -> Proposals:
    whole = finder.of_whole(pixels)
    return finder.with_tiles(whole, pixels) if needs_tiles(boxes) else whole


def _cut_out(photos: list[Encoded]) -> Iterator[Image.Image]:
    """Those that can be read, each in its own proportions."""
    for photo in sorted(photos, key=str):  # So that a scene's boxes share its decoding.
        with contextlib.suppress(OSError):
            picture = Image.open(io.BytesIO(transcoding.as_png(*encoded.stored(photo))))
            picture.thumbnail((_LONGEST_PASTED, _LONGEST_PASTED))
            white = Image.new("RGBA", picture.size, "white")
            flat = Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")
            yield augmenting.cut_out(np.asarray(flat))
