"""Numbers in other units than training's, and numbers that are far too large."""

import json

import numpy as np
import pytest
import tensorflow as tf

import ca_keras as ca
from ca_keras.data import limits
from tests import helpers, wearers

SIGNALS = wearers.arrays(people=8)["signals"][-60::10]
STORED = helpers.STORED.with_name("people_v1")


def with_sample(value):
    signal = SIGNALS[0].copy()
    signal[3, 1] = value
    return signal


FAR = {
    "milli-g for m/s²": (SIGNALS[0] * 102, "far larger"),
    "m/s² for milli-g": (SIGNALS[0] / 102, "far smaller"),
    "one channel": (SIGNALS[0] * [1, 1, 1000], "channel 2 are far larger"),
    "an offset": (SIGNALS[0] + 273, "far larger"),
    "a code for a gap": (with_sample(-9999), "channel 1 are far larger"),
    "1e15": (with_sample(1e15), "channel 1 are far larger"),
}
HUGE = {str(v): (with_sample(v), "NaN") for v in (1e20, -3e38, np.inf, np.nan)}


@pytest.fixture(scope="module")
def export(personal_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("units")
    personal_run.adapt(keep_classes=True).save(folder / "model.keras")
    ca.export(folder / "model.keras", folder / "export")
    return folder / "export"


def test_such_rows_are_invalid_in_an_export_and_fail_no_other(export):
    cases = [*FAR.values(), *HUGE.values()]
    rows = np.array([*SIGNALS, *(signal for signal, _ in cases)])
    profile = ca.make_profile(export, ca.Examples.from_arrays(SIGNALS, wearers.ACTIVITIES))
    for found in (ca.predict(export, rows), ca.predict(export, rows, profile=profile)):
        assert [row["valid"] for row in found] == [True] * len(SIGNALS) + [False] * len(cases)
        for row, (_, cause) in zip(found[len(SIGNALS) :], cases, strict=True):
            assert cause in row["error"]
        json.dumps(found, allow_nan=False)


@pytest.mark.parametrize("case", FAR | HUGE)
def test_as_support_they_are_refused_by_name(case, personal_run):
    signal, cause = (FAR | HUGE)[case]
    with pytest.raises(ca.InputError, match=f"example 6 .*{cause}"):
        personal_run.adapt(
            ca.Examples.from_arrays([*SIGNALS, signal], ["run", "sit"] * 3 + ["run"])
        )


@pytest.mark.parametrize("case", HUGE)
def test_a_dataset_with_a_huge_number_is_refused_by_name(case):
    rows = tf.data.Dataset.from_tensor_slices(([SIGNALS[0], HUGE[case][0]], ["run", "sit"]))
    with pytest.raises(ca.InputError, match="example 1 is NaN"):
        ca.Examples.from_dataset(rows)


def test_a_profile_refuses_them_or_leaves_them_out(export):
    labels = [*wearers.ACTIVITIES, "run"]
    support = ca.Examples.from_arrays([*SIGNALS, SIGNALS[0] * 102], labels)
    with pytest.raises(ca.InputError, match=r"example 6 .*check their units"):
        ca.make_profile(export, support)
    clean = ca.make_profile(export, support.take(np.arange(6)))
    assert ca.make_profile(export, support, skip_unreadable=True) == clean


def test_a_column_in_other_units_is_named(regressor):
    good, bad = ca.predict(regressor, np.array([[1.0, 1.0], [1.0, 100.0]]))
    assert (good["valid"], bad["valid"], bad["value"]) == (True, False, [])
    assert "slope are far larger" in bad["error"]


def test_a_predictor_without_limits_refuses_only_huge_numbers():
    rows = np.array([FAR["milli-g for m/s²"][0], *(signal for signal, _ in HUGE.values())])
    found = ca.predict(STORED / "predictor.keras", rows)
    assert [row["valid"] for row in found] == [True] + [False] * len(HUGE)
    json.dumps(found, allow_nan=False)


def test_ordinary_columns_are_within_their_limits():
    def draw(count):
        columns = rng.normal(size=count), rng.uniform(size=count), rng.lognormal(size=count)
        flags = rng.random(count) < 0.5, (rng.random(count) < 0.001) * 1e4, np.full(count, 7)
        return np.column_stack([*columns, *flags]).astype("f4")

    rng = np.random.default_rng(0)
    assert (
        len(
            limits.problems(
                limits.Limits.of(ca.Examples.from_arrays(draw(300), [0] * 300)), draw(3000), ()
            )
        )
        <= 3
    )


def test_swapped_axes_are_refused_by_name(personal_run, export, tmp_path):
    swapped = SIGNALS.swapaxes(1, 2)
    np.savez(tmp_path / "swapped.npz", signals=swapped)
    for use in (
        lambda: ca.predict(export, swapped),
        lambda: ca.predict(export, tmp_path / "swapped.npz"),
        lambda: personal_run.adapt(ca.Examples.from_arrays(swapped, wearers.ACTIVITIES)),
    ):
        with pytest.raises(ca.InputError, match="axes are swapped"):
            use()


def spike(arrays):
    arrays["signals"][5, 0, 0] = 1e9


DOUBTS = {
    "swapped axes": (lambda a: a.update(signals=a["signals"][:, :4].repeat(2, 2)), "swap the two"),
    "no order": (lambda arrays: arrays.pop("segment"), "neighbours will flatter"),
    "a spike": (spike, "example 5"),
    "none": (lambda _: None, ""),
}


def test_inspect_names_a_part_of_the_plan_that_would_do_nothing(photos):
    flags = "--picture=", "--ways=3", "--train_ways=4", "--swap_context=1"
    assert "Swapping has no effect" in str(helpers.cli("inspect", f"--data={photos}", *flags))


@pytest.mark.parametrize("case", DOUBTS)
def test_inspect_has_the_doubts_of_train(case, tmp_path):
    (change, said), arrays = DOUBTS[case], wearers.arrays()
    change(arrays)
    np.savez(tmp_path / "data.npz", **arrays)
    flags = f"--data={tmp_path}/data.npz", "--label_key=activity", "--context=person"
    notices = helpers.cli("inspect", *flags)["notices"]
    assert [said in notice for notice in notices] == [True] * bool(said)
