"""Validation chooses among the learner, its start and the baselines, and users get the winner."""

import shutil

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.meta import scoring
from ca_keras.training import choosing, copies
from tests import helpers, wearers

NOISY = helpers.patterns(30, noise=250)
SETTINGS = helpers.QUICKER | {"shots": 2, "validation_episodes": 24, "split": "class"}


@pytest.fixture(scope="module")
def beaten(tmp_path_factory):
    """Twelve steps of a narrow network are far behind the nearest mean of the pixels."""
    return ca.train(NOISY, tmp_path_factory.mktemp("beaten"), **SETTINGS)


def test_adapt_evaluate_and_the_export_give_the_winner(beaten, tmp_path):
    assert beaten.summary()["winner"] == "nearest_mean"
    score = ca.evaluate(beaten.path, episodes=8)
    assert score.mean == score.baselines["nearest_mean"].mean > score.baselines["trained"].mean
    assert score.notes == ("This run answers with the nearest mean.",)
    trained = ca.evaluate(ca.Run(beaten.path, "trained"), episodes=8, baselines=False)
    assert trained.mean == score.baselines["trained"].mean

    few = helpers.write_folder(helpers.patterns(3), tmp_path / "few") / "c0"
    model = tmp_path / "model.keras"
    helpers.cli("adapt", f"--run={beaten.path}", f"--support={few}", f"--model={model}")
    expected = ca.predict(beaten.adapt(ca.read_examples(few), baseline="nearest_mean"), few)
    for served in (model, ca.export(model, tmp_path / "export")["path"]):
        found = [row["scores"] for row in ca.predict(served, few)]
        np.testing.assert_allclose(found, [row["scores"] for row in expected], atol=1e-4)


def test_the_choice_is_made_once_and_more_iterations_void_it(beaten, tmp_path, monkeypatch):
    copy = shutil.copytree(beaten.path, tmp_path / "run")
    monkeypatch.delattr(choosing, "choose")
    assert ca.train(NOISY, copy, **SETTINGS).winner == beaten.winner
    longer = helpers.train(NOISY, copy, **SETTINGS | {"iterations": 13})
    assert longer.summary()["winner"] == "trained"


def test_a_run_without_examples_goes_back_to_its_learner(beaten, tmp_path):
    copies.drop_examples(copy := shutil.copytree(beaten.path, tmp_path / "run"))
    assert len(ca.Run(copy).adapt(helpers.patterns(3)).class_names) == 3


def test_a_damaged_choice_is_named(beaten, tmp_path):
    copy = shutil.copytree(beaten.path, tmp_path / "run")
    helpers.rewrite_json(copy / "winner.json", lambda own: own.update(baseline="oracle"))
    with pytest.raises(ca.InputError, match=r"winner\.json is damaged.*Delete it"):
        ca.Run(copy)


@pytest.fixture(scope="module")
def personal(tmp_path_factory):
    return ca.train(wearers.examples(), tmp_path_factory.mktemp("personal"), **wearers.QUICK)


def scripted(monkeypatch, run, **accuracies):
    """Makes each candidate score these accuracies on the six validation classes."""
    labels = run.copies.part("val").labels
    rows = np.unique(labels, return_index=True)[1][None]
    order = iter(["start", "trained", "nearest_mean", "fine_tuned"])

    def outcomes(*_):
        return np.broadcast_to(accuracies.get(next(order), 0.5), rows.shape), rows

    monkeypatch.setattr(scoring, "outcomes", outcomes)
    monkeypatch.setattr(ca.Run, "answerer", lambda *_: None)
    monkeypatch.setattr(ca.Run, "baseline", lambda *_: run)


ONE_CLASS, MOST_CLASSES = [1, 0.5, 0.5, 0.5, 0.5, 0.45], [0.9, 0.9, 0.9, 0.5, 0.5, 0.5]
EVERY_CLASS = [0.6, 0.62, 0.58, 0.6, 0.61, 0.6]


@pytest.mark.parametrize(
    ("has_statistics", "accuracies", "expected"),
    [
        (False, {}, "trained"),
        (False, {"fine_tuned": MOST_CLASSES, "start": ONE_CLASS}, "trained"),
        (False, {"fine_tuned": EVERY_CLASS}, "fine_tuned"),
        (False, {"start": EVERY_CLASS, "nearest_mean": np.nan}, "start"),
        (False, {"nearest_mean": 0.9, "fine_tuned": EVERY_CLASS}, "nearest_mean"),
        (True, {"trained": ONE_CLASS}, "start"),
        (True, {"trained": MOST_CLASSES}, "trained"),
    ],
)
def test_a_lead_in_a_few_classes_is_no_evidence(
    personal, monkeypatch, has_statistics, accuracies, expected
):
    scripted(monkeypatch, personal, **accuracies)
    monkeypatch.setattr(choosing, "_has_statistics", lambda _: has_statistics)
    assert choosing.choose(personal, ca.Run(personal.path).learner).name == expected


def test_the_start_is_the_untrained_body_and_keeps_classes(personal):
    assert personal.summary()["winner"] == "start"
    for run in (personal, ca.Run(personal.path)):
        pairs = zip(run.learner.body.get_weights(), run.copies.initial_weights(), strict=True)
        assert all((own == first).all() for own, first in pairs)
    moved = ca.Run(personal.path, "trained").learner.body.get_weights()[-1]
    assert (moved != personal.copies.initial_weights()[-1]).any()
    assert personal.adapt(keep_classes=True).profiler is not None


def test_a_released_run_has_no_start_to_give():
    with pytest.raises(ca.InputError, match="did not keep its start"):
        ca.Run(helpers.STORED / "maml", "start").adapt(helpers.patterns(3))


@pytest.mark.slow
def test_the_choice_is_the_same_in_a_strategys_scope(beaten, mirrored, tmp_path):
    with mirrored.scope():
        found = ca.train(NOISY, tmp_path, **SETTINGS).winner
    assert found.validation == pytest.approx(beaten.winner.validation, abs=0.02)
