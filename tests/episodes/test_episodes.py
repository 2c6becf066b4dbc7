import dataclasses
import itertools

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.episodes import augmentation
from tests import helpers


def random_examples(seed, spanning=False):
    rng = np.random.default_rng(seed)
    classes = rng.integers(24, 60)
    labels = np.repeat(range(classes), rng.integers(30, 40, classes) if spanning else 6)
    contexts = rng.integers(6, size=len(labels)) if spanning else labels % rng.integers(6, 9)
    return ca.Examples.from_arrays(np.arange(len(labels)), labels, contexts=contexts)


@pytest.mark.parametrize("seed", range(15))
def test_no_split_leaks_its_unit(seed):
    examples = random_examples(seed, spanning=seed % 2)
    units = {
        "class": lambda part: part.class_names,
        "context": lambda part: part.contexts[0].levels,
    }
    for by, unit in units.items():
        parts = ca.split(examples, by, ways=3, seed=seed)
        assert sorted(np.concatenate([part.rows for part in parts])) == list(examples.rows)
        assert min(len(part.class_names) for part in parts) >= 3
        for first, second in itertools.combinations(parts, 2):
            assert not set(unit(first)) & set(unit(second))


def test_a_split_is_about_70_15_15_and_follows_its_seed():
    examples = ca.Examples.from_arrays(np.arange(100), range(100))
    assert [len(part) for part in ca.split(examples)] == [70, 15, 15]
    tests = [ca.split(examples, seed=seed).test.class_names for seed in (0, 0, 1)]
    assert tests[0] == tests[1] != tests[2]


def test_the_datas_own_split_is_kept():
    parts = ["train"] * 10 + ["val"] * 5 + ["test"] * 5
    split = ca.split(ca.Examples.from_arrays(np.arange(20), range(20), parts=parts))
    assert split.test.rows.tolist() == [15, 16, 17, 18, 19]


@pytest.mark.parametrize("seed", range(15))
def test_episodes_are_sound(seed):
    rng = np.random.default_rng(seed)
    examples = random_examples(seed, spanning=seed % 2)
    ways, shots, queries = rng.integers(2, 9), rng.integers(1, 4), rng.integers(1, 4)
    batch = ca.Episodes(examples, ways, shots, queries, 10, seed, seed % 3 / 2).batch(seed)
    for task in range(10):
        rows = [*batch["support_rows"][task], *batch["query_rows"][task]]
        assert len(set(rows)) == ways * (shots + queries)
        assert len(set(batch["classes"][task])) == ways
        for role in ("support", "query"):
            own = batch[f"{role}_rows"][task]
            classes = batch["classes"][task][batch[f"{role}_targets"][task].argmax(-1)]
            assert (examples.labels[own] == classes).all()
            assert (batch[f"{role}_inputs"][task, :, 0] == own).all()


def test_any_image_takes_either_role():
    batch = helpers.episodes(meta_batch=600).batch(0)
    assert set(batch["support_rows"].flat) == set(batch["query_rows"].flat) == set(range(108))


def test_a_small_context_is_filled_up_from_one_other():
    for ways, contexts in ((3, 1), (5, 2)):
        episodes = helpers.episodes(ways=ways, meta_batch=30, within_context=1.0)
        codes = episodes.examples.contexts[0].codes[episodes.batch(0)["query_rows"]]
        assert {len(set(task)) for task in codes} == {contexts}


def test_episodes_depend_on_seed_and_step_alone():
    episodes = helpers.episodes(augment=augmentation.NAMES)
    for step, batch in enumerate(episodes.dataset(5, 8), 5):
        helpers.assert_same(batch, episodes.batch(step))
    rows = episodes.batch(5)["query_rows"].tolist()
    assert rows != dataclasses.replace(episodes, seed=1).batch(5)["query_rows"].tolist()
    code = "from tests.helpers import *; print(episodes().batch(5)['query_rows'].tolist())"
    assert helpers.finish(helpers.python("-c", code)).strip() == str(rows)


def test_thickening_moves_an_edge_by_a_pixel_at_most_and_both_ways():
    lines = np.zeros((4, 5, 11, 11, 1), np.float32)
    lines[:, :, :, 4:7] = 1
    found = augmentation.apply(["thicken"], lines.copy(), np.random.default_rng(0))
    changed = np.flatnonzero((found != lines).any(axis=(0, 1, 2, 4)))
    assert changed.tolist() == [3, 4, 6, 7]
    assert (found.min(), found.max()) == (0, 1)


@pytest.mark.parametrize("name", augmentation.NAMES)
def test_each_augmentation_changes_images(name):
    images = np.random.default_rng(0).random((4, 2, 16, 16, 3), np.float32)
    assert (augmentation.apply([name], images.copy(), np.random.default_rng(0)) != images).any()


def test_regression_takes_support_and_queries_from_different_conditions():
    rows = np.arange(120)
    examples = ca.Examples.from_arrays(rows, rows // 30, targets=rows, conditions=rows // 10 % 3)
    batch = ca.Episodes(examples, shots=4, queries=8, meta_batch=20).batch(0)
    for support, queries in zip(batch["support_rows"], batch["query_rows"], strict=True):
        assert len({*support // 30, *queries // 30}) == len(set(support // 10)) == 1
        assert support[0] // 10 not in queries // 10


def test_short_classes_are_named_with_their_counts():
    examples = ca.Examples.from_arrays(np.arange(7), list("aaabbbc"))
    with pytest.raises(ca.InputError, match=r"3 examples needed.*c has 1"):
        ca.Episodes(examples, ways=2, queries=2)
    with pytest.raises(ca.InputError, match=r"3 classes .* 5 are needed"):
        ca.Episodes(examples)
