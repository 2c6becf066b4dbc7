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

# The paper's Table 1, without and with its adversary, for 5, 10, 15, 20 and 50 alphabets.
PAPER_ALPHABETS = (5, 10, 15, 20, 50)
PAPER = {
    ("maml", 5, 1): "86.1/94.5 87.0/91.3 96.1/94.7 94.4/96.0 90.5/96.2",
    ("maml", 5, 5): "96.6/97.8 95.8/98.5 97.2/97.6 97.9/98.6 98.9/99.1",
    ("maml", 20, 1): "61.4/69.8 78.2/82.8 81.5/82.1 83.7/89.8 87.5/93.8",
    ("maml", 20, 5): "81.7/86.0 83.8/91.8 84.0/92.9 91.2/93.1 89.0/86.9",
    ("maml++", 5, 1): "97.4/98.1 96.2/97.1 94.9/90.1 93.4/95.8 93.7/97.1",
    ("maml++", 5, 5): "99.4/99.3 99.3/98.6 98.7/98.5 97.0/99.4 96.8/96.9",
    ("maml++", 20, 1): "58.7/72.3 57.2/67.6 64.7/82.4 85.6/84.8 89.6/90.9",
    ("maml++", 20, 5): "81.0/84.8 84.1/90.8 92.4/96.0 93.5/94.5 95.8/96.3",
    ("reptile", 5, 1): "52.2/62.2 68.8/76.9 79.4/83.4 75.5/83.2 77.5/85.5",
    ("reptile", 5, 5): "85.2/88.3 85.6/94.4 93.2/92.4 88.5/91.6 89.4/92.9",
    ("reptile", 20, 1): "11.9/20.7 18.1/21.8 37.6/39.5 51.6/55.5 64.9/66.5",
    ("reptile", 20, 5): "58.4/61.1 68.1/73.7 76.7/78.3 76.0/75.8 78.0/81.6",
}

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
            run = ca.train(omniglot, out, split=FLAGS.split, **settings)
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
            listed = PAPER.get((learner, ways, shots), "").split()
            paper = dict(zip(PAPER_ALPHABETS, listed, strict=False)).get(count)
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
