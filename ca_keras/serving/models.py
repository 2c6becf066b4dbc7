"""Opening whatever can answer: a predictor's file, a catalogue's folder or an export."""

import os
from pathlib import Path

from ca_keras import files
from ca_keras.catalog import database
from ca_keras.catalog.catalog import Catalog
from ca_keras.errors import InputError
from ca_keras.meta.predictor import Predictor
from ca_keras.networks import loading
from ca_keras.serving import repository, served
from ca_keras.serving.of_catalog import ServableCatalog
from ca_keras.serving.of_predictor import ServablePredictor
from ca_keras.serving.signatures import Servable

Source = Predictor | Catalog | files.PathLike


def load_model(path: files.PathLike) -> Predictor | Catalog:
    """Opens a predictor's `.keras` file or a catalogue's folder. No code is run from either."""
    source = files.existing(path, "The model")
    if (source / database.FILE).exists():
        return Catalog(source)
    if source.is_dir():
        is_run = (source / "run.json").exists()
        remedy = "It is a run: make a predictor with adapt." if is_run else "Check --model."
        raise InputError(f"{path} is not a predictor or a catalogue. {remedy}")
    model = loading.load(source)
    if not isinstance(model, Predictor):
        raise InputError(f"{path} is a Keras model but not a predictor. Make one with adapt.")
    return model


def servable(model: Source, with_paths: bool = True, with_finder: bool = True) -> Servable:
    """A model, or the one at a path. This is the only place in `serving` that asks for its kind."""
    if version_of(model):
        raise InputError(f"{model} is an export already. Pass a .keras predictor or a catalogue.")
    opened = load_model(model) if isinstance(model, str | os.PathLike) else model
    if isinstance(opened, Catalog):
        return ServableCatalog(opened.recogniser(with_paths), opened, with_finder)
    if isinstance(opened, Predictor):
        return ServablePredictor(opened, with_paths)
    raise InputError(f"A {type(opened).__name__} cannot answer. Adapt it to a support set first.")


def answering(model: Source, top_k: int, scenes: bool = False) -> served.Served:
    """The signatures of a model or of an export. A catalogue loads its finder only for `scenes`."""
    version = version_of(model)
    return (
        served.exported(version) if version else served.live(servable(model, True, scenes), top_k)
    )


def version_of(model: Source) -> str | None:
    """The folder of the exported version that `model` names, if it names one."""
    is_folder = isinstance(model, str | os.PathLike) and not Path(model).is_file()
    return repository.locate(str(model)) if is_folder else None
