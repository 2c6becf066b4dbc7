"""The real pipeline on real photos. `make tfx` runs this file in an environment that has TFX."""

import json
import logging

import numpy as np
import pytest
import tensorflow as tf

import ca_keras as ca
from ca_keras.errors import quietly
from tests import helpers

pytest.importorskip("tfx")
import tensorflow_model_analysis as tfma
from apache_beam.options.pipeline_options import PipelineOptions
from tensorflow_serving.apis import prediction_log_pb2

from pipelines import tfx_pipeline

CLASSES = 15


def some_of(examples, places):
    """The photos at these places among those of each class and context."""
    groups = examples.labels * 3 + examples.contexts[0].codes
    rows = [np.flatnonzero(groups == group)[places] for group in range(3 * CLASSES)]
    return examples.take(np.concatenate(rows))


@pytest.fixture(scope="module")
def held_back(real_data, tmp_path_factory):
    """The eval split, and the folder of the pipeline, whose records have one unreadable photo."""
    office = ca.read_examples(real_data("office") / "office" / "photos.csv")
    root, held = tmp_path_factory.mktemp("pipeline"), some_of(office, slice(3, 5))
    ca.write_records(some_of(office, slice(3)), root / "records/train/photos.gz")
    ca.write_records(held, root / "records/eval/photos.gz")
    broken = ca.Examples.from_arrays([b"junk"], held.class_names[:1], contexts=["webcam"])
    ca.write_records(broken, root / "records/eval/broken.gz")
    return held, root


class Outcome:
    """Runs the pipeline once more, and reads what that left."""

    def __init__(self, root, config, gate, **options):
        pipeline = tfx_pipeline.create(root / "records", root, config, gate, **options)
        with quietly(logging.WARNING) as self.warnings:
            tfx_pipeline.tfx.orchestration.LocalDagRunner().run(pipeline)
        self.model, self.logs, blessing, self.evaluation, self.inferred = (
            tfx_pipeline.newest(root, output)
            for output in (
                "Trainer/model",
                "Trainer/model_run",
                "Evaluator/blessing",
                "Evaluator/evaluation",
                "BulkInferrer/inference_result",
            )
        )
        self.kept = self.model / "Format-CaKeras"
        self.is_blessed = (blessing / "BLESSED").exists()
        self.pushed = sorted(root.glob("served/*"))

    def accuracies(self, model="candidate"):
        return accuracies(self.evaluation, model)


def accuracies(evaluation, model):
    """Evaluator's, by the feature and the value of a slice. A lone model has no name."""
    found = {}
    for record in tfma.load_metrics(str(evaluation)):
        parts = record.slice_key.single_slice_keys
        name = (parts[0].column, parts[0].bytes_value.decode()) if parts else ()
        for entry in record.metric_keys_and_values:
            if (entry.key.name, entry.key.model_name, entry.key.is_diff) == ("accuracy", model, 0):
                found[name] = entry.value.double_value.value
    return found


@pytest.fixture(scope="module")
def runs(held_back):
    """A learner from scratch, then a catalogue that is better, and then one that is worse."""
    root, gate = held_back[1], ca.tfx_eval_config(least_accuracy=0.1)
    helpers.backbone().save(root / "untrained.keras")
    small = {"filters": 16, "queries": 2, "validation_episodes": 8, "execution": "graph"}
    learner = {"method": "maml", "settings": small}
    good = {"method": "catalog", "settings": {"backbone": "dinov2-small", "image_size": 112}}
    worse = {"method": "catalog", "settings": {"backbone": str(root / "untrained.keras")}}
    for_many = ca.tfx_eval_config(least_accuracy=0.1, many_classes=True)
    return (
        Outcome(root, learner, gate, train_steps=30),
        Outcome(root, good, gate),
        Outcome(root, worse, for_many, warm_start=True),
    )


def by_slice(found):
    """What `Catalog.evaluate` gives, in the form of `Outcome.accuracies`."""
    groups = {"label": found["by_product"], "context": found["by_context"]}
    sliced = {(key, n): row["accuracy"] for key in groups for n, row in groups[key].items()}
    return pytest.approx({(): found["accuracy"], **sliced})


def test_good_models_are_blessed_and_pushed_and_a_worse_one_is_refused(runs, held_back):
    learner, good, worse = runs
    assert [run.is_blessed for run in runs] == [True, True, False]
    assert [len(run.pushed) for run in runs] == [1, 2, 2]
    assert good.accuracies()[()] > 0.8 > learner.accuracies("")[()]
    (refused,) = tfma.load_validation_result(str(worse.evaluation)).metric_validations_per_slice
    assert [failure.metric_key.is_diff for failure in refused.failures] == [True]
    assert not list(worse.inferred.iterdir())
    photo, served = held_back[0].files[0], good.pushed[-1]
    (answer,) = ca.verify(served, [photo])["predictions"]
    assert answer["labels"][0] == held_back[0].class_names[0]


def test_evaluator_agrees_with_evaluate_overall_by_class_and_by_context(runs, held_back):
    _, good, worse = runs
    expected = ca.Catalog(good.kept).evaluate(held_back[0])
    assert len(good.accuracies()) == 1 + CLASSES + 3
    assert good.accuracies() == by_slice(expected)
    assert worse.accuracies("baseline") == by_slice(expected)
    assert worse.accuracies() == by_slice(ca.Catalog(worse.kept).evaluate(held_back[0]))
    assert good.accuracies() == by_slice(json.loads((good.logs / "evaluation.json").read_text()))


def test_evaluator_agrees_with_the_learners_predictor(runs, held_back):
    learner, held = runs[0], held_back[0]
    best = [row["labels"][0] for row in ca.predict(learner.kept / "predictor.keras", held)]
    hits = np.array(best) == np.array(held.class_names)[held.labels]
    found = learner.accuracies("")
    assert found[()] == pytest.approx(hits.mean())
    for label, name in enumerate(held.class_names):
        assert found["label", name] == pytest.approx(hits[held.labels == label].mean())
    assert runs[1].accuracies("baseline") == pytest.approx(found)
    run = ca.Run(learner.kept)
    assert run.summary()["iterations"] == 30
    assert not list(learner.kept.glob("*.npy"))


def test_metrics_by_column_are_by_class(runs):
    good = runs[1]
    (overall,) = (p for p in tfma.load_plots(str(good.evaluation)) if not p.slice_key.ByteSize())
    (plot,) = (e.value for e in overall.plot_keys_and_values if e.key.model_name == "candidate")
    right = np.zeros(CLASSES)
    for entry in plot.multi_class_confusion_matrix_at_thresholds.matrices[0].entries:
        if entry.actual_class_id == entry.predicted_class_id:
            right[entry.actual_class_id] = entry.num_weighted_examples
    names = ca.Catalog(good.kept).products()
    assert right / 6 == pytest.approx([good.accuracies()["label", name] for name in names])


def test_bulk_inferrer_answers_every_example(runs):
    good, hits = runs[1], []
    for record in tf.data.TFRecordDataset(list(map(str, good.inferred.iterdir())), "GZIP"):
        logged = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log
        example = tf.train.Example.FromString(logged.request.inputs["examples"].string_val[0])
        best = tf.make_ndarray(logged.response.outputs["labels"])[0, 0]
        hits.append(best == example.features.feature["label"].bytes_list.value[0] if best else None)
    assert (len(hits), hits.count(None)) == (6 * CLASSES + 1, 1)
    assert hits.count(True) / (6 * CLASSES) == pytest.approx(good.accuracies()[()])


def test_the_trainer_finds_the_blessed_model_as_its_base(runs):
    assert "Passed over base_model, which has another method or other settings." in runs[2].warnings


@pytest.mark.parametrize("many_classes", [False, True])
def test_a_class_that_the_model_lacks_counts_as_wrong(many_classes, runs, held_back, tmp_path):
    model, photo = runs[0].model / "Format-Serving", held_back[0].files[0]
    (answer,) = ca.predict(runs[0].kept / "predictor.keras", photo)
    labels = [answer["labels"][0], "new"]
    ca.write_records(ca.Examples.from_arrays([photo] * 2, labels), tmp_path / "two.tfrecord")
    config = tfma.utils.update_eval_config_with_defaults(
        ca.tfx_eval_config(many_classes=many_classes), rubber_stamp=True
    )
    tfma.run_model_analysis(
        tfma.default_eval_shared_model(str(model), eval_config=config),
        config,
        str(tmp_path / "two.tfrecord"),
        output_path=str(tmp_path),
        pipeline_options=PipelineOptions(tfx_pipeline.BEAM),
    )
    assert accuracies(tmp_path, "") == {(): 0.5, ("label", labels[0]): 1, ("label", "new"): 0}
    assert tfma.load_validation_result(str(tmp_path)).validation_ok
