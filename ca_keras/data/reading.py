"""The way in for users' data: picks the reader that a path calls for."""

import os
from collections.abc import Sequence
from pathlib import Path

from ca_keras import files
from ca_keras.data import archives, folders, notices, records
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, some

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
    input_key: str | None = None,
    order: str | None = None,
) -> Examples:
    """Reads a folder, a CSV file, annotations, an `.npz` file or TFRecords, but no image yet.

    A file, column or argument that is not used is named in a warning of the logger `ca_keras`.

    Args:
        path: A folder `class/image` or `context/class/image`, or one with such folders named
            `train`, `val` and `test`; a CSV file; an `.npz` file, whose arrays serve as columns;
            boxes as a COCO `.json` file, or as a folder with Pascal VOC or YOLO files;
            or TFRecords as a file, a folder, a glob pattern or a list of patterns, which may name
            a bucket.
        context: The columns or features that hold contexts. By default `context`, if present.
        target: The columns or features to regress. A CSV file without a `path` column is then a
            table of numeric inputs, in which rows that share the first context make one task.
        condition: For regression, the column that tells a task's recordings apart.
        columns: The input columns or features. By default a table's other columns of numbers.
        image_key: The feature of TFRecords that holds an image file.
        label_key: The feature or array that holds the label.
        same_classes: In `context/class/image`, a class keeps its name across contexts.
        input_key: The array that holds the inputs. By default the only one with several axes.
        order: The array that says when each example was recorded.
    """
    contexts, targets, inputs = (
        [names] if isinstance(names, str) else list(names) for names in (context, target, columns)
    )
    keys = {"image_key": image_key != "image", "label_key": label_key != "label"}
    if archives.is_archive(path):
        keys["label_key"] &= bool(targets)
        notices.unused_flags("these arrays", columns=inputs, same_classes=same_classes, **keys)
        return archives.read_archive(
            files.existing(str(path), "The data"),
            input_key=input_key,
            label_key=label_key,
            targets=targets,
            contexts=contexts,
            condition=condition,
            order=order,
        )
    notices.unused_flags("anything but an .npz file", input_key=input_key, order=order)
    if not isinstance(path, str | os.PathLike) or records.are_named_by(os.fspath(path)):
        keys = {
            "image_key": keys["image_key"] and bool(inputs),
            "label_key": keys["label_key"] and bool(targets),
        }
        notices.unused_flags(
            "these records", condition=condition, same_classes=same_classes, **keys
        )
        return records.read_records(
            [os.fspath(path)] if isinstance(path, str | os.PathLike) else path,
            image=image_key,
            label=label_key,
            contexts=contexts,
            target=targets,
            columns=inputs,
        )
    source = files.existing(path, "The data")
    if _may_be_annotated(source):
        from ca_keras.data import annotations, tables  # Only now, since pandas is slow to import.

        if sheet := annotations.read(source):
            given = {
                "context": contexts,
                "target": targets,
                "condition": condition,
                "columns": inputs,
            }
            notices.unused_flags("annotations", same_classes=same_classes, **given, **keys)
            return tables.read_manifest(sheet, (), (), None)
    if source.is_dir():
        if contexts or targets:
            raise InputError("A folder has no columns. Drop --context and --target, or use a CSV.")
        notices.unused_flags("a folder", condition=condition, columns=inputs, **keys)
        return folders.read_folder(source, same_classes)
    if source.suffix.lower() not in SHEET_SUFFIXES:
        raise InputError(
            f"{path} is not a folder, a .csv file or TFRecords, nor an .npz file. Save sheets as "
            "CSV, and arrays with numpy.savez."
        )
    notices.unused_flags("a CSV file", same_classes=same_classes, **keys)
    return _read_csv(source, contexts, targets, condition, inputs)


def image_paths(path: files.PathLike) -> list[str]:
    """The images below a folder, those that a manifest lists, or else the file itself."""
    if os.path.isdir(path):
        if found := [str(own) for own in folders.image_files(Path(path))]:
            return found
        raise InputError(f"There are no images in {path}.")
    if Path(path).suffix.lower() in SHEET_SUFFIXES:
        from ca_keras.data import tables  # Only now, since pandas is slow to import.

        return tables.listed_in(files.existing(path, "The manifest"))
    return [str(path)]


def _may_be_annotated(source: Path) -> bool:
    if source.is_file():
        return source.suffix.lower() == ".json"
    return any(path.suffix.lower() in (".xml", ".txt") for path in folders.visible_files(source))


def _read_csv(
    path: Path, contexts: list[str], targets: list[str], condition: str | None, inputs: list[str]
) -> Examples:
    from ca_keras.data import sheets, tables  # Only now, since pandas is slow to import.

    if not targets:
        notices.unused_flags("a manifest of classes", condition=condition, columns=inputs)
        hint = "For a table of numbers, name what to predict with --target."
        sheet = sheets.read_sheet(path, ["path", "label", *contexts], hint)
        return tables.read_manifest(sheet, contexts, (), None)
    sheet = sheets.read_sheet(path, [*targets, *contexts, *([condition] if condition else [])])
    if "path" in sheet:
        notices.unused_flags("a manifest", columns=inputs)
        return tables.read_manifest(sheet, contexts, targets, condition)
    if missing := [name for name in inputs if name not in sheet]:
        raise InputError(f"{path} lacks the input column(s) {some(missing)}. Add or name them.")
    return tables.read_table(sheet, targets, contexts, condition, inputs)
