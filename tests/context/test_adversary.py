import keras
import numpy as np
import pytest
import tensorflow as tf

import ca_keras as ca
from ca_keras.context.adversary import reverse_gradient
from tests import helpers


def learner_with(adversary):
    return ca.MAML(helpers.body(), adversary=adversary, execution="graph")


def test_reversal_is_the_identity_with_its_gradient_negated():
    x = tf.Variable([1.0, 2.0])
    with tf.GradientTape() as tape:
        y = reverse_gradient(x) ** 2
    assert (y.numpy().tolist(), tape.gradient(y, x).numpy().tolist()) == ([1, 4], [-2, -4])


@pytest.mark.slow
def test_the_update_is_the_baselines_plus_lambda_times_an_ascent_of_the_context_loss():
    batch = helpers.episodes(context_examples=8).batch(0)
    plain = learner_with(None)
    plain.train_step(batch)
    for weight in (0.0, 2.0):
        adversary = ca.ContextAdversary([6], weight=weight, steps=1, batch_size=8, label_noise=0)
        learner, body, psi = learner_with(adversary), helpers.body(), adversary.psi.numpy()
        with tf.GradientTape() as tape:
            features = body(batch["context_inputs"].reshape(8, 8, 8, 3), training=True)
            features = tf.math.l2_normalize(features, 1) * features.shape[1] ** 0.5
            truth = batch["context_targets"].ravel().astype(int)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
                truth, features @ psi[:-1] + psi[-1]
            )
            loss = tf.reduce_mean(losses)
        slopes = tape.gradient(loss, body.trainable_weights)
        assert float(learner.train_step(batch)["context_loss"]) == pytest.approx(
            float(loss), rel=1e-4
        )
        found = zip(
            learner.body.trainable_weights, plain.body.trainable_weights, slopes, strict=True
        )
        for own, baseline, slope in found:
            np.testing.assert_allclose(own - baseline, weight * 1e-3 * slope, atol=2e-7)


def test_under_maml_the_outer_schedule_acts_on_the_adversarys_update_once():
    examples, norms = helpers.vectors(), []
    batch = ca.Episodes(examples, meta_batch=1, context_examples=8).batch(0)
    for share in (1.0, 0.25):
        adversary = ca.ContextAdversary.of(examples, steps=1, batch_size=8)
        dense = keras.layers.Dense(6, kernel_initializer=keras.initializers.HeNormal(0))
        body = keras.Sequential([keras.Input((12,)), dense])
        learner = ca.MAML(body, adversary=adversary, execution="graph")
        rates = keras.optimizers.schedules.PiecewiseConstantDecay([0], [0.1, 0.1 * share])
        learner.compile(keras.optimizers.Adam(rates))
        learner.optimizer.iterations.assign(1)
        norms.append(float(learner.train_step(batch)["context_update_norm"]))
    assert norms[1] == pytest.approx(0.25 * norms[0], rel=1e-3)


@pytest.mark.parametrize(("ways", "counts"), [(None, False), (5, True)])
def test_lengths_reach_the_adversary_only_if_the_head_reads_them(ways, counts):
    learner = ca.MAML(helpers.dense_body(), ways=ways)
    short, long = learner.as_head_reads(tf.constant([[1.0, 2], [3, 6]])).numpy()
    assert np.allclose(short, long) != counts


def test_the_adversary_persists_and_learns_every_kind_of_context():
    plain = helpers.patterns(side=8)
    group = plain.contexts[0].codes
    contexts = {
        "camera": [None if row % 4 == 0 else f"camera {code}" for row, code in enumerate(group)],
        "light": np.where(np.arange(len(group)) % 5, plain.inputs().mean(axis=(1, 2, 3)), np.nan),
    }
    examples = ca.Examples.from_arrays(plain.store, plain.labels, contexts=contexts)
    adversary = ca.ContextAdversary.of(examples, weight=0, rate=0.02, label_noise=0)
    learner = learner_with(adversary)
    episodes = ca.Episodes(examples, meta_batch=1, context_examples=adversary.examples_per_update)
    history = learner.fit(episodes.dataset(), epochs=3, steps_per_epoch=10, verbose=0).history
    assert adversary.levels == (6, 0)
    assert adversary.count.numpy() == 90
    assert history["context_loss"][-1] < 0.8 * history["context_loss"][0]
    assert history["context_accuracy"][-1] > 0.35
    assert history["task_update_norm"][-1] > history["context_update_norm"][-1] == 0


def test_label_noise_picks_another_discrete_context():
    targets = tf.constant([[2.0, 0.7, np.nan]] * 4000)
    noisy = ca.ContextAdversary([4, 0, 3]).with_label_noise(targets, tf.constant(1)).numpy()
    shares = np.bincount(noisy[:, 0].astype(int)) / 4000
    np.testing.assert_allclose(shares, [0.2 / 3, 0.2 / 3, 0.8, 0.2 / 3], atol=0.02)
    np.testing.assert_array_equal(noisy[:, 1:], targets[:, 1:])


def test_episodes_without_context_examples_are_refused():
    with pytest.raises(ca.InputError, match="context_examples"):
        learner_with(ca.ContextAdversary([6])).train_step(helpers.episodes().batch(0))
