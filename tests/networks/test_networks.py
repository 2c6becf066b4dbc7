import keras
import numpy as np
import pytest

import ca_keras as ca
from ca_keras import algebra
from ca_keras.networks import bodies, loading, video
from tests import helpers


def test_the_video_network_has_the_papers_size():
    network = video.resnet18_tcn((30, 32, 32, 3))
    assert sum(np.prod(weight.shape) for weight in network.trainable_weights) == 11_204_816


def test_a_step_on_clips_reaches_the_first_layer():
    clips = np.random.default_rng(0).integers(256, size=(8, 30, 32, 32, 1), dtype=np.uint8)
    examples = ca.Examples.from_arrays(clips, np.arange(8) // 4, targets=np.arange(8.0))
    keras.utils.set_random_seed(0)
    body = video.resnet18_tcn(examples.input_shape, 2)
    before = body.get_weights()[0]
    learner = ca.Reptile(body, outputs=1, inner_steps=1, inner_batch=2, execution="graph")
    learner.train_step(ca.Episodes(examples, shots=2, queries=2, meta_batch=1).batch(0))
    assert np.abs(body.get_weights()[0] - before).max() > 1e-4


def test_the_linear_body_starts_by_damping_what_varies_within_classes():
    rng, labels = np.random.default_rng(0), np.repeat(range(20), 10)
    features = np.float32(10 * rng.normal(size=(20, 40))[labels])
    np.testing.assert_allclose(algebra.class_whitening(features, labels), np.eye(40))
    features[:, 0] += rng.normal(size=200)
    kernel = bodies.linear(features, algebra.class_whitening(features, labels)).get_weights()[-2]
    np.testing.assert_allclose(kernel, np.diag([5**-0.5, *[1] * 39]), atol=1e-4)


def test_it_can_also_damp_what_dominates_all_examples():
    labels, features = np.repeat([0, 1], 2), np.zeros((4, 90), np.float32)
    features[:, 0] = 5 * labels
    kernel = algebra.overall_whitening(features, algebra.class_whitening(features, labels))
    np.testing.assert_allclose(kernel, np.diag([0.5, *[1] * 89]), atol=1e-6)


def test_loading_never_runs_code(tmp_path):
    helpers.backbone(keras.layers.Lambda(lambda x: x)).save(tmp_path / "model.keras")
    with pytest.raises(ca.InputError, match="lambdas are refused"):
        loading.load(tmp_path / "model.keras")
