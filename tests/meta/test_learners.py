import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import ca_keras as ca
from ca_keras.meta.scoring import interval, score
from tests import helpers


@pytest.fixture(scope="module", params=[ca.MAML, ca.MAMLPlusPlus, ca.Reptile, ca.Prototypes])
def trained(request):
    settings = {} if request.param is ca.Prototypes else {"test_steps": 5}
    if request.param is ca.MAMLPlusPlus:
        settings |= {"multi_step_until": 0, "first_order_until": 0}
    learner = request.param(helpers.body(), execution="graph", **settings)
    episodes = helpers.episodes(seed=1, queries=4)
    learner.history_ = learner.fit(episodes.dataset(), epochs=3, steps_per_epoch=50, verbose=0)
    return learner


def test_training_lowers_the_loss(trained):
    losses = trained.history_.history["loss"]
    assert losses[-1] < 0.8 * losses[0]


def test_evaluation_equals_adapting_and_no_query_sees_another(trained):
    episodes = helpers.episodes(shots=2, queries=3, meta_batch=1)
    batch, before = episodes.batch(0), helpers.weights_of(trained)
    predictor = trained.adapt(episodes.examples.take(batch["support_rows"][0]))
    names = [episodes.examples.class_names[label] for label in batch["classes"][0]]
    order = [predictor.class_names.index(name) for name in names]
    alone = np.concatenate([predictor(query[None]) for query in batch["query_inputs"][0]])
    np.testing.assert_allclose(alone[:, order], trained.predict_episodes(batch)[0], atol=2e-3)
    helpers.assert_same(helpers.weights_of(trained), before)


@pytest.mark.parametrize("classes", [2, 100])
def test_any_classes_with_uneven_shots(trained, classes):
    examples = helpers.patterns(classes, 5, side=8, noise=2)
    support = examples.take(examples.rows % 5 <= examples.labels % 4)
    scores = trained.adapt(support)(examples.inputs()).numpy()
    assert scores.shape == (5 * classes, classes)
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-5)
    assert (scores.argmax(axis=1) == examples.labels).mean() > 0.55


def test_a_learner_is_a_keras_file(trained, tmp_path):
    trained.save(tmp_path / "learner.keras")
    loaded = keras.saving.load_model(tmp_path / "learner.keras")
    helpers.assert_same(helpers.weights_of(loaded), helpers.weights_of(trained))
    assert int(loaded.optimizer.iterations) == 150


def test_transduction_is_opt_in_and_labelled():
    learner, episodes = ca.MAML(helpers.body(), execution="graph"), helpers.episodes(queries=2)
    batch = episodes.batch(0)
    assert not np.allclose(learner.predict_episodes(batch), learner.predict_episodes(batch, True))
    assert "transductive" in str(score(learner, episodes, 3, transductive=True))
    assert "transductive" not in str(score(learner, episodes, 3))


def test_a_fixed_head_refuses_other_numbers_of_classes():
    with pytest.raises(ca.InputError, match="fixed head has 3"):
        ca.MAML(helpers.body(), ways=3).adapt(helpers.patterns(4, side=8))


def test_adapting_to_a_sine_wave_lowers_the_error_with_a_custom_loss():
    rng = np.random.default_rng(0)
    x, waves = rng.uniform(-2, 2, 4000), np.repeat(range(100), 40)
    y = rng.uniform(-3, 3, 100)[waves] * np.sin(x)
    examples = ca.Examples.from_arrays(x, waves, targets=y)
    keras.utils.set_random_seed(0)
    body = keras.Sequential([keras.Input((1,)), layers.Dense(32, activation="tanh")])
    learner = ca.MAML(body, outputs=1, task_loss="huber", inner_rate=0.1, inner_steps=3)
    learner.fit(
        ca.Episodes(examples.take(waves < 90), shots=10, queries=10).dataset(stop=400), verbose=0
    )
    unseen = examples.take(waves >= 90)
    assert score(learner, ca.Episodes(unseen, shots=10, queries=10), 40).mean < 0.3 * y.var()


class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.frozen = layers.LSTM(4, trainable=False)
        self.dense, self.norm = layers.Dense(5), layers.BatchNormalization()
        self.unused = self.add_weight(shape=(2,))

    def call(self, x, training=None):
        return self.norm(self.dense(self.frozen(tf.reshape(x, [-1, 8, 24]))), training=training)


def test_a_subclassed_body_with_frozen_and_unused_weights():
    learner = ca.MAML(Subclassed(), example_shape=(8, 8, 3), execution="graph")
    frozen, kernel = learner.body.frozen.get_weights(), learner.body.dense.kernel.numpy()
    learner.train_step(helpers.episodes().batch(0))
    adapted = learner.adapt(helpers.patterns(3, side=8)).network.layers[0]
    assert not np.allclose(kernel, learner.body.dense.kernel.numpy())
    for body in (learner.body, adapted):
        for found, expected in zip(body.frozen.get_weights(), frozen, strict=True):
            np.testing.assert_array_equal(found, expected)


def test_a_functional_body_with_dropout_compiles(caplog):
    pixels = keras.Input((8, 8, 3))
    branch = layers.Dropout(0.2)(layers.DepthwiseConv2D(3, padding="same")(pixels))
    body = keras.Model(pixels, layers.LayerNormalization()(pixels + branch))
    learner = ca.MAML(body, execution="concurrent")
    assert np.isfinite(learner.train_step(helpers.episodes().batch(0))["loss"])
    assert "plain graph" not in caplog.text


def test_what_xla_cannot_compile_runs_as_a_graph_with_one_notice(caplog):
    learner = ca.MAML(
        keras.Sequential([keras.Input((8, 8, 3)), helpers.InPython(name="odd"), layers.Dense(2)]),
        adversary=ca.ContextAdversary([6], steps=1, batch_size=2),
    )
    for step in range(2):
        batch = helpers.episodes(context_examples=2).batch(step)
        assert np.isfinite(learner.train_step(batch)["loss"])
    (notice,) = (record.message for record in caplog.records if record.name == "ca_keras")
    assert "plain graph" in notice
    assert "odd" in notice
    assert learner.get_config()["execution"] == "auto"


def test_steps_and_adaptations_trace_and_name_nothing_new():
    learner, episodes = ca.MAML(helpers.dense_body(), execution="graph"), helpers.episodes()
    names = set()
    for step in range(12):
        learner.train_step(episodes.batch(step))
        names |= {v.path for v in learner.adapt(helpers.patterns(2 + step, 1, side=8)).weights}
    assert len(names) == 4
    assert len(learner.runner.traced) == 1
    assert learner.runner._graph_of(learner.train_step).experimental_get_tracing_count() == 1


def test_intervals_are_students():
    assert interval([1.0]) is None
    assert interval([0, 2]) == pytest.approx(12.706, abs=1e-3)
    assert interval([0, 2] * 15) == pytest.approx(2.045 / np.sqrt(29), rel=1e-3)
