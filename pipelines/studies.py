"""What the case studies share: paired runs, and recording figures with their intervals."""

import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np

import ca_keras as ca

sys.path.append(str(Path(__file__).parents[1]))  # A script has only its own folder on the path.
from benchmarks import recording
from benchmarks.contexts import paper_figures

ARMS = ("baseline", "context_agnostic")


def record(key: str, **entry: Any) -> None:
    """Prints a result, and records it as the benchmarks do."""
    recording.record("studies", key, entry)


def mean_of(values: Any) -> list[float | None]:
    """The mean, and half its 95% interval."""
    half = ca.interval(values)
    return [round(float(np.mean(values)), 4), half and round(half, 4)]


def accuracy(run: ca.Run, **options: Any) -> list[float | None]:
    """A run's test accuracy, and half its 95% interval."""
    score = ca.evaluate(run, baselines=False, **options)
    return [round(score.mean, 4), score.ci95 and round(score.ci95, 4)]


def photo_study(name: str, flags: Any) -> None:
    """Trains with and without context labels on a source's published splits."""
    examples = ca.load_dataset(name, flags.data, context=getattr(flags, "context", None) or ())
    if flags.per_class:
        rng, labels = np.random.default_rng(0), examples.labels
        drawn = (rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels))
        examples = examples.take(np.concatenate([rows[: flags.per_class] for rows in drawn]))
    settings = {key: flags[key].value for key in ("preset", "learner", "shots", "iterations")}
    for split in flags.splits:
        label = [
            flags.preset,
            flags.learner,
            split,
            f"{flags.shots}shot",
            flags.backbone or "conv4",
        ]
        out = Path(flags.out, "-".join(Path(part).name for part in label))
        ca.compare(examples, out, seeds=1, split=split, backbone=flags.backbone, **settings)
        runs = {arm: ca.Run(out / "seed-0" / arm) for arm in ARMS}
        if flags.backbone:
            untrained = {"iterations": 1, "outer_rate": 0.0, "inner_rate": 0.0, "learner": "maml"}
            own = {**settings, **untrained, "split": split, "backbone": flags.backbone}
            (width,) = runs[ARMS[0]].learner.example_shape
            identity = keras.layers.Dense(width, kernel_initializer="identity")
            body = keras.Sequential([keras.Input((width,)), identity])
            runs["nearest_mean"] = ca.train(
                examples, f"{out}-means", baselines=False, body=body, **own
            )
        for arm, run in runs.items():
            record(
                f"{name}/{out.name}/{arm}",
                accuracy={f"{n}-shot": accuracy(run, shots=n) for n in sorted({flags.shots, 5})},
                iterations=run.settings.iterations,
                seconds=round(run.summary()["seconds"]),
                paper=paper_figures.TABLE_3[name].get((flags.learner, split, flags.shots)),
            )


def define_photo_flags(flags: Any, name: str) -> None:
    """Defines the flags of `photo_study`."""
    flags.DEFINE_string("data", None, "The data set's folder.", required=True)
    flags.DEFINE_string("out", f"runs/{name}", "The folder for the runs. The same command resumes.")
    flags.DEFINE_enum("preset", "default", ["default", "paper"], "The settings.")
    flags.DEFINE_enum("learner", "maml", ["maml", "maml++", "reptile"], "The learner.")
    flags.DEFINE_list("splits", ["class", "context"], "The original split, and that by context.")
    flags.DEFINE_integer("shots", 1, "Support examples per class in training.")
    flags.DEFINE_integer("iterations", None, "Overrides the preset's.")
    flags.DEFINE_integer("per_class", None, "Uses only this many photos of each class.")
    flags.DEFINE_string("backbone", None, "Learns over a frozen network, such as dinov2-small.")
