"""What the case studies share: paired runs, and figures with their intervals."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

import ca_keras as ca

ARMS = ("baseline", "context_agnostic")


def mean_of(values: Any, form: str = ".1%") -> str:
    """The mean, and half its 95% interval."""
    half = ca.interval(values)
    return f"{np.mean(values):{form}}" + ("" if half is None else f" ± {half:{form}}")


def paired(plain: Sequence[float], aware: Sequence[float]) -> str:
    """Accuracies without and with context labels, and their difference over splits."""
    gain = mean_of(np.subtract(aware, plain))
    return f"{np.mean(plain):.1%} without context labels, {np.mean(aware):.1%} with, gain {gain}"


def photo_study(name: str, flags: Any, paper: Mapping[tuple[str, str, int], str]) -> None:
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
        print(f"Split by {split}. The paper: {paper.get((flags.learner, split, flags.shots))}")
        for arm in ARMS:
            run = ca.Run(out / "seed-0" / arm)
            print(f"  {arm}, trained for {run.summary()['seconds']:.0f} s")
            for shots in sorted({flags.shots, 5}):
                print(f"    {ca.evaluate(run, shots=shots, baselines=False)}")
        if flags.backbone:
            untrained = {"iterations": 1, "outer_rate": 0.0, "inner_rate": 0.0, "learner": "maml"}
            own = {**settings, **untrained, "split": split, "backbone": flags.backbone}
            (width,) = run.learner.example_shape
            identity = keras.layers.Dense(width, kernel_initializer="identity")
            body = keras.Sequential([keras.Input((width,)), identity])
            run = ca.train(examples, f"{out}-means", body=body, **own)
            print("  nearest class mean of the same features")
            for shots in sorted({flags.shots, 5}):
                print(f"    {ca.evaluate(run, shots=shots, baselines=False)}")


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
