"""What the Trainer's function makes of its arguments. These tests need no TFX."""

import json
import types
from pathlib import Path

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.context import eraser_layers
from ca_keras.tfx import run_fn
from tests import helpers


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Calls it for a new artifact, without the export, and returns the artifact's folder."""
    monkeypatch.setattr(run_fn, "export", lambda *_, **__: None)

    def trained(name, examples, custom_config, **more):
        ca.write_records(examples, tmp_path / name / "Split-train" / "data.gz")
        arguments = types.SimpleNamespace(
            train_files=[f"{tmp_path}/{name}/Split-train/*"],
            serving_model_dir=f"file://{tmp_path}/{name}/Format-Serving",
            model_run_dir=f"file://{tmp_path}/{name}/logs",
            custom_config=custom_config,
            **more,
        )
        ca.tfx_run_fn(arguments)
        return tmp_path / name

    return trained


def test_a_catalogue_grows_from_its_base_and_names_what_it_passes_over(
    call, photos, tmp_path, caplog
):
    helpers.backbone().save(tmp_path / "own.keras")
    config = {"method": "catalog", "settings": {"backbone": str(tmp_path / "own.keras")}}
    examples = ca.read_examples(photos)
    first = call("first", examples.take(examples.labels < 3), config, base_model=str(photos))
    assert "this Trainer did not make" in caplog.text
    ca.write_records(examples.take(examples.rows[-12::2]), tmp_path / "eval.tfrecord")
    helpers.write_folder(helpers.patterns(3, 9, noise=20), tmp_path / "held_back")
    config |= {"calibration": str(tmp_path / "held_back"), "precision": 0.7}
    unused = {"train_steps": 5, "eval_steps": 5, "transform_graph_path": "graph"}
    second = call(
        "second",
        examples.take(examples.rows[-11::2]),
        {**config, "topk": 3},
        base_model=f"file://{first}/Format-Serving",
        eval_files=[f"{tmp_path}/eval.tfrecord"],
        **unused,
    )
    counts = [list(ca.Catalog(m / "Format-CaKeras").products().values()) for m in (first, second)]
    assert counts == [[6] * 3, [6] * 3 + [3] * 2]
    assert ca.Catalog(second / "Format-CaKeras").calibration()["photos"] == 27
    assert all(f"Passed over {name}" in caplog.text for name in unused)
    assert "custom_config: topk" in caplog.text
    found = json.loads((second / "logs" / "evaluation.json").read_text())
    assert (found["photos"], found["accuracy"]) == (6, 1)
    (first / "Format-CaKeras" / "trainer.json").write_text('{"format_version": 2}')
    with pytest.raises(ca.InputError, match="format version 2"):
        call("third", examples, config, base_model=f"{first}/Format-Serving")


@pytest.mark.slow
@pytest.mark.parametrize("is_erased", [False, True])
def test_a_learner_takes_its_steps_and_starts_from_its_base(is_erased, call, photos, tmp_path):
    settings = {name: value for name, value in helpers.QUICKER.items() if name != "iterations"}
    if is_erased:
        helpers.backbone().save(tmp_path / "own.keras")
        settings |= {"backbone": str(tmp_path / "own.keras"), "erase_context": True}
    config = {"method": "reptile", "settings": {**settings, "outer_rate": 1e-9}}
    examples = ca.read_examples(photos)
    ca.write_records(examples, tmp_path / "eval.gz")
    first = call("first", examples, config, train_steps=2, eval_files=[f"{tmp_path}/eval.gz"])
    assert json.loads((first / "logs" / "evaluation.json").read_text())["photos"] == len(examples)
    assert list(first.glob("logs/events.*"))
    # Other pixels, from which a new body would take another scaling.
    others = ca.read_examples(helpers.write_folder(helpers.patterns(seed=1), tmp_path / "others"))
    second = call("second", others, config, train_steps=3, base_model=f"{first}/Format-Serving")
    runs = [ca.Run(folder / "Format-CaKeras") for folder in (first, second)]
    assert [run.summary()["iterations"] for run in runs] == [2, 3]
    assert not [*second.rglob("*.npy"), *second.rglob("t*.npz"), *second.rglob("val.*")]
    assert runs[1].adapt(examples.take(examples.labels < 2)).class_names == examples.class_names[:2]
    assert not any(ca.evaluate(runs[1], examples, episodes=2).baselines.values())
    with pytest.raises(ca.InputError, match="holds no examples"):
        ca.evaluate(runs[1])
    bodies = [run.learner.body for run in runs]
    bodies = list(map(eraser_layers.taken_from, bodies)) if is_erased else bodies
    inputs = np.random.default_rng(0).random((2, *runs[0].learner.body.input_shape[1:]), np.float32)
    np.testing.assert_allclose(*(body(inputs) for body in bodies), rtol=1e-4, atol=1e-5)


def test_the_support_has_a_few_of_each_class():
    examples = ca.Examples.from_arrays(np.arange(9.0), list("abacaabca"))
    few = run_fn._few_of(examples, 2)
    assert (np.bincount(few.labels).tolist(), len(set(few.rows))) == ([2, 2, 2], 6)


def test_numbers_that_evaluator_would_misread_are_named(caplog):
    run_fn._warn_of_numbers(["1", "0", "2"], "sku")
    assert not caplog.text
    run_fn._warn_of_numbers(["1", "2", "3"], "sku")
    assert "store sku as a string" in caplog.text


def test_records_are_read_back_as_they_were_written(photos, tmp_path):
    paths, contexts = sorted(photos.glob("c0/k0/*"))[:3], {"shop": ["a", None, "é"]}
    contexts["lux"] = [0.5, 2.0, None]
    examples = ca.Examples.from_arrays(paths, [7, 12, 7], contexts=contexts)
    ca.write_records(examples, tmp_path / "all.tfrecord")
    found = ca.read_examples(tmp_path / "all.tfrecord", context=list(contexts))
    assert found.files == [Path(path).read_bytes() for path in paths]
    assert [found.class_names[label] for label in found.labels] == ["7", "12", "7"]
    for ours, theirs in zip(examples.contexts, found.contexts, strict=True):
        np.testing.assert_equal((ours.levels, ours.values), (theirs.levels, theirs.values))
    with pytest.raises(ca.InputError, match=r"gone\.png cannot be read"):
        ca.write_records(ca.Examples.from_arrays(["gone.png"], ["a"]), tmp_path / "all.tfrecord")
    assert len(ca.read_examples(tmp_path / "all.tfrecord")) == 3
