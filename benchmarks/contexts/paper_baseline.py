"""Why is plain MAML low on five alphabets? Changes one suspect at a time, on reserved alphabets."""

import itertools
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from benchmarks.contexts import alphabet_splits, sharing
from ca_keras.engine.pure_body import Mode, Weights
from ca_keras.meta import scoring
from ca_keras.training import trainer
from ca_keras.training.loop import Loop

START = {"preset": "paper", "nocontext": True, "filters": 32, "meta_batch": 2, "iterations": 1000}
START |= {"inner_rate": 0.4, "validate_every": 10_000, "validation_episodes": 4}
SUSPECTS: dict[str, dict[str, Any]] = {
    "start": {},
    "inner_rate": {"inner_rate": 2.0},
    "lower_rate": {"inner_rate": 0.1},
    "width": {"filters": 64},
    "tasks": {"meta_batch": 8},
    "own_statistics": {},
    "turns": {"augment": ("turns",)},
    "shift": {"augment": ("turns", "shift")},
    "one_task": {"validate_every": 50},
    "prototype_head": {"head": "prototype", "inner_rate": 0.01},
}
_EPISODES, _OTHER_DRAWINGS = 200, 19

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The Omniglot folder.", required=True)
flags.DEFINE_string("out", "runs/paper_baseline", "The folder for the runs.")
flags.DEFINE_list("suspects", list(SUSPECTS), "Join several that change together with +.")
flags.DEFINE_list("seeds", ["0", "1", "2"], "The splits.")


class Transductive(ca.MAML):
    """Normalises a task's queries with their own statistics, as MAML's published code does."""

    def training_loss(
        self, weights: Weights, inputs: tf.Tensor, targets: tf.Tensor, mode: Mode, *_: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The loss without the support set's statistics."""
        return super().training_loss(weights, inputs, targets, mode)


def measure(data: ca.Examples, suspects: list[str], seed: int, folder: Path) -> dict[str, float]:
    """The last checkpoint's accuracy within an unseen alphabet, and on the training tasks."""
    settings = START | {"seed": seed}
    for suspect in suspects:
        settings |= SUSPECTS[suspect]
    is_transductive = "own_statistics" in suspects
    tasks, curves = ca.Episodes(ca.split(data).test, queries=_OTHER_DRAWINGS, seed=seed), []

    class TestedLoop(Loop):
        def validate(self, logs: dict[str, float]) -> None:
            curves.append(scoring.score(self.learner, tasks, _EPISODES, is_transductive).by_episode)
            super().validate(logs)

    with (
        sharing.compiled_tasks("maml", Transductive if is_transductive else None),
        mock.patch.object(trainer, "Loop", TestedLoop if "one_task" in suspects else Loop),
    ):
        run = ca.train(data, folder, **settings)
    options = {"episodes": _EPISODES, "queries": 1, "transductive": is_transductive}
    options["baselines"] = False
    if "one_task" in suspects:  # Each task is scored at the checkpoint that suits it best.
        accuracy = float(np.max(curves, axis=0).mean())
    else:
        accuracy = ca.evaluate(run, within_context=True, **options).mean
    return {
        "accuracy": accuracy,
        "training": ca.evaluate(run, ca.split(data).train, **options).mean,
    }


def main(_: list[str]) -> None:
    omniglot = ca.load_dataset("omniglot", FLAGS.data).decoded((28, 28, 1))
    for name, seed in itertools.product(FLAGS.suspects, map(int, FLAGS.seeds)):
        if (key := f"{name}/{seed}") not in recording.read("paper_baseline"):
            data = alphabet_splits.draw(omniglot, "5", seed, tuning=True, shuffled=False)
            found = measure(data, name.split("+"), seed, Path(FLAGS.out) / key)
            recording.record("paper_baseline", key, found)


if __name__ == "__main__":
    app.run(main)
