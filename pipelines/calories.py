"""Calories for a new person, from video or from the `energy` table, in (kcal/min)².

The support is a person's first condition, and the queries are their others.
"""

import collections
from pathlib import Path
from typing import Any

import calorie_baselines as baselines
import numpy as np
import studies
from absl import app, flags

import ca_keras as ca

# Table 4 of Perrett et al., on their videos.
PAPER = {
    "lookup": 2.25,
    "pre-training": 2.13,
    "fine-tuning": 2.10,
    "reptile": 2.01,
    "CA-reptile": 1.40,
}

FLAGS = flags.FLAGS
flags.DEFINE_enum("dataset", "energy", ["energy", "calories"], "The table, or video.")
flags.DEFINE_string("data", None, "The data set's folder.", required=True)
flags.DEFINE_string("out", "runs/calories", "The folder for the runs. The same command resumes.")
flags.DEFINE_enum("preset", "default", ["default", "paper"], "The settings.")
flags.DEFINE_list("learners", ["maml", "reptile"], "Each runs without and with the adversary.")
flags.DEFINE_integer("folds", 6, "Folds of people. 0 leaves out one person at a time.")
flags.DEFINE_integer("only_folds", None, "Stops after this many folds.")
flags.DEFINE_integer("iterations", None, "Overrides the preset's.")
flags.DEFINE_float("context_weight", None, "λ. By default 0.1, or the paper's 1 in its preset.")
flags.DEFINE_string("context", None, "For video, a numeric column to use in place of the person.")


def adapted(run: ca.Run) -> baselines.Method:
    def method(support: ca.Examples, queries: ca.Examples) -> np.ndarray:
        predictor = run.adapt(support.take(np.arange(len(support)) < 60))
        return np.array([row["value"] for row in ca.predict(predictor, queries)])

    return method


def methods(
    people: ca.Examples, train: ca.Examples, validation: ca.Examples, out: Path
) -> dict[str, baselines.Method]:
    """Every method, trained on one fold."""
    found = {"lookup": baselines.lookup(train)}
    if people.columns:
        found["ridge"] = baselines.best(baselines.ridges(train), validation)
    weight = FLAGS.context_weight or (1.0 if FLAGS.preset == "paper" else 0.1)
    arms: dict[str, dict[str, Any]] = {"": {"nocontext": True}, "CA-": {"context_weight": weight}}
    for learner in FLAGS.learners:
        for prefix, arm in arms.items():
            settings = {"learner": learner, "preset": FLAGS.preset, "iterations": FLAGS.iterations}
            run = ca.train(people, out / f"{prefix}{learner}", baselines=False, **settings, **arm)
            found[prefix + learner] = adapted(run)
    return found | baselines.networks(run, train, validation)


def main(_: list[str]) -> None:
    size = 224 if FLAGS.preset == "paper" else 32
    people = ca.load_dataset(
        FLAGS.dataset, FLAGS.data, context=FLAGS.context or (), frame_size=size
    )
    count = len(people.class_names)
    folds, errors = FLAGS.folds or count, collections.defaultdict[str, list[float]](list)
    for index, tested in enumerate(np.array_split(range(count), folds)[: FLAGS.only_folds]):
        checked = (tested[-1] + 1 + np.arange(max(count // 6, 1))) % count
        groups = [np.isin(people.labels, group) for group in (tested, checked)]
        fold = people.with_parts(np.select(groups, ["test", "val"], "train"))
        out = Path(FLAGS.out, f"{FLAGS.dataset}-{FLAGS.preset}-{index}of{folds}")
        train, validation, test = ca.split(fold, ways=1)
        for name, method in methods(fold, train, validation, out).items():
            errors[name] += baselines.errors(method, test)
    source = FLAGS.dataset
    if people.class_names[0].startswith("synthetic"):
        source = "synthetic"
        print("SYNTHETIC silhouettes: these figures say nothing about real video.")
    for name, values in errors.items():
        studies.record(
            f"{source}/{FLAGS.preset}/{name}",
            error=studies.mean_of(values),
            from_pre_training=studies.mean_of(np.subtract(values, errors["pre-training"])),
            people=len(values),
            paper_on_its_videos=PAPER.get(name),
        )


if __name__ == "__main__":
    app.run(main)
