import contextlib
import hashlib
import sqlite3
import zlib
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import ca_keras as ca
from ca_keras.data import encoded, images
from ca_keras.networks import cache, embedding
from tests import helpers
from tests.data import profiles


def test_a_photo_is_embedded_once_for_each_backbone(photos, monkeypatch):
    examples = ca.read_examples(photos / "c3")
    first = embedding.embed(helpers.backbone(), examples).inputs()
    other = embedding.embed(helpers.backbone(keras.layers.ReLU()), examples).inputs()
    monkeypatch.delattr(images, "content")
    np.testing.assert_array_equal(embedding.embed(helpers.backbone(), examples).inputs(), first)
    np.testing.assert_allclose(other, first.clip(0), atol=1e-6)


def test_a_file_is_read_once_for_all_its_boxes_and_keeps_its_keys(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("CA_KERAS_CACHE", str(tmp_path))
    path, reads = ca.read_examples(photos / "c3").files[0], []
    ends = ["", "#xywh=0,0,4,4", "#xywh=1,1,5,5"]
    examples = ca.Examples.from_arrays([path + end for end in ends], ends[1:2] * 3)
    monkeypatch.setattr(encoded, "open", lambda *a: reads.append(a) or open(*a), raising=False)  # noqa: SIM115
    found = embedding.embed_all(helpers.backbone(), examples)
    assert (len(reads), found.problems, len(np.unique(found.features, axis=0))) == (1, {}, 3)
    content = Path(path).read_bytes()
    assert found.digests == [hashlib.sha256(content + e.encode()).digest()[:16] for e in ends]


def test_an_earlier_decoders_features_serve_only_plain_photos(tmp_path, monkeypatch):
    monkeypatch.setenv("CA_KERAS_CACHE", str(tmp_path))
    pixels, backbone = helpers.patterns(1, 1).store[0], helpers.backbone()
    files = [helpers.encoded(pixels, icc_profile=icc) for icc in (None, profiles.DISPLAY_P3)]
    examples = ca.Examples.from_arrays(files, ["plain", "wide"])
    fresh = embedding.embed(backbone, examples).inputs()
    stale = bytes(fresh[0].nbytes)
    with contextlib.closing(sqlite3.connect(next(tmp_path.glob("*.sqlite")))) as sql, sql:
        sql.execute("UPDATE outputs SET value = ?, checksum = ?", [stale, zlib.crc32(stale)])
    plain, wide = embedding.embed(backbone, examples).inputs()
    assert not plain.any()
    np.testing.assert_allclose(wide, fresh[1], atol=1e-5)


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


@pytest.mark.parametrize(("moved", "is_shared"), [(4e-4, True), (0.05, False)])
def test_a_cache_serves_a_processor_that_rounds_otherwise(moved, is_shared, tmp_path, monkeypatch):
    monkeypatch.setenv("CA_KERAS_CACHE", str(tmp_path))
    probe, outputs = np.linspace(-1, 1, 9), {str(n).encode(): b"value" for n in range(1200)}
    with contextlib.closing(cache.Cache("weights", probe + moved)) as on_gpu:
        on_gpu.put(outputs)
    with contextlib.closing(cache.Cache("weights", probe)) as on_cpu:
        on_cpu._sql.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        assert on_cpu.get(list(outputs)) == (outputs if is_shared else {})


def test_the_cache_is_private_and_an_erased_photo_leaves_no_copy(tmp_path, monkeypatch):
    monkeypatch.delenv("CA_KERAS_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tmp_path / ".cache" / "ca_keras"
    folder.mkdir(0o755, parents=True)
    (folder / "features-2-damaged.sqlite").write_bytes(b"SECRET" * 999)
    networks = [("a", np.ones(2)), ("a", np.ones(3)), ("b", np.ones(2))]
    for network in networks * 2:
        with contextlib.closing(cache.Cache(*network)) as kept:
            kept._sql.execute("PRAGMA secure_delete = OFF")
            kept.put({b"SECRET photo": b"SECRET" * 9999, b"other": b"value"})
    cache.erase([b"SECRET photo"])
    for path in folder.iterdir():
        assert b"SECRET" not in path.read_bytes()
    assert not [path for path in (folder, *folder.iterdir()) if path.stat().st_mode & 0o077]
    for network in networks:
        with contextlib.closing(cache.Cache(*network)) as kept:
            assert kept.get([b"SECRET photo", b"other"]) == {b"other": b"value"}


def test_changed_weights_get_another_cache_and_unchanged_ones_no_second_digest(monkeypatch):
    backbone, examples = helpers.backbone(), helpers.patterns(2, 2)
    first = embedding.embed_all(backbone, examples)
    assert first.digests == [encoded.digest(pixels) for pixels in examples.store]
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
        from ca_keras.networks.cache import erase
        print(len(digest(b"photo")), OSError in main._users_errors(), "tensorflow" in sys.modules)
    """
    assert helpers.finish(helpers.python("-c", code)).split() == ["16", "True", "False"]
