"""Do context labels pay? Trains variants on shared splits, and prints the paired differences.

Every combination of the lists in the flags is run, except those that are recorded already. The
default only chooses between two other variants, so it is recorded as the one that it chose.
"""

import collections
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

import ca_keras as ca
from benchmarks import context_data, context_leads, recording
from ca_keras.meta.scoring import interval, spell
from ca_keras.training import building

# What a user with this little handwriting would train. Every variant gets the same.
SHARED = {"augment": ("turns", "shift"), "filters": 32, "validation_episodes": 100}
_WITHIN = {"within_context": 1.0, "swap_context": 0.0}
_SWAP = {"within_context": 0.0, "swap_context": 1.0}
VARIANTS: dict[str, dict[str, Any]] = {
    "baseline": {"nocontext": True},
    "default": {},
    "shuffled": {},
    "within_all": _WITHIN,
    "within_half": {**_WITHIN, "within_context": 0.5},
    "swap": _SWAP,
    "colour": {"nocontext": True, "augment": ("turns", "shift", "colour")},
    "within_and_swap": {"within_context": 1.0, "swap_context": 1.0},
    "shuffled_forced": {"within_context": 1.0, "swap_context": 1.0},
    "adversary": {"within_context": 0.0, "context_weight": 0.1},
    "within_and_adversary": {**_WITHIN, "context_weight": 0.1},
    **{lead: {**_WITHIN, "context_weight": w} for lead, w in context_leads.WEIGHTS.items()},
    "paper_baseline": {"preset": "paper", "nocontext": True},
    **{f"paper_{w}": {"preset": "paper", "context_weight": w} for w in (0.1, 0.5, 1, 2, 10)},
}

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The Omniglot folder. Without it, only the table is printed.")
flags.DEFINE_string("out", "runs/context", "The folder for the runs.")
flags.DEFINE_list("settings", ["5"], "Numbers of alphabets, or: tint, texture, stroke.")
flags.DEFINE_list("learners", ["maml", "maml++", "reptile"], "The learners.")
flags.DEFINE_list("variants", ["default"], f"Each runs with its baseline: {', '.join(VARIANTS)}.")
flags.DEFINE_list("seeds", ["0"], "The splits.")
flags.DEFINE_integer("iterations", 1000, "For each run.")
flags.DEFINE_bool("tuning", False, "Uses the reserved alphabets.")


def measure(omniglot: ca.Examples, key: str) -> dict[str, Any]:
    """Trains and scores one run."""
    _, setting, learner, _, variant, seed = key.split("/")
    data = context_data.draw(omniglot, setting, int(seed), FLAGS.tuning, "shuffled" in variant)
    if variant in ("default", "shuffled"):
        if not building.training_episodes(ca.Settings(), ca.split(data).train).within_context:
            return {"same_as": "baseline"}
        if variant == "default":
            return {"same_as": "within_and_swap"}
    settings = {"learner": learner, "iterations": FLAGS.iterations, "seed": int(seed)}
    if variant.startswith("paper"):  # Narrower than the paper's, and fewer tasks at a time.
        settings |= {"network": "conv4", "filters": 32, "meta_batch": 2, "validation_episodes": 100}
    else:
        settings |= SHARED
    with context_leads.trying(variant, FLAGS.iterations):
        run = ca.train(data, Path(FLAGS.out) / key, **settings | VARIANTS[variant])
    found = {"accuracy": ca.evaluate(run).mean, "seconds": round(run.summary()["seconds"], 1)}
    if variant.startswith("paper"):
        found["last"] = ca.evaluate(ca.Run(run.path, "last")).mean
    return found


def share_compiled_tasks() -> None:
    """Task functions are pure, so runs that differ only in data and weights can share them."""
    trace, traced = ca.Learner._trace, {}

    def shared(learner: ca.Learner, *arguments: Any) -> Any:
        key = type(learner), learner.inner_rate, learner.inner_steps, *arguments
        if key not in traced:
            traced[key] = trace(learner, *arguments)
        return traced[key]

    ca.Learner._trace = shared


def pair_of(key: str, entry: dict[str, Any]) -> list[str]:
    """The keys of the two runs whose difference is an entry's gain. Empty if they are one run."""
    *group, variant, seed = key.split("/")
    own = entry.get("same_as", variant)
    baseline = "paper_baseline" if variant.startswith("paper") else "baseline"
    return [] if own == baseline else ["/".join([*group, name, seed]) for name in (own, baseline)]


def print_table() -> None:
    """Each variant against its baseline. "Differ" counts the splits where it is another run."""
    results, groups = recording.read("context"), collections.defaultdict(list)
    for key, entry in sorted(results.items()):
        if "baseline" not in key and results.keys() >= set(pair := pair_of(key, entry)):
            groups[key.rpartition("/")[0]].append([results[name] for name in pair])
    print("| Variant | Splits | Differ | Their baseline | Gain | Time |")
    for group, pairs in groups.items():
        gains = [pair[0]["accuracy"] - pair[1]["accuracy"] if pair else 0 for pair in pairs]
        gain, level, cost = spell("accuracy", float(np.mean(gains)), interval(gains)), "", ""
        if differ := list(filter(None, pairs)):
            level = f"{np.mean([plain['accuracy'] for _, plain in differ]):.1%}"
            cost = f"{np.median([own['seconds'] / plain['seconds'] for own, plain in differ]):.2f}×"
        print("", group, len(pairs), len(differ), level, gain, cost, "", sep=" | ")


def main(_: list[str]) -> None:
    if FLAGS.data:
        share_compiled_tasks()
        omniglot = ca.load_dataset("omniglot", FLAGS.data).decoded((28, 28, 1))

        def recorded(key: str) -> dict[str, Any]:
            if key not in recording.read("context"):
                recording.record("context", key, measure(omniglot, key))
            return recording.read("context")[key]

        lists = FLAGS.seeds, FLAGS.settings, FLAGS.learners, FLAGS.variants
        for seed, setting, learner, variant in itertools.product(*lists):
            part = "reserved" if FLAGS.tuning else "final"
            key = f"{part}/{setting}/{learner}/{FLAGS.iterations}/{variant}/{seed}"
            for other in pair_of(key, recorded(key)):
                recorded(other)
    print_table()


if __name__ == "__main__":
    app.run(main)
