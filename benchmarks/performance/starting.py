"""How long commands take to start, each beside a yardstick, in alternating turns."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import app, flags

from benchmarks import recording

_ROOT = Path(__file__).parents[2]
_TO_FIRST_STEP = (
    "import os, tqdm; from ca_keras.cli import main; update = tqdm.tqdm.update;"
    "tqdm.tqdm.update = lambda s, n=1: os._exit(0) if s.unit == 'it' else update(s, n);"
    "main.main()"
)

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The Omniglot folder.", required=True)
flags.DEFINE_string("earlier", "6da8041", "The commit whose first step is the yardstick.")
flags.DEFINE_list("parts", "quick,files,arrays", "What to measure.")
flags.DEFINE_integer("rounds", 3, "Turns for each command.")


def seconds(tree: Path, *arguments: object) -> float:
    """How long Python takes with these arguments, on the `ca_keras` in a folder."""
    started, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(tree)}
    subprocess.run(command, check=True, capture_output=True, cwd=tree, env=environment)
    return round(time.perf_counter() - started, 2)


def in_turns(**timers: Callable[[], float]) -> dict[str, list[float]]:
    """Each timer's seconds, turn by turn."""
    turns = [[timer() for timer in timers.values()] for _ in range(FLAGS.rounds)]
    return dict(zip(timers, map(list, zip(*turns, strict=True)), strict=True))


def quick() -> dict[str, Any]:
    """The commands that need no TensorFlow, beside importing it."""
    catalog = _ROOT / "tests" / "stored" / "v3" / "catalog"
    return in_turns(
        yardstick=lambda: seconds(_ROOT, "-c", "import tensorflow"),
        listing=lambda: seconds(_ROOT, "-m", "ca_keras", "catalog", "list", f"--catalog={catalog}"),
        help=lambda: seconds(_ROOT, "-m", "ca_keras", "train", "--help"),
    )


def first_step(*data: str) -> dict[str, Any]:
    """`train` to the end of its first step, beside that of the earlier commit."""

    def train(tree: Path) -> float:
        with tempfile.TemporaryDirectory() as run:
            return seconds(tree, "-c", _TO_FIRST_STEP, "train", *data, f"--run={run}")

    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", FLAGS.earlier, "ca_keras"], cwd=_ROOT)
        subprocess.run(["tar", "x", "-C", earlier], input=archive, check=True)
        return in_turns(yardstick=lambda: train(Path(earlier)), first_step=lambda: train(_ROOT))


def main(_: list[str]) -> None:
    omniglot = "--dataset=omniglot", f"--data={Path(FLAGS.data).resolve()}", "--split=class"
    parts = {
        "quick": quick,
        "files": lambda: first_step(*omniglot),
        "arrays": lambda: first_step("--dataset=glyphs"),
    }
    for name in FLAGS.parts:
        recording.record("starting", name, parts[name]())


if __name__ == "__main__":
    app.run(main)
