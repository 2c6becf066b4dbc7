import logging
from unittest import mock

import numpy as np
import pytest

import ca_keras as ca
from ca_keras import algebra
from ca_keras.context import erasing, probing
from ca_keras.data.contexts import Context
from ca_keras.meta import initialisation
from ca_keras.training import checkpoints, plan, whitening
from tests import helpers

QUICK = {"iterations": 2, "validation_episodes": 4, "execution": "graph"}


def test_no_linear_trace_is_left_of_several_partly_missing_contexts_of_both_kinds():
    rng = np.random.default_rng(0)
    camera, light = rng.integers(3, size=600), rng.normal(size=600)
    features = rng.normal(size=(600, 10)) + np.eye(10)[camera] + np.outer(light, np.ones(10))
    features *= 10.0 ** np.arange(10)
    contexts = [
        Context.of("camera", [None if row % 4 == 0 else code for row, code in enumerate(camera)]),
        Context.of("light", np.where(np.arange(600) % 5, light, np.nan)),
    ]
    erasure = erasing.fit(features, contexts, erasing.directions_for(contexts, 10), has_units=True)
    erased = erasure(features) / features.std(axis=0)
    means = [erased[contexts[0].codes == code].mean(axis=0) for code in range(3)]
    np.testing.assert_allclose(means, [means[0]] * 3, atol=1e-6)
    lit = np.isfinite(contexts[1].values)
    np.testing.assert_allclose(np.cov(light[lit], erased[lit].T)[0, 1:], 0, atol=1e-6)
    assert np.linalg.matrix_rank(erased - erased.mean(axis=0), 1e-6) == 7


def test_a_feature_that_was_rarely_active_does_not_throw_a_new_example_far_off():
    rng, camera = np.random.default_rng(0), np.arange(40) % 2
    features = np.hstack([rng.normal(size=(40, 9)) + camera[:, None], 1e-4 * camera[:, None]])
    erasure = erasing.fit(features, [Context.of("camera", camera)], 1)
    usual, unusual = erasure(np.outer([0, 0.1], np.eye(10)[-1]))
    assert np.linalg.norm(unusual - usual) < 0.11


@pytest.mark.parametrize(
    ("data", "erases"), [({}, True), ({"shift": 0}, False), ({"crossed": False}, False)]
)
def test_vectors_are_erased_if_they_show_a_context_that_is_no_part_of_the_class(data, erases):
    parts = ca.split(helpers.vectors(**data))
    assert plan.resolve(ca.Settings(), parts.train, parts.val).erase_context == erases
    assert plan.resolve(ca.Settings(erase_context=True), parts.train, parts.val).erase_context


@pytest.mark.parametrize("is_shortcut", [True, False])
def test_what_dominates_training_is_damped_only_where_it_misleads(is_shortcut):
    rng, labels = np.random.default_rng(0), np.repeat(range(40), 6)
    inputs = rng.normal(size=(240, 200))
    if is_shortcut:  # A camera, which goes with the class in training only.
        inputs += rng.normal(size=(40, 200))[labels]
        inputs[:, 0] += 60 * np.where(labels < 20, labels % 2, np.arange(240) % 2)
    else:
        inputs[:, :3] += rng.normal(0, 8, (40, 3))[labels]
    examples = ca.Examples.from_arrays(inputs, labels)
    train, validation = examples.take(labels < 20), examples.take(labels >= 20)
    chosen = whitening.choose(train.inputs(), train.labels, validation)
    assert np.allclose(chosen, algebra.class_whitening(train.inputs(), train.labels)) != is_shortcut


def test_a_run_fits_its_whitening_once(tmp_path):
    with mock.patch.object(algebra, "within_classes", wraps=algebra.within_classes) as fit:
        helpers.train(helpers.vectors(), tmp_path, network="linear", **QUICK)
    assert fit.call_count == 1


def test_an_erased_run_ignores_the_camera_and_so_does_its_saved_predictor(tmp_path):
    examples, settings = helpers.vectors(), {**QUICK, "network": "linear", "across_contexts": True}
    run = helpers.train(examples, tmp_path / "with", **settings)
    plain = helpers.train(examples, tmp_path / "without", nocontext=True, **settings)
    erased, kept = (ca.evaluate(each, episodes=40, baselines=False) for each in (run, plain))
    assert erased.mean > kept.mean + 0.05
    support = ca.split(examples).test
    ca.Run(run.path).adapt(support).save(tmp_path / "model.keras")
    model, cameras = ca.load_model(tmp_path / "model.keras"), ca.split(examples).train
    first, second = (cameras.inputs()[cameras.contexts[0].codes == c].mean(axis=0) for c in (0, 1))
    moved = support.inputs() + first - second
    np.testing.assert_allclose(model(moved), model(support.inputs()), atol=1e-3)


@pytest.mark.slow
def test_a_bodys_features_are_erased_as_they_move_and_resuming_is_exact(tmp_path):
    examples = helpers.patterns(side=8)
    settings = {**QUICK, "erase_context": True, "validate_every": 1, "schedule": "constant"}
    settings |= {"body": helpers.body()}
    whole = helpers.train(examples, tmp_path / "whole", **settings)
    helpers.train(examples, tmp_path / "parts", **settings | {"iterations": 1})
    helpers.train(examples, tmp_path / "parts", **settings)
    helpers.assert_same(*(checkpoints.read_latest(tmp_path / n)[0] for n in ("whole", "parts")))
    sample = probing.sample_of(ca.split(examples, per_class=4).train, 1000)
    features, codes = (
        initialisation.features(whole.learner, sample.inputs()),
        sample.contexts[0].codes,
    )
    means = [features[codes == code].mean(axis=0) for code in np.unique(codes)]
    assert np.std(means, axis=0).max() < 1e-3 * features.std()
    assert ca.verify(ca.export(whole.adapt(sample), tmp_path / "served")["path"])["ok"]


def test_erasing_without_contexts_is_refused(tmp_path, caplog):
    caplog.set_level(logging.INFO, "ca_keras")
    plain = helpers.vectors()
    for contexts in (None, ["one"] * len(plain)):
        examples = ca.Examples.from_arrays(plain.store, plain.labels, contexts=contexts)
        with pytest.raises(ca.InputError, match="--erase_context needs"):
            helpers.train(examples, tmp_path, erase_context=True, split="class")


def test_episodes_across_contexts_keep_support_and_queries_apart():
    examples = ca.split(helpers.vectors()).test
    batch = ca.Episodes(examples, shots=2, queries=3, across_contexts=True).batch(0)
    codes = examples.contexts[0].codes
    for support, queries in zip(batch["support_rows"], batch["query_rows"], strict=True):
        assert len(set(codes[support])) == 1
        assert codes[support[0]] not in codes[queries]
        assert (examples.labels[support][::2] == examples.labels[queries][::3]).all()
    with pytest.raises(ca.InputError, match="across contexts need 5 classes"):
        ca.Episodes(ca.split(helpers.vectors()).train, across_contexts=True)
