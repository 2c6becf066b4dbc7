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

from ca_keras import files
from ca_keras.data import folders, images, notices, spooling
from ca_keras.data.examples import Examples
from ca_keras.data.split_names import ready_made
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
    spool, targets, parts, seen, several = spooling.Spool(), [], [], set[str](), set[str]()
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


def write_records(examples: Examples, path: files.PathLike) -> None:
    """Writes photos as one TFRecord file, as TFX's ExampleGen and `read_examples` take them.

    The features are `image`, `label` as a string, and each context under its own name. A box, or a
    format that an export cannot decode, becomes a PNG. A name that ends in `.gz` is gzipped.
    """
    if not examples.is_encoded or examples.targets is not None:
        raise InputError("Only image files with classes can be written, not arrays or targets.")
    if taken := {"image", "label"}.intersection(context.name for context in examples.contexts):
        raise InputError(f"A context is named {some(taken)}, as a feature is. Rename it.")
    if examples.parts is not None and len(set(examples.parts)) > 1:
        log.warning("Passed over the split, since all examples go to %s.", path)
    files.require_no_input(path, "the records", examples.files)
    with (
        files.atomic(path) as scratch,
        tf.io.TFRecordWriter(str(scratch), _packing(path)) as writer,
    ):
        for row, image in enumerate(examples.files):
            try:
                content = images.content(image)
            except OSError as error:
                name, reason = images.describe(image, row), error.strerror or error
                raise InputError(f"{name} cannot be read ({reason}). Replace it.") from error
            feature = {"image": {"bytes_list": {"value": [content]}}, **_labels(examples, row)}
            writer.write(tf.train.Example(features={"feature": feature}).SerializeToString())


def _labels(examples: Examples, row: int) -> dict[str, Any]:
    """One example's features for its class and its known contexts."""

    def text(name: str) -> dict[str, Any]:
        return {"bytes_list": {"value": [name.encode(errors="backslashreplace")]}}

    found = {"label": text(examples.class_names[examples.labels[row]])}
    for context in examples.contexts:
        if not np.isnan(value := context.values[row]):
            number = {"float_list": {"value": [value]}}
            found[context.name] = text(context.levels[int(value)]) if context.levels else number
    return found


def _packing(path: files.PathLike) -> str:
    return "GZIP" if str(path).endswith(".gz") else ""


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
        records = tf.data.TFRecordDataset(path, _packing(path))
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
