"""Exports as TF Serving sees them: through the C++ loader, in a process without ca_keras."""

import csv
import json
import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import ca_keras as ca
from benchmarks.performance import memory
from ca_keras.serving import (
    c_loader,
    graphs,
    metadata,
    models,
    repository,
    signatures,
    verifying,
    warmup,
)
from ca_keras.serving.rows import as_rows
from tests import helpers

HERE = Path(__file__).parent
KINDS = ["predictor", "regressor", "catalog"]


@pytest.fixture(scope="module")
def exported(predictor, regressor, catalog, tmp_path_factory):
    models = dict(zip(KINDS, (predictor, regressor, catalog), strict=True))
    return {
        kind: Path(ca.export(model, tmp_path_factory.mktemp(kind))["path"])
        for kind, model in models.items()
    }


def strings(rows):
    return np.array(rows, object)


def assert_equal_rows(outputs, expected):
    for found, row in zip(as_rows(range(len(expected)), outputs), expected, strict=True):
        for key in found.keys() - {"input"}:
            is_number = key in ("scores", "value", "confidence")
            assert found[key] == (pytest.approx(row[key], abs=1e-4) if is_number else row[key])


@pytest.mark.parametrize("kind", ["predictor", "catalog"])
def test_every_signature_equals_predict(kind, exported, photos, request):
    good = [path.read_bytes() for path in sorted(photos.glob("c[01]/*/*0.png"))]
    rows = [b"", *good, good[0][:60], b"junk"]
    records = strings([helpers.example({"image": row}) for row in rows])
    pixels = ca.Examples.from_arrays(good, range(len(good))).decoded((16, 16, 3)).inputs()
    requests = [
        ("serving_default", strings(rows)),
        ("serve_examples", records),
        ("classify", records),
    ]
    requests += [("serve_tensor", pixels), ("serving_default", strings([]))]
    default, examples, classified, tensor, empty = verifying.run(exported[kind], requests)
    expected = ca.predict(request.getfixturevalue(kind), rows)
    assert [row["valid"] for row in expected] == [False, *[True] * len(good), False, False]
    decided = ["known", "confidence", "accept", "calibrated", "details"]
    decided += ["decision", "choices", "choice_details"]
    assert set(default) == {"labels", "scores", "valid", *decided * (kind == "catalog")}
    assert_equal_rows(default, expected)
    assert_equal_rows(examples, expected)
    assert_equal_rows(tensor, expected[1:-2])
    assert set(classified) == {"classes", "scores"}
    assert (classified["classes"] == default["labels"]).all()
    assert empty["labels"].shape == (0, default["labels"].shape[1])


@pytest.mark.parametrize("kind", ["predictor", "catalog"])
def test_all_classes_keeps_each_score_in_its_own_column(kind, exported, photos, request):
    rows = [b"junk", *(path.read_bytes() for path in sorted(photos.glob("c[01]/*/*0.png")))]
    records = strings([helpers.example({"image": row}) for row in rows])
    (found,) = verifying.run(exported[kind], [("all_classes", records)])
    names = metadata.read(str(exported[kind]))["classes"]
    assert found["classes"].tolist() == [[name.encode() for name in names]] * len(rows)
    expected = ca.predict(request.getfixturevalue(kind), rows, top_k=len(names))
    assert found["valid"].tolist() == [row["valid"] for row in expected]
    for scores, row in zip(found["scores"], expected, strict=True):
        by_name = dict(zip(row["labels"], row["scores"], strict=True))
        assert scores == pytest.approx([by_name.get(name, 0) for name in names], abs=1e-4)


def test_all_classes_ignores_top_k_and_puts_a_numbered_class_at_its_number():
    names = sorted(map(str, range(12)))
    network = keras.Sequential([keras.Input((12,)), keras.layers.Identity()])
    endpoints = models.servable(ca.Predictor(network, names)).endpoints(2)
    logits = {"inputs": {"float_list": {"value": np.log(1 + np.float32(names))}}}
    records = tf.constant([tf.train.Example(features={"feature": logits}).SerializeToString()])
    found = endpoints["all_classes"].function(records)
    assert found["classes"].numpy().astype(int).tolist() == [list(range(12))]
    np.testing.assert_allclose(found["scores"][0], np.arange(1, 13) / 78, 1e-5)
    best = endpoints["classify"].function(records)
    assert best["classes"].numpy().tolist() == [[b"11", b"10"]]


def test_an_example_may_hold_integers_for_floats(exported, regressor):
    def record(**features):
        feature = {
            key: {"int64_list" if isinstance(v[0], int) else "float_list": {"value": v}}
            for key, v in features.items()
        }
        return tf.train.Example(features={"feature": feature}).SerializeToString()

    same = [record(speed=[a], slope=[b], other=[1]) for a in (2, 2.0) for b in (-1, -1.0)]
    wrong = [record(speed=[2]), record(speed=[2, 2], slope=[1]), record(), b"junk"]
    wrong.append(helpers.example({"speed": b"2", "slope": 1.0}))
    (found,) = verifying.run(exported["regressor"], [("serve_examples", strings(same + wrong))])
    assert found["valid"].tolist() == [True] * 4 + [False] * 5
    expected = ca.predict(regressor, np.float32([[2, -1]]))[0]["value"]
    np.testing.assert_allclose(found["value"][:4], [expected] * 4, 1e-5)


def test_too_many_views_are_refused_by_the_graph(exported):
    request = {"image_bytes": np.full((1, 33), b"", object), "among": strings([b""])}
    with pytest.raises(RuntimeError, match="at most 32 files"):
        verifying.run(exported["catalog"], [("serve_views", request)])


def test_an_export_names_no_folder(exported, photos, catalog, run, regression):
    folders = [photos, catalog.path, run.path, regression.path]
    private = [*(folder.name for folder in folders), str(photos.parent), str(helpers.ROOT), ".png"]
    for version in exported.values():
        content = b"".join(helpers.contents(version).values())
        assert not [name for name in private if name.encode() in content]


def test_verify_gives_the_servers_own_answer_and_predict_converts(exported, photos, tmp_path):
    paths = [tmp_path / f"photo.{suffix}" for suffix in ("png", "tiff", "avif")]
    for path in paths:
        Image.open(photos / "c0" / "k0" / "0.png").save(path)
    served = ca.verify(exported["predictor"], paths)["predictions"]
    assert [row["valid"] for row in served] == [True, False, False]
    assert all(row["valid"] for row in ca.predict(exported["predictor"], paths))
    for name, cause in ((f"{paths[0]}#xywh=0,0,8,8", "whole files"), ("absent", "cannot be sent")):
        with pytest.raises(ca.InputError, match=cause):
            ca.verify(exported["predictor"], [name])


@pytest.mark.parametrize(
    ("described", "holds"),
    [
        ({}, False),
        ({"calibration": None}, False),
        ({"calibration": {"outdated": True}}, False),
        ({"calibration": {"outdated": False}}, True),
    ],
)
def test_an_older_export_accepts_only_under_its_calibration(described, holds):
    outputs = dict.fromkeys(("valid", "known", "accept"), np.array([True]))
    outputs |= {"labels": np.array([[b"tea"]], object), "scores": np.ones((1, 1))}
    (row,) = as_rows([0], metadata.upgraded(outputs, described))
    assert row["calibrated"] == row["accept"] == holds
    assert (row["decision"], row["choices"]) == ("accept" if holds else "choose", ["tea"])


def test_a_regressor_equals_predict(exported, regressor):
    inputs = np.float32([[1, 0.5], [np.nan, 1], [0.2, 2]])
    records = [helpers.example({"speed": speed, "slope": slope}) for speed, slope in inputs]
    requests = [("serving_default", inputs), ("serve_examples", strings(records))]
    expected = ca.predict(regressor, inputs)
    assert [row["valid"] for row in expected] == [True, False, True]
    for outputs in verifying.run(exported["regressor"], requests):
        assert set(outputs) == {"value", "valid"}
        assert_equal_rows(outputs, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_the_graph_suits_any_server(kind, exported):
    saved = graphs.read(exported[kind])
    nodes = list(graphs.nodes(saved))
    pinned = {node.op for node in nodes if node.device}
    assert not pinned & {"Conv2D", "MatMul", "TopKV2"}
    assert all(
        "CPU" in node.device for node in nodes if node.device or node.op.endswith("DatasetV2")
    )
    signatures = saved.meta_graphs[0].signature_def
    for signature in (value for name, value in signatures.items() if not name.startswith("__")):
        for tensor in (*signature.inputs.values(), *signature.outputs.values()):
            assert tensor.tensor_shape.dim[0].size == -1
    names = {"serve_tensor": "inputs", "serve_examples": "examples", "serving_default": "inputs"}
    if kind != "regressor":
        names |= {"serving_default": "image_bytes", "classify": "inputs"}
    assert {name: next(iter(signatures[name].inputs)) for name in names} == names


def test_all_exif_orientations_give_the_upright_answer(exported, photos):
    upright, turn = Image.open(photos / "c0" / "k1" / "6.png"), Image.Transpose
    stored = [turn.FLIP_LEFT_RIGHT, turn.ROTATE_180, turn.FLIP_TOP_BOTTOM, turn.TRANSPOSE]
    stored += [turn.ROTATE_90, turn.TRANSVERSE, turn.ROTATE_270]
    rows = []
    for value, image in enumerate([upright, *map(upright.transpose, stored)], 1):
        tags = Image.Exif()
        tags[0x0112] = value
        rows.append(helpers.encoded(image, "JPEG", exif=tags, quality=100, subsampling=0))
    (answer,) = verifying.run(exported["catalog"], [("serving_default", strings(rows))])
    assert set(answer["labels"][:, 0]) == {b"c0/k1"}
    np.testing.assert_allclose(answer["scores"], answer["scores"][[0] * 8], atol=1e-3)


@pytest.mark.slow
def test_large_jpegs_need_no_more_memory_than_the_stated_bound(exported):
    """Decoding one of these takes 69 MiB, so all twelve at once would break it."""
    found = memory.serve(exported["predictor"], memory.large_jpegs()["progressive"], 12)
    assert found["peak_mb"] - found["small_peak_mb"] - found["request_mb"] < 300


@pytest.mark.slow
def test_2000_requests_from_8_threads(exported, photos, tmp_path):
    paths = sorted(photos.glob("*/*/*"))[::6]
    rows = [*(path.read_bytes() for path in paths), b"junk", paths[0].read_bytes()[:80]]
    expected = [*("/".join(path.parts[-3:-1]) for path in paths), "", ""]
    job = c_loader.__file__, verifying.loader_arguments(exported["catalog"]), rows, expected, 2000
    (tmp_path / "job").write_bytes(pickle.dumps(job))
    found = json.loads(helpers.finish(helpers.python(HERE / "load.py", tmp_path / "job")))
    assert (found["right"], found["imported"]) == (2000, [])
    assert found["megabytes"][-1] - found["megabytes"][1] < 15


def test_weights_are_stored_once_with_metadata_and_warm_up(exported, predictor):
    version = exported["predictor"]
    stored = tf.train.load_checkpoint(str(version / "variables" / "variables"))
    floats = (name for name, own in stored.get_variable_to_dtype_map().items() if own.is_floating)
    tensors = [stored.get_tensor(name) for name in floats]
    assert sum(own.size for own in tensors if own.ndim) == predictor.count_params()
    described = metadata.read(str(version))
    assert (described["classes"], described["input_shape"]) == (["k0", "k1", "k2"], [16, 16, 3])
    assert "best checkpoint" in described["source"]
    records = list(tf.data.TFRecordDataset(str(version / warmup.FILE)).as_numpy_iterator())
    assert len(records) == 5
    assert b"serving_default" in records[0]


def classifier(*layers):
    return ca.Predictor(
        helpers.backbone(*layers, keras.layers.Flatten(), keras.layers.Dense(2)), "ab", True
    )


@pytest.mark.slow
def test_hidden_xla_is_rewritten(photos, tmp_path):
    model, photo = classifier(keras.layers.Conv2D(4, 3, groups=2)), photos / "c0" / "k0" / "0.png"
    ca.export(model, tmp_path)
    (served,) = ca.verify(tmp_path, [photo])["predictions"]
    assert served["scores"] == pytest.approx(ca.predict(model, photo)[0]["scores"], abs=1e-4)


def test_a_python_op_is_refused_by_its_layers_name(tmp_path):
    with pytest.raises(ca.InputError, match=r"odd.*needs Python"):
        ca.export(classifier(helpers.InPython(name="odd")), tmp_path / "served")
    assert not repository.versions(str(tmp_path / "served"))


def test_a_new_output_or_signature_is_listed_once(tmp_path, monkeypatch):
    def answer(model, inputs, top_k):
        texts = tf.where(inputs > 0, "=up", "")
        more = {"flag": inputs[:, 0] > 0, "size": inputs[:, 0], "word": texts[:, 0]}
        more |= {"flags": inputs > 0, "sizes": inputs, "words": texts}
        return {**usual(model, inputs, top_k), **more, "place": tf.argmax(inputs, 1)}

    def repeated(names, values):
        return {"names": names, "sum": tf.reduce_sum(values, axis=1)}

    usual = ca.Predictor.answer
    monkeypatch.setattr(ca.Predictor, "answer", answer)
    model = ca.Predictor(keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]), "ab")
    sample = {"names": strings([b"a"]), "values": np.ones((1, 2), np.float32)}
    further = {"two": signatures.Endpoint(repeated, sample, {"values": [None, None]})}
    endpoints = signatures.Servable.endpoints
    monkeypatch.setattr(
        signatures.Servable, "endpoints", lambda *given: endpoints(*given) | further
    )
    version = ca.export(model, tmp_path)["path"]
    np.savez(given := tmp_path / "in.npz", np.float32([[np.nan, 0], [2, -1]]))
    expected = {"flag": True, "size": 2, "word": "=up", "place": 0}
    expected |= {"flags": [True, False], "sizes": [2, -1], "words": ["=up"]}
    served = helpers.cli("predict", f"--model={version}", given)["predictions"]
    for invalid, row in (served, ca.predict(model, given)):
        assert {key: row[key] for key in expected} == expected
        assert not any(invalid[key] for key in expected)
    helpers.cli("predict", f"--model={version}", f"--csv={tmp_path / 'out.csv'}", given)
    _, cells = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines(True))
    assert (cells["flag"], cells["size"], cells["words"]) == ("True", "2.0", "'=up")
    assert cells.keys() > expected.keys()
    outputs = graphs.read(Path(version)).meta_graphs[0].signature_def["serve_examples"].outputs
    assert len(outputs["word"].tensor_shape.dim) == 2  # TFX's BulkInferrer needs that.

    np.testing.assert_equal(dict(warmup.read(version))["two"], sample)
    request = {"values": np.ones((2, 3), np.float32), "names": strings([b"b", b"c"])}
    (answer,) = verifying.run(Path(version), [("two", request)])
    assert (answer["names"].tolist(), answer["sum"].tolist()) == ([b"b", b"c"], [3, 3])
