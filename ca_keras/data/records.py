"""TFRecord files of `tf.Example`s, plain or gzipped as TFX's ExampleGen writes them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, some

SUFFIXES = frozenset({".tfrecord", ".tfrecords", ".gz"})


def read_records(
    patterns: Sequence[str],
    *,
    image: str = "image",
    label: str = "label",
    contexts: Sequence[str] = (),
    target: Sequence[str] = (),
    columns: Sequence[str] = (),
) -> Examples:
    """Reads every file that the glob patterns match. The other arguments are feature keys.

    The input is the `image` file's bytes or, with `columns`, those numeric features. With
    `target`, the first context names each example's task.
    """
    paths = sorted({path for pattern in patterns for path in tf.io.gfile.glob(pattern)})
    if not paths:
        raise InputError(f"No files match {some(patterns)}. Check the path.")
    task = [*contexts[:1]] if target else [label]
    rows = []
    for where, features in _features(paths):
        if missing := [k for k in (*(columns or [image]), *task, *target) if not features.get(k)]:
            raise InputError(f"{where} lacks {some(missing)}. Its features: {some(features, 12)}.")
        rows.append(features)
    if not contexts and any("context" in row for row in rows):
        contexts = ["context"]
    if unknown := [name for name in contexts if not any(row.get(name) for row in rows)]:
        raise InputError(f"No record has the context {some(unknown)}. Check its key.")

    def first(name: str) -> list[Any]:
        return [(row.get(name) or [None])[0] for row in rows]

    def numbers(names: Sequence[str]) -> list[np.ndarray]:
        return [np.concatenate([row[name] for name in names]) for row in rows]

    examples = Examples.from_arrays(
        numbers(columns) if columns else first(image),
        first(task[0]) if task else None,
        targets=numbers(target) if target else None,
        contexts={name: first(name) for name in contexts},
    )
    one_each = columns and examples.input_shape == (len(columns),)
    return dataclasses.replace(examples, columns=tuple(columns) if one_each else ())


def _features(paths: Sequence[str]) -> Iterator[tuple[str, dict[str, list[Any]]]]:
    for path in paths:
        records = tf.data.TFRecordDataset(path, "GZIP" if path.endswith(".gz") else "")
        try:
            for number, record in enumerate(records.as_numpy_iterator(), 1):
                features = tf.train.Example.FromString(record).features.feature
                values = {
                    name: list(getattr(feature, feature.WhichOneof("kind") or "bytes_list").value)
                    for name, feature in features.items()
                }
                yield f"Record {number} of {path}", values
        except (tf.errors.OpError, DecodeError) as error:
            raise InputError(
                f"{path} is not a whole TFRecord file of tf.Examples. If it is gzipped, its name "
                "must end in .gz."
            ) from error
