"""Timing commands, and rivals in alternating turns, each in a process of its own."""

import collections
import contextlib
import multiprocessing
import os
import subprocess
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks import recording

Work = Mapping[Hashable, Callable[[], object]]
_SPINNING_SECONDS = 0.2


class Rival:
    """A process that has called `prepare`, which returns a report and the functions to time.

    Each function is called once before it is timed, since oneDNN prepares each shape once.

    Attributes:
        report: What `prepare` reported.
        rates: Each function's calls per second, in each turn so far.
    """

    def __init__(self, prepare: Callable[..., tuple[Any, Work]], *arguments: Any) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._pipe, theirs = spawn.Pipe()
        spawn.Process(target=_serve, args=(theirs, prepare, arguments), daemon=True).start()
        theirs.close()
        self.report, names = self._pipe.recv()
        self.rates: dict[Any, list[float]] = {name: [] for name in names}

    def take_turn(self, seconds: float) -> None:
        """Times each function for at least so long."""
        for name, rates in self.rates.items():
            self._pipe.send((name, seconds))
            rates.append(self._pipe.recv())
        time.sleep(_SPINNING_SECONDS)  # Until its threads let go of the cores.

    def best(self) -> tuple[Any, list[float]]:
        """The function with the highest median rate, and its rates."""
        return max(self.rates.items(), key=lambda item: np.median(item[1]))

    def end(self) -> int:
        """Ends the process, and gives its peak megabytes."""
        self._pipe.send(None)
        return self._pipe.recv()


class Clock(collections.Counter):
    """The processor's seconds, by name."""

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        started = sum(os.times()[:4])
        yield
        self[name] += sum(os.times()[:4]) - started


def use_onednn() -> None:
    """Turns it on in the processes that follow, as the commands and the server have it."""
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function in a new process."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def seconds(*command: object) -> float:
    """How long a command takes."""
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return round(time.perf_counter() - started, 2)


def rate(function: Callable[[], object], seconds: float) -> float:
    """Calls per second."""
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        function()
        calls += 1
    return calls / (time.perf_counter() - started)


def _serve(pipe: Connection, prepare: Callable[..., tuple[Any, Work]], arguments: tuple) -> None:
    report, work = prepare(*arguments)
    for function in work.values():
        function()
    pipe.send((report, list(work)))
    while turn := pipe.recv():
        pipe.send(rate(work[turn[0]], turn[1]))
    pipe.send(recording.megabytes("VmHWM"))
