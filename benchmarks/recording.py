"""Results on disk: one JSON file per benchmark or study, with each entry's machine."""

import os
import re
from pathlib import Path
from typing import Any

import filelock
from absl import flags

from ca_keras import files

COMMITTED = Path(__file__).parent / "results"
_FOLDER = flags.DEFINE_string("results", str(COMMITTED), "Where to record.")


def read(benchmark: str, folder: Path | None = None) -> dict[str, Any]:
    """The entries so far, by default in the folder that --results names."""
    path = Path(folder or _FOLDER.value) / f"{benchmark}.json"
    return files.read_json(path) if path.exists() else {}


def record(benchmark: str, key: str, entry: dict[str, Any]) -> None:
    """Adds or replaces one entry, and prints it."""
    print(key, entry, flush=True)
    path = Path(_FOLDER.value) / f"{benchmark}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):
        files.write_json(path, {**read(benchmark), key: {**entry, "machine": machine()}})


def machine() -> str:
    """The processor and its number of cores."""
    facts = dict(re.findall(r"(model name|cpu family)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores, {facts.get('model name')}, family {facts.get('cpu family')}"


def megabytes(kind: str = "VmRSS", process: str = "self") -> int:
    """A process's resident memory, or with "VmHWM" its peak."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(rf"{kind}:\s*(\d+)", status)[0]) // 1024
