"""Catalogues that tune their own f and g, and products with one photo or none."""

import keras
import numpy as np
import pytest

import ca_keras as ca
from ca_keras.catalog import augmenting, database, fine_tuning
from ca_keras.networks import parts, text
from ca_keras.recognition import tuning
from ca_keras.recognition.gallery import unit
from tests import checkpoints, helpers


@pytest.mark.parametrize("kind", ["siglip", pytest.param("own", marks=pytest.mark.slow)])
def test_tuned_f_and_g_are_a_copy_that_the_catalogue_keeps(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning.Tuner, "judged", lambda _, most, rng: tuning.Verdict(most, 0, 1))
    backbone, examples = helpers.backbone(), helpers.patterns(14, 4)
    if kind == "siglip":
        backbone = ca.load_backbone(checkpoints.write_siglip(tmp_path / "siglip"), 16)
    pixels, enrolled = examples.inputs(), examples.take(examples.rows % 4 > 0)
    before, backbone.trainable = backbone(pixels).numpy(), kind != "siglip"
    twice = np.append(np.arange(len(enrolled)), 0)
    ca.Catalog.build(enrolled.take(twice), tmp_path / "shop", backbone=backbone, fine_tune_epochs=2)
    catalog = ca.Catalog(tmp_path / "shop")
    frozen, tuned = np.split(parts.describe(catalog._backbone, pixels)[0].numpy(), 2, axis=1)
    for found in (backbone(pixels), frozen):
        np.testing.assert_allclose(found, before, atol=1e-5)
    assert 1e-4 < np.abs(tuned - unit(frozen)).max() < 0.5
    with database.opened(catalog.path) as stored:
        kept = stored.enrolled().tuned.photos
    order = np.argsort(enrolled.labels, kind="stable")
    np.testing.assert_allclose(kept, tuned[enrolled.rows[order]], atol=3e-3)
    catalog.refit()
    assert catalog.weights()["fusion"]["tuned"] > 0
    found = catalog.evaluate(examples.take(examples.rows % 4 == 0))
    assert min(found["accuracy"], found["second_stage"]) > 0.6  # Chance is 0.07.
    assert fine_tuning.tuned(catalog._backbone, enrolled, None, None, 0) is catalog._backbone


def test_tuning_that_does_not_help_leaves_nothing_behind(tmp_path, caplog):
    caplog.set_level("INFO", "ca_keras")
    backbone = helpers.backbone()
    assert fine_tuning.tuned(backbone, helpers.patterns(12, 2, noise=1), None, 1, 0) is backbone
    assert "gains too little" in caplog.text
    assert fine_tuning.tuned(backbone, helpers.patterns(3, 10), None, 1, 0) is backbone
    assert "not tuned, since that needs 12 products" in caplog.text


def test_a_large_range_is_tuned_on_runs_of_products():
    labels = np.repeat(range(3000), [200, *[4] * 2999])
    counts = np.bincount(labels[fine_tuning._sample(labels)])
    assert 2000 < counts.sum() <= 3050
    assert counts[:11].tolist() == [50, *[4] * 9, 0]


def test_a_stock_photo_is_cut_from_its_background_and_a_shop_photo_is_not():
    stock = np.full((40, 40, 3), 255, np.uint8)
    stock[10:30, [10, 11, 28, 29]] = 0  # A white pack, of which only the sides show.
    shown = np.asarray(augmenting.cut_out(stock))[..., 3] > 0
    assert (shown[20, 20], shown[20, 5], shown[3, 20]) == (True, False, False)
    assert np.asarray(augmenting.cut_out(helpers.patterns(1, 1, noise=40).store[0]))[..., 3].all()


def test_copies_stand_in_for_missing_photos_until_one_is_erased(photos, tmp_path):
    examples = ca.read_examples(photos)
    assert augmenting.copies_of(examples, (16, 16, 3), 0) is None
    single = examples.take(np.arange(0, len(examples), 6))
    catalog = ca.Catalog.build(single, tmp_path, backbone=helpers.backbone())

    def whitening_and_copies():
        with database.opened(tmp_path) as stored:
            matrix = stored.state.fit()["metric/matrix/0"]
            return np.abs(matrix - np.eye(len(matrix))).max() > 0.01, len(stored.photos.copies())

    assert whitening_and_copies() == (True, 36)
    assert set(catalog.products().values()) == {1}
    assert catalog.evaluate(examples)["accuracy"] > 0.95
    catalog.erase("c0/k0")
    assert whitening_and_copies() == (False, 0)


def test_no_copies_are_made_of_photos_that_end_the_need_for_them(tmp_path):
    examples = helpers.patterns(32, 2)
    first, second = (examples.take(np.arange(start, len(examples), 2)) for start in (0, 1))
    catalog = ca.Catalog.build(first, tmp_path, backbone=helpers.backbone())
    catalog.add(second)
    with database.opened(tmp_path) as stored:
        assert len(stored.photos.copies()) == 2 * len(first)


@pytest.fixture
def named(tmp_path, monkeypatch):
    """Photos of the products p0 to p11, and a text tower that knows how "look N" looks."""
    examples = helpers.patterns(12, 5)
    labels = [name.partition("/k")[2] for name in np.array(examples.class_names)[examples.labels]]
    examples = ca.Examples.from_arrays(examples.store, [f"p{label}" for label in labels])
    backbone = helpers.backbone(keras.layers.Rescaling(0.2))  # As small as SigLIP's differences.
    backbone.save(tmp_path / "b.keras")
    features = backbone(examples.inputs()).numpy()
    looks = unit(features.reshape(12, 5, -1).mean(axis=1) - features.mean(axis=0))
    monkeypatch.setattr(text, "part_for", lambda _: 0)
    monkeypatch.setattr(text, "embed", lambda names: looks[[int(name[4:]) for name in names]])
    return helpers.write_folder(examples, tmp_path / "photos"), f"--backbone={tmp_path}/b.keras"


def test_a_product_is_enrolled_by_its_name_until_a_photo_comes(named, tmp_path, caplog):
    (photos, backbone), flag = named, f"--catalog={tmp_path}/shop"
    rows = [f"{photos}/p{n}/{5 * n}.png,p{n},look {n}" for n in range(3, 12)]
    rows += [f",p{n},look {n}" for n in range(3)]
    (tmp_path / "all.csv").write_text("\n".join(["path,label,name", *rows]))
    built = helpers.cli("catalog", "build", f"--data={tmp_path}/all.csv", flag, backbone)
    assert built == {"products": 12, "photos": 9}
    assert "by name alone until a photo comes: p0, p1, p2" in caplog.text
    catalog, examples = ca.Catalog(tmp_path / "shop"), ca.read_examples(photos)
    found = catalog.evaluate(examples)["by_product"]
    assert np.mean([found[f"p{n}"]["accuracy"] for n in range(3)]) > 0.5
    assert np.mean([found[f"p{n}"]["accuracy"] for n in range(3, 12)]) > 0.8
    (row,) = ca.predict(catalog, photos / "p1" / "5.png", explain=True, among=["p1", "p5"])
    assert {own["product"] for own in row["neighbours"]} == {"p5"}
    catalog.add(ca.Examples.from_arrays([photos / "p0" / "0.png"], ["p0"]))
    assert catalog.products()["p0"] == 1
    catalog.remove(photos=photos / "p0" / "0.png")
    catalog.remove("p1")
    catalog.erase("p1", "p2")
    assert {n: count for n, count in catalog.products().items() if not count} == {"p0": 0}


def test_a_catalogue_may_start_from_names_alone(named, tmp_path):
    (photos, backbone), flag = named, f"--catalog={tmp_path}/shop"
    (tmp_path / "names.csv").write_text(
        "label,name\n" + "".join(f"p{n},look {n}\n" for n in range(12))
    )
    helpers.cli("catalog", "build", f"--data={tmp_path}/names.csv", flag, backbone)
    catalog, examples = ca.Catalog(tmp_path / "shop"), ca.read_examples(photos)
    assert len(ca.predict(catalog, photos / "p1" / "5.png", explain=True)[0]["labels"]) == 5
    assert len(catalog.audit(report=tmp_path / "audit.html")["weak_products"]) == 12
    alone = catalog.evaluate(examples)["accuracy"]
    catalog.add(examples.take(np.arange(0, 60, 5)))
    assert catalog.evaluate(examples)["accuracy"] > alone > 1 / 12


def test_a_name_needs_a_backbone_that_reads_it(own):
    with pytest.raises(ca.InputError, match="can enrol by name alone, unlike tea"):
        own.add(names={"tea": "Green tea"})
    assert "tea" not in own.products()
