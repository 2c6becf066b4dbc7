"""The paper's Table 3, on the context splits of Mini-ImageNet and CUB, with our default for photos.

λ is tried on the first seed, from small to large. Of the values at which the probe shows that the
adversary acts, the other seeds take the one that validates best. Recorded runs are not repeated.
"""

import itertools
from pathlib import Path
from typing import Any

from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from benchmarks.contexts import gains
from ca_keras.evaluation import probe

_LENGTH: dict[str, Any] = {"iterations": 2000, "validate_every": 500, "validation_episodes": 400}

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The folder that holds mini_imagenet and cub.", required=True)
flags.DEFINE_string("out", "runs/context_splits", "The folder for the runs.")
flags.DEFINE_list("sets", ["mini_imagenet", "cub"], "The data sets.")
flags.DEFINE_list("learners", ["maml", "maml++"], "The learners.")
flags.DEFINE_list("seeds", ["0", "1", "2"], "They pick the initial weights and the episodes.")
flags.DEFINE_list("weights", ["10", "30", "100"], "The values of λ to try.")


def recorded(name: str, learner: str, weight: str, seed: str) -> dict[str, Any]:
    """An entry, measured first if it is missing. Only the adversary gets the context labels."""
    if (key := f"{name}/{learner}/{weight}/{seed}") not in recording.read("context_splits"):
        settings: dict[str, Any] = {"split": "context", "learner": learner, "seed": int(seed)}
        settings |= {"context_weight": float(weight), "within_context": 0.0, "baselines": False}
        settings |= {"context_steps": 2} if float(weight) else {}
        photos = ca.load_dataset(name, Path(FLAGS.data, name))
        run = ca.train(photos, Path(FLAGS.out) / key, **_LENGTH | settings)
        (read,) = probe.probe(run)
        found = {f"{n}-shot": ca.evaluate(run, shots=n, baselines=False).mean for n in (1, 5)}
        entry = {"accuracy": found, "probe": read["score"], "chance": read["chance"]}
        entry |= {own: run.summary()[own] for own in ("validation", "best_step", "seconds")}
        recording.record("context_splits", key, entry)
    return recording.read("context_splits")[key]


def main(_: list[str]) -> None:
    for seed, name, learner in itertools.product(FLAGS.seeds, FLAGS.sets, FLAGS.learners):
        recorded(name, learner, "0", seed)
        tried = {weight: recorded(name, learner, weight, "0") for weight in ("0", *FLAGS.weights)}
        recorded(name, learner, gains.chosen_weight(tried), seed)


if __name__ == "__main__":
    app.run(main)
