"""What the modules `*_tables` are written with. See `tables`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import stats

from benchmarks import recording

Rows = Iterator[Sequence[object]]
TABLES: dict[str, Callable[[], Rows]] = {}
LEARNERS = {"maml": "MAML", "maml++": "MAML++", "reptile": "Reptile"}


def table(rows: Callable[[], Rows]) -> Callable[[], Rows]:
    """Lets the page ask for a table by its function's name."""
    TABLES[rows.__name__] = rows
    return rows


@functools.cache
def records(benchmark: str) -> dict[str, Any]:
    """A benchmark's committed entries."""
    return recording.read(benchmark, recording.COMMITTED)


def half_interval(values: Any) -> float:
    """As `ca.interval`, which would import TensorFlow."""
    return stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def signed(points: float) -> str:
    """A difference with its sign, unless it rounds to zero."""
    return f"{points:+.1f}".replace("-", "−") if round(points, 1) else "0.0"


def ratios(own: Sequence[float], other: Sequence[float]) -> str:
    """The median and the range of the ratios of turns that followed each other."""
    each = np.divide(own, other)
    return f"{np.median(each):.2f}× ({each.min():.2f}–{each.max():.2f})"
