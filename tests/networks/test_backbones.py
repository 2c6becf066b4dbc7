import json
import sys
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

import ca_keras as ca
from ca_keras.networks import backbones, colours, parts, pretrained, scaling
from ca_keras.serving import models
from tests import checkpoints, helpers


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return checkpoints.write_siglip(tmp_path_factory.mktemp("hub") / "siglip")


def test_siglip_gives_the_features_of_transformers(siglip):
    # SiglipVisionModel of transformers 5.27 on this checkpoint and image, at length one.
    expected = [0.30107, 0.21581, -0.03951, -0.29868, 0.16691, 0.35198, 0.54418, 0.56933]
    np.testing.assert_allclose(
        ca.load_backbone(siglip, 16)(checkpoints.ramps(16))[0], expected, atol=2e-5
    )


@pytest.mark.slow
def test_dinov2_gives_the_class_token_of_keras_hub():
    pixels = checkpoints.ramps(56)
    own, other = (ca.load_backbone(n, 56) for n in ("dinov2-small", "hf://facebook/dinov2-small"))
    np.testing.assert_allclose(own(pixels), other(pixels), atol=2e-5)
    assert np.mean(parts.describe(own, pixels)[1] != parts.describe(other, pixels)[1]) < 0.002


def test_joined_backbones_keep_their_parts_in_a_file(siglip, tmp_path):
    helpers.backbone().save(tmp_path / "own.keras")
    ca.load_backbone(f"{siglip} + {tmp_path}/own.keras", 16).save(tmp_path / "both.keras")
    both, pixels = ca.load_backbone(tmp_path / "both.keras"), checkpoints.ramps(16)
    features, bits = parts.describe(both, pixels)
    assert (parts.widths_of(both), bits.shape) == ([8, 64], (1, 16, 128))
    np.testing.assert_allclose(both(pixels), features, atol=1e-6)
    assert np.sum(features**2) == pytest.approx(2)
    with pytest.raises(ca.InputError, match="must take the same images"):
        ca.load_backbone(f"{siglip}+{tmp_path}/own.keras", 32)


@pytest.mark.parametrize("has_patches", [True, False])
def test_halves_give_what_the_whole_batch_does(has_patches, siglip):
    backbone = ca.load_backbone(siglip, 16) if has_patches else helpers.backbone()
    halved = tf.function(
        lambda pixels: parts.describe_in_halves(backbone, pixels),
        input_signature=[tf.TensorSpec(backbone.input_shape)],
    )
    for count in (1, 2, 5):
        pixels = np.random.default_rng(count).random((count, 16, 16, 3), np.float32)
        for found, whole in zip(halved(pixels), parts.describe(backbone, pixels), strict=True):
            assert found.shape == whole.shape
            np.testing.assert_allclose(found, whole, atol=1e-5)


def test_a_preset_gets_the_scaling_that_is_published_with_it(tmp_path):
    pytest.importorskip("keras_hub")
    published = {"image_mean": [0.5, 0.25, 0], "image_std": [0.5, 0.5, 1]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(published))
    np.testing.assert_allclose(
        scaling.of_preset(str(tmp_path))(np.ones((1, 1, 1, 3))), [[[[1, 1.5, 1]]]]
    )


@pytest.mark.slow
def test_inception_v3():
    assert backbones.inception_v3(75, weights=None)(np.zeros((1, 75, 75, 3))).shape == (1, 2048)


@pytest.mark.slow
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


def test_named_weights_are_pinned_and_credited_in_every_copy(siglip, tmp_path, monkeypatch):
    hub, asked = pytest.importorskip("huggingface_hub"), []
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(hub, "snapshot_download", lambda _, **k: asked.append(k) or siglip)
    ca.load_backbone("siglip2-base", 16).save(tmp_path / "copy.keras")
    [held] = pretrained.held_by(ca.load_backbone(tmp_path / "copy.keras"))
    assert (held["licence"], len(held["revision"])) == ("Apache-2.0", 40)
    assert held["revision"] == asked[0]["revision"]
    assert not pretrained.held_by(helpers.backbone())


def test_an_export_names_the_weights_that_it_holds(photos, tmp_path):
    backbone = helpers.backbone(pretrained.credit("resnet18"))
    catalog = ca.Catalog.build(ca.read_examples(photos / "c0"), tmp_path, backbone=backbone)
    for model in (catalog, ca.Predictor(keras.Sequential([keras.Input((16, 16, 3)), backbone]))):
        [held] = models.answering(model, 1).described["pretrained"]
        assert (held["source"], held["licence"]) == ("timm/resnet18.a1_in1k", "Apache-2.0")


@pytest.mark.parametrize("member", ["config.json", "model.weights.h5"])
@pytest.mark.parametrize("share", [0.1, 0.6, 0.99])
def test_a_model_with_a_bad_checksum_is_called_damaged(member, share, tmp_path):
    helpers.backbone().save(path := tmp_path / "own.keras")
    with zipfile.ZipFile(path) as archive:
        content, part = bytearray(path.read_bytes()), archive.read(member)
    content[content.index(part) + int(share * len(part))] ^= 1
    path.write_bytes(content)
    with pytest.raises(ca.InputError, match=f"{member} fails its checksum"):
        ca.load_backbone(path)


def test_a_missing_extra_or_model_comes_with_its_remedy(monkeypatch, tmp_path):
    with pytest.raises(ca.InputError, match=r"pass a \.keras file"):
        ca.load_backbone(tmp_path / "absent")
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(ca.InputError, match=r"pip install '\.\[pretrained\]'"):
        ca.load_backbone("resnet18")
