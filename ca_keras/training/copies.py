"""A run's copies of its inputs, with which it is evaluated and adapted without the originals."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from ca_keras import files
from ca_keras.context import probing
from ca_keras.data import storage
from ca_keras.data.examples import Examples
from ca_keras.data.splits import Split
from ca_keras.errors import InputError, ShortageError
from ca_keras.networks import loading
from ca_keras.training.description import Description, is_run
from ca_keras.training.winner import Winner

TRAIN, VAL, TEST, SAMPLE = "train", "val", "test", "train_sample"
BACKBONE, START = "backbone.keras", "initial_weights.npz"
EXAMPLE_FILES = tuple(f"{name}.np[yz]" for name in (TRAIN, VAL, TEST, SAMPLE))
_MOST_BYTES = 2**29
_TRAIN_AGAIN = "Run the same train command again to restore it."


class Copies:
    """The parts of the split, a sample of training's, the backbone and the initial weights."""

    def __init__(self, folder: Path, description: Description) -> None:
        self._folder, self._description = folder, description
        self._parts: dict[str, Examples] = {}

    def part(self, name: str) -> Examples:
        """`TRAIN`, `VAL`, `TEST` or `SAMPLE`, as the learner takes it."""
        if self._description.training_part is None:
            raise ShortageError(
                f"The run {self._folder} holds no examples, since it is from a TFX artifact.",
                "Give evaluate --data, and adapt --support without --keep_classes.",
            )
        if name not in self._parts:
            self._existing(f"{name}.npy")
            self._parts[name] = storage.load_examples(self._folder / name)
        return self._parts[name]

    def initial_weights(self) -> list[np.ndarray]:
        """The body's, from which the baseline starts too."""
        path = self._existing(START)
        try:
            arrays, _ = files.read_arrays(path)
        except InputError as error:
            raise InputError(f"{error} {_TRAIN_AGAIN}") from error
        return [arrays[str(index)] for index in range(len(arrays))]

    def backbone(self) -> keras.Model:
        """The frozen network, which must be the one that training wrote."""
        return loading.load(self._backbone_file())

    def complete(
        self, parts: Split, backbone: keras.Model | None, start: list[np.ndarray]
    ) -> Description:
        """Writes each copy that is missing or damaged. Returns the description that has them."""
        most = max(_MOST_BYTES // parts.train.store[0].nbytes, 1)
        train, val = parts.train.at_most(most), parts.val.at_most(most)
        wanted = {TRAIN: train, VAL: val, TEST: parts.test, SAMPLE: probing.sample_of(parts.train)}
        # Files without a description are left over from an attempt that may have had other data.
        is_new = not is_run(self._folder)
        for name, examples in wanted.items():
            if is_new or _fails(self.part, name):
                storage.save_examples(examples, self._folder / name)
        if is_new or _fails(self.initial_weights):
            files.write_arrays(self._folder / START, {str(i): w for i, w in enumerate(start)}, {})
        digest = self._description.backbone_file
        if backbone is not None and (digest is None or _fails(self._backbone_file)):
            with files.atomic(self._folder / BACKBONE) as scratch:
                backbone.save(scratch)
            digest = files.digest(self._folder / BACKBONE)
        return dataclasses.replace(
            self._description,
            backbone_file=digest,
            training_part=TRAIN,
            is_training_sampled=len(parts.train) > most,
        )

    def _backbone_file(self) -> Path:
        path = self._existing(BACKBONE)
        if self._description.backbone_file not in (None, files.digest(path)):
            raise InputError(
                f"{path} is not the one that this run was trained over. {_TRAIN_AGAIN}"
            )
        return path

    def _existing(self, name: str) -> Path:
        if not (path := self._folder / name).is_file():
            raise ShortageError(f"{path} is missing.", _TRAIN_AGAIN)
        return path


def drop_examples(folder: Path) -> None:
    """Takes every example out of a run, which can still be adapted, and scored on other data."""
    dataclasses.replace(Description.read(folder), training_part=None).write(folder)
    dataclasses.replace(Winner.read(folder), baseline=None).write(folder)  # It needs examples.
    for path in [path for pattern in EXAMPLE_FILES for path in folder.glob(pattern)]:
        path.unlink()


def _fails(read: Callable[..., object], *arguments: str) -> bool:
    try:
        read(*arguments)
    except InputError:
        return True
    return False
