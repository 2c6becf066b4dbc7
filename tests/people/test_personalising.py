"""A task is a person: the split, the episodes, and adapting with the classes kept."""

import json
import shutil

import keras
import numpy as np
import pytest

import ca_keras as ca
from ca_keras.episodes.timing import early_and_late
from ca_keras.training import building, presets
from tests import helpers, wearers


def accuracy(predictor, queries, among=wearers.ACTIVITIES):
    truth = np.array(queries.class_names)[queries.labels]
    found = np.array(predictor.class_names)[np.argmax(predictor(queries.inputs()), 1)]
    return np.mean((found == truth)[np.isin(truth, among)])


def test_a_task_is_one_person_whose_support_comes_well_before_the_queries(personal_run):
    parts = ca.split(wearers.examples(), ways=6)
    people = [set(part.main_context.levels) for part in parts]
    assert sum(map(len, people)) == len(set.union(*people)) == 7
    assert set(personal_run.test_examples.main_context.levels) == people[2]
    s = personal_run.settings
    assert (s.task, s.learner, s.network, s.ways) == ("context", "prototypes", "temporal_full", 6)
    for episodes in (
        building.training_episodes(s, parts.train, personal_run.plan),
        building.scored_episodes(s, parts.train),
    ):
        batch = episodes.batch(0)
        for support, queries in zip(batch["support_rows"], batch["query_rows"], strict=True):
            assert len(set(parts.train.main_context.codes[[*support, *queries]])) == 1
            assert parts.train.order[support].max() + 2 < parts.train.order[queries].min()


@pytest.mark.parametrize(
    ("count", "shots", "queries"), [(2, 1, 1), (3, 1, 1), (9, 5, 3), (9, 1, 7)]
)
def test_any_example_to_spare_lies_between_support_and_queries(count, shots, queries):
    rng = np.random.default_rng(0)
    order = rng.permutation(count)
    times = order[early_and_late(np.arange(count), order, shots, queries, rng)]
    assert len(set(times)) == shots + queries
    assert times[shots:].min() - times[:shots].max() > (count > shots + queries)


@pytest.mark.parametrize(
    ("examples", "given", "expected"),
    [
        (helpers.patterns(), {}, ("classes", "maml")),
        (wearers.examples(), {"split": "class", "ways": 2}, ("classes", "prototypes")),
        (wearers.examples(), {"task": "classes"}, ("classes", "prototypes")),
        (wearers.examples(), {"inner_steps": 2}, ("context", "maml")),
        (wearers.examples(), {"learner": "reptile"}, ("context", "reptile")),
    ],
)
def test_the_defaults_follow_the_data_and_yield_to_flags(examples, given, expected):
    settings = presets.resolve(examples, given)
    assert (settings.task, settings.learner) == expected


def test_some_classes_personalise_all_and_spoil_none(personal_run, newcomers):
    unadapted, given = personal_run.adapt(keep_classes=True), wearers.ACTIVITIES[:3]
    rest, scores = wearers.ACTIVITIES[3:], []
    for first, later in newcomers:
        some = personal_run.adapt(first.take(first.labels < len(given)), keep_classes=True)
        assert some.class_names == unadapted.class_names == tuple(wearers.ACTIVITIES)
        models = unadapted, some, personal_run.adapt(first, keep_classes=True)
        scores.append([[accuracy(m, later), accuracy(m, later, rest)] for m in models])
    (none, none_on_rest), (few, few_on_rest), (every, _) = np.mean(scores, 0)
    assert 0.5 < none < few - 0.03 < every - 0.03
    assert few_on_rest >= none_on_rest


def test_evaluation_equals_adapting(personal_run):
    test = personal_run.test_examples
    batch = building.scored_episodes(personal_run.settings, test).batch(0)
    support, queries = (test.take(batch[f"{role}_rows"][0]) for role in ("support", "query"))
    score = ca.evaluate(personal_run, episodes=1)
    assert score.mean == pytest.approx(accuracy(personal_run.adapt(support), queries))
    for name in ("nearest_mean", "fine_tuned"):
        predictor = personal_run.adapt(support, baseline=name)
        assert score.baselines[name].mean == pytest.approx(accuracy(predictor, queries))
    unadapted = accuracy(personal_run.adapt(keep_classes=True), queries)
    assert score.baselines["unadapted"].mean == pytest.approx(unadapted)


def test_a_person_who_lacks_a_class_is_scored_on_the_others(personal_run):
    everyone = wearers.examples(people=2)
    score = ca.evaluate(personal_run, everyone.take(everyone.labels > 0), baselines=False)
    assert (score.ways, list(score.by_context)) == (5, ["p0", "p1"])


def test_a_personalised_predictor_is_a_keras_file(personal_run, newcomers, tmp_path):
    first, later = newcomers[0]
    predictor = personal_run.adapt(first.take(first.labels == 2), keep_classes=True)
    predictor.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(later.inputs()), predictor(later.inputs()))
    np.testing.assert_equal(loaded.profiler.get_weights(), predictor.profiler.get_weights())


def test_a_run_of_photos_keeps_its_classes_too(run):
    train = run.training_sample
    predictor = run.adapt(keep_classes=True)
    assert accuracy(predictor, train, train.class_names) > 0.9


def test_what_cannot_be_kept_is_named(personal_run, regression):
    stranger = ca.Examples.from_arrays(np.ones((1, 16, 3)), ["Walk"])
    with pytest.raises(ca.InputError, match=r"not trained on .*'Walk'"):
        personal_run.adapt(stranger, keep_classes=True)
    with pytest.raises(ca.InputError, match="Drop --keep_classes"):
        regression.adapt(keep_classes=True)
    with pytest.raises(ca.InputError, match="--support"):
        personal_run.adapt()


def test_a_regression_task_with_an_order_adapts_on_its_first_condition():
    person, condition, _ = np.indices((2, 3, 4)).reshape(3, -1)
    order = (condition + person + 1) % 3
    rows = ca.Examples.from_arrays(order, person, targets=order, conditions=condition, order=order)
    batch = ca.Episodes(rows, shots=2, queries=6, meta_batch=12).batch(0)
    assert not batch["support_targets"].any() and batch["query_targets"].all()


def test_a_regressor_follows_a_new_person_though_training_people_were_all_alike(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(400, 2)).astype(np.float32)
    alike = ca.Examples.from_arrays(inputs, np.arange(400) % 8, targets=inputs[:, 0])
    settings = {"learner": "prototypes", "iterations": 100, "execution": "graph", "filters": 16}
    run = helpers.train(alike, tmp_path, validation_episodes=8, outer_rate=0.02, **settings)
    predictor = run.adapt(ca.Examples.from_arrays(inputs[:20], targets=inputs[:20, 0] + 2))
    assert np.mean(predictor(inputs) - inputs[:, :1]) == pytest.approx(2, abs=0.3)


def test_a_stored_run_of_people_and_its_predictor_still_open(tmp_path):
    folder = shutil.copytree(helpers.STORED.with_name("people_v1"), tmp_path / "stored")
    expected = json.loads((folder / "answers.json").read_text())
    run, everyone = ca.Run(folder / "run"), wearers.examples(people=4, segments=4)
    adapted = run.adapt(everyone.take(range(6)), keep_classes=True)
    for model in (adapted, ca.load_model(folder / "predictor.keras")):
        logits = model.network(everyone.inputs()[::16])
        np.testing.assert_allclose(logits, expected["logits"], rtol=1e-3, atol=1e-2)
        assert model.profiler.outputs == 6
    rival = ca.evaluate(run, episodes=4).baselines["fine_tuned"]
    assert rival.mean == pytest.approx(expected["fine_tuned"])
