"""Keeping support and queries apart in time, since neighbours in a recording are near copies."""

import numpy as np

# The support comes from this share at the start, and the queries from this share at the end.
_EARLY, _LATE = 0.2, 0.6


def early_and_late(
    pool: np.ndarray, order: np.ndarray, shots: int, queries: int, rng: np.random.Generator
) -> np.ndarray:
    """Support rows followed by query rows. Examples that the pool can spare lie between them."""
    rows = pool[np.argsort(order[pool], kind="stable")]
    room = len(rows) - min(len(rows) - shots - queries, 1)
    early = min(max(round(_EARLY * len(rows)), shots), room - queries)
    late = min(max(round(_LATE * len(rows)), queries), room - early)
    parts = (rows[:early], shots), (rows[-late:], queries)
    return np.concatenate([rng.choice(part, count, replace=False) for part, count in parts])


def first(among: np.ndarray, conditions: np.ndarray, order: np.ndarray) -> int:
    """Of some conditions, the one that began earliest."""
    return min(among, key=lambda condition: order[conditions == condition].min())
