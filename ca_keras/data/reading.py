"""The way in for users' data: picks the reader that a path calls for."""

import os
from collections.abc import Sequence
from pathlib import Path

from ca_keras import files
from ca_keras.data import folders, records
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError

SHEET_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})


def read_examples(
    path: files.PathLike | Sequence[str],
    *,
    context: str | Sequence[str] = (),
    target: str | Sequence[str] = (),
    condition: str | None = None,
    columns: Sequence[str] = (),
    image_key: str = "image",
    label_key: str = "label",
    same_classes: bool = False,
) -> Examples:
    """Reads a folder of images, a CSV manifest or table, or TFRecords. Images are not decoded yet.

    Args:
        path: A folder `class/image` or `context/class/image`; a CSV file; or TFRecords as a file,
            a folder, a glob pattern or a list of patterns, which may name a bucket.
        context: The columns or features that hold contexts. By default `context`, if present.
        target: The columns or features to regress. A CSV file without a `path` column is then a
            table of numeric inputs, in which rows that share the first context make one task.
        condition: The table's column that tells a task's recordings apart.
        columns: The input columns or features. By default a table's other columns of numbers.
        image_key: The feature of TFRecords that holds an image file.
        label_key: The feature that holds its label.
        same_classes: In `context/class/image`, a class keeps its name across contexts.
    """
    contexts, targets = ([v] if isinstance(v, str) else list(v) for v in (context, target))
    patterns = _record_patterns(os.fspath(path)) if isinstance(path, str | os.PathLike) else path
    if patterns or not isinstance(path, str | os.PathLike):
        return records.read_records(
            patterns,
            image=image_key,
            label=label_key,
            contexts=contexts,
            target=targets,
            columns=columns,
        )
    source = files.existing(path, "The data")
    if source.is_dir():
        if contexts or targets:
            raise InputError("A folder has no columns. Drop --context and --target, or use a CSV.")
        return folders.read_folder(source, same_classes)
    if source.suffix.lower() not in SHEET_SUFFIXES:
        raise InputError(f"{path} is not a folder, a .csv file or TFRecords. Save sheets as CSV.")
    from ca_keras.data import sheets, tables  # Only now, since pandas is slow to import.

    if targets and "path" not in sheets.read_sheet(source, targets):
        return tables.read_table(source, targets, contexts, condition, columns)
    return tables.read_manifest(source, contexts, targets)


def _record_patterns(path: str) -> list[str]:
    """The glob patterns of the TFRecord files that a path stands for. Empty for other data."""
    if os.path.isdir(path):
        if folders.has_images(Path(path)):
            return []
        return [str(file) for file in Path(path).rglob("[!.]*") if _is_record(file.name)]
    is_pattern = not os.path.exists(path) and ("*" in path or "://" in path)
    return [path] if is_pattern or _is_record(Path(path).name) else []


def _is_record(name: str) -> bool:
    return Path(name).suffix.lower() in records.SUFFIXES or ".tfrecord-" in name
