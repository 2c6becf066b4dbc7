"""How long commands take to start."""

import sys
import tempfile
from pathlib import Path

from absl import app, flags

from benchmarks import recording
from benchmarks.performance.turns import seconds

_CATALOG = Path(__file__).parents[2] / "tests" / "stored" / "v3" / "catalog"
# The commands that need no TensorFlow, beside importing it.
_QUICK = {
    "yardstick": ["-c", "import tensorflow"],
    "listing": ["-m", "ca_keras", "catalog", "list", f"--catalog={_CATALOG}"],
    "help": ["-m", "ca_keras", "train", "--help"],
}
_TO_FIRST_STEP = (
    "import os, tqdm; from ca_keras.cli import main; update = tqdm.tqdm.update;"
    "tqdm.tqdm.update = lambda s, n=1: os._exit(0) if s.unit == 'it' else update(s, n);"
    "main.main()"
)

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The Omniglot folder.", required=True)
flags.DEFINE_list("parts", "quick,files,arrays", "What to measure.")
flags.DEFINE_integer("rounds", 3, "Turns for each command.")


def quick() -> dict[str, list[float]]:
    """Each quick command's seconds, in alternating turns."""
    found: dict[str, list[float]] = {name: [] for name in _QUICK}
    for name in [*_QUICK] * FLAGS.rounds:
        found[name].append(seconds(sys.executable, *_QUICK[name]))
    return found


def first_step(*data: str) -> dict[str, list[float]]:
    """The seconds that `train` takes to the end of its first step."""
    train = sys.executable, "-c", _TO_FIRST_STEP, "train", *data
    with tempfile.TemporaryDirectory() as runs:
        return {"first_step": [seconds(*train, f"--run={runs}/{n}") for n in range(FLAGS.rounds)]}


def main(_: list[str]) -> None:
    parts = {
        "quick": quick,
        "files": lambda: first_step("--dataset=omniglot", f"--data={FLAGS.data}", "--split=class"),
        "arrays": lambda: first_step("--dataset=glyphs"),
    }
    for name in FLAGS.parts:
        recording.record("starting", name, parts[name]())


if __name__ == "__main__":
    app.run(main)
