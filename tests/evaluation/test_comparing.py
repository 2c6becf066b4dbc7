import numpy as np
import pytest

import ca_keras as ca
from ca_keras.context import probing
from ca_keras.data.contexts import Context
from ca_keras.evaluation import comparing, verdicts
from ca_keras.training import checkpoints, plan
from ca_keras.training.loop import Loop
from tests import helpers


@pytest.mark.slow
def test_compare_is_paired_resumes_and_reports(tmp_path, monkeypatch):
    plain = helpers.patterns()
    contexts = [f"<script>$\\x{code}$" for code in plain.contexts[0].codes]
    examples = ca.Examples.from_arrays(plain.store, plain.labels, contexts=contexts)
    settings = {**helpers.QUICKER, "context_weight": 0.1, "context_steps": 1, "outer_rate": 0.0}
    found = ca.compare(examples, tmp_path, seeds=2, episodes=8, **settings)
    assert found["difference"] == pytest.approx(found["context_agnostic"] - found["baseline"])
    for pair in found["splits"]:
        aware, baseline = (tmp_path / f"seed-{pair['seed']}" / arm for arm in comparing.ARMS)
        assert (aware / "test.npy").read_bytes() == (baseline / "test.npy").read_bytes()
        own, shared = (checkpoints.read_latest(folder)[0] for folder in (aware, baseline))
        np.testing.assert_array_equal(own["weight/body/0"], shared["weight/body/0"])
    monkeypatch.delattr(Loop, "run")
    assert ca.compare(examples, tmp_path, seeds=2, episodes=8, **settings) == found
    page = ca.report(tmp_path).read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert page.count("An adversary of weight 0.1 keeps contexts out") == 2
    assert page.count("data:image/png") == 3


@pytest.mark.parametrize(
    ("metric", "scores", "words"),
    [
        ("accuracy", [0.70, 0.71, 0.72], "helped"),
        ("mse", [0.70, 0.71, 0.72], "hurt"),
        ("accuracy", [0.40, 0.60, 0.70], "no clear difference"),
        ("accuracy", [0.90], "cannot tell"),
    ],
)
def test_the_verdict(metric, scores, words):
    splits = [{"context_agnostic": {"score": s}, "baseline": {"score": 0.5}} for s in scores]
    assert words in verdicts.summarise(splits, metric)["verdict"]


def test_the_probe_reads_a_context_but_not_through_the_class():
    rng, labels = np.random.default_rng(0), np.repeat(range(60), 8)
    context = Context.of("camera", labels % 3)
    of_class = rng.normal(size=(60, 80))[labels]
    of_camera = np.eye(3)[labels % 3] + rng.normal(0, 0.1, (480, 3))
    assert probing.read_context(of_camera, context, labels)["score"] > 0.95
    found = probing.read_context(of_class, context, labels)
    assert found["score"] < found["chance"] + 0.15
    assert (
        probing.read_context(of_camera, Context.of("age", of_camera[:, 0]), labels)["score"] > 0.9
    )


@pytest.mark.parametrize(
    ("tint", "given", "share"), [(1, None, 1), (0.4, None, 0), (1, 0.0, 0), (0, 0.5, 0.5)]
)
def test_episodes_stay_within_contexts_that_the_inputs_give_away(tint, given, share):
    rng, labels = np.random.default_rng(0), np.repeat(range(500), 2)
    inputs = rng.normal(size=(500, 8))[labels] + tint * 3 * np.eye(8)[labels % 4]
    examples = ca.Examples.from_arrays(inputs, labels, contexts=labels % 4)
    found = plan.resolve(ca.Settings(queries=1, within_context=given), examples)
    assert found.within_context == share


def test_contexts_that_differ_along_one_scale_are_readable():
    rng, labels = np.random.default_rng(0), np.repeat(range(500), 2)
    inputs = rng.normal(size=(1000, 8)) + np.outer(labels % 10, np.eye(8)[0])
    levels, one = Context.of("lamp", labels % 10), Context.of("lamp", 0 * labels)
    assert probing.read_context(inputs, levels, labels)["score"] < 0.3
    assert probing.clearest_contrast(inputs, levels, labels) == pytest.approx(8.25 / 9.25, abs=0.03)
    assert probing.clearest_contrast(inputs, one, labels) == 0


def test_useless_labels_leave_a_run_as_it_is_without_them(tmp_path):
    plain = helpers.patterns(side=8)
    contexts = np.random.default_rng(0).integers(3, size=len(plain))
    examples = ca.Examples.from_arrays(plain.store, plain.labels, contexts=contexts)
    for name in ("with", "without"):
        helpers.train(
            examples, tmp_path / name, **helpers.QUICKER, split="class", nocontext=name != "with"
        )
    helpers.assert_same(*(checkpoints.read_latest(tmp_path / n)[0] for n in ("with", "without")))


VECTORS = {"iterations": 1, "validation_episodes": 2, "execution": "graph", "episodes": 4}


def test_compare_tests_trains_plan_and_names_one_that_it_had_to_force(tmp_path):
    used = ca.compare(helpers.vectors(), tmp_path / "used", seeds=1, **VECTORS)
    assert ca.Run(tmp_path / "used/seed-0/context_agnostic").settings.within_context is None
    assert list(used["by_plan"]) == ["default"]
    forced = ca.compare(
        helpers.vectors(shift=0, crossed=False), tmp_path / "forced", seeds=1, **VECTORS
    )
    assert list(forced["by_plan"]) == ["forced"]
    assert forced["verdict"].startswith("train would do nothing with the context labels. Forced on")


def test_more_pairs_follow_the_settings_of_the_first(tmp_path):
    ca.compare(helpers.vectors(), tmp_path, seeds=1, learner="prototypes", **VECTORS)
    ca.compare(helpers.vectors(), tmp_path, seeds=2, **VECTORS)
    added = ca.Run(tmp_path / "seed-1/baseline").settings
    assert (added.learner, added.seed, added.nocontext) == ("prototypes", 1, True)


def test_identical_runs_are_no_measurement():
    same = {"context_agnostic": {"score": 0.5}, "baseline": {"score": 0.5}, "identical": True}
    gains = [{"context_agnostic": {"score": s}, "baseline": {"score": 0.5}} for s in (0.7, 0.71)]
    found = verdicts.summarise([same, same, *gains], "accuracy")
    assert (found["pairs"], found["difference"]) == (2, pytest.approx(0.205))
    nothing = verdicts.summarise([same, same], "accuracy")
    assert (nothing["pairs"], nothing["ci95"]) == (0, None)
    assert nothing["verdict"].startswith("In 2 of 2 pairs the two runs are identical")


@pytest.mark.slow
def test_any_setting_can_be_varied_and_one_without_effect_is_found_out(tmp_path):
    examples = helpers.vectors()
    found = ca.compare(examples, tmp_path / "a", seeds=1, vary="shots", values=[1, 3], **VECTORS)
    assert [ca.Run(tmp_path / "a/seed-0" / arm).settings.shots for arm in found["arms"]] == [3, 1]
    assert found["difference"] == pytest.approx(found["candidate"] - found["baseline"])
    assert "with --shots=3" in ca.report(tmp_path / "a").read_text()
    with pytest.raises(ca.InputError, match="comparison of something else"):
        ca.compare(examples, tmp_path / "a", **VECTORS)
    idle = {"vary": "inner_batch", "values": [2, 4], "seeds": 1}
    assert ca.compare(examples, tmp_path / "b", **idle, **VECTORS)["pairs"] == 0


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"vary": "shots", "values": [1]}, "two different values"),
        ({"values": [1, 2]}, "two different values"),
        ({"vary": "seed", "values": [1, 2]}, "cannot be varied"),
        ({"vary": "shoots", "values": [1, 2]}, "Unknown setting"),
        ({"vary": "shots", "values": [1, 2], "shots": 3}, "both given and varied"),
        ({"vary": "learner", "values": ["maml", "mammal"]}, "Unknown learner"),
    ],
)
def test_a_wrong_variation_is_refused_before_anything_is_written(tmp_path, given, words):
    with pytest.raises(ca.InputError, match=words):
        ca.compare(helpers.vectors(), tmp_path / "new", **given)
    assert not (tmp_path / "new").exists()
