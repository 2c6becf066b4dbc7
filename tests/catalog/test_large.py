"""A large catalogue opens from what it has solved, and answers as a small one would."""

import shutil

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.catalog import opening, solved
from ca_keras.catalog.store import Store
from ca_keras.recognition import fitting, photo_evidence
from tests import helpers

WORLD = helpers.patterns(24, 10, noise=50)
PLACES, PRODUCTS = WORLD.rows % 10, WORLD.rows // 10


def photos(mask, has_contexts=True):
    is_shop = PLACES[mask] > 0
    pixels = np.where(is_shop[:, None, None, None], WORLD.store[mask] // 2, WORLD.store[mask])
    contexts = np.where(is_shop, "shop", "stock") if has_contexts else None
    return ca.Examples.from_arrays(pixels, np.char.mod("p%d", PRODUCTS[mask]), contexts=contexts)


ASKED = photos(PLACES > 7)


@pytest.fixture(autouse=True)
def soon_large(monkeypatch):
    monkeypatch.setattr(fitting, "LARGE", 50)
    monkeypatch.setattr(solved, "_SPARE", 16)


@pytest.fixture(params=["linear", "cosine"])
def shop(request, tmp_path):
    enrolled = photos((PLACES < 6) & (PRODUCTS < 18))
    return ca.Catalog.build(
        enrolled, tmp_path / "shop", backbone=helpers.backbone(), head=request.param
    )


def answers(path):
    model = ca.Catalog(path).recogniser()
    found = model.answer(ASKED.inputs(), 5)
    return {name: found[name].numpy() for name in ("labels", "scores", "confidence")}


def assert_agree(found, expected):
    assert (found.pop("labels") == expected["labels"]).all()
    helpers.assert_same(found, {name: expected[name] for name in found}, 1e-3)


def test_it_answers_as_if_it_were_small_and_opening_solves_nothing(shop, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "LARGE", 10**6)
        expected = answers(shop.path)
    for owner, name in ((Store, "embeddings"), (Store, "enrolled"), (photo_evidence, "_linear")):
        monkeypatch.delattr(owner, name)
    assert_agree(answers(shop.path), expected)


def test_edits_read_only_their_photos_and_give_what_solving_anew_gives(shop, tmp_path, monkeypatch):
    read, embeddings = [], Store.embeddings
    monkeypatch.setattr(Store, "embeddings", lambda s, ids: read.extend(ids) or embeddings(s, ids))
    start, (first,) = answers(shop.path), (shop.path / solved.FOLDER).glob("*-*")
    edits = [
        (lambda: shop.add(photos((PLACES < 4) & (PRODUCTS == 20), has_contexts=False)), 4),
        (lambda: shop.remove("p3"), 4),
        (lambda: shop.rename("p1", "z"), 4),
        (lambda: shop.rename("p10", "p11", merge=True), 4),
        (lambda: shop.add(photos((PLACES == 6) & (PRODUCTS < 18))), 22),
    ]
    for number, (edit, count) in enumerate(edits):
        edit()
        read.clear()
        found = answers(shop.path)
        assert len(read) == count and first.exists() == (count < 16)
        anew = shutil.copytree(shop.path, tmp_path / str(number))
        solved.erase(anew)
        assert_agree(found, answers(anew))
    for _ in edits:
        shop.undo()
    assert_agree(answers(shop.path), start)


def test_what_is_removed_is_not_served_and_what_is_erased_is_not_kept(shop):
    def rows():
        return ca.Catalog(shop.path).recogniser().pipeline.support._photos.numpy()

    before = rows()
    shop.remove("p0")
    gone = before[~rows().any(axis=1)]
    assert len(gone) == 6
    shop.erase("p0")
    opening.current(shop.path)
    assert not any(gone[0].tobytes() in own for own in helpers.contents(shop.path).values())


@pytest.mark.parametrize("shop", ["linear"], indirect=True)
def test_damaged_files_and_a_full_disk_cost_only_time(shop, caplog):
    expected = answers(shop.path)
    (path,) = (shop.path / solved.FOLDER).glob("*/photos.npy")
    path.write_bytes(path.read_bytes()[:500])
    assert_agree(answers(shop.path), expected)
    solved.erase(shop.path)
    (shop.path / solved.FOLDER).touch()
    assert_agree(answers(shop.path), expected)
    assert "every opening is slow" in caplog.text
