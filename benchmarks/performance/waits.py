"""How long users wait, beside an earlier release: opening, publishing and starting to train.

Each code has its own catalogues in --out, which stay there, so that the same command only times.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from absl import app, flags

from benchmarks import recording
from benchmarks.performance.turns import use_onednn

SMALL = 40
# Each code makes synthetic embeddings with its own benchmarks.
_ENROLLING = """
import sys, ca_keras as ca
from pathlib import Path
try:
    from benchmarks.catalogue.publishing import FITTED, enrol, filled
except ImportError:
    from benchmarks.publishing import FITTED, enrol, filled
folder, first, count = Path(sys.argv[1]), *map(int, sys.argv[2:])
if not first:
    first, count, _ = FITTED, count - FITTED, filled(folder, count)
enrol(ca.Catalog(folder).add, first, count)
"""
_OPENING = """
import sys, time, ca_keras as ca
catalog, started = ca.Catalog(sys.argv[1]), time.perf_counter()
catalog.recogniser().backbone
print(time.perf_counter() - started)
"""
_TO_FIRST_STEP = """
import os, tqdm
from ca_keras.cli import main
update = tqdm.tqdm.update
tqdm.tqdm.update = lambda bar, n=1: os._exit(0) if bar.unit == "it" else update(bar, n)
main.main()
"""

FLAGS = flags.FLAGS
flags.DEFINE_string("release", None, "A checkout of the release 396b114.", required=True)
flags.DEFINE_string("out", "runs/waits", "The folder for the catalogues and their exports.")
flags.DEFINE_list("parts", "large,small,training", "What to measure.")
flags.DEFINE_integer("products", 54_000, "The size of the large catalogue.")
flags.DEFINE_integer("rounds", 3, "Turns for each code. With 0 it only prepares.")


class Code(NamedTuple):
    """A checkout, and the folder for what it writes."""

    root: Path
    out: Path

    def run(self, *arguments: object) -> float:
        """The seconds that a process prints, or else that it takes."""
        own = {"PYTHONPATH": str(self.root), "CA_KERAS_CACHE": str(self.out / "cache")}
        command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
        options = {"env": os.environ | own, "cwd": self.root, "stdout": subprocess.PIPE}
        printed = subprocess.run(command, check=True, **options).stdout
        return float(printed) if _OPENING in arguments else time.perf_counter() - started

    def published(self, products: int) -> Path:
        """A catalogue that has been exported once."""
        if not ((folder := self.out / str(products)) / "served" / "1").exists():
            shutil.rmtree(folder, ignore_errors=True)
            self.run("-c", _ENROLLING, folder / "catalog", 0, products)
            self._export(folder)
        return folder

    def publishing(self, products: int) -> float:
        """The whole command `export`, after one more product has been added."""
        folder = self.published(products)
        self.run("-c", _ENROLLING, folder / "catalog", time.time_ns() // 10**6, 1)
        os.sync()
        seconds = self._export(folder)
        shutil.rmtree(folder / "served" / "2")
        return seconds

    def opening(self, products: int) -> float:
        """Until it is ready to answer, with its backbone."""
        return self.run("-c", _OPENING, self.published(products) / "catalog")

    def training(self) -> float:
        """The whole command `train`, to the end of its first step."""
        shutil.rmtree(run := self.out / "run", ignore_errors=True)
        return self.run("-c", _TO_FIRST_STEP, "train", "--dataset=glyphs", f"--run={run}")

    def _export(self, folder: Path) -> float:
        return self.run(
            "-m", "ca_keras", "export", f"--model={folder}/catalog", f"--to={folder}/served"
        )


def main(_: list[str]) -> None:
    use_onednn()
    roots = {"396b114": Path(FLAGS.release), "today": Path(__file__).parents[2]}
    codes = {name: Code(roots[name].resolve(), Path(FLAGS.out, name).resolve()) for name in roots}

    def in_turns(key: str, measure: Callable[[Code], float]) -> None:
        turns = [[round(measure(own), 2) for own in codes.values()] for _ in range(FLAGS.rounds)]
        if turns:
            recording.record("waits", key, dict(zip(codes, zip(*turns, strict=True), strict=True)))

    for part in FLAGS.parts:
        products = FLAGS.products if part == "large" else SMALL
        for code in codes.values():
            code.training() if part == "training" else code.published(products)
        if part == "training":
            in_turns("training", Code.training)
        else:
            in_turns(f"publishing {products}", lambda code, n=products: code.publishing(n))
        if part == "large":
            in_turns(f"opening {products}", lambda code, n=products: code.opening(n))


if __name__ == "__main__":
    app.run(main)
