"""The paper's Table 1 with our default: all four tasks, on 5 to 50 alphabets.

Every combination of the lists in the flags is run, except those that are recorded already.
"""

import itertools
from pathlib import Path
from typing import Any

from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from benchmarks.contexts import sharing
from ca_keras.context import probing
from ca_keras.meta import initialisation
from pipelines import alphabets

TASKS = [(ways, shots) for ways in (20, 5) for shots in (1, 5)]
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "warp": {"augment": ("turns", "shift", "warp")},
    "within": {"within_context": 1.0},
    "longer": {"iterations": 10_000},
    "larger": {"image_size": 40},
    "wider": {"filters": 96},
    **{f"adversary_{weight}": {"context_weight": weight} for weight in (10, 100)},
}

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The Omniglot folder.", required=True)
flags.DEFINE_string("out", "runs/alphabet_grid", "The folder for the runs.")
flags.DEFINE_list("alphabets", ["5", "10", "15", "20", "50"], "One of them is the test.")
flags.DEFINE_list("variants", ["default"], f"Of: {', '.join(VARIANTS)}.")
flags.DEFINE_list("seeds", ["0", "1", "2"], "The splits.")
flags.DEFINE_bool("tuning", False, "Uses the reserved alphabets.")


def measure(data: ca.Examples, folder: Path, **settings: Any) -> dict[str, Any]:
    """Trains one run, scores each task, and reads the training alphabet from the features."""
    with sharing.compiled_tasks("maml"):
        run = ca.train(data, folder, baselines=False, **settings)
    scores = {
        f"{ways}-way {shots}-shot": ca.evaluate(run, ways=ways, shots=shots, baselines=False).mean
        for ways, shots in TASKS
    }
    sample = run.training_sample
    features = initialisation.features(run.learner, sample.inputs())
    probe = probing.read_context(features, sample.contexts[0], sample.labels)
    return {
        "accuracy": scores,
        "probe": probe["score"],
        "chance": probe["chance"],
        **{name: run.summary()[name] for name in ("validation", "best_step", "seconds")},
        "within_context": run.plan and run.plan.within_context,
    }


def main(_: list[str]) -> None:
    omniglot = ca.load_dataset("omniglot", FLAGS.data)
    lists = map(int, FLAGS.seeds), map(int, FLAGS.alphabets), FLAGS.variants
    for seed, count, variant in itertools.product(*lists):
        key = f"{'reserved' if FLAGS.tuning else 'final'}/{count}/{variant}/{seed}"
        if key not in recording.read("alphabet_grid"):
            parts = alphabets.parts(omniglot, count - 1, 1, seed, ways=20, tuning=FLAGS.tuning)
            settings = VARIANTS[variant] | {"seed": seed}
            side = settings.get("image_size", 28)
            data = omniglot.decoded((side, side, 1)).with_parts(parts)
            found = measure(data, Path(FLAGS.out) / key, **settings)
            recording.record("alphabet_grid", key, found)


if __name__ == "__main__":
    app.run(main)
