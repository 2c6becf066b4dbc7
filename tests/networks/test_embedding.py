import contextlib
import sqlite3

import keras
import numpy as np
import pytest
import tensorflow as tf

import ca_keras as ca
from ca_keras.data import images
from ca_keras.networks import embedding
from tests import helpers


def test_a_photo_is_embedded_once_for_each_backbone(photos, monkeypatch):
    examples = ca.read_examples(photos / "c3")
    first = embedding.embed(helpers.backbone(), examples).inputs()
    other = embedding.embed(helpers.backbone(keras.layers.ReLU()), examples).inputs()
    monkeypatch.delattr(images, "decode_each")
    np.testing.assert_array_equal(embedding.embed(helpers.backbone(), examples).inputs(), first)
    np.testing.assert_allclose(other, first.clip(0), atol=1e-6)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:5000])


def overwrite_values(path):
    with contextlib.closing(sqlite3.connect(path)) as sql, sql:
        sql.execute("UPDATE outputs SET value = zeroblob(length(value))")


def block(path):
    path.unlink()
    path.mkdir()


def fill_the_disk(path):
    path.unlink()
    return helpers.room_for(1000)


@pytest.mark.parametrize(
    "damage",
    [
        cut_short,
        overwrite_values,
        block,
        fill_the_disk,
        lambda path: path.write_text("junk") and None,
    ],
)
def test_a_bad_cache_costs_only_time(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("CA_KERAS_CACHE", str(tmp_path))
    backbone, examples = helpers.backbone(), helpers.patterns()
    expected = embedding.embed(backbone, examples).inputs()
    with damage(*tmp_path.iterdir()) or contextlib.nullcontext():
        found = embedding.embed(backbone, examples).inputs()
    np.testing.assert_array_equal(found, expected)


def test_changed_weights_get_another_cache_and_unchanged_ones_no_second_digest(monkeypatch):
    backbone, examples = helpers.backbone(), helpers.patterns(2, 2)
    first = embedding.embed_all(backbone, examples)
    assert first.digests == [embedding.digest(pixels) for pixels in examples.store]
    with monkeypatch.context() as patch:
        patch.delattr(embedding.identity, "weights_digest")
        embedding.embed(backbone, examples)
    backbone.weights[0].assign(2 * backbone.weights[0])
    np.testing.assert_allclose(embedding.embed(backbone, examples).inputs(), 2 * first.features)


def test_two_devices_give_the_features_of_one(mirrored, tmp_path, monkeypatch):
    class Placed(keras.Layer):
        def call(self, x):
            if (context := tf.distribute.get_replica_context()) and not tf.executing_eagerly():
                used.add(tf.get_static_value(context.replica_id_in_sync_group).item())
            return x

    examples, used = helpers.patterns(17, 5), set()
    expected = embedding.embed(helpers.backbone(), examples).inputs()
    monkeypatch.setenv("CA_KERAS_CACHE", str(tmp_path))
    with mirrored.scope():
        found = embedding.embed(helpers.backbone(Placed()), examples).inputs()
    assert used == {0, 1}
    np.testing.assert_array_equal(found, expected)


def test_digests_and_mistakes_need_no_tensorflow():
    code = """if True:
        import sys
        from ca_keras.cli import main
        from ca_keras.data.encoded import digest
        print(len(digest(b"photo")), OSError in main._users_errors(), "tensorflow" in sys.modules)
    """
    assert helpers.finish(helpers.python("-c", code)).split() == ["16", "True", "False"]
