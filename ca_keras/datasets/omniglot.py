"""Omniglot (Lake, Salakhutdinov and Tenenbaum, 2015): handwritten characters of 50 alphabets."""

import dataclasses
from pathlib import Path

import numpy as np

from ca_keras.data import folders
from ca_keras.data.examples import Examples
from ca_keras.datasets import tfds
from ca_keras.datasets.source import DRAWINGS, locate

PRESET = DRAWINGS
_CHARACTERS, _VALIDATION, _TEST = 1623, 100, 423


def load(folder: Path | None) -> Examples:
    """Reads the official folders, or TFDS's copy. The split by class is the usual 1100/100/423."""
    if folder is None:
        examples = tfds.load("omniglot", None, ["alphabet"])
    else:
        root = locate(folder, "images_background", "Omniglot")
        parts = [root / "images_background", root / "images_evaluation"]
        paths = [path for part in parts if part.is_dir() for path in folders.image_files(part)]
        examples = Examples.from_arrays(
            paths,
            ["/".join(path.parts[-3:-1]) for path in paths],
            contexts={"alphabet": [path.parts[-3] for path in paths]},
        )
    count = len(examples.class_names)
    rank = np.random.default_rng(0).permutation(count)[examples.labels] * _CHARACTERS // count
    by_character = np.select([rank < _TEST, rank < _TEST + _VALIDATION], ["test", "val"], "train")
    return dataclasses.replace(examples, published_splits={"class": by_character})
