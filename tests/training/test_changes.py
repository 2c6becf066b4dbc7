"""What is stored notices a change: a run is never resumed, or used, with something else."""

import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import ca_keras as ca
from tests import helpers

SETTINGS = {"ways": 3, "iterations": 2, "validation_episodes": 2, "execution": "graph"}
layers = keras.layers


def body(activation="relu", mean=0.5, seed=0, is_residual=True):
    start = keras.initializers.GlorotUniform(seed)
    pixels = keras.Input((helpers.SIDE, helpers.SIDE, 3))
    scaled = layers.Normalization(axis=None)
    scaled.build(pixels.shape)
    scaled.set_weights([np.float32(mean), np.float32(1), np.int64(1)])
    scaled.finalize_state()
    first = layers.Conv2D(3, 4, 4, kernel_initializer=start)(scaled(pixels))
    second = layers.Activation(activation)(layers.BatchNormalization()(first))
    joined = layers.Add()([second, first if is_residual else second])
    return keras.Model(pixels, layers.Flatten()(joined))


def train(folder, data=None, **changes):
    own = {"body": body()} if folder == "own" else {"backbone": "backbone.keras"}
    return helpers.train(data or ca.read_examples("photos"), folder, **SETTINGS | own | changes)


@pytest.fixture(scope="module")
def original(photos, tmp_path_factory):
    """Runs `over` a backbone, with an `own` body, and `old`, which lacks the later entries."""
    folder = tmp_path_factory.mktemp("original")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        shutil.copytree(photos, "photos")
        helpers.backbone().save("backbone.keras")
        train("over")
        train("own")
        shutil.copytree("over", "old")
        added = "plan", "digests", "backbone_file"
        helpers.rewrite_json("old/run.json", lambda run: [run.pop(key) for key in added])
    return folder


@pytest.fixture(autouse=True)
def copy(original, tmp_path, monkeypatch):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def replace_a_photo():
    shutil.copy("photos/c1/k3/18.png", "photos/c0/k0/0.png")


def replace_all_photos():
    helpers.write_folder(helpers.patterns(seed=1), Path("photos"))


def nudge_the_backbone(path="backbone.keras", factor=1.0001):
    network = helpers.backbone()
    network.set_weights([factor * weight for weight in network.get_weights()])
    network.save(path)


def add_a_layer(path="backbone.keras"):
    helpers.backbone(layers.ReLU()).save(path)


def with_other(**columns):
    found = ca.read_examples("photos")
    names = np.array(found.class_names)[found.labels]
    return ca.Examples.from_arrays(found.files, names, **{"contexts": found.labels // 3} | columns)


def adapt():
    return ca.Run("over").adapt(ca.read_examples("photos/c0"))


def resume(folder, **changes):
    return lambda: train(folder, **{name: make() for name, make in changes.items()})


CHANGES = {
    "one photo": (replace_a_photo, resume("over"), "photos changed"),
    "one photo, without a backbone": (replace_a_photo, resume("own"), "inputs changed"),
    "all photos of an old run": (replace_all_photos, resume("old"), "other features"),
    "a photo fewer": (lambda: os.remove("photos/c0/k0/0.png"), resume("over"), "108 to 107"),
    "a class's name": (lambda: os.rename("photos/c0/k0", "photos/c0/k"), resume("over"), "names"),
    "the backbone's weights": (nudge_the_backbone, resume("over"), "backbone changed"),
    "the backbone's layers": (add_a_layer, resume("over"), "other features"),
    "an old run's backbone": (lambda: nudge_the_backbone(factor=2), resume("old"), "features"),
    "the stored backbone": (lambda: nudge_the_backbone("over/backbone.keras"), adapt, "not the"),
    "its layers": (lambda: add_a_layer("over/backbone.keras"), adapt, "not the one"),
    "its absence": (lambda: os.remove("over/backbone.keras"), adapt, "missing"),
    "an activation": (None, resume("own", body=lambda: body("tanh")), "layers changed"),
    "a connection": (None, resume("own", body=lambda: body(is_residual=False)), "layers changed"),
    "frozen weights": (None, resume("own", body=lambda: body(mean=0.4)), "frozen weights"),
    "no body": (None, resume("own", body=lambda: None), "changed"),
    "a setting": (None, resume("own", shots=lambda: 2), "shots was 1 and is now 2"),
    "contexts": (None, resume("own", data=lambda: with_other(contexts=None)), "contexts changed"),
    "no description": (lambda: os.remove("own/run.json"), resume("own"), "other files"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_refused_and_the_run_stays(name, tmp_path):
    change, use, cause = CHANGES[name]
    if change:
        change()
    before = helpers.contents(tmp_path)
    with pytest.raises(ca.InputError, match=cause):
        use()
    assert helpers.contents(tmp_path) == before


def test_what_is_unchanged_resumes(caplog):
    assert train("old", iterations=3).summary()["iterations"] == 3
    plan = ca.Run("old").plan  # By the probe, as its release chose it.
    assert (plan.within_context, 0 < plan.readability < 0.5) == (0, True)
    train("own")
    assert "other weights" not in caplog.text
    train("own", body=body(seed=1))
    assert "other weights" in caplog.text


def test_training_again_restores_what_the_run_had_stored():
    before = ca.Run("over").test_examples.inputs()
    add_a_layer("over/backbone.keras")
    Path("over/test.npy").write_bytes(b"\x93NUMPY")
    os.remove("over/train_sample.npz")
    train("over")
    assert adapt().class_names == ("k0", "k1", "k2")
    assert len(ca.Run("over").training_sample) == 72
    np.testing.assert_array_equal(ca.Run("over").test_examples.inputs(), before)


def test_settings_that_are_left_out_are_the_stored_ones(caplog):
    run = helpers.train(ca.read_examples("photos"), "over")
    assert (run.settings.ways, run.settings.backbone) == (3, "backbone.keras")
    assert "unlike a new run: ways=3" in caplog.text


@pytest.mark.parametrize("name", ["test", "train", "val", "train_sample"])
def test_zeros_in_a_stored_part_are_noticed_and_training_again_mends_them(name):
    whole = Path(f"own/{name}.npy").read_bytes()
    Path(f"own/{name}.npy").write_bytes(whole[:500] + bytes(3000) + whole[3500:])
    with pytest.raises(ca.InputError, match=f"{name}.npy is missing or damaged"):
        ca.Run("own").copies.part(name)
    train("own")
    assert Path(f"own/{name}.npy").read_bytes() == whole


@pytest.mark.slow
def test_a_released_run_resumes_with_its_own_settings_and_plan():
    shutil.copytree(helpers.STORED / "maml", "released")
    run = helpers.train(helpers.patterns(9, 2), "released", iterations=3)
    assert run.summary()["iterations"] == 3
    assert (run.plan.within_context, run.plan.swap_context, run.plan.context_weight) == (1, 0, 0.1)
