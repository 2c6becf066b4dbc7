"""Progress bars and notices of long work, on standard error. No wait is silent for long."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

_LONGEST_SILENCE, _TICK = 4.0, 0.25


class _Watch:
    """What is going on. A thread speaks for the innermost of it whenever all has been quiet."""

    def __init__(self) -> None:
        self.bars: list[tqdm] = []
        self.spoke_at = 0.0
        self._tasks: list[tuple[str, float]] = []
        self._lock, self._thread = threading.RLock(), threading.Thread()

    @contextlib.contextmanager
    def watching(self, work: tqdm | str) -> Iterator[None]:
        """Keeps a bar moving, or repeats what is being done."""
        kind, entry = (
            (self._tasks, (work, time.monotonic())) if isinstance(work, str) else (self.bars, work)
        )
        with self._lock:
            if not self.bars and not self._tasks:
                self.spoke_at = time.monotonic()
            kind.append(entry)
            if not self._thread.is_alive():
                self._thread = threading.Thread(target=self._run, daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                kind[:] = [own for own in kind if own is not entry]

    def _run(self) -> None:
        while True:
            time.sleep(_TICK)
            with self._lock, contextlib.suppress(OSError, ValueError):  # The stream may be closed.
                if time.monotonic() - self.spoke_at < _LONGEST_SILENCE:
                    continue
                if self.bars:
                    self.bars[-1].delay = 0
                    self.bars[-1].refresh(nolock=True)  # A failed write would keep tqdm's lock.
                elif self._tasks:
                    text, started = self._tasks[-1]
                    self.spoke_at = time.monotonic()
                    print(f"{text}, for {self.spoke_at - started:.0f} s so far.", file=sys.stderr)


_WATCH = _Watch()


class _Bar(tqdm):
    is_shown = False

    def display(self, *arguments: Any, **options: Any) -> Any:
        _WATCH.spoke_at, self.is_shown = time.monotonic(), True
        return super().display(*arguments, **options)


@contextlib.contextmanager
def bar(description: str, total: int, unit: str, initial: int = 0) -> Iterator[tqdm]:
    """A bar that appears only if the work takes a while, and is not part of another bar's."""
    with (
        _Bar(
            desc=description,
            total=total,
            initial=initial,
            unit=unit,
            delay=2,
            mininterval=0.2 if sys.stderr.isatty() else _LONGEST_SILENCE,
            disable=bool(_WATCH.bars),
        ) as own,
        contextlib.nullcontext() if own.disable else _WATCH.watching(own),
    ):
        yield own


@contextlib.contextmanager
def doing(what: str) -> Iterator[None]:
    """For work that cannot be counted: says what it is, if nothing else has been said for long."""
    with _WATCH.watching(what):
        yield


def make_way() -> None:
    """Takes any bar off its line, so that a result can be printed. It comes back by itself."""
    for own in _WATCH.bars:
        if own.is_shown:
            own.clear()
            own.is_shown = False
