"""A version that is worse than the one now served is not published."""

import shutil

import keras
import numpy as np
import pytest

import ca_keras as ca
from ca_keras.cli import main
from ca_keras.serving import metadata
from tests import helpers
from tests.helpers import cli


def linear(weights, names=None):
    model = keras.Sequential(
        [keras.Input((2,)), keras.layers.Dense(len(weights[0]), use_bias=False)]
    )
    model.set_weights([np.float32(weights)])
    return ca.Predictor(model, names, False)


@pytest.mark.slow
def test_a_catalogue_with_swapped_products_is_refused_by_their_names(
    catalog, photos, tmp_path, capsys
):
    own = ca.Catalog(shutil.copytree(catalog.path, tmp_path / "shop"))
    command = ["export", f"--model={own.path}", f"--to={tmp_path / 'served'}", f"--gate={photos}"]
    assert cli(*command)["gate"]["served"] is None
    own.rename("c0/k0", "c2/k6", merge=True)
    assert main.run(command) == 1
    assert "These got worse: c0/k0 (100.0% to 0.0%)" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "served").iterdir()] == ["1"]


def test_a_classifier_may_be_as_good_but_no_worse(tmp_path):
    gate = ca.Examples.from_arrays(
        np.float32([[1, 0], [2, 1], [0, 1], [1, 2]]), ["e\u0301"] * 2 + ["b"] * 2
    )
    good, biased = linear([[1, 0], [0, 1]], "éb"), linear([[3, 0], [0, 1]], "éb")
    ca.export(good, tmp_path)
    with pytest.raises(
        ca.InputError, match=r"75.0%, against 100.0%.*worse: b \(100.0% to 50.0%\)\."
    ):
        ca.export(biased, tmp_path, gate=gate)
    assert [*metadata.versions(str(tmp_path))] == [1]
    done = ca.export(biased, tmp_path, gate=gate, gate_tolerance=0.25)
    assert (done["version"], done["gate"]["worse"], done["gate"]["new"]) == (2, ["b"], 0.75)


def test_a_regressor_is_gated_by_its_error(tmp_path):
    inputs = np.float32([[1, 0], [2, 1], [0, 1]])
    gate = ca.Examples.from_arrays(inputs, targets=inputs.sum(axis=1))
    ca.export(linear([[1], [2]]), tmp_path)
    assert ca.export(linear([[1], [2]]), tmp_path, gate=gate)["gate"]["new"] == pytest.approx(2 / 3)
    with pytest.raises(ca.InputError, match=r"mean absolute error on 3 examples is 1\.333"):
        ca.export(linear([[1], [3]]), tmp_path, gate=gate)


def test_a_gate_that_cannot_score_the_model_is_refused_at_once(predictor, regressor, tmp_path):
    for model, options, cause in (
        (predictor, {"gate": helpers.patterns(2, 1)}, "none of the gate's classes"),
        (regressor, {"gate": helpers.patterns(2, 1)}, "--target"),
        (predictor, {"gate_tolerance": 0.1}, "goes with --gate"),
    ):
        with pytest.raises(ca.InputError, match=cause):
            ca.export(model, tmp_path / "served", **options)
    assert not (tmp_path / "served").exists()
