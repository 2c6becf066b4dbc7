"""`accept` holds for the catalogue as it stands, and edits do what they report."""

import contextlib
import os
import shutil
import sqlite3
import threading

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.catalog import database, refitting
from ca_keras.catalog.editor import Editor
from ca_keras.catalog.state import State
from ca_keras.data import encoded
from ca_keras.networks import text
from ca_keras.recognition import fitting
from tests import helpers
from tests.catalog import calibrations
from tests.helpers import cli

HELD_BACK = helpers.patterns(18, 4, noise=30)
NEW = ca.Examples.from_arrays(helpers.patterns(1, 1, seed=3).store, ["new"])


def decided(catalog, examples=HELD_BACK):
    """What `predict` would say, without tracing a graph."""
    recogniser = catalog.recogniser()
    return {k: v.numpy() for k, v in recogniser.answer(examples.inputs(), 1).items()}


@pytest.fixture(scope="module")
def calibrated(catalog, tmp_path_factory):
    copy = ca.Catalog(shutil.copytree(catalog.path, tmp_path_factory.mktemp("copy") / "shop"))
    assert copy.calibrate(HELD_BACK, 0.9)["coverage"] > 0.9
    return copy


@pytest.fixture
def shop(calibrated, tmp_path):
    return ca.Catalog(shutil.copytree(calibrated.path, tmp_path / "shop"))


def test_nothing_is_accepted_without_a_calibration(catalog):
    found = decided(catalog)
    assert found["confidence"].max() > 0.95
    assert not found["accept"].any() and not found["calibrated"].any()


EDITS = {
    "add": lambda c: c.add(NEW),
    "remove": lambda c: c.remove("c0/k0"),
    "remove a photo": lambda c: c.remove(photos=c.photos("c0/k0")[:1]),
    "move": lambda c: c.move(c.photos("c0/k0")[0], "c0/k1"),
    "merge": lambda c: c.rename("c0/k0", "c0/k1", merge=True),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_followed_by_the_calibration_that_calibrate_would_give(name, shop):
    before = shop.calibration()
    EDITS[name](shop)
    assert decided(shop)["calibrated"].all()
    renewed = Editor(shop.path).calibration()
    assert renewed["bar"] != before["bar"]
    assert shop.calibrate() == renewed
    assert shop.undo().startswith(name.split()[0].replace("merge", "rename"))
    assert Editor(shop.path).calibration() == before


def test_labels_and_details_change_no_answer_and_held_back_photos_follow_their_product(shop):
    before, confidence = shop.calibration(), decided(shop)["confidence"]
    shop.rename("c0/k0", "tea")
    shop.add(details={"tea": {"price": 2}})
    assert Editor(shop.path).calibration() == before
    np.testing.assert_allclose(decided(shop)["confidence"], confidence, atol=1e-4)
    calibrations.assert_alike(shop.calibrate(), before)


def test_where_the_precision_is_lost_nothing_is_accepted_until_it_is_back(shop, caplog):
    for pair in np.reshape(list(shop.products()), (9, 2)).tolist():
        for photos, other in zip([*map(shop.photos, pair)], pair[::-1], strict=True):
            shop.move(photos, other)  # All products swap their photos, and are answered wrongly.
    found = decided(shop)
    assert not found["accept"].any() and not found["calibrated"].any()
    assert "nothing is accepted. These " in caplog.text
    assert shop.calibration()["outdated"]
    for _ in range(18):
        shop.undo()
    assert decided(shop)["accept"].mean() > 0.9


def test_enrolling_the_mistakes_does_not_hide_them(own):
    labels = np.array(HELD_BACK.class_names)[HELD_BACK.labels]
    is_wrong = np.arange(len(labels)) % 4 == 0
    labels[is_wrong] = np.roll(labels[is_wrong], 1)
    photos = ca.Examples.from_arrays(HELD_BACK.store, labels)
    own.calibrate(photos, 0.5)
    with database.opened(own.path) as stored:
        assert len(before := stored.state.calibration().mistakes) == is_wrong.sum()
    own.add(ca.Examples.from_arrays(HELD_BACK.store[is_wrong], ["junk"] * is_wrong.sum()))
    with database.opened(own.path) as stored:
        assert before.items() <= stored.state.calibration().mistakes.items()


def test_evaluate_judges_accept_on_the_photos_that_did_not_calibrate_it(shop):
    strange = helpers.patterns(1, 5, seed=8).store
    labels = [*np.array(HELD_BACK.class_names)[HELD_BACK.labels], *["stranger"] * 5]
    found = shop.evaluate(
        ca.Examples.from_arrays(np.concatenate([HELD_BACK.store, strange]), labels)
    )
    assert (found["calibration_photos"], found["coverage"]) == (72, 0)


@pytest.mark.parametrize(
    "edit",
    [
        lambda c: c.add(NEW),
        lambda c: c.add(details={"c0/k0": {"price": "1"}}),
        lambda c: c.add(names={"c0/k0": "Green tea"}),
        lambda c: c.calibrate(HELD_BACK, 0.8),
    ],
)
def test_an_edit_that_changes_nothing_is_not_recorded(own, edit):
    edit(own)
    edit(own)
    own.undo()
    with pytest.raises(ca.InputError, match="no edit"):
        own.undo()


def test_an_add_and_its_refit_are_one_edit_and_the_need_follows_from_what_is_stored(
    own, monkeypatch
):
    def due():
        with database.opened(own.path) as stored:
            return refitting.reason_to_refit(stored)

    def killed(*_):
        raise KeyboardInterrupt

    before = helpers.contents(own.path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fitting, "fit", killed)
        own.add(unlabelled=HELD_BACK)
    assert (helpers.contents(own.path), due()) == (before, None)
    with monkeypatch.context() as patch:
        patch.setattr(refitting, "refit", lambda _: None)
        own.add(unlabelled=HELD_BACK)
    assert "unlabelled" in due()
    own.add(unlabelled=HELD_BACK)
    assert due() is None


def test_a_reader_blocks_nobody_and_a_writer_that_waits_says_so(own, caplog, monkeypatch):
    monkeypatch.setattr(database, "_SILENT_SECONDS", 0)
    with database.opened(own.path) as stored:
        before = stored.products.counts()
        own.remove("c0/k0")
        assert stored.products.counts() == before
    waiting = threading.Thread(target=own.undo)
    with database.editing(own.path, "slow") as stored:
        stored.products.delete(stored.products.existing("c0/k1"))
        waiting.start()
        assert "c0/k1" in own.products()
        while "Waiting for another process" not in caplog.text:
            assert waiting.is_alive()
    waiting.join()
    assert own.products().keys() == before.keys() - {"c0/k0"}


def test_a_catalogue_that_cannot_be_written_answers_and_calibrates_in_memory(shop, monkeypatch):
    shop.remove("c0/k0")
    before = helpers.contents(shop.path)
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert decided(shop)["accept"].any()
    with pytest.raises(ca.InputError, match="read-only"):
        shop.remove("c0/k1")
    assert helpers.contents(shop.path) == before


def test_old_sqlites_limit_on_variables_is_never_reached(own, monkeypatch):
    connect = sqlite3.connect

    def limited(*arguments, **options):
        (sql := connect(*arguments, **options)).setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 9)
        return sql

    monkeypatch.setattr(sqlite3, "connect", limited)
    own.add(ca.Examples.from_arrays(HELD_BACK.store, ["many"] * len(HELD_BACK)))
    assert own.products()["many"] == len(HELD_BACK)


@pytest.mark.parametrize("removed_before", [False, True])
def test_an_erased_photo_leaves_no_trace(shop, removed_before):
    path = shop.photos("c0/k0")[0]
    with contextlib.closing(sqlite3.connect(shop.path / database.FILE)) as sql:
        query = "SELECT digest, embedding FROM photos WHERE path = ?"
        digest, features = sql.execute(query, [path]).fetchone()
        centre = State(sql).fit()["metric/centre"].tobytes()
    cli("catalog", "audit", f"--catalog={shop.path}")
    if removed_before:
        shop.remove(photos=[path])

    def traces():
        places = [*shop.path.iterdir(), *os.scandir(os.environ["CA_KERAS_CACHE"])]
        everything = b"".join(open(place, "rb").read() for place in places)  # noqa: SIM115
        parts = path.encode(), digest, features[:40], centre[:40]
        return [part in everything for part in parts]

    assert digest == encoded.digest(path) and traces() == [True] * 4
    found = cli("catalog", "remove", f"--catalog={shop.path}", "--erase", f"--photo={path}")
    assert (found["erased"], found["photos"], traces()) == (1, 107, [False] * 4)
    assert decided(shop)["accept"].any() and not (shop.path / "audit.html").exists()
    with pytest.raises(ca.InputError, match="no edit"):
        shop.undo()
    with pytest.raises(ca.InputError, match="no trace"):
        shop.erase(photos="absent.png")


def test_erasing_a_product_takes_no_other_products_photo(own):
    moved, kept = own.photos("c0/k0")[0], own.products()
    own.move(moved, "c1/k3")
    own.rename("c0/k1", "tea")
    own.rename("c0/k0", "c0/k1")
    own.add(ca.Examples.from_arrays([shared := own.photos("c0/k1")[0]], ["c1/k4"]))
    with pytest.raises(ca.InputError, match="share a photo"):
        own.erase("c0/k1")
    own.remove(photos=shared, product="c0/k1")
    with pytest.raises(ca.InputError, match="unclear"):
        own.erase("c0/k1", photos=own.photos("c0/k1")[0])
    assert own.erase("c0/k1") == 4
    del kept["c0/k0"], kept["c0/k1"]
    assert own.products() == kept | {"tea": 6, "c1/k3": 7, "c1/k4": 7}


def test_strangers_that_were_assumed_still_are_after_a_product_is_removed(shop):
    shop.remove("c0/k0")
    assert shop.calibration()["strangers"] == 4
    with database.opened(shop.path) as stored:
        assert stored.state.calibration().assumes_strangers


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("CocaColaZeroBlik330ml", "coca cola zero blik 330ml"),
        ("Fruit/Golden-Delicious", "fruit golden delicious"),
        ("  KEFIRÖlEXTRAVirgin_1,5L ", "kefir öl extra virgin 1,5l"),
        ("緑茶", "緑茶"),
    ],
)
def test_names_that_run_together_are_split(name, words):
    assert text.words(name) == words


def test_names_are_embedded_once_and_again_when_they_change(tmp_path, monkeypatch):
    """The stand-in for the text tower knows what a product with a letter's name looks like."""
    backbone, plain, asked = helpers.backbone(), helpers.patterns(8, 2), []
    looks = backbone(plain.inputs()[::2]).numpy()
    looks = (looks - looks.mean(axis=0)) / 50

    def embed(names):
        asked.extend(names)
        return np.array([looks["abcdefgh".index(name[0])] for name in names])

    monkeypatch.setattr(text, "part_for", lambda _: 0)
    monkeypatch.setattr(text, "embed", embed)
    photos = ca.Examples.from_arrays(plain.store[::2], [f"sku_{n}" for n in range(8)])
    catalog = ca.Catalog.build(photos, tmp_path, backbone=backbone)
    assert asked == []
    catalog.add(names={f"sku_{n}": name for n, name in enumerate("abcdefgh")})
    catalog.rename("sku_0", "first")
    catalog.add(ca.Examples.from_arrays(plain.store[1:2], ["a2"]))
    catalog.rename("a2", "h2")
    catalog.recogniser()
    ca.Catalog(tmp_path).recogniser()
    assert asked == [*"abcdefgh", "a2", "h2"]
    assert catalog.names()["first"] == "a"
    with database.opened(tmp_path) as stored:
        assert stored.state.fit()["shortlist/names"] > 0
