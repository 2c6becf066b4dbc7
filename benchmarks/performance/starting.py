"""How long the commands take that need no TensorFlow."""

import sys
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

FLAGS = flags.FLAGS
flags.DEFINE_integer("rounds", 3, "Turns for each command.")


def quick() -> dict[str, list[float]]:
    """Each quick command's seconds, in alternating turns."""
    found: dict[str, list[float]] = {name: [] for name in _QUICK}
    for name in [*_QUICK] * FLAGS.rounds:
        found[name].append(seconds(sys.executable, *_QUICK[name]))
    return found


def main(_: list[str]) -> None:
    recording.record("starting", "quick", quick())


if __name__ == "__main__":
    app.run(main)
