"""Signals as data: `.npz` files, and the temporal network."""

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.networks import signals
from tests import wearers

ARRAYS = wearers.arrays(people=3, segments=3)
NAMES = {"label_key": "activity", "context": "person"}


def read(tmp_path, names=NAMES, **changes):
    np.savez(tmp_path / "data.npz", **ARRAYS | changes)
    return ca.read_examples(tmp_path / "data.npz", **names)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"activity": ARRAYS["activity"].astype(bytes)},
        {"activity": ARRAYS["activity"][:, None]},
        {"signals": np.asfortranarray(ARRAYS["signals"].astype(">f8"))},
        {"segment": ARRAYS["segment"].astype("datetime64[s]")},
        {"time": np.arange(16), "rate": 25},
    ],
)
def test_arrays_as_users_save_them(changes, tmp_path):
    found, expected = read(tmp_path, **changes), wearers.examples(people=3, segments=3)
    assert found.class_names == tuple(wearers.ACTIVITIES)
    assert found.main_context.levels == ("p0", "p1", "p2")
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_array_equal(found.order, expected.order)
    np.testing.assert_array_equal(found.inputs(), expected.inputs())


def test_targets_make_each_person_a_task_and_other_arrays_are_named(tmp_path, caplog):
    names = {"target": "watts", "context": "person"}
    found = read(tmp_path, names, watts=np.arange(54.0))
    assert (found.class_names, found.targets[-1].tolist()) == (("p0", "p1", "p2"), [53])
    assert "activity" in caplog.text


class Trap:
    def __reduce__(self):
        return pytest.fail, ("The file was unpickled.",)


@pytest.mark.parametrize(
    ("changes", "names", "cause"),
    [
        ({"activity": np.array([Trap()] * 54)}, NAMES, "activity .* holds Python objects"),
        ({"signals": np.array([Trap()] * 54)}, NAMES, "signals .* holds Python objects"),
        ({}, {}, "no array 'label'. It has signals, activity"),
        ({"spare": ARRAYS["signals"]}, NAMES, "--input_key"),
        ({"person": ARRAYS["person"][1:]}, NAMES, "54 rows but person has 53"),
        ({"signals": ARRAYS["signals"] * np.nan}, NAMES, "example 0"),
        ({"signals": ARRAYS["signals"] * 1j}, NAMES, "real numbers"),
        ({}, NAMES | {"order": "person"}, "one number or date"),
    ],
)
def test_a_mistake_in_the_arrays_is_named(changes, names, cause, tmp_path):
    with pytest.raises(ca.InputError, match=cause):
        read(tmp_path, names, **changes)


def test_a_cut_file_is_named(tmp_path):
    read(tmp_path)
    (path := tmp_path / "data.npz").write_bytes(path.read_bytes()[:900])
    with pytest.raises(ca.InputError, match=r"not a whole \.npz"):
        ca.read_examples(path, **NAMES)


@pytest.mark.parametrize("shape", [(4, 1), (31, 2), (3000, 3)])
def test_the_network_ignores_units_and_takes_any_length(shape):
    plain = np.random.default_rng(0).normal(size=(12, *shape)).astype(np.float32)
    plain[..., 1:2] = 3  # A channel that never moves.
    rescaled = plain * np.float32([1e-9, 1, 5e4][: shape[1]]) + np.float32([0, 2, 1e5][: shape[1]])
    first, second = signals.temporal(plain, 8), signals.temporal(rescaled, 8)
    second.set_weights(first.get_weights())
    np.testing.assert_allclose(first(plain), second(rescaled), atol=2e-3, equal_nan=False)
