"""Writes small data in the forms that users hold it in."""

from pathlib import Path

import numpy as np
import tensorflow as tf

import ca_keras as ca
from tests import helpers


def tree(*names):
    """Writes one distinct photo at each path, and returns their folder."""
    for name, pixels in zip(names, helpers.patterns(len(names), 1).store, strict=True):
        path = Path("data", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(helpers.encoded(pixels))
    return Path("data")


def sheet(text):
    Path("sheet.csv").write_text(text, encoding="utf-8")
    return Path("sheet.csv")


def records(name, *labels, **others):
    """Writes one record per label, and returns the folder."""
    path = Path("data", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    photo = helpers.encoded(np.zeros((4, 4, 3), np.uint8))
    with tf.io.TFRecordWriter(str(path), "GZIP" if path.suffix == ".gz" else "") as writer:
        for label in labels:
            writer.write(helpers.example({"image": photo, "label": label.encode(), **others}))
    return Path("data")


def folder(*names, **options):
    return ca.read_examples(tree(*names), **options)


def table(text, **options):
    return ca.read_examples(sheet(text), **{"target": "y", **options})


def manifest(text, **options):
    return ca.read_examples(sheet(text), **options)


def seen(examples):
    """All that was read, as plain values."""
    found = {
        "labels": [examples.class_names[label] for label in examples.labels],
        "parts": None if examples.parts is None else examples.parts.tolist(),
        "columns": list(examples.columns),
        "targets": None if examples.targets is None else examples.targets.ravel().tolist(),
        "inputs": examples.files if examples.is_encoded else examples.inputs().ravel().tolist(),
        "context": None,
    }
    for context in examples.contexts[:1]:
        values = [None if np.isnan(value) else value for value in context.values.tolist()]
        named = [
            None if code < 0 else context.levels[code] for code in context.codes if context.levels
        ]
        found["context"] = named or values
    return found
