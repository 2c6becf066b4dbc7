"""Training on more classes at a time than are tested, as the preset for Omniglot does."""

import dataclasses
import json

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.networks import bodies
from ca_keras.training import building, plan, presets
from tests import helpers

BRIEF = {"iterations": 1, "validation_episodes": 1, "execution": "graph", "filters": 2}


def drawings(classes, source="omniglot"):
    pixels = np.random.default_rng(0).integers(255, size=(4 * classes, 8, 8, 1), dtype=np.uint8)
    examples = ca.Examples.from_arrays(pixels, np.arange(len(pixels)) // 4)
    return dataclasses.replace(examples, source=source)


def test_only_training_episodes_have_the_further_classes():
    settings, examples = ca.Settings(ways=3, train_ways=7), drawings(9)
    assert (
        building.training_episodes(settings, examples, plan.Plan()).batch(0)["classes"].shape[1]
        == 7
    )
    assert building.scored_episodes(settings, examples).batch(0)["classes"].shape[1] == 3


@pytest.mark.parametrize(
    ("classes", "given", "expected"),
    [
        (60, {}, 30),
        (60, {"learner": "maml++", "train_ways": 9}, 9),
        (20, {}, None),
        (150, {"ways": 40}, None),
        (60, {"head": "fixed"}, None),
        (60, {"learner": "reptile"}, None),
        (60, {"preset": "paper"}, None),
    ],
)
def test_the_preset_asks_for_them_only_where_they_can_be_had(classes, given, expected):
    assert presets.resolve(drawings(classes), given).train_ways == expected


def test_what_cannot_be_had_is_refused(tmp_path):
    with pytest.raises(ca.InputError, match="fixed head"):
        ca.Settings(head="fixed", train_ways=9)
    with pytest.raises(ca.InputError, match=r"but 30 are needed\. Lower --train_ways"):
        helpers.train(drawings(20), tmp_path, train_ways=30)


@pytest.mark.parametrize("side", [4, 13, 28])
def test_the_body_for_drawings_takes_any_size(side):
    assert bodies.strokes((side, side, 1), 4).output_shape == (None, 8)


def test_a_run_of_the_earlier_preset_resumes(tmp_path):
    earlier = {"network": "conv4", "queries": 3, "meta_batch": 4, "first_order": False}
    helpers.train(drawings(60), tmp_path, train_ways=5, **earlier, **BRIEF)
    description = json.loads((tmp_path / "run.json").read_text())
    del description["settings"]["train_ways"]
    (tmp_path / "run.json").write_text(json.dumps(description))
    helpers.train(drawings(60), tmp_path, **BRIEF | {"iterations": 2})
    run = helpers.train(drawings(60), tmp_path, **BRIEF | {"iterations": 2})
    assert (run.summary()["iterations"], run.settings.network) == (2, "conv4")
