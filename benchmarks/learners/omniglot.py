"""What the Omniglot presets reach, and in how much of a processor's time."""

import shutil
import time
from pathlib import Path
from typing import Any

from absl import app, flags

import ca_keras as ca
from benchmarks import recording

# Half of the episodes rehearse the second test, in which all characters are of one alphabet.
SPLITS: dict[str, dict[str, Any]] = {"context": {"split": "context", "within_context": 0.5}}
SPLITS |= {"class": {"split": "class"}, "folder": {}}

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The Omniglot folder.", required=True)
flags.DEFINE_string("out", "runs/omniglot_presets", "An empty folder for the runs.")
flags.DEFINE_list("runs", "maml/class,maml/folder,maml/context,maml++/class", "As learner/split.")


def as_a_folder(omniglot: ca.Examples, folder: Path) -> ca.Examples:
    """Copies the split by class to `part/alphabet/character/image`, and reads that."""
    parts = omniglot.published_splits["class"]
    for path, part in zip(map(Path, omniglot.store[omniglot.rows]), parts, strict=True):
        (place := folder.joinpath(part, *path.parts[-3:-1])).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, place)
    return ca.read_examples(folder)


def measure(learner: str, split: str) -> dict[str, Any]:
    """The time is that of all of `train`, from listing the files to the last validation."""
    started, folder = time.process_time(), Path(FLAGS.out, learner, split)
    if folder.exists():
        raise app.UsageError(f"A resumed run cannot be timed. Delete {folder}.")
    omniglot = ca.load_dataset("omniglot", FLAGS.data)
    if split == "folder":
        omniglot = as_a_folder(omniglot, Path(FLAGS.out, "files"))
    run = ca.train(omniglot, folder, learner=learner, baselines=False, **SPLITS[split])
    seconds = time.process_time() - started
    scores = {"5-way": ca.evaluate(run, baselines=False)}
    if split == "context":
        options: dict[str, Any] = {"ways": 20, "within_context": True}
        scores["20-way, within one alphabet"] = ca.evaluate(run, baselines=False, **options)
    return {
        "iterations": run.settings.iterations,
        "processor_seconds": round(seconds),
        "scores": {name: [score.mean, score.ci95] for name, score in scores.items()},
    }


def main(_: list[str]) -> None:
    for key in FLAGS.runs:
        if key not in recording.read("omniglot"):
            recording.record("omniglot", key, measure(*key.split("/")))


if __name__ == "__main__":
    app.run(main)
