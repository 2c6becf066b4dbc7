"""The flags that say where examples are, and how to read them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from absl import flags

import ca_keras as ca
from ca_keras import choices
from ca_keras.cli.command import Flags
from ca_keras.data import notices
from ca_keras.errors import InputError

FORMS = (
    "A folder class/image or context/class/image, a CSV file, an .npz file, TFRecords, or boxes "
    "as COCO, Pascal VOC or YOLO."
)
NAMING = "target", "context", "condition", "columns", "image_key", "label_key", "input_key", "order"
"""The flags that name columns, features or arrays."""


def define(values: Flags) -> None:
    """Defines `--data`, `--dataset` and the flags of tables and records."""
    flags.DEFINE_string("data", None, f"{FORMS} Or a local copy of --dataset.", values)
    flags.DEFINE_string("dataset", None, f"One of: {', '.join(choices.DATASETS)}.", values)
    define_columns(values)


def define_columns(values: Flags) -> None:
    """Defines the flags of tables and records."""
    flags.DEFINE_list("target", [], "The numeric columns to regress.", values)
    flags.DEFINE_list("context", [], "The columns that hold contexts.", values)
    flags.DEFINE_string(
        "condition", None, "The column that tells a task's recordings apart.", values
    )
    flags.DEFINE_list("columns", [], "A table's inputs. By default its other numbers.", values)
    text = "The array of an .npz file with the inputs. By default the only one with several axes."
    flags.DEFINE_string("input_key", None, text, values)
    text = "The array of an .npz file that says when each example was recorded. By default one "
    text += "named order, time, timestamp or segment."
    flags.DEFINE_string("order", None, text, values)
    define_keys(values)


def define_keys(values: Flags) -> None:
    """Defines the flags that every reader of photos takes."""
    flags.DEFINE_string("image_key", "image", "The feature of TFRecords with the image.", values)
    flags.DEFINE_string("label_key", "label", "The feature or array with the label.", values)
    text = "In context/class/image, a class keeps its name across contexts."
    flags.DEFINE_bool("same_classes", False, text, values)
    flags.DEFINE_bool("skip_unreadable", False, "Leaves out inputs that cannot be used.", values)


def read(
    values: Flags,
    path: str | None,
    reading: Mapping[str, Any] | None = None,
    keys: Mapping[str, str] | None = None,
) -> ca.Examples:
    """The examples at a path. A run's `reading` and `keys` serve for flags that were not given."""
    from ca_keras.data import archives

    given = values.flag_values_dict()
    names = (*NAMING, "same_classes")
    chosen = {name: given[name] for name in names if given.get(name) and values[name].present}
    if given.get("dataset"):
        size = given.get("image_size") or (224 if given.get("preset") == "paper" else 32)
        context = chosen.pop("context", ())
        notices.unused_flags("--dataset", **chosen)
        examples = ca.load_dataset(values.dataset, path, context=context, frame_size=size)
    elif path:
        if keys and archives.is_archive(path):
            reading = {**(reading or {}), **archives.keys_in(path, keys)}
        examples = ca.read_examples(path, **{**(reading or {}), **chosen})
    else:
        raise InputError("Name the examples with --data or --dataset.")
    meets_limits = reading is not None or "support" in given
    if not (examples.is_encoded or meets_limits):
        notices.unused_flags("arrays and tables", skip_unreadable=given.get("skip_unreadable"))
    return examples


def name_unused(values: Flags, source: str, names: Iterable[str] = NAMING) -> None:
    """Names those of the flags that were given, where no data is read."""
    notices.unused_flags(source, **{name: values[name].present for name in names})
