"""Over a backbone, augmented copies join the training part alone, and are embedded once."""

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.networks.replicas import Replicas
from ca_keras.training import presets
from tests import helpers

BRIEF = {"ways": 3, "iterations": 2, "validation_episodes": 2, "execution": "graph"}


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    helpers.backbone().save(path := tmp_path_factory.mktemp("backbone") / "backbone.keras")
    return BRIEF | {"backbone": path}


def test_one_photo_of_each_training_class_is_enough(settings, tmp_path, monkeypatch):
    photos = ca.read_examples(helpers.write_folder(helpers.patterns(12, 3), tmp_path / "photos"))
    parts = np.array(["train", "train", "val", "test"])[photos.labels % 4]
    photos = photos.with_parts(np.where((parts == "train") & (np.arange(36) % 3 > 0), "", parts))
    run = helpers.train(photos, tmp_path / "run", **settings)
    train, val = map(run.copies.part, ("train", "val"))
    assert (len(train), len(val), len(run.test_examples), run.settings.queries) == (24, 9, 9, 3)
    assert len(np.unique(train.inputs(), axis=0)) == 24
    originals, copies = train.inputs()[:6], train.inputs()[6:]
    nearest = np.corrcoef(copies, originals)[:18, 18:].argmax(axis=1)
    assert np.mean(nearest == train.labels[6:]) > 0.6
    assert (train.main_context.codes[6:] == train.main_context.codes[:6].repeat(3)).all()

    def refuse(_, network, inputs):
        assert not inputs
        return []

    monkeypatch.setattr(Replicas, "describe", refuse)
    other = helpers.train(photos, tmp_path / "other", seed=1, **settings)
    np.testing.assert_array_equal(other.copies.part("train").inputs(), train.inputs())
    with pytest.raises(ca.InputError, match="fewer than"):
        helpers.train(photos, tmp_path / "plain", augment=(), **settings)


def test_only_classes_that_lack_queries_get_copies_by_default(settings):
    assert presets.resolve(helpers.patterns(each=4), settings | {"shots": 4}).has_copies
    assert not presets.resolve(helpers.patterns(each=4), settings | {"shots": 3}).has_copies
    assert presets.resolve(helpers.patterns(each=20), settings | {"augment": ["mirror"]}).has_copies


@pytest.mark.parametrize("name", ["turns", "colour"])
def test_what_acts_on_an_episode_is_refused(settings, name):
    with pytest.raises(ca.InputError, match=f"{name} cannot"):
        presets.resolve(helpers.patterns(), settings | {"augment": [name]})
