"""From a day's photos to missing products, confirmations and drift, and taking them back."""

import datetime
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ca_keras as ca
from ca_keras.catalog import review
from ca_keras.cli import main
from ca_keras.recognition import drift, traffic
from ca_keras.recognition.gallery import unit
from tests import helpers
from tests.helpers import cli

NAMES = [
    "=1+1",
    '<script>alert("x")</script>',
    "May-21",
    *(f"p{number}" for number in range(3, 14)),
]
ENROLLED, EACH = 12, 24
PIXELS = helpers.patterns(len(NAMES), EACH, noise=10).store.reshape(len(NAMES), EACH, 16, 16, 3)


def write(folder, products, places, change=np.asarray):
    Path(folder).mkdir(exist_ok=True)
    for product in products:
        for place in places:
            pixels = change(PIXELS[product, place].astype(float)).clip(0, 255).astype("u1")
            Image.fromarray(pixels).save(Path(folder, f'{product}-{place}, "é".png'))
    return Path(folder)


def product_of(path):
    return int(Path(path).name.split("-")[0])


def labelled(folder):
    paths = sorted(folder.iterdir())
    return ca.Examples.from_arrays(paths, [NAMES[product_of(path)] for path in paths])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("review")
    photos = labelled(write(root / "photos", range(ENROLLED), range(6)))
    catalog = ca.Catalog.build(photos, root / "shop", backbone=helpers.backbone(), origin="studio")
    catalog.calibrate(labelled(write(root / "held_back", range(ENROLLED), range(6, 14))), 0.9)
    return catalog


@pytest.fixture
def shop(built, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ca.Catalog(shutil.copytree(built.path, "shop"))


def status_of(folder, capsys):
    status = main.run(["catalog", "review", "--catalog=shop", f"--data={folder}", "--json"])
    return status, json.loads(capsys.readouterr().out)["drift"]


def test_missing_products_come_first_and_nothing_is_learned(shop, caplog):
    today = write("today", range(len(NAMES)), range(14, 20))
    Image.new("RGB", (16, 16)).save(today / "99-black.png")
    (today / "99-junk.png").write_text("junk")
    shutil.copy(shop.photos("p3")[0], today / "3-enrolled.png")
    before = (shop.path / "catalog.sqlite").read_bytes()
    found = shop.review(today)
    groups = [{product_of(path) for path in own["photos"]} for own in found["missing"]]
    assert sorted(map(sorted, groups[:2])) == [[12], [13]]
    assert {product_of(own["photo"]) for own in found["uncertain"][:2]} == {12, 13}
    assert all(
        len(own["choices"]) >= 3 and "black" not in own["photo"] for own in found["uncertain"]
    )
    assert found["photos"] == sum(found["decisions"].values()) == 6 * len(NAMES) + 1
    assert "99-junk.png" in caplog.text and "1 photos that are copies" in caplog.text
    assert (shop.path / "catalog.sqlite").read_bytes() == before


def test_the_photos_to_confirm_are_unfamiliar_and_typical_and_no_repeats():
    rng = np.random.default_rng(0)
    groups = np.repeat(range(4), [30, 20, 30, 1])
    vectors = unit(np.eye(64)[groups] + rng.normal(0, 0.03, (len(groups), 64)))
    nearest = np.where(groups == 2, 0.97, 0.3)
    assert groups[traffic.most_telling(vectors, nearest, 0 * nearest + 1, 2)].tolist() == [0, 1]


def test_the_photos_to_confirm_are_those_of_twins_even_if_one_twin_is_answered_surely():
    groups = np.repeat(range(3), [40, 10, 10])
    vectors = unit(np.eye(64)[groups] + np.random.default_rng(0).normal(0, 0.03, (60, 64)))
    indices = np.array([[0, -1], [1, 2], [2, 1]])[groups]
    scores = np.array([[1, 0], [1, 0], [0.5, 0.5]])[groups]
    needs = traffic.rivalry(indices, scores)
    assert groups[traffic.most_telling(vectors, np.full(60, 0.3), needs, 2)].tolist() == [2, 1]


def test_drift_has_its_own_exit_status(shop, capsys):
    status, found = status_of(write("same", range(ENROLLED), range(14, 24)), capsys)
    assert (status, found["drifted"], found["products_compared"]) == (0, False, ENROLLED)
    assert status_of(write("skewed", range(3), range(14, 24)), capsys)[0] == 0
    tinted = write("tinted", range(ENROLLED), range(14, 18), lambda x: np.add(x, [12, 0, -12]))
    status, found = status_of(tinted, capsys)
    assert (status, found["look"]["drifted"]) == (3, True)
    write("same", [5], range(14, 24), lambda x: x + 0.9 * (PIXELS[13, 0] - 128.0))
    status, found = status_of("same", capsys)
    assert (status, [own["product"] for own in found["products"]]) == (3, ["p5"])
    shop.undo()
    status, found = status_of(tinted, capsys)
    assert (status, found["drifted"]) == (0, None) and "calibrate" in found["reason"]


def test_false_alarms_are_rare():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(60):
        then, now = (
            drift.Sample(rng.normal(size=(n, 30)), rng.integers(8, size=n), rng.normal(size=n))
            for n in (30, 60)
        )
        alarms += drift.between(then, now, "abcdefgh", lambda _: np.zeros(30))["drifted"]
    assert alarms <= 4


def test_what_cannot_be_reviewed_is_refused(shop, monkeypatch):
    with pytest.raises(ca.InputError, match="needs files"):
        shop.review(helpers.patterns())
    with pytest.raises(ca.InputError, match="nothing to review"):
        shop.review(shop.photos("p3"))
    Path("one.csv").write_text(f"Today\n\nPATH\n{write('today', [3], [20]) / 'one.png'}\n")
    shutil.copy(next(Path("today").iterdir()), "today/one.png")
    assert [own["photo"] for own in shop.review("one.csv")["uncertain"]] == ["today/one.png"]
    monkeypatch.setattr(review, "MOST_PHOTOS", 1)
    with pytest.raises(ca.InputError, match="at most 1 photos"):
        shop.review("today")


def test_one_source_or_one_day_is_taken_back(shop):
    today, before = str(datetime.date.today()), shop.products()
    shop.add(labelled(write("a", [3, 12], [20])), origin="till 1")
    shop.add(labelled(write("b", [4], [20, 21])), origin="till 2")
    origins = cli("catalog", "list", "--catalog=shop")["origins"]
    assert origins[1:] == [{"date": today, "origin": f"till {n}", "photos": 2} for n in (1, 2)]
    for wrong in (
        {"origin": "till"},
        {"origin": "till 1", "date": "2001-01-01"},
        {"date": "1/2/26"},
    ):
        with pytest.raises(ca.InputError, match=f"has no photos.*'till 2' of {today}"):
            shop.take_back(**wrong)
    assert main.run(["catalog", "remove", "--catalog=shop", "--origin=till 1", "p4"]) == 1
    assert cli("catalog", "remove", "--catalog=shop", "--origin=till 1")["removed"] == 2
    assert shop.products() == before | {"p4": 8}
    assert shop.take_back(origin="till 2", date=datetime.date.today()) == 2
    assert shop.products() == before
    shop.undo()
    assert shop.origins()[-1]["origin"] == "till 2"


@pytest.mark.slow
def test_answers_in_a_browser_make_the_next_answer_right(shop, page, tmp_path):
    write("today", range(len(NAMES)), range(14, 20))
    (tomorrow,) = write("tomorrow", [12], [23]).iterdir()
    found = shop.review("today", report="page.html")
    assert ca.predict(shop, tomorrow)[0]["decision"] != "accept"
    page.goto((tmp_path / "page.html").as_uri())
    assert page.locator("#save").is_disabled()
    assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
    numbers = [product_of(own["photos"][0]) for own in found["missing"]]
    group = page.locator(".group").nth(numbers.index(12))
    group.locator("[type=checkbox]").last.uncheck()
    group.locator("[list]").fill(' +new, "one" ')
    asked = [product_of(own["photo"]) for own in found["uncertain"]]
    for product in (0, 1, 2, 3, 3):  # The second click takes an answer back.
        page.locator(".photo").nth(asked.index(product)).locator(".tile").first.click()
    page.locator(".photo").nth(asked.index(4)).locator("[list]").fill("P4")
    assert page.inner_text("#status") == '9 photo(s) confirmed. New products: +new, "one".'
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(manifest := tmp_path / "downloads" / download.value.suggested_filename)
    assert '"=' not in manifest.read_text("utf-8")
    before = shop.products()
    cli("catalog", "add", "--catalog=shop", f"--data={manifest}")
    gains = {label: count - before.get(label, 0) for label, count in shop.products().items()}
    assert {label: n for label, n in gains.items() if n} == {
        '+new, "one"': 5,
        "p4": 1,
    } | dict.fromkeys(NAMES[:3], 1)
    assert ca.predict(shop, tomorrow)[0]["choices"][0] == '+new, "one"'
    assert shop.take_back(origin=str(manifest)) == 9


def test_what_was_fitted_to_photos_goes_with_them(shop):
    before = shop.weights()
    paths = sorted(write("wrong", range(ENROLLED), [22, 23]).iterdir())
    labels = [NAMES[product_of(path) - 1] for path in paths]
    shop.add(ca.Examples.from_arrays(paths, labels, contexts=["service"] * 24), origin="wrong")
    assert shop.weights() != before
    shop.take_back(origin="wrong")
    assert shop.weights() == before
    with pytest.raises(ca.InputError, match="Give the origin"):
        shop.take_back(origin="")
