"""Omniglot: the usual split by character or, with --alphabets, the grid of Perrett et al.

Every combination of the lists in the flags is run. The same command again resumes.
"""

import itertools
from pathlib import Path
from typing import Any

import alphabets
import numpy as np
import studies
from absl import app, flags

import ca_keras as ca
from benchmarks.contexts import paper_figures

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The Omniglot folder. By default TFDS downloads it.")
flags.DEFINE_string("out", "runs/omniglot", "The folder for the runs.")
flags.DEFINE_enum("preset", "default", ["default", "paper"], "The settings.")
flags.DEFINE_enum("split", "class", ["class", "context"], "Holds out characters, or alphabets.")
flags.DEFINE_integer("iterations", None, "Overrides the preset's.")
flags.DEFINE_list("learners", ["maml", "maml++", "reptile"], "The learners.")
flags.DEFINE_list("ways", ["5"], "The paper has 5 and 20.")
flags.DEFINE_list("shots", ["1"], "The paper has 1 and 5.")
flags.DEFINE_list("alphabets", [], "The paper has 5, 10, 15, 20 and 50.")
flags.DEFINE_list("context_weights", [""], "Values of λ. By default the preset's.")
flags.DEFINE_integer("splits", 10, "Splits for each number of alphabets.")


def main(_: list[str]) -> None:
    omniglot = ca.load_dataset("omniglot", FLAGS.data).decoded((28, 28, 1))
    tasks = itertools.product(FLAGS.learners, map(int, FLAGS.ways), map(int, FLAGS.shots))
    for learner, ways, shots in tasks:
        name = f"{FLAGS.preset}-{learner}-{ways}way-{shots}shot"
        settings: dict[str, Any] = {"learner": learner, "ways": ways, "shots": shots}
        settings |= {"preset": FLAGS.preset, "iterations": FLAGS.iterations}
        if not FLAGS.alphabets:
            out = Path(FLAGS.out, f"{name}-by-{FLAGS.split}")
            run = ca.train(omniglot, out, baselines=False, split=FLAGS.split, **settings)
            scores = {f"{ways}-way": studies.accuracy(run)}
            if FLAGS.split == "context":
                within = studies.accuracy(run, ways=20, within_context=True)
                scores["20-way, within one alphabet"] = within
            cost = {"iterations": run.settings.iterations, "seconds": run.summary()["seconds"]}
            studies.record(f"omniglot/{out.name}", accuracy=scores, **cost)
        for count, weight in itertools.product(map(int, FLAGS.alphabets), FLAGS.context_weights):
            found = []
            for seed in range(FLAGS.splits):
                split = omniglot.with_parts(alphabets.parts(omniglot, count - 1, 1, seed, ways))
                out = Path(FLAGS.out, f"{name}-{count}alphabets-weight{weight}", str(seed))
                settings |= {"seed": seed, "context_weight": float(weight) if weight else None}
                found += ca.compare(split, out, seeds=1, **settings)["splits"]
            plain, aware = ([pair[arm]["score"] for pair in found] for arm in studies.ARMS)
            listed = paper_figures.TABLE_1.get((learner, ways, shots), "").split()
            paper = dict(zip(paper_figures.ALPHABETS, listed, strict=False)).get(count)
            studies.record(
                f"omniglot/{out.parent.name}",
                without_labels=studies.mean_of(plain),
                with_labels=studies.mean_of(aware),
                gain=studies.mean_of(np.subtract(aware, plain)),
                splits=FLAGS.splits,
                paper=paper,
            )


if __name__ == "__main__":
    app.run(main)
