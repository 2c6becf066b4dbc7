import contextlib
import sqlite3

import keras
import numpy as np
import pytest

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
