"""What the Trainer keeps beside its export, for a later run to start from."""

import json
import posixpath
import shutil
from pathlib import Path
from typing import Any, TypedDict

import tensorflow as tf

from ca_keras import files
from ca_keras.errors import log
from ca_keras.serving import repository

FORMAT_VERSION = 1
FOLDER, _RECIPE = "Format-CaKeras", "trainer.json"


class _Recipe(TypedDict):
    format_version: int
    recipe: dict[str, Any]


def keep(folder: Path, recipe: dict[str, Any], serving_model_dir: str) -> None:
    """Stores a run or a catalogue in the model's artifact, outside what Pusher copies."""
    files.write_json(folder / _RECIPE, {"format_version": FORMAT_VERSION, "recipe": recipe})
    with files.writing(target := _beside(serving_model_dir)):
        repository.copy_tree(folder, target)


def fetch(base_model: str, recipe: dict[str, Any], to: Path) -> None:
    """Copies what an earlier model kept, unless that was made in another way."""
    kept = _beside(base_model)
    if not tf.io.gfile.exists(posixpath.join(kept, _RECIPE)):
        log.warning("Passed over base_model, since this Trainer did not make %s.", base_model)
        return
    repository.copy_tree(kept, to)
    found, remedy = files.read_json(to / _RECIPE), "Run the pipeline without base_model."
    found = files.as_record(found, _Recipe, f"{kept}/{_RECIPE}", remedy, FORMAT_VERSION)
    if found["recipe"] != json.loads(json.dumps(recipe)):
        log.warning("Passed over base_model, which has another method or other settings.")
        shutil.rmtree(to)


def _beside(serving_model_dir: str) -> str:
    return posixpath.join(posixpath.dirname(serving_model_dir.rstrip("/")), FOLDER)
