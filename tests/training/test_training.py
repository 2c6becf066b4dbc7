import json
import re
import shutil

import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ca_keras as ca
from ca_keras import files
from ca_keras.training import checkpoints, presets, unused
from tests import helpers
from tests.helpers import QUICK


def last_state(folder):
    return checkpoints.read_latest(folder)[0]


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run.path, tmp_path / "run")


def test_a_run_validates_logs_and_keeps_its_best_and_last(run):
    assert [entry["step"] for entry in run.history] == [6, 12]
    assert run.summary()["validation"] == max(entry["validation"] for entry in run.history)
    assert {"best.npz", "checkpoint-12.npz"} <= {path.name for path in run.path.iterdir()}
    tags = EventAccumulator(str(run.path / "logs")).Reload().Tags()["tensors"]
    assert {"validation/accuracy", "train/loss"} <= set(tags)


def test_a_score_states_its_protocol(run):
    found = ca.evaluate(run.path, episodes=10, ways=2, shots=2, baselines=False).as_dict()
    assert found["accuracy"] > 0.6
    assert found["ci95"] >= 0
    assert [found[key] for key in ("episodes", "ways", "shots", "seed")] == [10, 2, 2, 0]


def test_a_plain_folder_of_classes_is_split_by_class(photos, tmp_path):
    for folder in photos.glob("*/*"):
        shutil.copytree(folder, tmp_path / "data" / folder.name)
    run = helpers.train(ca.read_examples(tmp_path / "data"), tmp_path / "run", **QUICK)
    assert not set(run.test_examples.class_names) & set(run.training_sample.class_names)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["maml", "maml++", "reptile"])
def test_resuming_equals_not_stopping(learner, tmp_path):
    settings = {**QUICK, "learner": learner, "context_weight": 0.5, "context_steps": 1}
    settings |= {"iterations": 9, "validate_every": 4}
    whole = helpers.train(helpers.patterns(), tmp_path, **settings)
    expected, history = last_state(tmp_path), whole.history
    (tmp_path / "checkpoint-9.npz").unlink()
    assert helpers.train(helpers.patterns(), tmp_path, **settings).history[-1] == history[-1]
    helpers.assert_same(last_state(tmp_path), expected)
    assert any("adversary" in name for name in expected)


def test_a_damaged_checkpoint_falls_back_with_a_notice(copy, photos, caplog):
    expected, newest = last_state(copy), copy / "checkpoint-12.npz"
    newest.write_bytes(newest.read_bytes()[:-100])
    helpers.train(ca.read_examples(photos), copy, **QUICK)
    assert "Falling back" in caplog.text
    helpers.assert_same(last_state(copy), expected)


def test_conflicts_are_named_and_more_iterations_are_none(copy, photos):
    examples = ca.read_examples(photos)
    with pytest.raises(ca.InputError, match="shots was 1 and is now 2"):
        helpers.train(examples, copy, **QUICK, shots=2)
    with pytest.raises(ca.InputError, match="number of examples changed from 108 to 107"):
        helpers.train(examples.take(np.arange(107)), copy, **QUICK)
    assert helpers.train(examples, copy, **QUICK | {"iterations": 14}).summary()["iterations"] == 14


def test_divergence_names_the_step_and_keeps_a_good_checkpoint(tmp_path):
    with pytest.raises(ca.InputError, match=r"diverged at step \d"):
        helpers.train(helpers.patterns(), tmp_path, **QUICK, outer_rate=1e30)
    assert all(np.isfinite(value).all() for value in last_state(tmp_path).values())


def test_a_users_body_is_copied_and_opens_again(tmp_path):
    body = helpers.backbone(keras.layers.BatchNormalization())
    before = body.get_weights()[0]
    trained = helpers.train(helpers.patterns(), tmp_path, body=body, **QUICK)
    np.testing.assert_array_equal(body.get_weights()[0], before)
    helpers.assert_same(
        helpers.weights_of(ca.Run(tmp_path).learner), helpers.weights_of(trained.learner)
    )


@pytest.mark.slow
def test_over_a_backbone_through_to_an_export(photos, tmp_path):
    keras.backend.clear_session()  # Default names start again, as they do in each process.
    helpers.backbone().save(tmp_path / "own.keras")
    helpers.train(
        ca.read_examples(photos), tmp_path / "run", **QUICK, backbone=str(tmp_path / "own.keras")
    )
    (tmp_path / "own.keras").unlink()
    keras.backend.clear_session()
    predictor = ca.Run(tmp_path / "run").adapt(ca.read_examples(photos / "c1"))
    ca.export(predictor, tmp_path / "served")
    assert {row["labels"][0] for row in ca.predict(tmp_path / "served", photos / "c1" / "k4")} == {
        "k4"
    }


@pytest.mark.slow
def test_in_a_strategys_scope(run, photos, mirrored, tmp_path):
    with mirrored.scope():
        found = helpers.train(ca.read_examples(photos), tmp_path, **QUICK)
        assert ca.evaluate(found, episodes=4, baselines=False).mean > 0.6
    helpers.assert_same(last_state(tmp_path), last_state(run.path), 1e-3)
    assert found.adapt(ca.read_examples(photos / "c0")).class_names == ("k0", "k1", "k2")


def test_a_folder_in_use_is_left_alone(photos, copy, tmp_path):
    with pytest.raises(ca.InputError, match="already holds other files"):
        helpers.train(ca.read_examples(photos), photos, **QUICK)
    with files.claimed(copy, wait=False), pytest.raises(ca.InputError, match="Another process"):
        helpers.train(ca.read_examples(photos), copy, **QUICK)


def test_a_newer_format_is_refused_by_name(copy):
    description = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps({**description, "format_version": 99}))
    with pytest.raises(ca.InputError, match="format version 99"):
        ca.Run(copy)


def test_a_flag_overrides_its_preset():
    paper = presets.resolve(helpers.patterns(), {"preset": "paper", "inner_steps": 4})
    assert (paper.head, paper.context_weight, paper.within_context) == ("fixed", 1, 0)
    assert paper.inner_steps == 4
    plain = presets.resolve(helpers.patterns(), {"preset": "paper", "nocontext": True})
    assert plain.context_weight == 0
    with pytest.raises(ca.InputError, match="Unknown setting 'way'"):
        presets.resolve(helpers.patterns(), {"way": 3})


def arrays(**columns):
    return ca.Examples.from_arrays(np.ones((108, 4)), np.arange(108) // 6, **columns)


@pytest.mark.parametrize(
    ("data", "given", "named"),
    [
        ("photos", {"inner_batch": 5}, "inner_batch"),
        ("photos", {"learner": "maml++", "inner_batch": 5}, "inner_batch"),
        ("photos", {"learner": "reptile", "inner_batch": 5, "first_order": True}, "first_order"),
        ("photos", {"backbone": "b.keras", "filters": 8, "channels": 1}, "filters channels"),
        ("photos", {"backbone": "b.keras", "network": "mlp", "filters": 8}, ""),
        ("photos", {"body": helpers.body, "network": "mlp", "channels": 1}, "network channels"),
        ("photos", {"body": helpers.body, "filters": 8, "image_size": 9}, "filters image_size"),
        ("photos", {"context_steps": 2, "context_batch": 8}, "context_steps context_batch"),
        ("photos", {"context_steps": 2, "context_weight": 0.1}, ""),
        ("photos", {"nocontext": True, "swap_context": 0.5}, "swap_context"),
        ("photos", {"nocontext": True, "within_context": 1.0}, "within_context"),
        ("photos", {**QUICK, "first_order": True, "channels": 1, "head": "fixed"}, ""),
        ("arrays", {"image_size": 8, "channels": 1}, "image_size channels"),
        ("arrays", {"nocontext": True}, "nocontext"),
        ("numbers", {"ways": 3, "head": "fixed"}, "ways head"),
    ],
)
def test_a_setting_without_effect_is_named(data, given, named, photos, caplog):
    sources = {"arrays": arrays(), "numbers": arrays(targets=np.arange(108))}
    examples, given = sources.get(data) or ca.read_examples(photos), dict(given)
    body = given.pop("body", lambda: None)()
    caplog.clear()
    unused.announce(given, presets.resolve(examples, given), examples, body)
    assert re.findall(r"--(\w+) has no effect", caplog.text) == named.split()
