import platform

import keras
import numpy as np
import pytest
import tensorflow as tf

import ca_keras as ca
from ca_keras.networks import embedding, integers, parts, precision, transformer
from tests import checkpoints, helpers


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return checkpoints.write_siglip(tmp_path_factory.mktemp("hub") / "siglip")


def test_a_folded_block_in_a_graph_computes_what_a_block_does():
    """The tokens are so short that the layer norm's epsilon matters."""
    rng, tokens = np.random.default_rng(0), np.zeros((2, 5, 8), np.float32)
    plain, folded = transformer.Block(2, 12), transformer.FoldedBlock(2, 12)
    plain(tokens), folded(tokens)
    plain.set_weights([0.3 * rng.normal(size=weight.shape) for weight in plain.weights])
    folded.set_weights(transformer.folded(plain.get_weights(), 2))
    tokens = np.float32(0.002 * rng.normal(size=tokens.shape))
    found = tf.function(folded)(tokens * transformer.FOLDED_SCALE) / transformer.FOLDED_SCALE
    np.testing.assert_allclose(found, plain(tokens), atol=1e-5)


@pytest.mark.parametrize("tanh_gelu", [False, True])
def test_an_integer_block_is_close_in_spite_of_a_huge_channel(tanh_gelu):
    """The norms damp that channel, as trained ones do. Two blocks must not share packed weights."""
    rng, turn = np.random.default_rng(0), np.float32(integers.rotation(64))
    tokens = np.float32(rng.normal(size=(2, 5, 64)) * [12, *[1] * 63])
    for _ in range(2):
        plain, whole = (k(2, 96, tanh_gelu) for k in (transformer.Block, integers.IntegerBlock))
        plain(tokens), whole(tokens)
        gain = np.array([0.1, *[2] * 63])
        plain.set_weights(
            [gain if w.name == "gamma" else 0.1 * rng.normal(size=w.shape) for w in plain.weights]
        )
        whole.set_weights(integers.quantised(transformer.folded(plain.get_weights(), 2), turn))
        added = plain(tokens) - tokens
        for form in (whole, tf.function(whole)):
            found = form(tokens @ turn * transformer.FOLDED_SCALE) @ turn.T
            error = found / transformer.FOLDED_SCALE - tokens - added
            assert np.linalg.norm(error) < 0.08 * np.linalg.norm(added)


def test_a_block_that_was_stored_with_a_dtype_for_its_products_opens():
    config = {**transformer.FoldedBlock(2, 12).get_config(), "products": "bfloat16"}
    assert transformer.FoldedBlock.from_config(config).hidden == 12


def test_the_fast_form_is_close_and_has_its_own_cache(siglip, photos):
    examples = ca.read_examples(photos / "c0")
    exact, fast = (
        embedding.embed_all(ca.load_backbone(f"{siglip}{suffix}", 16), examples).features
        for suffix in ("", ":fast")
    )
    assert fast.dtype == np.float32
    assert 1e-5 < np.abs(exact - fast).max() < 0.03


@pytest.mark.slow
def test_a_fast_catalogue_stays_fast_and_its_export_answers(siglip, photos, tmp_path):
    examples = ca.read_examples(photos / "c0")
    ca.Catalog.build(examples, tmp_path / "catalog", backbone=f"{siglip}:fast", image_size=16)
    assert precision.is_reduced(ca.load_backbone(tmp_path / "catalog" / "backbone.keras"))
    ca.export(tmp_path / "catalog", tmp_path / "served")
    assert ca.predict(tmp_path / "served", examples.files[-1])[0]["labels"][0] == "k2"


def test_what_cannot_be_fast_is_refused(siglip, tmp_path):
    helpers.backbone().save(tmp_path / "own.keras")
    with pytest.raises(ca.InputError, match="has no fast form"):
        ca.load_backbone(f"{tmp_path}/own.keras:fast")
    with pytest.raises(ca.InputError, match="at the very end"):
        ca.load_backbone(f"{siglip}:fast+{siglip}", 16)
    photos = ca.Examples.from_arrays(np.zeros((20, 16, 16, 3), np.uint8), ["a", "b"] * 10)
    (part,) = parts.parts_of(ca.load_backbone(f"{siglip}:fast", 16))
    unpooled = keras.Model(part.input, keras.layers.Flatten()(part.outputs[1]))
    with pytest.raises(ca.InputError, match="cannot be fine-tuned"):
        ca.Catalog.build(photos, tmp_path / "c", backbone=unpooled, fine_tune_epochs=1)


@pytest.mark.parametrize("has_kernel", [False, True])
def test_a_processor_without_integer_products_is_told(has_kernel, monkeypatch, caplog):
    monkeypatch.setattr(integers, "HAS_KERNEL", has_kernel)
    precision.warn_if_slow.__wrapped__()
    assert ("no faster" in caplog.text) != has_kernel


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Only x86 builds have the product.")
def test_a_graph_of_integer_products_is_right_or_fails_on_any_processor(monkeypatch):
    has_vnni, tokens = integers.HAS_KERNEL, np.ones((1, 2, 16), np.float32)
    monkeypatch.setattr(integers, "HAS_KERNEL", True)
    (block := integers.IntegerBlock(2, 16))(tokens)
    try:
        np.testing.assert_allclose(tf.function(block)(tokens), block(tokens), atol=1e-3)
    except tf.errors.InvalidArgumentError as error:
        assert "needs a processor with VNNI" in error.message and not has_vnni
