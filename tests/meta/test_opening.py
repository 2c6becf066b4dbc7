"""Stored files open in a new process that has imported nothing else of ours."""

import json
import sys
import zipfile

import keras
import numpy as np
import pytest

import ca_keras as ca
from ca_keras.networks import loading
from tests import helpers

# How each process starts, and how it opens a file.
OPENERS = {
    "ca_keras first": (
        "import ca_keras, sys; assert 'tensorflow' not in sys.modules; import keras",
        "keras.saving.load_model",
    ),
    "keras first": ("import keras, ca_keras", "keras.saving.load_model"),
    "one module": ("from ca_keras.networks import loading", "loading.load"),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each learner's file and a predictor with a nested backbone, and the sums of their weights."""
    folder = tmp_path_factory.mktemp("saved")
    models = [
        kind(helpers.body(), adversary=ca.ContextAdversary([3]))
        for kind in (ca.MAML, ca.MAMLPlusPlus, ca.Reptile)
    ]
    inner = keras.Sequential([keras.Input((64,)), keras.layers.Dense(2)], name="inner")
    models.append(
        ca.Predictor(keras.Sequential([keras.Input((16, 16, 3)), helpers.backbone(), inner]))
    )
    for index, model in enumerate(models):
        model.save(folder / f"{index}.keras")
    return {
        str(folder / f"{index}.keras"): float(sum(np.sum(w) for w in model.get_weights()))
        for index, model in enumerate(models)
    }


@pytest.mark.slow
@pytest.mark.parametrize(("start", "opener"), OPENERS.values(), ids=OPENERS)
def test_files_open_in_a_new_process(saved, start, opener):
    code = f"""if True:
        {start}
        print([float(sum(w.sum() for w in {opener}(path).get_weights())) for path in {list(saved)}])
    """
    found = json.loads(helpers.finish(helpers.python("-c", code)))
    assert found == pytest.approx(list(saved.values()))


def test_nested_models_are_built_before_they_are_used(saved):
    for path, expected in saved.items():
        assert sum(w.sum() for w in loading.load(path).get_weights()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("module", "message"), [("this", "Could not locate"), ("keras_hub.src", "extra `pretrained`")]
)
def test_a_file_chooses_no_import(module, message, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        config = {"module": module, "class_name": "Odd", "config": {}, "registered_name": "Odd"}
        archive.writestr("config.json", json.dumps(config))
    with pytest.raises(ca.InputError, match=message):
        loading.load(tmp_path / "model.keras")
    assert "this" not in sys.modules
