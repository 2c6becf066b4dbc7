"""Do context labels pay? Trains variants on shared splits, and prints the paired differences.

Every combination of the lists in the flags is run, except those that are recorded already. The
default only chooses between two other variants, so it is recorded as the one that it chose.
"""

import itertools
from pathlib import Path
from typing import Any

from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from benchmarks.contexts import alphabet_splits, sharing
from benchmarks.contexts.gains import PLANTED, pair_of, print_table
from ca_keras.training import plan

# What a user with this little handwriting would train. Every variant gets the same.
SHARED = {"augment": ("turns", "shift"), "filters": 32, "validation_episodes": 100}
_WITHIN = {"within_context": 1.0, "swap_context": 0.0}
AUGMENTATIONS = {name: ("turns", "shift", name) for name in ("colour", "warp", "thicken", "noise")}
AUGMENTATIONS["mixed"] = ("turns", "shift", "warp", "thicken", "noise")
VARIANTS: dict[str, dict[str, Any]] = {
    "baseline": {"nocontext": True},
    "default": {},
    "shuffled": {},
    "within_all": _WITHIN,
    "within_half": {**_WITHIN, "within_context": 0.5},
    "swap": {"within_context": 0.0, "swap_context": 0.5},
    **{name: {"nocontext": True, "augment": names} for name, names in AUGMENTATIONS.items()},
    **{f"{name}_and_labels": {"augment": names} for name, names in AUGMENTATIONS.items()},
    "erase": {"within_context": 0.0, "erase_context": True},
    "within_and_swap": {**_WITHIN, "swap_context": 0.5},
    "within_and_full_swap": {**_WITHIN, "swap_context": 1.0},
    "adversary": {"within_context": 0.0, "context_weight": 0.1},
    **{f"adversary_{w}": {"within_context": 0.0, "context_weight": w} for w in (1, 10)},
    "within_and_adversary": {**_WITHIN, "context_weight": 0.1},
    "paper_baseline": {"preset": "paper", "nocontext": True},
    **{f"paper_{w}": {"preset": "paper", "context_weight": w} for w in (0.1, 0.5, 1, 2, 10)},
}

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The Omniglot folder. Without it, only the table is printed.")
flags.DEFINE_string("out", "runs/context", "The folder for the runs.")
flags.DEFINE_list("settings", ["5"], f"Numbers of alphabets, or: {', '.join(PLANTED)}.")
flags.DEFINE_list("learners", ["maml", "maml++", "reptile"], "The learners.")
flags.DEFINE_list("variants", ["default"], f"Each runs with its rival: {', '.join(VARIANTS)}.")
flags.DEFINE_list("seeds", ["0"], "The splits.")
flags.DEFINE_integer("iterations", 1000, "For each run.")
flags.DEFINE_bool("tuning", False, "Uses the reserved alphabets.")
flags.DEFINE_enum("against", "baseline", VARIANTS, "The rival, over which gains are printed.")


def recorded(omniglot: ca.Examples, key: str) -> dict[str, Any]:
    """An entry, measured first if it is missing."""
    if key not in recording.read("context"):
        recording.record("context", key, measure(omniglot, key))
    return recording.read("context")[key]


def measure(omniglot: ca.Examples, key: str) -> dict[str, Any]:
    """Trains and scores one run."""
    _, setting, learner, _, variant, seed = key.split("/")
    data = alphabet_splits.draw(omniglot, setting, int(seed), FLAGS.tuning, variant == "shuffled")
    if variant in ("default", "shuffled"):
        chosen = plan.resolve(ca.Settings(), *ca.split(data)[:2])
        shares = {name: getattr(chosen, name) for name in _WITHIN}
        if not any(shares.values()):
            return {"same_as": "baseline"}
        if variant == "default" and shares == VARIANTS["within_and_swap"]:
            return {"same_as": "within_and_swap"}
    settings = {"learner": learner, "iterations": FLAGS.iterations, "seed": int(seed)}
    if variant.startswith("paper"):  # Narrower than the paper's, and fewer tasks at a time.
        settings |= {"network": "conv4", "filters": 32, "meta_batch": 2, "validation_episodes": 100}
    else:
        settings |= SHARED
    with sharing.compiled_tasks(learner):
        run = ca.train(data, Path(FLAGS.out) / key, baselines=False, **settings | VARIANTS[variant])
    found = {name: run.summary()[name] for name in ("validation", "seconds")}
    found["accuracy"] = ca.evaluate(run, baselines=False).mean
    if variant.startswith("paper"):
        found["last"] = ca.evaluate(ca.Run(run.path, "last"), baselines=False).mean
    return found


def main(_: list[str]) -> None:
    if FLAGS.data:
        omniglot = ca.load_dataset("omniglot", FLAGS.data).decoded((28, 28, 1))
        lists = FLAGS.seeds, FLAGS.settings, FLAGS.learners, FLAGS.variants
        for seed, setting, learner, variant in itertools.product(*lists):
            part = "reserved" if FLAGS.tuning else "final"
            key = f"{part}/{setting}/{learner}/{FLAGS.iterations}/{variant}/{seed}"
            for other in pair_of(key, recorded(omniglot, key), FLAGS.against):
                recorded(omniglot, other)
    print_table(recording.read("context"), FLAGS.against)


if __name__ == "__main__":
    app.run(main)
