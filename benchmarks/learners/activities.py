"""A new wearer: each of eight people is left out in turn, with all 19 activities.

The next person validates, and six train. The support is the first segment of a recording, and the
queries are all those after segment 24. The same command again resumes.
"""

import itertools
from pathlib import Path
from typing import Any

import keras
import numpy as np
from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from ca_keras.meta.personalising import Personaliser

CHANNELS = {"all": slice(None), "arm": slice(6, 12)}
ARMS: dict[str, dict[str, Any]] = {"default": {}, "nocontext": {"nocontext": True}}
_LAST_UNUSED_SEGMENT, _SOME_CLASSES, _DRAWS = 24, 7, 10

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The folder with segments.npz.", required=True)
flags.DEFINE_string("out", "runs/activities", "The folder for the runs.")
flags.DEFINE_list("arms", list(ARMS), "The settings to run.")
flags.DEFINE_list("channels", list(CHANNELS), "The sets of channels to run.")
flags.DEFINE_integer("people", None, "Stops after this many. Tuning takes the first four.")


def right(predictor: ca.Predictor, queries: ca.Examples) -> np.ndarray:
    """Whether each query gets its class, of all the classes."""
    assert predictor.class_names == queries.class_names
    return np.argmax(predictor(queries.inputs()), 1) == queries.labels


def personalised(
    personaliser: Personaliser, first: ca.Examples, later: ca.Examples
) -> dict[str, float]:
    """Accuracy with an example of no class, of some and of all, and on the classes without one."""
    rng, none, draws = np.random.default_rng(0), right(personaliser.adapt(None), later), []
    for _ in range(_DRAWS):
        given = rng.choice(len(first.class_names), _SOME_CLASSES, replace=False)
        some = right(personaliser.adapt(first.take(np.isin(first.labels, given))), later)
        others = ~np.isin(later.labels, given)
        draws.append([some.mean(), some[others].mean(), none[others].mean()])
    found = dict(zip(("some", "others", "others_before"), np.mean(draws, 0).tolist(), strict=True))
    return {"none": none.mean(), **found, "every": right(personaliser.adapt(first), later).mean()}


def rivals(run: ca.Run, first: ca.Examples, later: ca.Examples) -> dict[str, Any]:
    """The product's two baselines, and the learner with and without its training."""
    found: dict[str, Any] = {
        name: {"every": right(run.adapt(first, baseline=name), later).mean()}
        for name in ("nearest_mean", "fine_tuned")
    }
    plain = run.baseline("fine_tuned")
    found["fine_tuned"]["rate"], plain.rate = plain.rate, 0.0
    found["fine_tuned"]["none"] = right(plain.adapt(first), later).mean()
    for name in ("trained", "start"):
        found[name] = personalised(ca.Run(run.path, name).personaliser, first, later)
    learner = ca.Run(run.path, "trained").learner
    return found | {"support_only": {"every": right(learner.adapt(first), later).mean()}}


def main(_: list[str]) -> None:
    path = Path(FLAGS.data, "segments.npz")
    everyone = ca.read_examples(path, label_key="activity", context="person")
    codes, people = everyone.contexts[0].codes, everyone.contexts[0].levels
    lists = FLAGS.arms, people[: FLAGS.people], FLAGS.channels
    for arm, person, channels in itertools.product(*lists):
        if (key := f"{channels}/{arm}/{person}") in recording.read("activities"):
            continue
        groups = [codes == (people.index(person) + ahead) % len(people) for ahead in (0, 1)]
        data = everyone.with_inputs(everyone.store[everyone.rows][..., CHANNELS[channels]])
        data = data.with_parts(np.select(groups, ["test", "val"], "train"))
        run = ca.train(data, Path(FLAGS.out, key), **ARMS[arm])
        test = run.test_examples
        assert test.order is not None
        first = test.take(test.order == test.order.min())
        later = test.take(test.order > _LAST_UNUSED_SEGMENT)
        own = personalised(run.personaliser, first, later)
        own["every"] = right(run.adapt(first), later).mean()  # A baseline may have won.
        entry = {"chosen": own, "winner": run.summary()["winner"]}
        entry |= rivals(run, first, later) if arm == "default" else {}
        recording.record("activities", key, entry)
        keras.backend.clear_session()


if __name__ == "__main__":
    app.run(main)
