"""Calories for a new person from a thigh gyroscope, in six folds of the 36 people.

The support is a person's first activity, and the queries are all their others. The same command
again resumes.
"""

import dataclasses
import itertools
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from pipelines import calorie_baselines as plain

SHARED: dict[str, Any] = {"shots": 5, "queries": 15, "iterations": 500, "execution": "graph"}
SHARED |= {"validation_episodes": 48}
# Each arm's form of the data, and its settings.
ARMS: dict[str, tuple[str, dict[str, Any]]] = {
    "prototypes": ("sequences", {}),
    "activity": ("two_targets", {}),
    "adversary": ("sequences", {"context_weight": 0.1, "context_steps": 1}),
    "maml": ("sequences", {"learner": "maml"}),
    "reptile": ("sequences", {"learner": "reptile"}),
    "table": ("table", {"learner": "maml"}),
}
_WITH_BASELINES, _FOLDS, _STEPS = ("table", "prototypes"), 6, 30

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The folder with strides.csv.", required=True)
flags.DEFINE_string("out", "runs/energy", "The folder for the runs.")
flags.DEFINE_list("arms", list(ARMS), "The settings to run.")
flags.DEFINE_list("folds", [str(fold) for fold in range(_FOLDS)], "Tuning takes 0, 2 and 4.")


def forms(table: ca.Examples) -> dict[str, ca.Examples]:
    """The table, its strides as `[time, channels]`, and those with the activity as a target too."""
    assert table.targets is not None and table.conditions is not None
    table = dataclasses.replace(table, order=np.arange(len(table), dtype=float))
    rows, is_gyro = table.inputs(), np.char.startswith(table.columns, "gyro_")
    turns = rows[:, is_gyro].reshape(len(rows), -1, _STEPS).swapaxes(1, 2)
    # Weight, height and the stride's duration are channels that stay constant.
    strides = np.dstack([turns, rows[:, None, ~is_gyro].repeat(_STEPS, 1)])
    sequences = dataclasses.replace(table.with_inputs(strides), columns=())
    # Training standardises each column, so the copies make both targets count the same. Validation
    # does not, so it hardly sees the activity.
    activity = 0.001 * np.eye(table.conditions.max() + 1, dtype=np.float32)[table.conditions]
    both = np.hstack([table.targets.repeat(activity.shape[1], 1), activity])
    two_targets = dataclasses.replace(sequences, targets=both, target_names=())
    return {"table": table, "sequences": sequences, "two_targets": two_targets}


def errors(adapt: Any, test: ca.Examples) -> list[float]:
    """Each person's error in the first target, given what makes a predictor from a support set."""

    def method(support: ca.Examples, queries: ca.Examples) -> np.ndarray:
        return np.asarray(adapt(support)(queries.inputs()))

    return plain.errors(method, test)


def measure(arm: str, data: ca.Examples, folder: Path) -> dict[str, Any]:
    """Trains one run, and scores it and its baselines on each test person."""
    started = time.process_time()
    run = ca.train(data, folder, baselines=arm in _WITH_BASELINES, **SHARED | ARMS[arm][1])
    found: dict[str, Any] = {"cpu_seconds": time.process_time() - started}
    trained = ca.Run(folder, "trained")
    train, validation, test = ca.split(data, ways=1)
    found |= {"people": test.class_names, "learner": errors(trained.adapt, test)}
    if arm in _WITH_BASELINES:
        found |= {"winner": run.summary()["winner"], "chosen": errors(run.adapt, test)}
        ordinary = run.baseline("fine_tuned")
        found |= {"rate": ordinary.rate, "fine_tuned": errors(ordinary.adapt, test)}
        ordinary.rate = 0.0
        found["pre_trained"] = errors(ordinary.adapt, test)
    if arm == "table":
        found["lookup"] = plain.errors(plain.lookup(train), test)
        found["ridge"] = plain.errors(plain.best(plain.ridges(train), validation), test)
    return found


def main(_: list[str]) -> None:
    data = forms(ca.load_dataset("energy", FLAGS.data))
    for arm, fold in itertools.product(FLAGS.arms, map(int, FLAGS.folds)):
        if (key := f"{arm}/{fold}") not in recording.read("energy"):
            # People are dealt in turn, since the first 13 did other activities than the rest.
            people = data[ARMS[arm][0]]
            groups = [people.labels % _FOLDS == (fold + ahead) % _FOLDS for ahead in (0, 1)]
            people = people.with_parts(np.select(groups, ["test", "val"], "train"))
            recording.record("energy", key, measure(arm, people, Path(FLAGS.out, key)))
            keras.backend.clear_session()


if __name__ == "__main__":
    app.run(main)
