"""Labelled boxes by the photo that they lie in."""

import collections
from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np

from ca_keras.data import encoded
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log


class Labelled(NamedTuple):
    """One whole photo.

    Attributes:
        file: Its path.
        rows: Its examples.
        boxes: `[rows, 4]` edges in pixels. NaN where an example is the whole photo.
    """

    file: str
    rows: np.ndarray
    boxes: np.ndarray


def has_boxes(examples: Examples) -> bool:
    """Whether any example is a box in a photo."""
    return examples.is_encoded and any(map(encoded.box_of, examples.files))


def by_photo(examples: Examples) -> list[Labelled]:
    """The scenes of examples that are files, in the order in which they first appear."""
    if not examples.is_encoded or not all(isinstance(own, str) for own in examples.files):
        raise InputError("Scenes must be image files. Give a manifest of boxes, or a folder.")
    rows, boxes = collections.defaultdict(list), np.full((len(examples), 4), np.nan)
    for row, path in enumerate(examples.files):
        rows[str(encoded.file_of(path))].append(row)
        if box := encoded.box_of(path):
            boxes[row] = *box[:2], box[0] + box[2], box[1] + box[3]
    return [Labelled(file, np.array(own), boxes[own]) for file, own in rows.items()]


def unseen(examples: Examples, seen_among: Callable[[list[str]], Container[str]]) -> Examples:
    """Without the scenes of which any box is enrolled, since those would flatter any score."""
    scenes = by_photo(examples)
    seen = seen_among([own.file for own in scenes])
    kept = [own.rows for own in scenes if own.file not in seen]
    if not kept:
        raise InputError(
            f"All {len(scenes)} scenes have enrolled boxes, so they are left out. Give scenes that "
            "the catalogue has not seen."
        )
    if len(kept) < len(scenes):
        log.warning("Left out %d scenes that have enrolled boxes.", len(scenes) - len(kept))
    return examples.take(np.sort(np.concatenate(kept)))
