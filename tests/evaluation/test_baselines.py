"""Baselines get a score's own episodes, and one that wins there is named."""

import shutil

import keras
import numpy as np
import pytest

import ca_keras as ca
from ca_keras.meta.ordinary import Ordinary
from ca_keras.training import building
from tests import helpers
from tests.meta.test_learners import Subclassed


def test_the_nearest_mean_is_what_numpy_finds_on_the_same_episodes(tmp_path):
    run = helpers.train(helpers.patterns(noise=250), tmp_path, **helpers.QUICKER, shots=2)
    score, right = ca.evaluate(run, episodes=8), []
    batch = building.scored_episodes(run.settings, run.test_examples).batch(0)
    centre = run.training_sample.inputs().mean(0)
    for task in range(8):
        rows = [(batch[f"{role}_inputs"][task] - centre) for role in ("support", "query")]
        support, queries = (keras.utils.normalize(x.reshape(len(x), -1)) for x in rows)
        means = keras.utils.normalize(batch["support_targets"][task].T @ support)
        right.append((queries @ means.T).argmax(1) == batch["query_targets"][task].argmax(1))
    assert 0.4 < np.mean(right) < 1
    found = score.as_dict()
    assert found["baselines"].keys() == {"nearest_mean", "fine_tuned"}
    assert found["baselines"]["nearest_mean"] == pytest.approx(np.mean(right))
    assert found["baselines_by_context"]["fine_tuned"].keys() == found["by_context"].keys()

    # Twelve steps leave the run far behind. The test part must not be used to choose.
    (note,) = (note for note in score.notes if "'nearest mean' beats this run" in note)
    assert "adapt" not in note
    assert "nearest mean" in ca.report(tmp_path).read_text().split("beats this run")[0]


def test_ordinary_training_learns_once_and_fine_tuning_moves_it(table, tmp_path, monkeypatch):
    rows = ca.read_examples(table, target="effort", context="person")
    run = helpers.train(rows, tmp_path, iterations=150, execution="graph", validation_episodes=16)
    found = ca.evaluate(run, episodes=16).baselines
    assert found["fine_tuned"].mean < 0.2 * found["nearest_mean"].mean
    assert run.baseline("fine_tuned").rate > 0
    with monkeypatch.context() as patch:
        patch.delattr(Ordinary, "trainer")
        assert ca.evaluate(tmp_path, episodes=16).baselines == found
    (tmp_path / "baseline.npz").write_text("Damaged.")
    again = ca.evaluate(tmp_path, episodes=16).baselines
    assert again["fine_tuned"].mean == pytest.approx(found["fine_tuned"].mean, rel=1e-3)


def mixed_body():
    dense = keras.layers.Dense(16, dtype="mixed_bfloat16")
    return keras.Sequential([keras.Input((8, 8, 3)), dense, keras.layers.Dropout(0.1)])


@pytest.mark.slow
@pytest.mark.parametrize("body", [Subclassed, mixed_body])
def test_your_own_body_has_baselines(body, tmp_path):
    run = ca.train(helpers.patterns(side=8), tmp_path, body=body(), **helpers.QUICK)
    assert ca.evaluate(run, episodes=4).baselines["fine_tuned"].mean > 0.5


def test_a_run_without_its_training_part_says_what_is_missing(tmp_path):
    score = ca.evaluate(shutil.copytree(helpers.STORED / "maml", tmp_path / "run"), episodes=2)
    assert score.baselines["nearest_mean"].mean > 0.5
    assert score.as_dict()["baselines"]["fine_tuned"] is None
    assert "train.npy is missing. Run the same train command" in score.notes[0]


def test_evaluating_across_contexts_takes_the_shortcut_away(tmp_path):
    settings = {"iterations": 1, "validation_episodes": 2, "execution": "graph", "nocontext": True}
    helpers.train(helpers.vectors(shift=8.0), tmp_path, network="linear", **settings)
    within, across = (
        helpers.cli("evaluate", f"--run={tmp_path}", "--episodes=24", "--nobaselines", flag)
        for flag in ("--within_context", "--across_contexts")
    )
    assert within["accuracy"] > across["accuracy"] + 0.1
    with pytest.raises(ca.InputError, match="within contexts or across them"):
        ca.evaluate(tmp_path, within_context=True, across_contexts=True)
