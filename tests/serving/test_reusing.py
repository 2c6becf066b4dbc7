"""A new version keeps the graph of the last one, and answers as the catalogue does."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import ca_keras as ca
from ca_keras.catalog import backbone_file, database
from ca_keras.networks import parts
from ca_keras.serving import exporting, metadata, models, repository, reusing, verifying
from ca_keras.serving.rows import as_rows
from tests import helpers

WORLD = helpers.patterns(20, 14, noise=30)
PLACES, PRODUCTS = WORLD.rows % 14, WORLD.rows // 14
FILES = np.array([helpers.encoded(pixels) for pixels in WORLD.store[13::14]], object)


def photos(mask):
    return ca.Examples.from_arrays(WORLD.store[mask], np.char.mod("p%d", PRODUCTS[mask]))


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    root = tmp_path_factory.mktemp("reusing")
    enrolled = photos((PLACES < 6) & (PRODUCTS < 16))
    backbone = parts.join([helpers.backbone(), helpers.backbone(keras.layers.ReLU())])
    catalog = ca.Catalog.build(enrolled, root / "shop", backbone=backbone)
    with database.editing(catalog.path, "let a learned similarity count") as stored:
        stored.state.set_fit(stored.state.fit() | {"fusion/vectors": np.array(0.1)}, 16)
    helpers.finish(
        helpers.python("-m", "ca_keras", "export", "--model=shop", "--to=served", cwd=root)
    )
    return root


@pytest.fixture
def shop(published, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(published, tmp_path / "own"))
    return ca.Catalog("shop")


def is_reused(catalog, top_k=5):
    reuse = reusing.Reuse(models.servable(catalog, False).varying(top_k), top_k, "image")
    return reuse.write("served", Path("staged"))


def test_an_edit_is_published_without_the_backbone_and_every_signature_follows(shop, monkeypatch):
    shop.add(photos((PLACES < 8) & (PRODUCTS >= 18)), details={"p18": {"barcode": "018"}})
    shop.remove("p2")
    shop.rename("p3", "a longer label")
    shop.calibrate(photos((PLACES >= 8) & (PLACES < 13)), 0.8)
    with monkeypatch.context() as patch:
        patch.delattr(backbone_file, "loading")
        patch.delattr(exporting, "graphs")
        second = Path(ca.export("shop", "served")["path"])
    assert (second / metadata.GRAPH).read_bytes() == Path("served/1", metadata.GRAPH).read_bytes()
    assert not any(b"p2p" in own.read_bytes() for own in second.glob("variables/*"))
    among, examples = (
        np.array([b"p18\na longer label"] * 20, object),
        [helpers.example({"image": f}) for f in FILES],
    )
    requests = [
        ("serving_default", FILES),
        ("serve_among", {"image_bytes": FILES, "among": among}),
        ("all_classes", np.array(examples, object)),
    ]
    plain, listed, spread = verifying.run(second, requests)
    expected = ca.predict(shop, list(FILES))
    assert any(row["accept"] for row in expected)
    for rows in (as_rows(range(20), plain), ca.predict(second, list(FILES))):
        for found, row in zip(rows, expected, strict=True):
            numbers = {key: pytest.approx(row[key], abs=1e-4) for key in ("scores", "confidence")}
            assert found == row | numbers
    assert listed["among_enrolled"].all() and listed["labels"][3, 0] == b"a longer label"
    assert (
        spread["classes"][0, spread["scores"].argmax(1)].tolist() == plain["labels"][:, 0].tolist()
    )
    described = metadata.read(str(second))
    assert (described["classes"], described["calibration"]) == (
        [*shop.products()],
        shop.calibration(),
    )


def test_whatever_is_in_the_graph_makes_a_new_one(shop):
    assert is_reused(shop)
    assert not is_reused(shop, top_k=3)
    shop.remove(*list(shop.products())[3:])
    assert not is_reused(shop)
    shop.undo()
    shop.add(photos((PLACES == 7) & (PRODUCTS < 16)))
    assert is_reused(shop)
    shop.refit()
    assert not is_reused(shop)


@pytest.mark.parametrize(
    "name",
    ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"],
)
def test_damage_to_an_earlier_version_is_not_handed_on(shop, name):
    content = np.frombuffer(Path("served/1", name).read_bytes(), np.uint8).copy()
    content[::97] ^= 1
    Path("served/1", name).write_bytes(content.tobytes())
    assert not is_reused(shop)


def test_either_file_of_the_variables_shows_damage_and_a_third_version_follows_them(shop):
    assert is_reused(shop)
    Path("staged").rename("served/2")
    shutil.rmtree("served/1")
    halves = sorted(Path("served/2/variables").glob("*.data-*"))
    assert len(halves) == 2
    for half, content in [(own, own.read_bytes()) for own in halves]:
        half.write_bytes(content[:-3])
        assert not repository.is_whole("served/2")
        half.unlink()
        assert not repository.is_whole("served/2")
        half.write_bytes(content)
    assert repository.is_whole("served/2")
    assert is_reused(shop)


def test_predict_embeds_a_photo_once(shop, monkeypatch):
    first = ca.predict(shop, [*FILES[:3], b"junk"])
    monkeypatch.delattr("ca_keras.networks.replicas.Replicas._traced")
    assert ca.predict(shop, [*FILES[:3], b"junk"]) == first
    assert [row["valid"] for row in first] == [True, True, True, False]
