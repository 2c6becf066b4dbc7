"""A `tf.data.Dataset`, such as Keras's image loaders give, read once into columns."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ca_keras.data import arrays, held, notices, spooling
from ca_keras.errors import InputError, log

Key = str | int


def read(
    dataset: tf.data.Dataset,
    inputs: Key,
    label: Key | None,
    target: Key | None,
    contexts: Sequence[Key],
) -> tuple[arrays.Column, dict[Key | None, list[Any]]]:
    """The inputs, and the other fields by key. See `Examples.from_dataset`."""
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The dataset is endless. Remove its repeat(), or take() a part.")
    keys = list(dict.fromkeys(key for key in (label, target, *contexts) if key is not None))
    specs = _specs(dataset.element_spec, [inputs, *keys])
    is_batched = _is_batched(specs, has_label=label is not None)
    fields: dict[Key | None, list[Any]] = {key: [] for key in keys}

    def each_input() -> Iterator[Any]:
        for element in (dataset.unbatch() if is_batched else dataset).as_numpy_iterator():
            for key in keys:
                fields[key].append(element[key])
            yield element[inputs]

    store = spooling.as_column(each_input())
    if label is not None:
        fields[label] = _labels(fields[label], getattr(dataset, "class_names", None))
    if isinstance(store, list):
        return store, fields
    is_from_files = hasattr(dataset, "file_paths") and store.ndim == 4
    if store.dtype == np.uint8 or not (is_from_files or held.are_unscaled(store)):
        return store, fields
    log.info("The dataset's images span 0 to 255, so they are pixels, and reach models in [0, 1].")
    # Keras's loaders shuffle anew each time. In a fixed order, a run can be repeated and resumed.
    order = sorted(range(len(store)), key=lambda row: hashlib.sha256(store[row]).digest())
    pixels = spooling.spooled(_as_pixels(store[row]) for row in order)
    return pixels, {key: [column[row] for row in order] for key, column in fields.items()}


def _specs(element: Any, keys: Sequence[Key]) -> list[tf.TensorSpec]:
    """The specs of the fields that are asked for. The log names the others."""
    listed = dict(enumerate(element)) if isinstance(element, tuple) else element
    specs = listed if isinstance(listed, Mapping) else {}
    wanted = [k % len(specs) if isinstance(k, int) and -len(specs) <= k < 0 else k for k in keys]
    for key in wanted:
        if key not in specs:
            raise InputError(
                f"The field {key!r} is missing from elements like {element}. Give each a label "
                "or a target, and pick the fields with inputs=, label= and target=."
            )
        if not isinstance(specs[key], tf.TensorSpec):
            raise InputError(f"The field {key!r} is {specs[key]}. Map it to one dense tensor.")
    notices.passed_over([key for key in specs if key not in wanted], "field(s) of the dataset")
    return [specs[key] for key in wanted]


def _is_batched(specs: Sequence[tf.TensorSpec], has_label: bool) -> bool:
    """Whether all fields share a first axis that is of unknown length, or that a label has too."""
    if len(specs) < 2 or not all(spec.shape.rank for spec in specs):
        return False
    lengths = {spec.shape[0] for spec in specs}
    may_be_one_hot = specs[1].shape.rank == 1 and specs[1].dtype.is_floating
    return len(lengths) == 1 and (None in lengths or (has_label and not may_be_one_hot))


def _labels(values: list[Any], names: Sequence[str] | None) -> list[Any]:
    """Labels from any `label_mode` of Keras's loaders, by name where the dataset has names."""
    if np.ndim(values[0]) == 1 and len(values[0]) > 1:
        rows = np.array(values)
        if not (np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()):
            raise InputError(
                "Each label must be one name or number, or a one-hot row. If the dataset is "
                "batched, call its unbatch(). For numbers to regress, pass target= and label=None."
            )
        values = list(rows.argmax(axis=1))
    return [names[int(np.ravel(value)[0])] for value in values] if names else values


def _as_pixels(image: np.ndarray) -> np.ndarray:
    if image.shape[-1] == 4:
        image = 255 - (255 - image[..., :3]) * image[..., 3:] / 255
    return image.round().clip(0, 255).astype(np.uint8)
