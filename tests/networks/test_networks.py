import sys

import keras
import numpy as np
import pytest

import ca_keras as ca
from ca_keras.data import images
from ca_keras.networks import backbones, bodies, colours, embedding, loading, video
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
    np.testing.assert_allclose(bodies.linear(features, labels).get_weights()[-2], np.eye(40))
    features[:, 0] += rng.normal(size=200)
    kernel = bodies.linear(features, labels).get_weights()[-2]
    np.testing.assert_allclose(kernel, np.diag([5**-0.5, *[1] * 39]), atol=1e-4)


def test_inception_v3():
    assert backbones.inception_v3(75, weights=None)(np.zeros((1, 75, 75, 3))).shape == (1, 2048)


def test_a_dinov2_preset_from_catalogue_to_export(photos, tmp_path):
    hub = pytest.importorskip("keras_hub")
    sizes = {"num_layers": 4, "hidden_dim": 8, "num_heads": 2, "intermediate_dim": 8}
    network = hub.models.DINOV2Backbone(patch_size=4, image_shape=(16, 16, 3), **sizes)
    network.save_to_preset(str(tmp_path / "preset"))
    examples = ca.read_examples(photos / "c0")
    ca.Catalog.build(examples, tmp_path / "catalog", backbone=tmp_path / "preset", image_size=16)
    ca.export(tmp_path / "catalog", tmp_path / "served")
    assert ca.Catalog(tmp_path / "catalog")._backbone.output_shape == (None, 2 * 8 + 153)
    assert ca.predict(tmp_path / "served", examples.files[-1])[0]["labels"][0] == "k2"


def test_the_colour_histogram_follows_hue_and_not_exposure():
    pixels = keras.Input((56, 56, 3))
    photos = np.array([[0.9, 0.3, 0.2], [0.6, 0.2, 0.13], [0.3, 0.9, 0.2]])[:, None, None]
    red, darker, green = keras.Model(pixels, colours.histogram(pixels))(
        np.tile(photos, (56, 56, 1))
    ).numpy()
    assert red @ red == pytest.approx(1)
    assert red @ darker > 0.95 > 0.05 > red @ green


def test_a_missing_extra_or_model_comes_with_its_remedy(monkeypatch, tmp_path):
    with pytest.raises(ca.InputError, match=r"pass a \.keras file"):
        ca.load_backbone(tmp_path / "absent")
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(ca.InputError, match=r"pip install '\.\[pretrained\]'"):
        ca.load_backbone("resnet18")


def test_a_photo_is_embedded_once_for_each_backbone(photos, monkeypatch):
    examples = ca.read_examples(photos / "c3")
    first = embedding.embed(helpers.backbone(), examples).inputs()
    other = embedding.embed(helpers.backbone(keras.layers.ReLU()), examples).inputs()
    monkeypatch.delattr(images, "decode_each")
    np.testing.assert_array_equal(embedding.embed(helpers.backbone(), examples).inputs(), first)
    np.testing.assert_allclose(other, first.clip(0), atol=1e-6)


def test_loading_never_runs_code(tmp_path):
    helpers.backbone(keras.layers.Lambda(lambda x: x)).save(tmp_path / "model.keras")
    with pytest.raises(ca.InputError, match="lambdas are refused"):
        loading.load(tmp_path / "model.keras")
