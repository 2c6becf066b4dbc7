"""Drawing a task's classes within one context, so that the context cannot tell them apart."""

import numpy as np

from ca_keras.data.contexts import group_rows
from ca_keras.data.examples import Examples

Pools = list[list[tuple[int, np.ndarray]]]
"""For each context, the label and rows of each class that is large enough there."""


def pools_by_context(examples: Examples, per_class: int) -> Pools:
    """The classes that have `per_class` examples within one context."""
    context = examples.main_context
    if context is None or examples.conditions is not None:
        return []
    codes, labels = context.codes, examples.labels
    found: dict[int, list[tuple[int, np.ndarray]]] = {}
    for rows in group_rows(codes * len(examples.class_names) + labels):
        if len(rows) >= per_class:
            found.setdefault(codes[rows[0]], []).append((labels[rows[0]], rows))
    return list(found.values())


def draw(pools: Pools, ways: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The rows of `ways` classes within a context. Empty if the contexts cannot give that."""
    if not pools:
        return []
    chosen: dict[int, np.ndarray] = {}
    # Contexts come up in proportion to their classes, so every class is drawn about as often.
    sizes = np.array([len(classes) for classes in pools])
    for context in np.argsort(rng.exponential(size=len(sizes)) / sizes):
        classes = pools[context]
        for position in rng.permutation(len(classes)):
            chosen.setdefault(*classes[position])
            if len(chosen) == ways:
                return list(chosen.values())
    return []
