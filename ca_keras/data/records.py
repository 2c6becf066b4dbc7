"""TFRecord files of `tf.Example`s, plain or gzipped as TFX's ExampleGen writes them."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from ca_keras.data import folders, notices, spooling
from ca_keras.data.examples import Examples
from ca_keras.data.parts import ready_made
from ca_keras.errors import InputError, log, some

SUFFIXES = frozenset({".tfrecord", ".tfrecords", ".gz"})


def are_named_by(path: str) -> bool:
    """Whether a path stands for TFRecords: their file or folder, a glob pattern, or a URL."""
    if os.path.isdir(path):
        has_records = any(_is_record(file.name) for file in Path(path).rglob("[!.]*"))
        return has_records and not folders.has_images(Path(path))
    return (not os.path.exists(path) and ("*" in path or "://" in path)) or _is_record(path)


def read_records(
    patterns: Sequence[str],
    *,
    image: str = "image",
    label: str = "label",
    contexts: Sequence[str] = (),
    target: Sequence[str] = (),
    columns: Sequence[str] = (),
) -> Examples:
    """Reads the files and folders that the patterns match. The other arguments are feature keys.

    The input is the `image` file's bytes or, with `columns`, those numeric features. With
    `target`, the first context names each example's task. Images go to a temporary file as they
    are read, and features that are not used are not kept.
    """
    paths = {path: part for pattern in patterns for path, part in _files(pattern).items()}
    if not paths:
        raise InputError(f"No files match {some(patterns)}. Check the path.")
    task = [*contexts[:1]] if target else [label]
    single = {*task, *(contexts or ["context"])} - {*columns, *target}
    single |= set() if columns else {image}
    firsts: dict[str, list[Any]] = {name: [] for name in {*task, *(contexts or ["context"])}}
    inputs: list[Any] = []
    spool, targets, parts, seen, several = spooling.Spool(), [], [], set(), set()
    for path, where, features in _features(sorted(paths)):
        if missing := [k for k in (*(columns or [image]), *task, *target) if not features.get(k)]:
            raise InputError(f"{where} lacks {some(missing)}. Its features: {some(features, 12)}.")
        if not columns and isinstance(content := features[image][0], bytes):
            features[image][0] = spool.add(content)
        for name, column in firsts.items():
            column.append((features.get(name) or [None])[0])
        inputs.append(_numbers(features, columns) if columns else features[image][0])
        targets.append(_numbers(features, target) if target else None)
        parts.append(paths[path])
        seen.update(features)
        several.update(name for name in single if len(features.get(name, ())) > 1)
    if not contexts and "context" in seen:
        contexts = ["context"]
    if unknown := [name for name in contexts if all(value is None for value in firsts[name])]:
        raise InputError(f"No record has the context {some(unknown)}. Check its key.")
    notices.passed_over(sorted(seen - {*single, *columns, *target}), "feature(s)")
    notices.passed_over(sorted(several), "feature(s) from their second value on")
    examples = Examples.from_arrays(
        inputs,
        firsts[task[0]] if task else None,
        targets=targets if target else None,
        contexts={name: firsts[name] for name in contexts},
        parts=parts if all(parts) else None,
    )
    one_each = columns and examples.input_shape == (len(columns),)
    named = tuple(columns) if one_each else ()
    return dataclasses.replace(examples, columns=named, target_names=tuple(target))


def _numbers(features: dict[str, list[Any]], names: Sequence[str]) -> np.ndarray:
    return np.concatenate([features[name] for name in names])


def _is_record(path: str) -> bool:
    return Path(path).suffix.lower() in SUFFIXES or ".tfrecord-" in Path(path).name


def _files(pattern: str) -> dict[str, str]:
    """The files that a pattern stands for, each with its part in a folder's split, or ""."""
    found: dict[str, str] = {}
    is_literal = "*" not in pattern and tf.io.gfile.exists(pattern)
    for match in [pattern] if is_literal else tf.io.gfile.glob(pattern):
        found |= _in_folder(match.rstrip("/")) if tf.io.gfile.isdir(match) else {match: ""}
    return found


def _in_folder(folder: str) -> dict[str, str]:
    below = sorted(
        f"{parent.rstrip('/')}/{name}"[len(folder) + 1 :]
        for parent, _, names in tf.io.gfile.walk(folder)
        for name in names
        if not name.startswith(".")
    )
    # The top folder or the file's name, without the number of a shard, may name a part.
    stems = {
        name: re.sub(r"[-_]?[0-9]+(-of-[0-9]+)?$", "", re.split(r"[./]", name)[0])
        for name in below
        if _is_record(name)
    }
    if not stems:
        raise InputError(
            f"{folder} has no files named .tfrecord or .gz. Only TFRecords can be read by URL or "
            "pattern. For a folder of images, give its plain path."
        )
    notices.passed_over([name for name in below if name not in stems], f"other file(s) in {folder}")
    parts = ready_made(stems.values())
    if len(set(parts.values())) > 1 and parts.keys() == set(stems.values()):
        log.info("The names %s give the split.", some(sorted(parts)))
        return {f"{folder}/{name}": parts[stem] for name, stem in stems.items()}
    return {f"{folder}/{name}": "" for name in stems}


def _features(paths: Sequence[str]) -> Iterator[tuple[str, str, dict[str, list[Any]]]]:
    for path in paths:
        records = tf.data.TFRecordDataset(path, "GZIP" if path.endswith(".gz") else "")
        try:
            for number, record in enumerate(records.as_numpy_iterator(), 1):
                features = tf.train.Example.FromString(record).features.feature
                values = {
                    name: list(getattr(feature, feature.WhichOneof("kind") or "bytes_list").value)
                    for name, feature in features.items()
                }
                yield path, f"Record {number} of {path}", values
        except (tf.errors.OpError, DecodeError) as error:
            raise InputError(
                f"{path} is not a whole TFRecord file of tf.Examples. If it is gzipped, its name "
                "must end in .gz."
            ) from error
