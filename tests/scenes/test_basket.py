"""From labelled shelves to a basket: the catalogue, its export, the trial server and its page."""

import base64
import csv
import json
import shutil
import threading
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ca_keras as ca
from ca_keras.networks import owl
from ca_keras.recognition import scenes
from ca_keras.serving import gating, of_scenes, trial_server, verifying
from tests import helpers, shelves

PRODUCTS = {0: 0, 5: 1, 10: 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A calibrated catalogue `shop`, and a phone's sideways photo of three products."""
    folder = tmp_path_factory.mktemp("shelves")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owl, "load", shelves.finder)
        catalog = ca.Catalog.build(
            ca.read_examples(shelves.write(folder / "shelves.csv", 3, 0)),
            folder / "shop",
            backbone=helpers.backbone(),
            details={"tea": {"price": "<b>3.20"}},
            scenes=True,
        )
    found = catalog.calibrate(ca.read_examples(shelves.write(folder / "back.csv", 5, 1)), 0.8)
    assert (found["photos"], found["scenes"]["photos"]) == (40, 40)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(shelves.scene(PRODUCTS)[0])).save(folder / "phone.jpg", exif=exif)
    Image.new("RGB", (90, 70)).save(folder / "nothing.png")
    (folder / "junk.jpg").write_bytes(b"junk")
    return folder


@pytest.fixture(scope="module")
def answers(folder):
    photos = [folder / name for name in ("phone.jpg", "junk.jpg", "nothing.png")]
    flags = f"--model={folder}/shop", "--scene", f"--draw={folder}/drawn"
    return helpers.cli("predict", *flags, *photos)["predictions"]


@pytest.fixture(scope="module")
def export(folder):
    found = ca.export(
        folder / "shop", folder / "basket", gate=ca.read_examples(folder / "back.csv")
    )
    assert found["scene_gate"]["new"] > 0.9
    assert found["scene_gate"]["new_accepts"]["rightly"] > 0.5
    return Path(found["path"])


@pytest.fixture(scope="module")
def address(export):
    server = ca.server(export.parent, 0)
    assert server.socket.getsockname()[0] == "127.0.0.1"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()


def test_a_scene_gives_its_items_the_most_prominent_first(answers):
    phone, junk, nothing = answers
    assert (phone["counts"], phone["size"]) == ({"tea": 2, "jam": 1}, [160, 128])
    assert sorted(item["box"] for item in phone["items"]) == shelves.scene(PRODUCTS)[1]
    assert phone["items"][-1]["box"] == [0, 0, 40, 32]
    assert all(item["accept"] for item in phone["items"])
    assert Image.open(phone["drawn"]).size == (1400, 1120)
    assert (junk["valid"], junk["items"], "not a JPEG" in junk["error"]) == (False, [], True)
    assert (nothing["valid"], nothing["items"], nothing["counts"]) == (True, [], {})


def test_evaluation_shows_each_kind_of_fault(folder, tmp_path):
    Image.fromarray(shelves.scene({0: 0, 1: 1, 2: 2, 3: 3, 4: 4})[0]).save(tmp_path / "a.png")
    rows = ["tea,0,0,40,32", "salt,40,0,80,32", "<new>,80,0,120,32", "rice,120,0,160,32"]
    rows = ["path,label,xmin,ymin,xmax,ymax", *(f"a.png,{r}" for r in [*rows, "jam,0,96,40,128"])]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    flags = f"--catalog={folder}/shop", f"--data={tmp_path}/a.csv", f"--report={tmp_path}/a.html"
    found = helpers.cli("catalog", "evaluate", "--scene", *flags)
    assert [found[key] for key in ("missed", "false", "misnamed", "strangers")] == [1, 1, 1, 1]
    assert (found["precision"], found["recall"]) == (0.5, 0.5)
    assert 0.6 < found["box_ap50"] <= 0.8
    assert "salt, taken for jam" in (tmp_path / "a.html").read_text()
    with pytest.raises(ca.InputError, match="scenes have enrolled boxes"):
        ca.Catalog(folder / "shop").evaluate(ca.read_examples(folder / "shelves.csv"), scene=True)


def test_edits_renew_the_scenes_calibration_and_a_new_finder_ends_it(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(owl, "load", shelves.finder)
    catalog = ca.Catalog(shutil.copytree(folder / "shop", tmp_path / "shop"))
    catalog.remove("cocoa")
    found = catalog.calibration(scene=True)
    assert (found["outdated"], found["strangers"]) == (False, 5)
    catalog.refit(scenes=True)
    assert catalog.calibration(scene=True)["outdated"]
    assert not catalog.calibration()["outdated"]
    assert catalog.erase(photos=shutil.copy(folder / "shelves0.png", tmp_path / "copy.png")) > 7
    assert not any("shelves0.png" in path for own in catalog.all_photos().values() for path in own)
    (catalog.path / "finder.keras").write_bytes(b"other")
    with pytest.raises(ca.InputError, match="is not this catalogue's finder"):
        ca.Catalog(catalog.path).recogniser().scene_reader(1)


@pytest.mark.slow
def test_the_limit_on_items_is_told_and_a_sheet_has_a_line_for_each(folder, tmp_path, monkeypatch):
    for module in (scenes, of_scenes):
        monkeypatch.setattr(module, "MOST_ITEMS", 2)
    photos = folder / "nothing.png", folder / "phone.jpg"
    helpers.cli("predict", f"--model={folder}/shop", "--scene", f"--csv={tmp_path}/a.csv", *photos)
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    found = [(row["truncated"], row["error"], bool(row["xmax"])) for row in rows]
    assert found == [("False", "no product", False), *[("True", "", True)] * 2]


def test_scenes_need_a_finder(catalog, photos):
    with pytest.raises(ca.InputError, match="catalog refit --scenes"):
        catalog.evaluate(ca.read_examples(photos), scene=True)


@pytest.mark.slow
def test_the_export_agrees_through_the_c_loader_and_a_bad_photo_fails_no_other(export, answers):
    photos = np.array([Path(row["input"]).read_bytes() for row in answers], object)
    full, empty = verifying.run(export, [("serve_scene", photos), ("serve_scene", photos[:0])])
    assert empty["boxes"].shape == (0, scenes.MOST_ITEMS, 4)
    for found, row in zip(of_scenes.rows(range(3), full, 5), answers, strict=True):
        assert (found["valid"], found["counts"]) == (row["valid"], row["counts"])
        for item, other in zip(found["items"], row["items"], strict=True):
            assert (item["box"], item["labels"]) == (other["box"], other["labels"])
            assert item["confidence"] == pytest.approx(other["confidence"], abs=1e-4)


def test_the_gate_counts_missed_boxes_and_accepted_false_ones(folder, answers, monkeypatch):
    monkeypatch.setattr(gating.predicting, "predict", lambda *_, **__: answers[:1])
    boxes = [f"{folder}/phone.jpg#xywh={x},{y},40,32" for x, y in ((0, 0), (120, 0))]
    rows, others = gating._found("1", ca.Examples.from_arrays(boxes, ["tea", "jam"]), True)
    assert ([row["labels"][:1] for row in rows], others) == ([["tea"], []], 2)


def call(url, body=None, **headers):
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers)) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


@pytest.mark.slow
def test_the_server_answers_as_tf_serving_does_and_refuses_the_rest(address, folder):
    model = f"{address}/v1/models/basket"
    photo = {"b64": base64.b64encode((folder / "phone.jpg").read_bytes()).decode()}
    _, rows = call(f"{model}:predict", {"signature_name": "serve_scene", "instances": [photo]})
    assert rows["predictions"][0]["items"] == 3
    among = {"signature_name": "serve_among", "inputs": {"image_bytes": [photo], "among": ["jam"]}}
    assert call(f"{model}/versions/1:predict", among)[1]["outputs"]["labels"][0][0] == "jam"
    assert call(model)[1]["model_version_status"][0]["state"] == "AVAILABLE"
    for status, body, headers in (
        (400, b"{", {}),
        (400, {"instances": [1]}, {}),
        (400, {"instances": [{"b64": "?"}]}, {}),
        (400, {"instances": [photo], "signature_name": "other"}, {}),
        (400, {"instances": [photo], "signature_name": "serve_among"}, {}),
        (400, {"instances": [photo]}, {"Host": "shop.invalid"}),
        (403, {"instances": [photo]}, {"Origin": "http://shop.invalid"}),
        (413, b"{}", {"Content-Length": str(trial_server.MOST_BYTES + 1)}),
    ):
        code, answer = call(f"{model}:predict", body, **headers)
        assert (code, list(answer)) == (status, ["error"]), answer


@pytest.mark.slow
def test_the_page_fills_a_basket_at_a_phones_width(address, folder, page):
    from playwright.sync_api import expect

    def with_one_doubt(route):
        answer = route.fetch().json()
        answer["predictions"][0]["accept"][2] = False
        route.fulfill(json=answer)

    page.route("**/*:predict", with_one_doubt)
    page.goto(address)
    page.set_input_files("#file", folder / "phone.jpg")
    expect(page.locator("#total")).to_have_text("2", timeout=60_000)
    photo, box = (page.locator(own).first.bounding_box() for own in ("#photo", "#boxes div"))
    assert box["width"] == pytest.approx(photo["width"] / 4, abs=1)
    assert photo["width"] > photo["height"]
    page.locator("#unsure").get_by_role("button", name="tea").click()
    expect(page.locator("#basket")).to_contain_text("2 × teaprice: <b>3.20")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_input_files("#file", folder / "junk.jpg")
    expect(page.locator("#status")).to_have_text("That file is not a photo.")
    expect(page.locator("#total")).to_have_text("3")
