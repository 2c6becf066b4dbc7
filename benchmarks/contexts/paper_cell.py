"""The paper's own cell: five alphabets at 5-way 1-shot, with and without its adversary.

Four alphabets train and the fifth is the test. The same command again resumes.
"""

import itertools
from pathlib import Path
from typing import Any
from unittest import mock

from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from benchmarks.contexts import alphabet_splits
from ca_keras.context import probing
from ca_keras.meta import initialisation
from ca_keras.training.loop import Loop

SHARED = {"preset": "paper", "validation_episodes": 80}
LEARNERS: dict[str, dict[str, Any]] = {
    # Algorithm 1 samples one task an iteration. A step of 0.2 gives it the weight that it has in
    # the mean of five which Reptile's own code takes. At 1, training collapses.
    "reptile": {"meta_batch": 1, "outer_rate": 0.2},
}
# The adversary's batch is as large as one of Reptile's.
ARMS: dict[str, dict[str, Any]] = {
    "baseline": {"nocontext": True},
    "adversary": {"context_batch": 10},
}
_VALIDATIONS, _TEST_EPISODES = 8, 300

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The Omniglot folder.", required=True)
flags.DEFINE_string("out", "runs/paper_cell", "The folder for the runs.")
flags.DEFINE_enum("learner", "reptile", LEARNERS, "The learner.")
flags.DEFINE_list("seeds", ["0", "1", "2"], "The splits.")
flags.DEFINE_integer("iterations", 40_000, "For each run.")


def measure(data: ca.Examples, key: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Trains one run, probing it on the way, and scores its best and its last checkpoint."""
    sample = probing.sample_of(ca.split(data).train)

    class ProbedLoop(Loop):
        def validate(self, logs: dict[str, float]) -> None:
            features = initialisation.features(self.learner, sample.inputs())
            found = probing.read_context(features, sample.contexts[0], sample.labels)
            super().validate(logs | {"probe": found["score"], "chance": found["chance"]})

    with mock.patch("ca_keras.training.trainer.Loop", ProbedLoop):
        run = ca.train(data, Path(FLAGS.out) / key, **settings)
    scored: dict[str, Any] = {"episodes": _TEST_EPISODES, "baselines": False}
    best = ca.evaluate(run, **scored).mean
    is_last = max(run.history[::-1], key=lambda entry: entry["validation"]) == run.history[-1]
    last = best if is_last else ca.evaluate(ca.Run(run.path, "last"), **scored).mean
    return {"best": best, "last": last, "seconds": run.summary()["seconds"], "curve": run.history}


def main(_: list[str]) -> None:
    omniglot = ca.load_dataset("omniglot", FLAGS.data).decoded((28, 28, 1))
    for seed, arm in itertools.product(map(int, FLAGS.seeds), ARMS):
        key = f"{FLAGS.learner}/{FLAGS.iterations}/{arm}/{seed}"
        if key not in recording.read("paper_cell"):
            settings = SHARED | ARMS[arm] | {"learner": FLAGS.learner, "seed": seed}
            settings |= LEARNERS[FLAGS.learner] | {"iterations": FLAGS.iterations}
            settings["validate_every"] = FLAGS.iterations // _VALIDATIONS
            data = alphabet_splits.draw(omniglot, "5", seed, tuning=False, shuffled=False)
            recording.record("paper_cell", key, measure(data, key, settings))


if __name__ == "__main__":
    app.run(main)
