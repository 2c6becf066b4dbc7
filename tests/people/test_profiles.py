"""One export for all people, through the C++ loader and from the command line."""

import logging
from pathlib import Path

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.serving import models, verifying
from tests import helpers, wearers
from tests.helpers import cli


@pytest.fixture(scope="module")
def exported(personal_run, tmp_path_factory):
    model = personal_run.adapt(keep_classes=True)
    return Path(ca.export(model, tmp_path_factory.mktemp("served"))["path"])


def assert_same_answers(found, expected):
    assert [row.get("labels") for row in found] == [row.get("labels") for row in expected]
    for key in {"scores", "value"} & expected[0].keys():
        np.testing.assert_allclose(*([r[key] for r in rows] for rows in (found, expected)), 0, 1e-3)


def test_a_batch_of_people_gets_what_adapt_gives_each(personal_run, newcomers, exported):
    supports = [first.take(np.arange(count)) for (first, _), count in zip(newcomers, (6, 2))]  # noqa: B905
    inputs, labels = np.zeros((5, 6, 16, 3), np.float32), np.full((5, 6), b"", object)
    for row, support in enumerate(supports):
        inputs[row, : len(support)] = support.inputs()
        labels[row, : len(support)] = [support.class_names[n].encode() for n in support.labels]
    labels[3:, 0], inputs[4, 0], inputs[1, -1] = [b"flying", b"walk"], np.nan, np.nan
    (made,) = verifying.run(exported, [("make_profile", {"inputs": inputs, "labels": labels})])
    assert made["valid"].tolist() == [True, True, True, False, False]

    queries = newcomers[0][1].inputs()[::4]
    profiles = np.vstack([made["profile"][:4], made["profile"][0] + 1])
    request = {"inputs": np.tile(queries, (5, 1, 1)), "profile": profiles.repeat(len(queries), 0)}
    (served,) = verifying.run(exported, [("serve_profile", request)])
    assert served["valid"].tolist() == np.repeat([True] * 4 + [False], len(queries)).tolist()
    expected = [
        row
        for support in (*supports, None, None)
        for row in ca.predict(personal_run.adapt(support, keep_classes=True), queries)
    ]
    best = served["labels"][: len(expected), 0].astype(str).tolist()
    assert best == [row["labels"][0] for row in expected]
    scores = [row["scores"] for row in expected]
    np.testing.assert_allclose(served["scores"][: len(expected)], scores, atol=1e-3)


@pytest.mark.slow
def test_from_an_npz_file_to_a_served_profile(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    wearers.write_files(tmp_path)
    data = "--data=segments.npz", "--label_key=activity", "--context=person"
    with caplog.at_level(logging.INFO, "ca_keras"):
        trained = cli("train", *data, "--run=run", *helpers.as_flags(wearers.QUICK))
    assert "a task is one person (5 train, 1 val, 1 test)" in caplog.text
    assert trained["baselines"].keys() == {"nearest_mean", "fine_tuned", "unadapted", "trained"}
    adapt = "adapt", "--run=run", "--keep_classes"
    assert (
        cli(*adapt, "--support=wearer.npz", "--model=wearer.keras")["classes"] == wearers.ACTIVITIES
    )
    cli(*adapt, "--model=anyone.keras")
    cli("export", "--model=anyone.keras", "--to=served")
    cli("profile", "--model=served", "--support=wearer.npz", "--label_key=activity", "--out=a.json")
    served = cli("predict", "--model=served", "--profile=a.json", "today.npz")["predictions"]
    assert served[1]["input"] == "today.npz:1"
    assert_same_answers(served, cli("predict", "--model=wearer.keras", "today.npz")["predictions"])


def test_a_mistake_with_a_profile_is_named(exported, newcomers, predictor, tmp_path):
    first, later = newcomers[0]
    profile = ca.make_profile(exported, first)
    for other in (profile[1:], [*profile[:-1], profile[-1] + 1]):
        with pytest.raises(ca.InputError, match="was not made for"):
            ca.predict(exported, later, profile=other)
    for text, cause in (("[1]", "damaged"), ('{"format_version": 9, "profile": 0}', "version 9")):
        (tmp_path / "profile.json").write_text(text)
        with pytest.raises(ca.InputError, match=cause):
            ca.predict(exported, later, profile=tmp_path / "profile.json")
    with pytest.raises(ca.InputError, match="Run export first"):
        ca.predict(predictor, later, profile=profile)
    with pytest.raises(ca.InputError, match="takes no profiles"):
        ca.make_profile(helpers.STORED / "export", first)
    with pytest.raises(ca.InputError, match=r"lacks the class\(es\) 'flying'"):
        ca.make_profile(exported, ca.Examples.from_arrays(first.inputs()[:1], ["flying"]))
    np.savez(tmp_path / "turned.npz", signals=later.inputs().swapaxes(1, 2))
    with pytest.raises(ca.InputError, match=r"shape \(16, 3\), but .* \(3, 16\)"):
        ca.predict(exported, tmp_path / "turned.npz")


@pytest.mark.slow
def test_profiles_of_photos(run, tmp_path):
    train = run.training_sample
    noise = np.random.default_rng(0).integers(256, size=(2, 16, 16, 3), dtype=np.uint8)
    support = ca.Examples.from_arrays(noise, train.class_names[:2])
    ca.export(run.adapt(keep_classes=True), tmp_path, top_k=1)
    served = ca.predict(tmp_path, noise, profile=ca.make_profile(tmp_path, support))
    assert_same_answers(served, ca.predict(run.adapt(support, keep_classes=True), noise, top_k=1))


@pytest.mark.slow
def test_profiles_of_a_regressor(table, tmp_path):
    rows = ca.read_examples(table, target="effort", context="person")
    run = helpers.train(
        rows, tmp_path / "run", learner="prototypes", iterations=200, execution="graph"
    )
    score = ca.evaluate(run, episodes=16, baselines=False)
    assert score.mean < 0.1 * rows.targets.var()
    first, second = (rows.take(rows.labels == person) for person in (0, 1))
    ca.export(run.adapt(first), served := tmp_path / "served")
    found = ca.predict(served, second, profile=ca.make_profile(served, second))
    assert_same_answers(found, ca.predict(run.adapt(second), second))


def test_other_predictors_keep_their_signatures(predictor):
    assert "make_profile" not in models.servable(predictor).endpoints(5)
