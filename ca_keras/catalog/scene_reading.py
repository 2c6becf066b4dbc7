"""A catalogue's items in labelled scenes, matched with their true boxes."""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras import progress
from ca_keras.catalog.photos import Photo
from ca_keras.catalog.products import storable
from ca_keras.data import encoded, images, notices, scenes
from ca_keras.data.examples import Examples
from ca_keras.errors import log
from ca_keras.recognition import overlap
from ca_keras.recognition.recogniser import Recogniser
from ca_keras.recognition.scenes import MOST_ITEMS


class Read(NamedTuple):
    """One scene.

    Attributes:
        file: Its path.
        size: Its width and height.
        boxes: `[true boxes, 4]`.
        labels: Each one's label.
        paths: Each one as an input.
        items: What `Recogniser.scene_reader` gives.
        rows: `int [items]`, each item's true box, or -1.
    """

    file: str
    size: np.ndarray
    boxes: np.ndarray
    labels: list[str]
    paths: list[str]
    items: dict[str, np.ndarray]
    rows: np.ndarray

    def held_back(self) -> Iterator[Photo]:
        """Each item as a photo. It goes by its true box, so that enrolling that is noticed."""
        patches = np.packbits(self.items["bits"], axis=-1)
        for item, row in enumerate(self.rows):
            left, top, right, bottom = self.items["boxes"][item].astype(int).tolist()
            label, path = "", encoded.boxed(self.file, (left, top, right - left, bottom - top))
            label, path = (self.labels[row], self.paths[row]) if row >= 0 else (label, path)
            arrays = self.items["features"][item], patches[item]
            yield Photo(label, storable(path), encoded.digest(path), "", *arrays)


def items_in(recogniser: Recogniser, files: Iterable[str]) -> Iterator[Photo]:
    """The items of whole photos, without labels. Photos that cannot be read are named."""
    reader, unread, files = recogniser.scene_reader(1, embedded=True), [], list(files)
    with progress.bar("Reading scenes", len(files), "scene") as bar:
        for file, ((content,), _) in zip(files, images.batches(files, 1), strict=True):
            scene = tf.nest.map_structure(np.asarray, reader(content))
            unread += [file] * (not scene.valid)
            rows = np.full(len(scene.items["boxes"]), -1)
            yield from Read(
                file, scene.size, np.zeros((0, 4)), [], [], scene.items, rows
            ).held_back()
            bar.update()
    notices.passed_over(unread, "photo(s) that cannot be read")


def read(
    recogniser: Recogniser,
    examples: Examples,
    seen_among: Callable[[list[str]], Container[str]],
    skip_unreadable: bool,
) -> list[Read]:
    """Finds the items of each scene that the catalogue has not seen, as an export would."""
    reader = recogniser.scene_reader(recogniser.length, embedded=True)
    files = [own.file for own in scenes.by_photo(examples)]
    decoded = zip(files, images.decode_each(files, (8, 8, 3)), strict=True)
    reasons = {file: own.reason for file, own in decoded if isinstance(own, images.Unreadable)}
    owners = (str(encoded.file_of(path)) for path in examples.files)
    problems = {row: reasons[file] for row, file in enumerate(owners) if file in reasons}
    examples = examples.without(problems, examples.files, skip_unreadable)
    examples, found, seen = scenes.unseen(examples, seen_among), [], set()
    labelled, paths = scenes.by_photo(examples), examples.files
    with progress.bar("Reading scenes", len(labelled), "scene") as bar:
        for file, rows, boxes in labelled:
            bar.update()
            if (digest := encoded.digest(file)) in seen:
                log.warning("Left out %s, which repeats another scene.", file)
                continue
            seen.add(digest)
            scene = tf.nest.map_structure(np.asarray, reader(images.content(file)))
            if scene.truncated:
                log.warning("%s may hold more than the %d items that are read.", file, MOST_ITEMS)
            # Only the first item of a photo without boxes is labelled.
            last = 1 if np.isnan(boxes).all() else None
            items = {name: values[:last] for name, values in scene.items.items()}
            labels = [examples.class_names[label] for label in examples.labels[rows]]
            matches = overlap.matched(items["boxes"], items["box_scores"], boxes)
            own = [str(paths[row]) for row in rows]
            found.append(Read(file, scene.size, boxes, labels, own, items, matches))
    return found
