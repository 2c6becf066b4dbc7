import dataclasses

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.training import plan, presets
from tests import helpers

RNG = np.random.default_rng(0)
SCENES = RNG.uniform(size=(5, 4, 4, 3)).repeat(2, axis=0)
GAINS, BACKGROUNDS = RNG.uniform(0.5, 1, (3, 3)), RNG.uniform(0, 3, (3, 4, 4, 3))
# The same five scenes, twice each, through each of three cameras.
PHOTOS = SCENES * GAINS[:, None, None, None] + BACKGROUNDS[:, None]
ROWS = np.arange(30)


def photos(contexts=ROWS // 10, shape=(4, 4, 3)):
    return ca.Examples.from_arrays(PHOTOS.reshape(30, *shape), ROWS // 2, contexts=contexts)


def test_a_swap_gives_what_another_camera_would_have_seen():
    episodes = ca.Episodes(photos(), meta_batch=20, within_context=1.0, swap_context=1.0)
    batch, cameras = episodes.batch(3), []
    for role in ("support", "query"):
        seen = PHOTOS[:, batch[f"{role}_rows"] % 10]
        errors = np.abs(seen - batch[f"{role}_inputs"]).max(axis=(3, 4, 5))
        assert errors.min(axis=0).max() < 1e-5
        cameras.append(errors.argmin(axis=0))
    assert np.mean(cameras[0] == cameras[1]) == pytest.approx(1 / 3, abs=0.15)
    helpers.assert_same(batch, episodes.batch(3))
    unswapped = dataclasses.replace(episodes, swap_context=0.0).batch(3)
    assert (unswapped["query_rows"] == batch["query_rows"]).all()
    assert (episodes.examples.store == photos().store).all()


@pytest.mark.parametrize(
    ("contexts", "swapped"),
    [
        ([0] * 10 + [1] * 10 + [None] * 10, 20),
        ([0] * 10 + [1] * 10 + [2] * 8 + [3] * 2, 20),
        ([0] * 22 + [1] * 8, 0),
        (ROWS / 10, 0),
        (None, 0),
    ],
)
def test_unknown_and_small_contexts_keep_their_look(contexts, swapped):
    examples = photos(contexts)
    batch = ca.Episodes(examples, meta_batch=100, swap_context=1.0).batch(0)
    rows = batch["query_rows"]
    changed = np.abs(batch["query_inputs"] - examples.inputs(rows)).max(axis=(2, 3, 4)) > 1e-5
    assert set(rows[changed]) == set(range(swapped))


def test_a_dead_channel_is_not_blown_up():
    pixels = np.random.default_rng(0).integers(100, 156, (20, 4, 4, 3), np.uint8)
    pixels[:10, ..., 1:], pixels[0, 0, 0, 2] = 0, 1
    examples = ca.Examples.from_arrays(pixels, ROWS[:20] // 2, contexts=ROWS[:20] // 10)
    inputs = ca.Episodes(examples, meta_batch=50, swap_context=1.0).batch(0)["query_inputs"]
    assert np.abs(inputs).max() < 0.7


@pytest.mark.parametrize(
    ("examples", "given", "within", "swapped"),
    [
        (photos(), {}, 1, 0.5),
        (photos(), {"within_context": 0.5}, 0.5, 0.25),
        (photos(), {"swap_context": 0.0}, 1, 0),
        (photos(), {"within_context": 0.0, "swap_context": 1.0}, 0, 1),
        (photos(), {"nocontext": True, "swap_context": 1.0}, 0, 0),
        (photos(), {"preset": "paper"}, 0, 0),
        (photos(shape=(48,)), {}, 1, 0),
        (photos(ROWS % 2), {}, 0, 0),
        (photos(ROWS % 2), {"within_context": 1.0}, 1, 0),
    ],
)
def test_the_default_swaps_images_that_give_their_context_away(examples, given, within, swapped):
    found = plan.resolve(presets.resolve(examples, given), examples)
    assert (found.within_context, found.swap_context) == (within, swapped)


def test_without_labels_an_example_takes_the_colours_of_another_in_its_task():
    examples = photos(None)
    batch = ca.Episodes(examples, meta_batch=1, augment=("colour",)).batch(0)
    rows, inputs = (
        np.concatenate([batch[f"support_{key}"][0], batch[f"query_{key}"][0]])
        for key in ("rows", "inputs")
    )
    before = examples.inputs(rows)
    old, new = (np.hstack([x.mean((1, 2)), x.std((1, 2))]) for x in (before, inputs))
    distances = np.abs(new[:, None] - old).max(axis=-1)
    assert distances.min(axis=1).max() < 0.01
    assert np.mean(np.diag(distances) > 0.01) > 0.5
    for one, other in zip(before[..., 0], inputs[..., 0], strict=True):
        assert np.corrcoef(one.ravel(), other.ravel())[0, 1] > 0.999


def test_a_share_above_one_is_refused():
    with pytest.raises(ca.InputError, match="swap_context is a share"):
        ca.Settings(swap_context=2.0)
