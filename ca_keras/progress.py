"""Progress bars, on standard error."""

import sys

from tqdm import tqdm


def bar(description: str, total: int, unit: str, initial: int = 0) -> tqdm:
    """A bar that appears only if the work takes a while, and seldom repeats itself in a log."""
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        delay=2,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        maxinterval=30,
    )
