"""Episodes: a tf.data pipeline of few-shot tasks that is a function of seed and step."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from ca_keras.context import across, swapping, within
from ca_keras.data.contexts import group_rows
from ca_keras.data.examples import Examples
from ca_keras.episodes import augmentation, timing
from ca_keras.errors import InputError, ShortageError, require_at_least, require_choice, some

Batch = dict[str, Any]
"""Arrays or tensors whose first axis is the task. `Episodes.batch` lists the keys."""

_TASK_STREAM, _CONTEXT_STREAM, _AUGMENT_STREAM, _SWAP_STREAM = range(4)


@dataclasses.dataclass(frozen=True)
class Episodes:
    """Draws few-shot tasks from decoded examples.

    A task depends only on the seed and on its number, `step * meta_batch + position`.

    Attributes:
        examples: What to draw from.
        ways: Classes in a task. A regression task always comes from one of the examples' tasks.
        shots: Support examples per class.
        queries: Query examples per class.
        meta_batch: Tasks in a batch.
        seed: Picks the episodes.
        within_context: The share of tasks, 0 to 1, whose examples all have one context. A
            context with too few classes is filled up from one or more others.
        augment: Any of "turns" (each class turned by a multiple of 90 degrees), "shift",
            "mirror", "tilt", "warp" (shears and stretches), "crop", "thicken" (of lines), "blur",
            "light", "noise" and "colour" (each example takes the colours of another in its task).
        context_examples: How many examples of the whole set each batch carries for a
            `ContextAdversary`: its `examples_per_update`.
        swap_context: The share of tasks, 0 to 1, in which each example gets the mean and spread
            of a random context. Contexts with too few classes for a task take no part, since
            their mean would show the class.
        across_contexts: Takes each task's support from one context, and its queries from others.
    """

    examples: Examples
    ways: int = 5
    shots: int = 1
    queries: int = 1
    meta_batch: int = 8
    seed: int = 0
    within_context: float = 0.0
    augment: tuple[str, ...] = ()
    context_examples: int = 0
    swap_context: float = 0.0
    across_contexts: bool = False

    def __post_init__(self) -> None:
        require_at_least(1, shots=self.shots, queries=self.queries, meta_batch=self.meta_batch)
        require_at_least(2 if self.examples.targets is None else 1, ways=self.ways)
        require_at_least(0, seed=self.seed, within_context=self.within_context)
        require_at_least(0, swap_context=self.swap_context)
        if self.examples.is_encoded:
            raise InputError("Episodes need decoded examples: call examples.decoded(shape).")
        for name in self.augment:
            require_choice("augmentation", name, augmentation.NAMES)
        if self.augment and len(self.examples.input_shape) < 3:
            raise InputError("Augmentation needs images or video. Leave --augment empty.")
        if "turns" in self.augment and len(set(self.examples.input_shape[-3:-1])) > 1:
            raise InputError("Quarter turns need square images. Drop 'turns' from --augment.")
        if self.context_examples and not self.examples.contexts:
            raise InputError("The adversary needs context labels, and these examples have none.")
        require_enough(self.examples, self._classes_per_task, self.shots, self.queries)
        if self.across_contexts and self.within_context:
            raise InputError("Episodes are drawn within contexts or across them. Ask for one.")
        if self.across_contexts and not self._pools_across:
            raise InputError(
                f"Episodes across contexts need {self._classes_per_task} {self.examples.unit} that "
                f"each have {self.shots} example(s) in one context and {self.queries} in others. "
                "Give classes in several contexts (with --same_classes, for folders) and "
                "--split=class, or drop --across_contexts."
            )

    def dataset(self, start: int = 0, stop: int | None = None) -> tf.data.Dataset:
        """The batches from step `start` up to `stop`, or without end."""
        sample = self.batch(start)

        def batch_at(step: tf.Tensor) -> Batch:
            arrays = tf.numpy_function(
                lambda number: list(self.batch(int(number)).values()),
                [step],
                [array.dtype for array in sample.values()],
                stateful=False,
            )
            return {
                key: tf.ensure_shape(array, sample[key].shape)
                for key, array in zip(sample, arrays, strict=True)
            }

        steps = tf.data.Dataset.counter(start)
        steps = steps if stop is None else steps.take(max(stop - start, 0))
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = (
            tf.data.experimental.AutoShardPolicy.DATA
        )
        batch_at = tf.autograph.experimental.do_not_convert(batch_at)
        return steps.map(batch_at).prefetch(2).with_options(options)

    def batch(self, step: int) -> Batch:
        """The batch of one step, as NumPy arrays whose first axis is the task.

        `support_inputs` and `query_inputs` are `float32 [tasks, examples, ...]`. The matching
        `support_targets` and `query_targets` are one-hot over the task's classes, or the numbers
        to regress. `classes` is `[tasks, ways]`, indices into the examples' `class_names`.
        `support_rows` and `query_rows` index the examples. `seed` feeds the body's random
        layers. With `context_examples` there are also `context_inputs` and `context_targets`.
        """
        first = step * self.meta_batch
        tasks = [self._task(number) for number in range(first, first + self.meta_batch)]
        batch = {key: np.stack([task[key] for task in tasks]) for key in tasks[0]}
        if self.context_examples:
            rng = np.random.default_rng([self.seed, _CONTEXT_STREAM, step])
            per_task = math.ceil(self.context_examples / self.meta_batch)
            rows = rng.choice(self._rows_with_context, (self.meta_batch, per_task))
            inputs = self.examples.inputs(rows)
            batch["context_inputs"] = augmentation.apply(self.augment, inputs, rng)
            batch["context_targets"] = self._context_targets[rows]
        return batch

    def _task(self, number: int) -> Batch:
        rng = np.random.default_rng([self.seed, _TASK_STREAM, number])
        seed = rng.integers(2**31, dtype=np.int32)
        rows = self._rows(rng)
        inputs = self._swapped(rows, np.random.default_rng([self.seed, _SWAP_STREAM, number]))
        rng = np.random.default_rng([self.seed, _AUGMENT_STREAM, number])
        inputs = augmentation.apply(self.augment, inputs, rng)
        if self.examples.targets is None:
            targets = np.repeat(
                np.eye(self._classes_per_task, dtype=np.float32)[:, None], rows.shape[1], 1
            )
        else:
            targets = self.examples.targets[rows]
        task = {"classes": self.examples.labels[rows[:, 0]], "seed": seed}
        for role, columns in (("support", slice(self.shots)), ("query", slice(self.shots, None))):
            for key, values in (("inputs", inputs), ("targets", targets), ("rows", rows)):
                task[f"{role}_{key}"] = values[:, columns].reshape(-1, *values.shape[2:])
        return task

    def _rows(self, rng: np.random.Generator) -> np.ndarray:
        """`[classes, shots + queries]`."""
        ways = self._classes_per_task
        if self.across_contexts:
            return across.draw(self._pools_across, ways, self.shots, self.queries, rng)
        is_within = rng.random() < self.within_context
        pools = within.draw(self._pools_by_context, ways, rng) if is_within else []
        if not pools:
            chosen = rng.choice(len(self._rows_by_class), ways, replace=False)
            pools = [self._rows_by_class[label] for label in chosen]
        return np.stack([self._support_and_query_rows(pool, rng) for pool in pools])

    def _support_and_query_rows(self, pool: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One class's support rows followed by its query rows."""
        order = self.examples.order
        if self.examples.conditions is None:
            if order is not None:
                return timing.early_and_late(pool, order, self.shots, self.queries, rng)
            return rng.choice(pool, self.shots + self.queries, replace=False)
        conditions = self.examples.conditions[pool]
        able = _support_conditions(conditions, self.shots, self.queries)
        chosen = rng.choice(able) if order is None else timing.first(able, conditions, order[pool])
        inside = conditions == chosen
        support = rng.choice(pool[inside], self.shots, replace=False)
        return np.concatenate([support, rng.choice(pool[~inside], self.queries, replace=False)])

    def _swapped(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        inputs = self.examples.inputs(rows)
        if rng.random() < self.swap_context and self._looks:
            return self._looks.swap(inputs, rows, rng)
        return inputs

    @property
    def _classes_per_task(self) -> int:
        return self.ways if self.examples.targets is None else 1

    @functools.cached_property
    def _rows_by_class(self) -> list[np.ndarray]:
        return group_rows(self.examples.labels)

    @functools.cached_property
    def _pools_by_context(self) -> within.Pools:
        return within.pools_by_context(self.examples, self.shots + self.queries)

    @functools.cached_property
    def _pools_across(self) -> across.Pools:
        return across.pools(self.examples, self._classes_per_task, self.shots, self.queries)

    @functools.cached_property
    def _looks(self) -> swapping.Looks | None:
        groups = swapping.contexts_with_a_look(self.examples, self.ways)
        return swapping.Looks(self.examples, groups) if groups else None

    @functools.cached_property
    def _context_targets(self) -> np.ndarray:
        return np.stack([context.standardised() for context in self.examples.contexts], axis=1)

    @functools.cached_property
    def _rows_with_context(self) -> np.ndarray:
        known = ~np.isnan(self._context_targets).all(axis=1)
        return np.flatnonzero(known) if known.any() else np.arange(len(known))


def require_enough(
    examples: Examples, ways: int, shots: int, queries: int, where: str = "The data"
) -> None:
    """Names the classes that are too few, or too small, for such episodes."""
    names, unit = examples.class_names, examples.unit
    if len(names) < ways:
        raise ShortageError(
            f"{where} has {len(names)} {unit} ({some(names)}), but {ways} are needed.",
            f"Add {unit}" + (f", or pass --ways={len(names)}." if len(names) > 1 else "."),
        )
    counts = np.bincount(examples.labels)
    short = [f"{names[c]} has {counts[c]}" for c in np.flatnonzero(counts < shots + queries)]
    if short:
        fewer = min(shots, counts.min() - 1)
        flags = f", or pass --shots={fewer} --queries={counts.min() - fewer}"
        raise ShortageError(
            f"{where} has {unit} with fewer than the {shots + queries} examples needed ({shots} "
            f"shots + {queries} queries): {some(short)}.",
            f"Add examples{flags if fewer else ''}.",
        )
    if examples.conditions is not None:
        uniform = [
            name
            for name, rows in zip(names, group_rows(examples.labels), strict=True)
            if not len(_support_conditions(examples.conditions[rows], shots, queries))
        ]
        if uniform:
            raise ShortageError(
                f"A task needs {shots} examples of one condition and {queries} of others, which "
                f"{some(uniform)} cannot give.",
                "Add examples, or drop --condition.",
            )


def _support_conditions(conditions: np.ndarray, shots: int, queries: int) -> np.ndarray:
    values, counts = np.unique(conditions, return_counts=True)
    return values[(counts >= shots) & (len(conditions) - counts >= queries)]
