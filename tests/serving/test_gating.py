"""A version that is worse than the one now served is not published."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import ca_keras as ca
from ca_keras.cli import main
from ca_keras.serving import gating, metadata, models, repository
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
    gate = shutil.copytree(photos, tmp_path / "gate")
    command = ["export", f"--model={own.path}", f"--to={tmp_path / 'served'}", f"--gate={gate}"]
    assert main.run(command) == 1
    assert "All 108 of the gate's examples are copies" in capsys.readouterr().err
    helpers.write_folder(helpers.patterns(18, 2, noise=13), tmp_path / "unseen")
    for path in (tmp_path / "unseen").rglob("*.png"):
        path.rename(gate / path.parent.relative_to(tmp_path / "unseen") / f"new{path.name}")
    (tmp_path / "served" / "1").mkdir(parents=True)
    found = cli(*command)["gate"]
    assert (found["served"], found["examples"], found["copies"]) == (None, 36, 108)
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
    assert [*repository.versions(str(tmp_path))] == [1]
    done = ca.export(biased, tmp_path, gate=gate, gate_tolerance=0.25)
    assert (done["version"], done["gate"]["worse"], done["gate"]["new"]) == (2, ["b"], 0.75)


def test_a_predictor_knows_its_support_set_again(predictor, photos, tmp_path):
    predictor.save(tmp_path / "model.keras")
    with pytest.raises(ca.InputError, match="All 18 of the gate's examples are copies"):
        ca.export(tmp_path / "model.keras", tmp_path / "to", gate=ca.read_examples(photos / "c0"))


@pytest.fixture
def judge(tmp_path, monkeypatch):
    """Runs the gate on made-up versions, each a text with a letter for each example's answer.

    A capital is accepted. A version's classes are `a`, `b` and any others that it answers with.
    """

    def write(folder, answers):
        (folder / "assets.extra").mkdir(parents=True)
        (folder / "answers").write_text(answers)
        described = {"format_version": 1, "input_shape": [2], "image_key": None, "columns": []}
        calibration = None if answers.islower() else {"precision": 0.75}
        described |= {"classes": sorted({*answers.lower(), *"ab"}), "calibration": calibration}
        (folder / metadata.FILE).write_text(json.dumps(described))

    def predict(version, examples, top_k):
        answers = Path(version, "answers").read_text()
        own = (answers[row] for row in examples.rows)
        return [{"valid": True, "labels": [a.lower()], "accept": a.isupper()} for a in own]

    def run(truth, earlier, new, tolerance=0.0, inputs=None):
        for number, answers in enumerate(earlier, 1):
            write(tmp_path / "shop" / str(number), answers)
        write(tmp_path / "staged", new)
        inputs = np.float32([[row, 0] for row in inputs or range(len(truth))])
        names = sorted({*new.lower(), *"ab"})
        model = models.servable(linear([[0] * len(names)] * 2, names))
        examples = ca.Examples.from_arrays(inputs, list(truth))
        gate = gating.Gate(examples, model, str(tmp_path / "shop"), tolerance)
        return gate.check(tmp_path / "staged")

    monkeypatch.setattr(gating.predicting, "predict", predict)
    monkeypatch.setattr(repository, "is_whole", lambda version: True)
    return run


GOOD, BAD, FAIR = "aaabba", "bbaaab", "abbbba"


@pytest.mark.parametrize(
    ("truth", "earlier", "new", "tolerance", "refusal"),
    [
        pytest.param("aaabbb", [GOOD, BAD], FAIR, 0, "worse than .*/1,", id="after a rollback"),
        pytest.param("aaabbb", [GOOD, *[BAD] * 4], FAIR, 0, "83.3%", id="after four bad ones"),
        pytest.param("aaabbb", [GOOD, *[BAD] * 5], FAIR, 0, None, id="the cost is bounded"),
        pytest.param("aaabbb", [GOOD, BAD], GOOD, 0, None, id="as good as the best"),
        pytest.param("aaabbb", [GOOD, FAIR], BAD, 0.4, "83.3%", id="losses do not add up"),
        pytest.param("aaabbb", ["AAaBba"], "AAaBbA", 0, "16.7% wrongly", id="accepts an error"),
        pytest.param("aaabbb", ["AAaBba"], "AAaBbA", 0.17, None, id="an error is tolerated"),
        pytest.param("aaabbb", ["AAaBba"], "Aaabba", 0, "16.7% rightly", id="accepts fewer"),
        pytest.param("aaabbb", ["AAaBba"], GOOD, 0, "0.0% rightly", id="loses its calibration"),
        pytest.param("aaabbb", [GOOD], "AAABbA", 0, None, id="a first calibration"),
        pytest.param("aaabbb", [GOOD], "AAabbA", 0, "wrongly", id="one that does not hold"),
        pytest.param("aabbxx", ["AABBaa"], "AABBAa", 0, "2 strangers", id="accepts a stranger"),
        pytest.param("aabbcc", ["aabbcc"], "aabbab", 0, "no longer has c", id="drops a class"),
        pytest.param("aabbcc", ["aabbab"], "abbbcc", 0, None, id="adds a class"),
        pytest.param("aabbcc", ["AABBDD"], "AABBCC", 0, None, id="renames a class"),
        pytest.param("aabbcc", ["aabbdd"], "abbbcc", 0, "worse: a", id="renaming hides no loss"),
    ],
)
def test_the_gates_verdict(judge, truth, earlier, new, tolerance, refusal):
    if refusal:
        with pytest.raises(ca.InputError, match=refusal):
            judge(truth, earlier, new, tolerance)
    else:
        found = judge(truth, earlier, new, tolerance)
        assert found["new"] >= found["served"]


def test_a_pinned_version_is_compared_however_old(judge, tmp_path):
    entry = 'base_path: "/models/shop" model_version_policy { specific { versions: 1 } }'
    (tmp_path / "models.config").write_text(f"model_config_list {{ config {{ {entry} }} }}")
    with pytest.raises(ca.InputError, match=r"worse than .*/1,"):
        judge("aaabbb", [GOOD, *[BAD] * 9], FAIR)


def test_strangers_and_repeats_are_counted_and_not_scored(judge, caplog):
    found = judge("aaabxx", ["aaaaaa"], "aaaaab", inputs=[0, 0, 0, 1, 2, 3])
    assert [found[key] for key in ("examples", "repeats", "strangers", "new")] == [2, 2, 2, 0.5]
    assert "count as strangers: x" in caplog.text
    assert json.loads(json.dumps(found)) == found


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
