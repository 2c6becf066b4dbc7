"""Confidence, the bar for `accept`, what a caller knows, and details, live and exported."""

import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ca_keras as ca
from ca_keras.cli import main
from ca_keras.cli.predict import as_line
from ca_keras.recognition import conformal, decision, effective_size
from ca_keras.recognition.confidence import Outcomes, biased, product_biases
from ca_keras.serving import verifying
from ca_keras.serving.rows import as_rows
from tests import helpers
from tests.helpers import cli

NAMES = ["=1+1", "<b>café</b>", "two\nlines", *(f"p{number:02}" for number in range(3, 30))]
ENROLLED, EACH = 24, 50


@pytest.fixture(scope="module")
def world():
    """Photos that are hard to tell apart. The last fifth of the products are never enrolled."""
    plain = helpers.patterns(len(NAMES), EACH, noise=80)
    return ca.Examples.from_arrays(plain.store, [NAMES[row // EACH] for row in plain.rows])


def part(world, start, stop, products=np.inf):
    place = world.rows % EACH
    return world.take((place >= start) & (place < stop) & (world.rows // EACH < products))


def truth(examples):
    return np.array(examples.class_names)[examples.labels]


def column(rows, key):
    return np.array([row["labels"][0] if key == "label" else row[key] for row in rows])


@pytest.fixture(scope="module")
def shop(world, tmp_path_factory):
    details = {NAMES[0]: {"barcode": "0012", "=note": "@cmd"}, NAMES[1]: {"barcode": "<7>"}}
    folder, enrolled = tmp_path_factory.mktemp("shop"), part(world, 0, 10, ENROLLED)
    catalog = ca.Catalog.build(enrolled, folder, backbone=helpers.backbone(), details=details)
    catalog.calibrate(part(world, 10, 30), 0.9)
    return catalog


@pytest.fixture(scope="module")
def exported(shop, tmp_path_factory):
    return Path(ca.export(shop, tmp_path_factory.mktemp("served"), with_paths=True)["path"])


def trials(confidence, is_right):
    count = len(confidence)
    return decision.Trials(confidence, is_right, np.ones((count, 1)), np.arange(count))


def test_the_bar_keeps_its_promise_and_wastes_little():
    rng, kept, coverages = np.random.default_rng(0), [], []
    for _ in range(200):
        confidence = rng.beta(4, 0.5, 1000)
        bar = decision.bar_for(trials(confidence, rng.random(1000) < confidence), 0.95)
        kept.append(confidence[confidence >= bar].mean() >= 0.95)
        coverages.append(np.mean(confidence >= bar))
    assert np.mean(kept) > 0.85
    assert np.mean(coverages) > 0.6


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.uniform(0.5, 1, 600),
        lambda rng: rng.uniform(0.94, 1, 600),
        lambda rng: rng.beta(8, 0.3, 600),
    ],
)
def test_a_flat_precision_just_under_the_target_passes_in_a_tenth_of_draws_at_most(draw):
    rng = np.random.default_rng(0)
    bars = [decision._tested(trials(draw(rng), rng.random(600) < 0.949), 0.95) for _ in range(1500)]
    assert np.mean([bar is not None for bar in bars]) <= 0.1


def test_a_precision_that_cannot_be_shown_is_refused_with_the_number_needed():
    for photos, precision, needed in ((44, 0.95, 45), (229, 0.99, 230)):
        with pytest.raises(ca.InputError, match=f"at least {needed} held-back photos"):
            decision.require_enough(photos, precision)
    assert decision.bar_for(trials(np.linspace(0.9, 1, 45), np.ones(45, bool)), 0.95) < 0.9
    with pytest.raises(
        ca.InputError, match=r"can show 92% on 100%.*needs about 1\d\d\..*--precision=0.92"
    ):
        decision.bar_for(trials(np.full(50, 0.9), np.arange(50) > 0), 0.95)
    with pytest.raises(ca.InputError, match="wrong too often"):
        decision.bar_for(trials(np.full(50, 0.9), np.arange(50) > 20), 0.95)


def test_fresh_photos_get_the_precision_and_confidence_means_what_it_says(shop, world):
    fresh, promised = part(world, 30, EACH), shop.calibration()
    rows = ca.predict(shop, fresh)
    is_right, accepted = column(rows, "label") == truth(fresh), column(rows, "accept")
    assert is_right.mean() < 0.75
    assert is_right[accepted].mean() > 0.88
    assert 0.25 < accepted.mean() == pytest.approx(promised["coverage"], abs=0.08)
    assert (accepted == (column(rows, "confidence") >= promised["bar"])).all()
    found = shop.evaluate(fresh)
    assert found["precision"] == pytest.approx(is_right[accepted].mean())
    assert found["calibration_error"] < 0.06
    assert (promised["photos"], promised["strangers"]) == (600, 120)


def test_the_precision_must_hold_for_every_mix_of_strangers():
    confidence, is_right = np.linspace(1, 0.9, 400), np.arange(400) % 10 > 0
    without, diluted = (np.where(is_right, 1, weight) for weight in (0, 0.9))
    assert decision.bar_for(
        decision.Trials(confidence, is_right, without[:, None], np.arange(400)), 0.95
    )
    with pytest.raises(ca.InputError, match="cannot show"):
        decision.bar_for(
            decision.Trials(confidence, is_right, np.c_[without, diluted], np.arange(400)), 0.95
        )


def shortlists(rng, count):
    scores = -np.sort(-rng.dirichlet([0.2] * 6, count), axis=1)
    places = (rng.random((count, 1)) > scores.cumsum(axis=1)).sum(axis=1).clip(0, 5)
    own = np.where(places == 0, 1, scores[np.arange(count), places])
    return conformal.Scores(scores, own, rng.normal(0.25, 0.1, count), np.arange(count))


@pytest.mark.parametrize("photos", [60, 600])
def test_the_recall_is_kept_in_nine_draws_of_ten_and_wastes_little(photos):
    rng = np.random.default_rng(0)
    fresh, recalls = shortlists(rng, 50_000), []
    for _ in range(200):
        try:
            bars = conformal.bars_for(shortlists(rng, photos), 0.95)
        except ca.InputError:
            continue
        is_held = (fresh.own >= bars.least_share) & (fresh.likeness >= bars.least_likeness)
        recalls.append(is_held.mean())
    assert len(recalls) > 100 and np.sum(np.array(recalls) < 0.95) <= 20
    assert np.mean(recalls) < (0.975 if photos > 100 else 0.99)


def test_a_recall_that_cannot_be_shown_is_refused_and_the_default_is_one_that_can():
    scores = shortlists(np.random.default_rng(0), 100)._replace(likeness=np.ones(100))
    with pytest.raises(ca.InputError, match=r"at least 230.*--recall=0.97"):
        conformal.bars_for(scores, 0.99)
    scores.own[:10] = 0
    with pytest.raises(ca.InputError, match="For 10 of them, the right product is not on"):
        conformal.bars_for(scores, 0.95)
    found = conformal.bars_for(scores, None)
    assert 0.6 < found.recall < 0.9 and found.mean_choices <= 3


def test_boxes_that_fail_together_keep_the_promises_for_other_scenes():
    rng, scenes, bars, recalls = np.random.default_rng(0), np.repeat(range(12), 40), [], []
    for _ in range(300):  # Each scene has its own rate of errors, which is 11% on average.
        is_wrong = rng.random(len(scenes)) < rng.beta(1.1, 8.9, 12)[scenes]
        own = trials(rng.uniform(0.9, 1, len(scenes)), ~is_wrong)
        alike = effective_size.correlation(scenes, is_wrong)
        as_boxes = own._replace(scenes=scenes, correlation=alike)
        bars.append([decision._tested(each, 0.9) is not None for each in (own, as_boxes)])
        scores = conformal.Scores(np.ones((480, 1)), 1.0 - is_wrong, np.ones(480), np.arange(480))
        as_boxes = scores._replace(scenes=scenes)
        recalls.append([conformal._tried(each, 0.9) is not None for each in (scores, as_boxes)])
    for as_photos, as_boxes in (np.mean(bars, axis=0), np.mean(recalls, axis=0)):
        assert as_boxes <= decision.RISK < as_photos


def test_the_boxes_of_one_scene_are_refused_with_that_cause():
    own = trials(np.linspace(0.9, 1, 200), np.ones(200, bool))
    assert decision.bar_for(own, 0.95)
    with pytest.raises(ca.InputError, match=r"cut from 1 scene.*count as 10.*other scenes"):
        decision.bar_for(own._replace(scenes=np.zeros(200, int), correlation=0.1), 0.95)


def test_each_photo_gets_one_of_three_decisions(shop, world):
    fresh, promised = part(world, 30, EACH, ENROLLED), shop.calibration()
    rows = ca.predict(shop, fresh, top_k=20)
    assert ((column(rows, "decision") == "accept") == column(rows, "accept")).all()
    is_held = [own in row["choices"] for own, row in zip(truth(fresh), rows, strict=True)]
    assert np.mean(is_held) >= promised["recall"] > np.mean(column(rows, "label") == truth(fresh))
    for row in rows:
        assert row["choices"] == row["labels"][: len(row["choices"])]
        assert (row["decision"] == "retake") == (row["choices"] == [])
        assert row["choice_details"][:1] == [row["details"]][: len(row["choices"])]
    found, sizes = shop.evaluate(fresh), [len(row["choices"]) for row in rows]
    assert (found["recall"], found["mean_choices"]) == pytest.approx(
        (np.mean(is_held), np.mean(sizes))
    )
    assert {1, 2} <= set(sizes)


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_a_photo_of_nothing_is_retaken_and_ranks_below_a_poor_one(
    shop, world, is_calibrated, tmp_path
):
    catalog = ca.Catalog(shutil.copytree(shop.path, tmp_path / "shop"))
    if not is_calibrated:
        catalog.undo()
    poor = np.roll(world.store[31 : ENROLLED * EACH : EACH], 1, axis=1)
    black, white, *rows = ca.predict(catalog, np.array([0 * poor[0], 0 * poor[0] + 250, *poor]))
    for row in (black, white):
        assert (row["decision"], row["choices"], row["known"]) == ("retake", [], False)
        assert row["confidence"] < column(rows, "confidence").min()
    assert np.mean(column(rows, "decision") == "retake") < 0.5


def test_a_line_has_one_percentage_and_no_details_of_a_rejected_product(shop, world):
    rows = ca.predict(shop, np.array([0 * world.store[0], *world.store[30:100]]))
    lines = {row["decision"]: as_line(row) for row in rows if row["labels"][0] == NAMES[0]}
    assert re.fullmatch(
        r"\d+: =1\+1 \(barcode: 0012, =note: @cmd\); accept, [\d.]+% confident", lines["accept"]
    )
    assert as_line(rows[0]) == "0: retake, since it shows nothing that is enrolled"
    assert {as_line(row).count("%") for row in rows} <= {0, 1}
    assert any(" or " in as_line(row) for row in rows if row["decision"] == "choose")


def test_fewer_strangers_give_more_coverage_and_the_choice_is_kept(shop, world, tmp_path, caplog):
    catalog = ca.Catalog(shutil.copytree(shop.path, tmp_path / "shop"))
    fresh, coverages = part(world, 30, EACH, ENROLLED), []
    for share in (0.4, 0.2, 0):
        found = catalog.calibrate(precision=0.85, strangers=share, recall=0.95)
        assert found["stranger_share"] == share
        coverages.append((scores := catalog.evaluate(fresh))["coverage"])
    assert coverages == sorted(set(coverages)) and scores["precision"] > 0.85
    assert "Left out 120 photos of strangers" in caplog.text
    curve = {own["precision"]: own["coverage"] for own in found["curve"]}
    assert curve[0.8] >= curve[0.85] == found["coverage"] > curve[0.95]
    catalog.rename("p03", "other")
    renewed = catalog.calibration()
    assert (renewed["stranger_share"], renewed["recall"]) == (0, 0.95)
    assert catalog.evaluate(part(world, 30, EACH, 3))["coverage"] > 0
    for wrong in ({"strangers": 20}, {"strangers": -0.1}, {"recall": 0}, {"recall": 1}):
        with pytest.raises(ca.InputError, match="is a share below 1"):
            catalog.calibrate(**wrong)


def test_a_product_that_draws_strangers_loses_confidence():
    picks = np.repeat([0, 1], 30)
    outcomes = Outcomes(picks, picks, (picks == 0) | (np.arange(60) % 2 == 0), np.ones(60))
    biases = product_biases(np.full(60, 0.9), picks, outcomes, 3)
    assert biases[0] > 0 == biases[2]
    assert biased(0.9, biases[1]) == pytest.approx(0.55, abs=0.03)


def test_the_page_shows_wrongly_accepted_photos_first(shop, world, tmp_path):
    fresh = part(world, 30, EACH)
    found = shop.evaluate(fresh, report=tmp_path / "page.html")
    wrong = round(len(fresh) * found["coverage"] * (1 - found["precision"]))
    first = (tmp_path / "page.html").read_text().split("<h2>")[1]
    assert first.startswith("Wrongly accepted") and first.count("<tr>") - 1 == wrong > 0


def test_a_list_limits_the_answer_and_others_are_not_accepted(shop, world):
    fresh, tote = part(world, 30, EACH), NAMES[:3]
    plain, rows = ca.predict(shop, fresh), ca.predict(shop, fresh, among=tote)
    assert {tuple(sorted(row["labels"])) for row in rows} == {tuple(sorted(tote))}
    assert [sum(row["scores"]) for row in rows] == pytest.approx([1] * len(rows), abs=1e-5)
    inside = np.isin(truth(fresh), tote)
    before, after = (inside & (column(r, "label") == truth(fresh)) for r in (plain, rows))
    assert after.sum() > before.sum()
    is_listed = np.isin(column(plain, "label"), tote)
    assert (column(rows, "accept") == (is_listed & column(plain, "accept"))).all()
    assert (column(rows, "confidence") <= column(plain, "confidence") + 1e-5)[is_listed].all()
    assert column(rows, "accept")[~inside].mean() < 0.03
    (row,) = ca.predict(shop, fresh.store[:1], among=NAMES[5:15], top_k=12)
    assert sorted(row["labels"]) == NAMES[5:15]


def test_expecting_and_explaining_leave_the_answer_as_it_is(shop, world):
    fresh = part(world, 30, 34)
    plain, rows = ca.predict(shop, fresh), ca.predict(shop, fresh, expect="p03", explain=True)
    assert [row["labels"] for row in rows] == [row["labels"] for row in plain]
    assert column(rows, "confidence") == pytest.approx(column(plain, "confidence"), abs=1e-4)
    assert (
        column(rows, "matches") == (column(rows, "label") == "p03") & column(rows, "accept")
    ).all()
    assert column(rows, "matches").any()
    (row,) = ca.predict(shop, world.store[3 * EACH + 1][None], explain=True)
    nearest = {
        "photo": shop.photos("p03")[1],
        "product": "p03",
        "similarity": pytest.approx(1, 1e-2),
    }
    assert row["neighbours"][0] == nearest
    assert [photo["product"] for photo in row["neighbours"]] == [*np.repeat(row["labels"][:2], 3)]
    assert all(photo["photo"] in shop.photos(photo["product"]) for photo in row["neighbours"])


def test_views_together_beat_one_alone(shop, world):
    views = part(world, 30, 34, ENROLLED)
    alone = np.mean(column(ca.predict(shop, views), "label") == truth(views))
    items = np.split(views.store[views.rows], ENROLLED)
    rows = [row for item in items for row in ca.predict(shop, item, together=True)]
    assert np.mean(column(rows, "label") == truth(views)[::4]) > alone + 0.05
    assert rows[0]["views"] == [0, 1, 2, 3]


def assert_agree(found, expected):
    for key in expected.keys() - {"input", "error", "views", "matches"}:
        if key == "neighbours":
            pairs = zip(found[key], expected[key], strict=True)
            assert all(own == pytest.approx(other, abs=1e-4) for own, other in pairs)
        elif key == "choice_details":
            assert found[key] == expected[key]
        else:
            assert found[key] == pytest.approx(expected[key], abs=1e-4), key


def test_the_cpp_loader_gives_every_output_of_the_catalogue(shop, world, exported):
    photos = [helpers.encoded(pixels) for pixels in world.store[40::EACH][[0, 1, 2, 3, -1]]]
    lists = [NAMES[:3], None, NAMES[2:3], NAMES[:ENROLLED], NAMES[4:7], None]
    among = np.array(
        [b"=1+1\n<b>caf\xc3\xa9</b>\ntwo lines", b"", b"two lines\nabsent", *[b""] * 3], object
    )
    among[3:5] = "\n".join(lists[3]).replace("two\n", "two ").encode(), b"p04\np05\np06\n"
    singles = np.array([*photos, b"junk"], object)
    views = [photos[:3], [photos[1], b"", b"junk"], [b""] * 3, *[photos[2:]] * 3]
    requests = [
        ("serving_default", singles),
        ("serve_among", {"image_bytes": singles, "among": among}),
        ("serve_views", {"image_bytes": np.array(views, object), "among": among}),
        ("serve_views", {"image_bytes": np.array([[b""]], object), "among": among[:1]}),
        ("serve_among", {"image_bytes": singles[:0], "among": among[:0]}),
        ("serve_among", {"image_bytes": singles[:1], "among": np.array([b"absent"], object)}),
    ]
    plain, listed, joined, blank, empty, none = verifying.run(exported, requests)
    for found, row in zip(as_rows(range(6), plain), ca.predict(shop, list(singles)), strict=True):
        assert_agree(found, row)
    for outputs, given in ((listed, singles[:, None].tolist()), (joined, views)):
        for found, item, names in zip(as_rows(range(6), outputs), given, lists, strict=True):
            options = {"among": names, "together": True, "explain": True}
            (expected,) = ca.predict(shop, item, **options)
            assert_agree(found, expected)
    assert listed["among_enrolled"].tolist() == [True, True, False, True, True, True]
    assert joined["views"].tolist() == [3, 1, 0, 3, 3, 3]
    assert (blank["valid"].tolist(), empty["labels"].shape) == ([False], (0, 5))
    assert (set(none["labels"][0]), none["confidence"][0], none["accept"][0]) == ({b""}, 0, False)


def test_predict_asks_an_export_the_same_and_its_sheet_holds_text(shop, world, exported, tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(3)]
    for path, row in zip(paths, (0, EACH, 2 * EACH), strict=True):
        Image.fromarray(world.store[row]).save(path)
    flags = "--among==1+1,<b>café</b>", "--expect==1+1", "--explain", *paths
    live, served = (
        cli("predict", f"--model={m}", *flags)["predictions"] for m in (shop.path, exported)
    )
    for found, row in zip(served, live, strict=True):
        assert_agree(found, row)
    assert [row["matches"] for row in served] == [True, False, False]
    assert served[1]["details"] == {"barcode": "<7>", "=note": ""}
    cli("predict", f"--model={shop.path}", f"--csv={tmp_path / 'out.csv'}", *flags)
    first = next(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines(True)))
    assert [first[key] for key in ("label_1", "barcode", "'=note")] == ["'=1+1", "'0012", "'@cmd"]
    assert (first["accept"], first["matches"]) == ("True", "True")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"among": ["p03", "p99"]}, "no product 'p99'"),
        ({"among": []}, "names no product"),
        ({"expect": "p99"}, "no product 'p99'"),
        ({"expect": "p03", "among": "p04"}, "rules out"),
        ({"together": True}, "at most 32"),
    ],
)
def test_a_question_that_makes_no_sense_is_refused(shop, world, options, cause):
    with pytest.raises(ca.InputError, match=cause):
        ca.predict(shop, world.store[:33], **options)


def test_only_a_catalogue_takes_such_questions(predictor, world):
    for model in (predictor, helpers.STORED / "export"):
        with pytest.raises(ca.InputError, match="Only a catalogue can answer --explain"):
            ca.predict(model, world.store[:1], explain=True)


def test_boxes_and_details_from_a_manifest_on_every_path(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiles = helpers.patterns(3, 6).store.reshape(3, 6, 16, 16, 3)
    Image.fromarray(tiles.transpose(0, 2, 1, 3, 4).reshape(48, 96, 3)).save("shelf.png")
    helpers.backbone().save("own.keras")
    for name, places in (("seen", range(2)), ("unseen", range(2, 6))):
        lines = [
            f"shelf.png,k{y},{16 * x},{16 * y},{16 * x + 16},{16 * y + 16},00{y}"
            for y in range(3)
            for x in places
        ]
        Path(f"{name}.csv").write_text("\n".join(["path,label,xmin,ymin,xmax,ymax,Code", *lines]))
    cli(
        "catalog",
        "build",
        "--data=seen.csv",
        "--catalog=shop",
        "--backbone=own.keras",
        "--details=Code",
    )
    assert cli("catalog", "evaluate", "--data=unseen.csv", "--catalog=shop")["accuracy"] == 1
    assert (
        cli("catalog", "calibrate", "--data=unseen.csv", "--catalog=shop", "--precision=0.6")[
            "photos"
        ]
        == 12
    )
    Path("prices.csv").write_text("label;price\nk2;1,50\n")
    cli("catalog", "add", "--data=prices.csv", "--catalog=shop", "--details=price")
    row = cli("predict", "--model=shop", "--explain", "unseen.csv")["predictions"][-1]
    assert (row["input"], row["labels"][0]) == ("shelf.png#xywh=80,32,16,16", "k2")
    assert row["details"] == {"Code": "002", "price": "1,50"}
    cli("catalog", "move", "--catalog=shop", f"--photo={row['neighbours'][0]['photo']}", "k0")
    (suspect, *_) = cli("catalog", "audit", "--catalog=shop")["suspect_photos"]
    assert (suspect["photo"], suspect["looks_like"]) == (row["neighbours"][0]["photo"], "k2")
    assert "No picture" not in Path("shop/audit.html").read_text()
    Path("prices.csv").write_text("label,price\nk2,1\nk2,2\n")
    assert (
        main.run(["catalog", "add", "--data=prices.csv", "--catalog=shop", "--details=price"]) == 1
    )
    assert "'1' on line 2 and '2' on line 3" in capsys.readouterr().err
