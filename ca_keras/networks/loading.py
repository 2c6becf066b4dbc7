"""Loading Keras models without running code from them."""

import importlib
import json
import zipfile
from pathlib import Path
from typing import Any

import keras

from ca_keras import files, progress
from ca_keras.errors import InputError

_FAULTS = TypeError, ValueError, LookupError, AttributeError, OSError, ImportError


@progress.doing("Loading a network")
def load(path: files.PathLike) -> keras.Model:
    """Reads a `.keras` file in safe mode."""
    with files.existing(path, "The model").open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            if member := archive.testzip():  # Keras would load the damaged weights.
                raise zipfile.BadZipFile(f"{member} fails its checksum")
            config = archive.read("config.json").decode()
        except Exception as error:  # Each kind of damage raises its own.
            raise InputError(
                f"{path} is not a whole .keras file ({error}). Copy it again, or save the model "
                "again in that format."
            ) from error
    try:
        return keras.saving.load_model(
            path, _classes_for(config, path), compile=False, safe_mode=True
        )
    except _FAULTS as error:
        raise _explained(error, Path(path)) from error


def rebuild(config: dict[str, Any], source: Path) -> Any:
    """Makes a model from its stored configuration, in safe mode."""
    try:
        classes = _classes_for(json.dumps(config), source)
        return keras.saving.deserialize_keras_object(config, classes, safe_mode=True)
    except _FAULTS as error:
        raise _explained(error, source) from error


def built(config: dict[str, Any]) -> keras.Model:
    """A nested model for `from_config`, with its weights made.

    From version 3.16, Keras builds nested models only after the outermost `from_config` returns.
    """
    model = keras.saving.deserialize_keras_object(config)
    if not model.built:
        model.build_from_config(config.get("build_config"))
    return model


def _classes_for(config: str, source: files.PathLike) -> dict[str, Any]:
    """Imports what registers our classes and keras-hub's, since Keras finds a class by that name.

    Returns the registered classes that the config names as they were called before registering.
    """
    importlib.import_module("ca_keras.api")
    if '"module": "keras_hub' in config:
        try:
            importlib.import_module("keras_hub")
        except ImportError as error:
            raise InputError(
                f"{source} holds a keras-hub model, which needs the extra `pretrained` ({error}). "
                "Run pip install '.[pretrained]' in ca_keras's folder."
            ) from error
    bare = {
        name.rpartition(">")[2]: kind for name, kind in keras.saving.get_custom_objects().items()
    }
    return {name: kind for name, kind in bare.items() if f'"registered_name": "{name}"' in config}


def _explained(error: BaseException, source: Path) -> InputError:
    while (cause := error.__cause__ or error.__context__) and not isinstance(error, InputError):
        error = cause
    if isinstance(error, InputError):
        return error
    reason = (str(error).strip() or type(error).__name__).split(". ")[0].splitlines()[0][:200]
    return InputError(
        f"{source} cannot be loaded: {reason}. Custom layers must be registered with Keras and "
        "imported first; lambdas are refused."
    )
