"""Noticing that a task is a context: the same classes occur for each person, machine or site."""

import numpy as np

from ca_keras.data.examples import Examples
from ca_keras.data.split_names import PARTS
from ca_keras.training.settings import Settings

_MOST_WAYS = 50


def sizes(examples: Examples, shots: int) -> tuple[int, int]:
    """The classes, and the queries of each, that every context can put into an episode."""
    context = examples.main_context
    if context is None or examples.targets is not None:
        return 0, 0
    known, classes = context.codes >= 0, len(examples.class_names)
    cells, counts = np.unique(
        context.codes[known] * classes + examples.labels[known], return_counts=True
    )
    usable = np.bincount(cells[counts > shots] // classes, minlength=len(context.levels))
    spare = counts[counts > shots].min(initial=len(examples)) - shots
    return min(int(usable.min()), _MOST_WAYS), int(spare)


def are_contexts(examples: Examples, asked: Settings) -> bool:
    """Whether most classes occur in every context, and the split is going to part the contexts."""
    context, classes = examples.main_context, len(examples.class_names)
    if context is None or asked.split == "class" or asked.across_contexts:
        return False
    if examples.parts is not None and asked.split is None:
        train = examples.parts == PARTS[0]
        has_all_classes = len(set(examples.labels[train])) == classes
        if not has_all_classes or set(context.codes[train]) & set(context.codes[~train]):
            return False
    most = min(classes // 2 + 1, _MOST_WAYS)
    return len(context.levels) >= len(PARTS) and sizes(examples, asked.shots)[0] >= max(most, 2)


def describe(train: Examples, val: Examples, test: Examples) -> str:
    """For the log of a run whose tasks are contexts."""
    contexts = [part.main_context for part in (train, val, test)]
    name = next((context.name for context in contexts if context), "context")
    counts = (
        f"{len(c.levels) if c else 0} {part}" for c, part in zip(contexts, PARTS, strict=True)
    )
    timing = (
        " Its support is from the start of each class's recording, and its queries are later."
    ) * (train.order is not None)
    return (
        f"The same classes occur for each {name}, so a task is one {name} ({', '.join(counts)}), "
        f"and each episode is drawn from one.{timing}"
    )
