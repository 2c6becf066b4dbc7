"""What the Trainer keeps beside its export, for a later run to start from."""

import json
import posixpath
import shutil
from pathlib import Path
from typing import Any, TypedDict

import tensorflow as tf

from ca_keras import files
from ca_keras.errors import log

FORMAT_VERSION = 1
FOLDER, _RECIPE = "Format-CaKeras", "trainer.json"


class _Recipe(TypedDict):
    format_version: int
    recipe: dict[str, Any]


def keep(folder: Path, recipe: dict[str, Any], serving_model_dir: str) -> None:
    """Stores a run or a catalogue in the model's artifact, outside what Pusher copies."""
    files.write_json(folder / _RECIPE, {"format_version": FORMAT_VERSION, "recipe": recipe})
    with files.writing(target := _beside(serving_model_dir)):
        copy_tree(str(folder), target)


def fetch(base_model: str, recipe: dict[str, Any], to: Path) -> None:
    """Copies what an earlier model kept, unless that was made in another way."""
    kept = _beside(base_model)
    if not tf.io.gfile.exists(posixpath.join(kept, _RECIPE)):
        log.warning("Passed over base_model, since this Trainer did not make %s.", base_model)
        return
    copy_tree(kept, str(to))
    found, remedy = files.read_json(to / _RECIPE), "Run the pipeline without base_model."
    found = files.as_record(found, _Recipe, f"{kept}/{_RECIPE}", remedy, FORMAT_VERSION)
    if found["recipe"] != json.loads(json.dumps(recipe)):
        log.warning("Passed over base_model, which has another method or other settings.")
        shutil.rmtree(to)


def copy_tree(source: str, target: str) -> None:
    """Copies a folder's visible files. Either side may be on a bucket."""
    for parent, _, names in tf.io.gfile.walk(source):
        folder = target + parent.rstrip("/").removeprefix(source)
        tf.io.gfile.makedirs(folder)
        for name in (name for name in names if not name.startswith(".")):
            tf.io.gfile.copy(posixpath.join(parent, name), posixpath.join(folder, name), True)


def _beside(serving_model_dir: str) -> str:
    return posixpath.join(posixpath.dirname(serving_model_dir.rstrip("/")), FOLDER)
