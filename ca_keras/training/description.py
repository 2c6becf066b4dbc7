"""`run.json`: what a run was trained with, and on what."""

import dataclasses
from pathlib import Path
from typing import Any, TypedDict

from ca_keras import files
from ca_keras.data.limits import Limits
from ca_keras.errors import InputError
from ca_keras.training import run_migrations
from ca_keras.training.plan import Plan
from ca_keras.training.settings import Settings

FORMAT_VERSION, FILE = 1, "run.json"
REMEDY = "Restore it from a backup, or train again with another --run."


class Reading(TypedDict):
    """The columns that the training data was read with."""

    columns: list[str]
    target: list[str]
    context: list[str]


@dataclasses.dataclass(frozen=True)
class Description:
    """The entries of that file.

    Attributes:
        plan: What context labels changed in training, if that is known.
        data: The fingerprint of the prepared examples, and the shapes of the body's weights.
        digests: They stand for the photos, the backbone and the user's own body.
        keys: `Examples.keys` of the training data.
        learner: Its Keras configuration.
        backbone_file: The digest of the stored backbone.
        training_part: The stored part that stands for the training examples. None if the run
            holds no examples.
        is_training_sampled: Whether that part was too large to store whole.
        limits: Those of inputs that are numbers, if they were recorded.
    """

    format_version: int
    settings: Settings
    plan: Plan | None
    data: dict[str, int | str]
    digests: dict[str, str]
    takes_images: bool
    reading: Reading
    keys: dict[str, str]
    learner: dict[str, Any]
    backbone_file: str | None = None
    training_part: str | None = "train"
    is_training_sampled: bool = False
    limits: Limits | None = None

    @classmethod
    def read(cls, folder: Path) -> "Description":
        """That of the run in a folder."""
        if not is_run(folder):
            raise InputError(f"{folder} is not a run: it has no {FILE}. Check --run.")
        path = folder / FILE
        stored = files.as_record(files.read_json(path, REMEDY), dict, path, REMEDY)
        found = files.as_record(run_migrations.upgrade(stored), cls, path, REMEDY, FORMAT_VERSION)
        if not {"learner"} <= stored["settings"].keys() <= vars(Settings()).keys():
            raise InputError(f"{path} is damaged: it has other settings. {REMEDY}")
        return found

    def write(self, folder: Path) -> None:
        """Stores it, atomically."""
        files.write_json(folder / FILE, dataclasses.asdict(self))


def is_run(folder: Path) -> bool:
    """Whether a folder holds a run, finished or not."""
    return (folder / FILE).is_file()
