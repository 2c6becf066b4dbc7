"""Labelled examples with optional contexts: what every reader returns and every learner takes."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ca_keras.data import arrays, encoded, held, images, notices, streams
from ca_keras.data.arrays import Column
from ca_keras.data.contexts import Context, encode, group_rows
from ca_keras.data.decoding import Shape
from ca_keras.data.split_names import PARTS
from ca_keras.errors import InputError, log, some


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Examples:
    """Inputs with their classes or numeric targets, and their contexts.

    Make them with `read_examples`, `load_dataset`, `from_arrays` or `from_dataset`. For
    regression a "class" is a task, such as one person or one sine wave. The attributes
    `class_names`, `labels`, `targets`, `contexts`, `conditions` and `columns` are public.

    Attributes:
        store: All inputs, shared between subsets: an array, or an object array of image files
            that are not decoded yet. `uint8` arrays are pixels, and reach models in [0, 1].
        rows: `int [examples]`, each example's row in `store`.
        labels: `int [examples]`, indices into `class_names`.
        class_names: The classes, in sorted order.
        targets: `float32 [examples, outputs]` for regression, otherwise None.
        contexts: Any number of contexts. The first discrete one guides splits and episodes.
        parts: Each example's part, from `PARTS`, where the data fixes the split.
        conditions: `int [examples]`. Where given, a regression episode takes its support from
            one condition and its queries from the task's others.
        columns: The names of a table's input columns.
        target_names: The names of its target columns.
        source: The name that `load_dataset` knows these examples by, which picks their presets.
        published_splits: `parts` by the kind of split, "context" or "class", for a named source.
        order: `float64 [examples]`, when each was recorded. Where given, an episode takes a
            class's support from its earliest examples, or its earliest condition, and its queries
            from later ones.
        keys: For an `.npz` file, the arrays that were read, by the argument that names each.
        named_by_folders: Whether the classes' names were put together from those of folders.
    """

    store: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    class_names: tuple[str, ...]
    targets: np.ndarray | None = None
    contexts: tuple[Context, ...] = ()
    parts: np.ndarray | None = None
    conditions: np.ndarray | None = None
    columns: tuple[str, ...] = ()
    target_names: tuple[str, ...] = ()
    source: str = ""
    published_splits: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    order: np.ndarray | None = None
    keys: Mapping[str, str] = dataclasses.field(default_factory=dict)
    named_by_folders: bool = False

    @classmethod
    def from_arrays(
        cls,
        inputs: Column,
        labels: Column | None = None,
        *,
        targets: Column | None = None,
        contexts: Column | Mapping[str, Column] | None = None,
        parts: Column | None = None,
        conditions: Column | None = None,
        order: Column | None = None,
    ) -> Examples:
        """Makes examples from columns of equal length, which are matched by position.

        Args:
            inputs: A numeric array `[examples, ...]` or DataFrame. Or pictures of any size:
                paths, bytes, open files, PIL images or arrays.
            labels: Each example's class or, with `targets`, its task. Any names will do.
            targets: Numbers to regress, `[examples]` or `[examples, outputs]`.
            contexts: One column, or several in a dictionary or DataFrame. Floats are continuous
                and all else is discrete. None, NaN and "" mean unknown.
            parts: "train", "val" or "test" for each example, to fix the split.
            conditions: For regression, what tells a task's recordings apart.
            order: Numbers or dates that say when each example was recorded. An episode's support
                and queries are then never neighbours in time.
        """
        store, columns = arrays.as_store(inputs)
        if labels is None and targets is None:
            raise InputError("Give labels for classification, or targets for regression.")
        named = arrays.by_name(contexts, "context")
        given = {"labels": labels, "targets": targets, "parts": parts, "conditions": conditions}
        for name, column in [*given.items(), ("places in the order", order), *named.items()]:
            if column is not None and len(column) != len(store):
                raise InputError(f"There are {len(store)} inputs but {len(column)} {name}.")
        target_names = arrays.column_names(targets)
        if both := sorted({*target_names, *arrays.column_names(labels)} & set(columns)):
            raise InputError(f"The inputs hold the answer, {some(both)}. Drop that column of them.")
        tasks = ["task"] * len(store) if labels is None else arrays.as_names(labels, "label")
        codes, class_names = encode(tasks)
        found = [Context.of(name, arrays.as_values(column, name)) for name, column in named.items()]
        empty = [context.name for context in found if np.isnan(context.values).all()]
        notices.passed_over(empty, "context(s) without a value")
        notices.near_twins(class_names, "classes" if targets is None else "tasks")
        for context in found:
            if context.levels != class_names:
                notices.near_twins(context.levels, "contexts")
        if conditions is not None and targets is None:
            log.warning("Passed over the conditions, which only regression uses.")
        return cls(
            store=store,
            rows=np.arange(len(store)),
            labels=codes,
            class_names=class_names,
            targets=None
            if targets is None
            else arrays.finite(targets, "target").reshape(len(store), -1),
            contexts=tuple(context for context in found if context.name not in empty),
            parts=None if parts is None else arrays.as_parts(parts),
            conditions=None
            if conditions is None
            else encode(arrays.as_names(conditions, "condition"))[0],
            columns=columns,
            target_names=target_names,
            order=None if order is None else arrays.as_times(order),
        )

    @classmethod
    def from_dataset(
        cls,
        dataset: tf.data.Dataset,
        *,
        inputs: str | int = 0,
        label: str | int | None = 1,
        target: str | int | None = None,
        contexts: Sequence[str | int] = (),
    ) -> Examples:
        """Reads a finite `tf.data.Dataset` once, batched or not.

        The other arguments pick fields of its elements, by position for tuples and by key for
        dictionaries. Images of floats from 0 to 255, as Keras's loaders give them, become pixels.
        Inputs larger than memory go to a temporary file.
        """
        store, fields = streams.read(dataset, inputs, label, target, contexts)
        return cls.from_arrays(
            store,
            fields.get(label),
            targets=fields.get(target),
            contexts={str(key): fields[key] for key in contexts},
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<Examples: {len(self)} of {len(self.class_names)} {self.unit}>"

    @property
    def unit(self) -> str:
        """What messages call the classes."""
        return "classes" if self.targets is None else "tasks"

    @property
    def is_encoded(self) -> bool:
        """Whether the inputs are image files that `decoded` has yet to read."""
        return self.store.dtype == object

    @property
    def are_images(self) -> bool:
        """Whether the inputs are image files or `uint8` pixels."""
        return self.is_encoded or (self.store.dtype == np.uint8 and self.store.ndim == 4)

    @property
    def files(self) -> list[encoded.Encoded]:
        """The image files of examples that are still encoded."""
        return list(self.store[self.rows])

    @property
    def input_shape(self) -> Shape:
        """The shape of one decoded input."""
        return tuple(self.store.shape[1:])

    @property
    def main_context(self) -> Context | None:
        """The first discrete context."""
        return next((context for context in self.contexts if context.levels), None)

    def inputs(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Some decoded inputs as models take them: `float32`, with pixels in [0, 1]."""
        return as_model_inputs(self.store[self.rows[rows]])

    def take(self, rows: np.ndarray) -> Examples:
        """Some examples, by index or by mask, without the classes that none of them has."""
        used, labels = np.unique(self.labels[rows], return_inverse=True)
        return dataclasses.replace(
            self,
            rows=self.rows[rows],
            labels=labels,
            class_names=tuple(self.class_names[label] for label in used),
            targets=None if self.targets is None else self.targets[rows],
            contexts=tuple(context.take(rows) for context in self.contexts),
            parts=None if self.parts is None else self.parts[rows],
            conditions=None if self.conditions is None else self.conditions[rows],
            order=None if self.order is None else self.order[rows],
            published_splits={by: parts[rows] for by, parts in self.published_splits.items()},
        )

    def at_most(self, count: int) -> Examples:
        """About `count` of the examples, with as many of each class as that allows."""
        if len(self) <= count:
            return self
        order = np.random.default_rng(0).permutation(len(self))
        each = max(count // len(self.class_names), 2)
        kept = [order[rows[:each]] for rows in group_rows(self.labels[order])]
        return self.take(np.sort(np.concatenate(kept)))

    def with_parts(self, parts: Column) -> Examples:
        """The examples under your own split: "train", "val", "test", or "" to leave one out."""
        named = np.asarray(parts, str)
        if named.shape != (len(self),) or set(named) - {*PARTS, ""}:
            raise InputError(f"Give each of the {len(self)} examples train, val, test or ''.")
        return dataclasses.replace(self, parts=named, published_splits={}).take(named != "")

    def with_inputs(self, store: np.ndarray, rows: np.ndarray | None = None) -> Examples:
        """The same examples with other inputs: the given rows of `store`, or all in turn."""
        rows = np.arange(len(self)) if rows is None else rows
        return dataclasses.replace(self, store=store, rows=rows)

    def with_columns(self, columns: Sequence[str]) -> Examples:
        """A table's examples with just these input columns, in this order."""
        if not columns or not self.columns or tuple(columns) == self.columns:
            return self
        if missing := [name for name in columns if name not in self.columns]:
            raise InputError(f"The data lacks the input column(s) {some(missing)}. Add them.")
        extra = [name for name in self.columns if name not in columns]
        notices.passed_over(extra, "column(s) that the model does not take")
        store = self.store[:, [self.columns.index(name) for name in columns]]
        return dataclasses.replace(self, store=store, columns=tuple(columns))

    def decoded(self, shape: Shape, *, skip_unreadable: bool = False) -> Examples:
        """Decodes image files to `(height, width, channels)`. Numbers must have that shape."""
        if not self.is_encoded and self.input_shape == tuple(shape):
            return self
        if not self.are_images:
            raise arrays.wrong_shape(shape, self.input_shape)
        if len(shape) != 3 or shape[2] not in (1, 3):
            raise InputError(f"The data are images, but the model takes inputs of shape {shape}.")
        files = self.as_pictures(shape).files
        pixels, problems = images.decode_all(files, shape)
        return self.with_inputs(pixels).without(problems, files, skip_unreadable)

    def as_pictures(self, shape: Shape) -> Examples:
        """The examples for a model of images. Arrays of another size or scale become files."""
        if self.is_encoded:
            return self
        if self.store.ndim not in (3, 4):
            raise arrays.wrong_shape(shape, self.input_shape)
        rows = (self.store[row] for row in self.rows)
        if self.input_shape == tuple(shape) and all(map(held.is_model_input, rows)):
            return self
        return self.with_inputs(held.as_files(self.store[row] for row in self.rows))

    def without(
        self, problems: dict[int, str], files: Sequence[encoded.Encoded], allowed: bool
    ) -> Examples:
        """Drops the unreadable rows if that is allowed, and otherwise names them in an error."""
        if not problems:
            return self
        if not allowed or len(problems) == len(self):
            raise images.unreadable_error(files, problems)
        named = some(f"{images.describe(files[row], row)} ({why})" for row, why in problems.items())
        log.warning("Skipped %d unreadable images of %d: %s.", len(problems), len(self), named)
        return self.take(np.setdiff1d(np.arange(len(self)), list(problems)))

    def fingerprint(self, with_inputs: bool = True) -> dict[str, Any]:
        """Counts and digests that tell whether two sets of decoded examples are the same.

        Leave out inputs that a network computed, since they round differently on each machine.
        """
        content = hashlib.sha256()
        for row in self.rows if with_inputs else ():
            content.update(self.store[row].tobytes())
        return {
            "number of examples": len(self),
            "number of classes": len(self.class_names),
            "class names": _digest(np.array(self.class_names)),
            "labels": _digest(self.labels, self.targets, self.conditions, self.order),
            "contexts": _digest(*(context.values for context in self.contexts)),
            "split": _digest(self.parts),
            "inputs": content.hexdigest()[:16],
        }


def as_model_inputs(values: np.ndarray) -> np.ndarray:
    """Casts to `float32`, scaling `uint8` pixels to [0, 1]."""
    return values / np.float32(255) if values.dtype == np.uint8 else values.astype(np.float32)


def _digest(*values: np.ndarray | None) -> str:
    content = b"".join(array.tobytes() for array in values if array is not None)
    return hashlib.sha256(content).hexdigest()[:16]
