"""The audit finds what was planted, and its commands mend it."""

import html
import shlex

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.recognition import label_errors
from ca_keras.recognition.domain_shift import DomainShift
from ca_keras.recognition.gallery import Enrolled, Gallery, unit
from tests import helpers
from tests.helpers import cli


def test_a_sound_catalogue_has_no_findings(catalog):
    assert list(catalog.audit().values()) == [[]] * 4


def test_each_finding_has_pictures_and_the_command_that_mends_it(own, photos):
    hostile = "-<script>'$(x)"
    own.rename("c0/k1", hostile)
    wrong = own.photos(hostile)[0]
    own.move(wrong, "c3/k9")
    own.move(own.photos("c1/k4")[:2], "twin")
    (own.path / "backbone.keras").unlink()
    found = cli("catalog", "audit", f"--catalog={own.path}")
    suspect, (pair,), (weak,) = (
        found["suspect_photos"][0],
        found["look_alikes"],
        found["weak_products"][:1],
    )
    assert [suspect[key] for key in ("photo", "product", "looks_like")] == [wrong, "c3/k9", hostile]
    assert (pair["products"], pair["duplicate"]) == (["twin", "c1/k4"], True)
    assert (weak["product"], weak["photos"]) == ("twin", 2)
    page = (own.path / "audit.html").read_text()
    assert "<script" not in page
    assert page.count("data:image/jpeg") >= 14
    for finding in (suspect, pair):
        assert finding["command"] in html.unescape(page)
        words = shlex.split(finding["command"])[1:]
        assert helpers.main.run(words) == 0
    assert not any(own.audit().values())
    with pytest.raises(ca.InputError, match="--report"):
        own.audit(report=wrong)


def test_photos_that_are_gone_are_named_in_place_of_their_pictures(own):
    own.add(ca.Examples.from_arrays(helpers.patterns(1, 1, seed=2).store, ["lone"]))
    own.audit(report=own.path / "page.html")
    assert f"No picture at {own.photos('lone')[0]}" in (own.path / "page.html").read_text()


@pytest.mark.parametrize(("products", "width"), [(30, 200), (9, 900)])
def test_wrong_labels_do_not_hide_behind_a_metric_that_was_fitted_to_them(products, width):
    rng, labels = np.random.default_rng(0), np.repeat(range(products), 6)
    shown = labels.copy()
    shown[::18] = (shown[::18] + 7) % products
    vectors = rng.normal(size=(products, width))[shown]
    vectors = np.float32(vectors + 1.2 * rng.normal(size=vectors.shape))
    enrolled = Enrolled(Gallery.of(vectors, labels), vectors[:, :0], labels, vectors[:0])
    found = label_errors.of_photos(label_errors.comparable(enrolled, None))
    assert ((found.values > 0) == (shown != labels)).all()
    assert (found.products == shown)[::18].all()


def test_margins_equal_a_plain_loop(monkeypatch):
    monkeypatch.setattr(label_errors, "_SCORES_AT_ONCE", 40)
    labels = np.repeat(range(5), [1, 2, 3, 6, 4])
    vectors = unit(np.random.default_rng(0).normal(size=(16, 8))).astype("f4")
    found = label_errors.of_photos(Gallery.of(vectors, labels))
    assert found.values[0] == -np.inf
    for row in range(1, 16):
        others = np.arange(16) != row
        scores = [vectors[row] @ unit(vectors[others & (labels == n)].mean(0)) for n in range(5)]
        own, scores[labels[row]] = scores[labels[row]], -1
        assert found.products[row] == np.argmax(scores)
        assert found.values[row] == pytest.approx(max(scores) - own, abs=1e-5)


def test_a_stock_photo_is_not_suspect_for_looking_like_other_stock_photos():
    rng, labels, sides = np.random.default_rng(0), np.repeat(range(9), 4), np.tile([0, 1, 1, 1], 9)
    looks = rng.normal(size=(9, 64))[labels] + 1.5 * rng.normal(size=(2, 64))[sides]
    gallery = Gallery.of(unit(looks + 0.3 * rng.normal(size=(36, 64))).astype("f4"), labels)
    assert (label_errors.of_photos(gallery).values[sides == 0] > 0).any()
    assert (label_errors.of_photos(gallery.with_domains(sides)).values < 0).all()


@pytest.mark.parametrize("label", [" tea ", "--help", "--flagfile=x", "it's $HOME", "-"])
def test_the_commands_work_for_any_label(own, label):
    wrong, photos = own.photos("c0/k1")[0], own.photos("c0/k1")[1:]
    own.remove("c0/k1")
    own.add(ca.Examples.from_arrays([wrong, *photos], ["c3/k9", *[label] * 5]))
    own.move(photos[:2], "twin")
    found = own.audit()
    for command in (
        found["look_alikes"][0]["command"],
        own.audit()["suspect_photos"][0]["command"],
    ):
        assert helpers.main.run(shlex.split(command)[1:]) == 0
    assert len(own.photos(label)) == 6


def test_a_placeholder_is_to_be_removed_and_its_products_are_not_to_be_merged(own):
    blank, labels = np.full((4, 16, 16, 3), 200, np.uint8), ["a", "b", "c", "c0/k0"]
    own.add(ca.Examples.from_arrays(blank, labels))
    found = own.audit(report=own.path / "page.html")
    assert (found["look_alikes"], found["suspect_photos"]) == ([], [])
    (shared,) = found["shared_photos"]
    assert shared["products"] == labels
    assert helpers.main.run(shlex.split(shared["command"])[1:]) == 0
    assert set(own.products().values()) == {6}


@pytest.mark.parametrize("shop_photos", [1, 3])
def test_wrong_labels_come_first_beside_stock_photos_that_fit_their_products_badly(shop_photos):
    rng, shown = np.random.default_rng(0), np.repeat(range(30), 1 + shop_photos)
    is_stock = np.arange(len(shown)) % (1 + shop_photos) == 0
    vectors = rng.normal(size=(30, 200))[shown] + 0.7 * rng.normal(size=(len(shown), 200))
    vectors += is_stock[:, None] * (3 * rng.normal(size=200) + 2 * rng.normal(size=vectors.shape))
    labels, wrong = shown.copy(), np.flatnonzero(~is_stock)[::7][:4]
    labels[wrong] = (labels[wrong] + 11) % 30
    order = np.argsort(labels, kind="stable")
    gallery = Gallery.of(np.float32(vectors[order]), labels[order])
    contexts = np.where(is_stock, "stock", "shop")[order]
    enrolled = Enrolled(gallery, vectors[:, :0], contexts, vectors[:0])
    mapped = label_errors.comparable(enrolled, DomainShift.find(enrolled))
    margins = label_errors.of_photos(mapped).values
    assert set(order[mapped.origins[np.argsort(-margins)[:4]]]) == set(wrong)
