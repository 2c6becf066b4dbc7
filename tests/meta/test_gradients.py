"""The outer update is the one that each algorithm defines, in every form and on any replicas."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import ca_keras as ca
from ca_keras.engine.pure_body import Mode
from tests import helpers

LEARNERS = {
    "maml": (ca.MAML, {"inner_steps": 2}),
    "maml++": (ca.MAMLPlusPlus, {"multi_step_until": 0, "first_order_until": 0}),
    "reptile": (ca.Reptile, {"inner_steps": 2, "inner_batch": 4}),
    "prototypes": (ca.Prototypes, {}),
}


def new(name, body=helpers.body, **changes):
    kind, settings = LEARNERS[name]
    return kind(
        body(changes.get("dtype", "float32")),
        **{"execution": "graph", **settings, **changes},
    )


def update_of(learner, batch):
    return tf.function(learner.mean_update, autograph=False)(batch)[0]


def inner(name, **settings):
    """Settings of the inner loop, for a learner that has one."""
    return {} if name == "prototypes" else settings


@pytest.mark.parametrize(
    ("name", "ways"), [("maml", 3), ("maml", None), ("maml++", None), ("prototypes", None)]
)
def test_second_order_gradients_match_finite_differences(name, ways):
    learner = new(name, ways=ways, dtype="float64", **inner(name, inner_rate=0.05))
    batch, rng = helpers.episodes(shots=2, meta_batch=1).batch(0), np.random.default_rng(0)
    update = tf.function(learner.mean_update, autograph=False)
    gradients = update(batch)[0]
    for key, variable in learner.named_variables().items():
        start, direction, losses = variable.numpy(), rng.normal(size=variable.shape), []
        for step in (1e-6, -1e-6, 0):
            variable.assign(start + step * direction)
            losses.append(update(batch)[2]["loss"].numpy())
        slope = (losses[0] - losses[1]) / 2e-6
        assert np.sum(gradients[key] * direction) == pytest.approx(slope, rel=1e-4, abs=1e-7), key


def test_first_order_gradients_differ():
    batch = helpers.episodes().batch(0)
    first, second = (
        update_of(new("maml", helpers.dense_body, ways=3, inner_rate=0.3, first_order=flag), batch)[
            "body/0"
        ]
        for flag in (True, False)
    )
    assert np.linalg.norm(first - second) > 0.05 * np.linalg.norm(second)


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNERS)
def test_the_cpu_and_gpu_forms_equal_the_plain_graph(name, caplog):
    batch = helpers.episodes().batch(0)
    forms = "graph", "concurrent", "batched"
    plain, *compiled = (new(name, execution=form, **inner(name, inner_steps=3)) for form in forms)
    # Batch norm cancels the first bias, and Adam would blow its rounding errors up.
    expected = {key: value for key, value in update_of(plain, batch).items() if key != "body/1"}
    for learner in compiled:
        found = update_of(learner, batch)
        helpers.assert_same({key: found[key] for key in expected}, expected, 1e-4)
    assert "plain graph" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNERS)
def test_two_replicas_give_the_update_of_one(name, mirrored):
    def trained(strategy):
        with strategy.scope():
            adversary = ca.ContextAdversary([6], steps=1, batch_size=5)
            learner = new(name, adversary=adversary, dtype="float64")
        episodes = helpers.episodes(meta_batch=4, context_examples=adversary.examples_per_update)
        learner.fit(episodes.dataset(stop=2), verbose=0)
        return {**helpers.weights_of(learner), "psi": adversary.psi.numpy()}

    helpers.assert_same(trained(mirrored), trained(tf.distribute.get_strategy()), 1e-6)


def test_reptile_moves_to_where_training_on_the_task_ends():
    learner = new("reptile", ways=3, inner_batch=6, inner_steps=3, dtype="float64")
    batch = helpers.episodes(meta_batch=1).batch(0)
    x, y = (
        tf.cast(
            np.concatenate([batch[f"{role}_{field}"] for role in ("support", "query")], 1),
            "float64",
        )
        for field in ("inputs", "targets")
    )
    start = helpers.weights_of(learner)
    copies = {key: tf.Variable(start[key][None]) for key in learner.learned_names}
    seconds = dict.fromkeys(copies, 0.0)
    for step in (1, 2, 3):
        with tf.GradientTape() as tape:
            loss = learner.mean_loss(y, learner.query_outputs(copies, x, Mode(), None))
        for key, slope in tape.gradient(loss, copies).items():
            seconds[key] = 0.999 * seconds[key] + 0.001 * slope**2
            copies[key].assign_sub(
                1e-3 * slope / ((seconds[key] / (1 - 0.999**step)) ** 0.5 + 1e-8)
            )
    learner.train_step(batch)
    found = helpers.weights_of(learner)
    helpers.assert_same(
        {key: found[key] for key in copies}, {k: v[0] for k, v in copies.items()}, 1e-6
    )


def test_maml_plus_plus_anneals_its_loss_its_order_and_its_rate():
    def body(dtype):
        return keras.Sequential([*helpers.dense_body().layers, keras.layers.BatchNormalization()])

    stages = {"iterations": 6, "multi_step_until": 4, "first_order_until": 2}
    learner = new("maml++", body, example_shape=(8, 8, 3), **stages)
    assert learner.task_constants()["shares"].numpy().tolist() == [0.5, 0.5]
    assert [learner.is_exact(phase) for phase in learner.phase_starts()] == [False, True, True]
    learner.fit(helpers.episodes().dataset(stop=6), verbose=0)
    assert learner.shares({}, 4) == [None, 1.0]
    assert float(learner.optimizer.learning_rate) == pytest.approx(1e-5)
    assert len(np.unique(learner.rates.numpy())) > len(learner.adapted_names)
    assert not np.allclose(*learner.norms[0].numpy())


@pytest.mark.parametrize("name", ["maml", "reptile"])
def test_zero_inner_gradients_stay_finite(name):
    batch = helpers.episodes().batch(0)
    batch |= {key: 0 * batch[key] for key in ("support_inputs", "query_inputs")}
    gradients = update_of(new(name, inner_steps=1), batch)
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())
