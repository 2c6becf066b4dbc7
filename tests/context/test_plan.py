import dataclasses
import logging

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.training import building, plan, run_migrations
from tests import helpers


def tinted(count, width=8, **columns):
    rng, labels = np.random.default_rng(0), np.arange(count) // 4
    inputs = rng.normal(size=(count, width)) + 4 * np.eye(width)[labels % 4]
    return ca.Examples.from_arrays(inputs, labels, **{"contexts": labels % 4} | columns)


@pytest.mark.slow
def test_a_run_prints_stores_and_reports_its_plan_and_resumes_with_it(
    tmp_path, caplog, monkeypatch
):
    caplog.set_level(logging.INFO, "ca_keras")
    settings = {"iterations": 1, "validation_episodes": 2, "execution": "graph"}
    made = helpers.train(tinted(400), tmp_path, **settings).plan
    assert (made.within_context, made.swap_context, made.context_weight) == (1, 0, 0)
    assert caplog.text.count(made.describe()) == 1
    assert made.describe() in ca.report(tmp_path).read_text()

    drawn, episodes = [], building.Episodes
    monkeypatch.setattr(plan, "resolve", lambda *_: plan.Plan())
    monkeypatch.setattr(building, "Episodes", lambda *a, **k: drawn.append(k) or episodes(*a, **k))
    assert helpers.train(tinted(400), tmp_path, **settings | {"iterations": 2}).plan == made
    assert drawn[0]["within_context"] == 1


@pytest.mark.parametrize(
    ("within", "swap", "is_known"),
    [(None, None, False), (None, 0.5, False), (1.0, None, False), (0.0, None, True), (1, 1, True)],
)
def test_a_run_that_stored_no_plan_has_one_if_its_settings_fixed_it(within, swap, is_known):
    found = run_migrations.upgrade({"settings": {"within_context": within, "swap_context": swap}})
    assert (found["plan"] is not None) == is_known


def test_stored_runs_open_with_their_plans():
    aware = ca.Run(helpers.STORED / "reptile").plan
    assert dataclasses.astuple(aware)[:3] == (1, 0, 0.1)
    baseline = ca.Run(helpers.STORED / "comparison" / "seed-0" / "baseline").plan
    assert baseline.describe().startswith("Context labels change nothing")


@pytest.mark.parametrize(
    ("columns", "given", "words"),
    [
        ({"contexts": None}, {"within_context": 1.0}, "within contexts has no effect"),
        ({"contexts": np.arange(80) % 4}, {"within_context": 1.0}, "within contexts has no effect"),
        ({"contexts": np.arange(80) / 7}, {"swap_context": 0.5}, "Swapping has no effect"),
        ({}, {"swap_context": 0.5, "ways": 6}, "Swapping has no effect"),
    ],
)
def test_a_part_that_the_data_cannot_serve_is_named(columns, given, words):
    assert words in plan.resolve(ca.Settings(**given), tinted(80, **columns)).describe()
    served = ca.Settings(within_context=1.0, swap_context=0.5)
    assert "no effect" not in plan.resolve(served, tinted(80)).describe()


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_labels_alone_show_a_shortcut_that_no_linear_model_reads(is_shuffled):
    noise = np.random.default_rng(0).normal(size=(360, 4, 4, 1))
    parts = ca.split(helpers.vectors().with_inputs(noise))
    found = plan.resolve(ca.Settings(), parts.test if is_shuffled else parts.train, parts.val)
    assert (found.within_context, found.swap_context) == ((0, 0) if is_shuffled else (1, 0.5))


def test_over_features_only_the_labels_can_show_a_shortcut():
    parts = ca.split(tinted(400), "class")
    found = plan.resolve(ca.Settings(backbone="dinov2-small"), parts.train, parts.val)
    assert not found.changes
    assert "only if most training classes occur in one context" in found.describe()
