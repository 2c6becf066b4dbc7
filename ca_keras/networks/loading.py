"""Loading Keras models without running code from them."""

import zipfile
from pathlib import Path
from typing import Any

import keras

from ca_keras import files
from ca_keras.errors import InputError

_FAULTS = (TypeError, ValueError, KeyError, OSError, ImportError, zipfile.BadZipFile)


def load(path: files.PathLike) -> keras.Model:
    """Reads a `.keras` file in safe mode."""
    if not zipfile.is_zipfile(files.existing(path, "The model")):
        raise InputError(f"{path} is not a whole .keras file. Save the model again in that format.")
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except _FAULTS as error:
        raise _explained(error, Path(path)) from error


def rebuild(config: dict[str, Any], source: Path) -> Any:
    """Makes a model from its stored configuration, in safe mode."""
    try:
        return keras.saving.deserialize_keras_object(config, safe_mode=True)
    except _FAULTS as error:
        raise _explained(error, source) from error


def _explained(error: BaseException, source: Path) -> InputError:
    while (cause := error.__cause__ or error.__context__) and not isinstance(error, InputError):
        error = cause
    if isinstance(error, InputError):
        return error
    reason = str(error).strip().split(". ")[0].splitlines()[0][:200]
    remedy = "Custom layers must be registered with Keras and imported first; lambdas are refused."
    if "keras_hub" in reason:
        remedy = "Install the extra `pretrained`: pip install '.[pretrained]' in ca_keras's folder."
    return InputError(f"{source} cannot be loaded: {reason}. {remedy}")
