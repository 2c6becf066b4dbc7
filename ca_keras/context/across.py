"""Episodes whose support comes from one context and whose queries come from the others."""

import numpy as np

from ca_keras.data.contexts import group_rows
from ca_keras.data.examples import Examples

Pools = list[list[tuple[np.ndarray, np.ndarray]]]
"""For each context that can give a support set, each class's rows inside and outside it."""


def pools(examples: Examples, ways: int, shots: int, queries: int) -> Pools:
    """What such episodes can be drawn from. Empty if no context has enough classes."""
    if (context := examples.main_context) is None:
        return []
    codes, found = context.codes, dict[int, list[tuple[np.ndarray, np.ndarray]]]()
    for rows in group_rows(examples.labels):
        rows = rows[codes[rows] >= 0]
        for code in np.unique(codes[rows]):
            inside, outside = rows[codes[rows] == code], rows[codes[rows] != code]
            if len(inside) >= shots and len(outside) >= queries:
                found.setdefault(code, []).append((inside, outside))
    return [classes for classes in found.values() if len(classes) >= ways]


def draw(found: Pools, ways: int, shots: int, queries: int, rng: np.random.Generator) -> np.ndarray:
    """`[ways, shots + queries]` rows."""
    classes = found[rng.integers(len(found))]
    chosen = (classes[position] for position in rng.choice(len(classes), ways, replace=False))
    return np.array(
        [[*rng.choice(a, shots, False), *rng.choice(b, queries, False)] for a, b in chosen]
    )
