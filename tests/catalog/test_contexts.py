"""Contexts and patches, from folders to an export, and from a catalogue of version 1."""

import contextlib
import json
import shutil
import sqlite3

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.catalog import database
from ca_keras.recognition.domain_shift import DomainShift
from ca_keras.serving import verifying
from ca_keras.serving.rows import as_rows
from tests import checkpoints, helpers
from tests.helpers import cli


def shift_of(folder):
    with database.opened(folder) as stored:
        return DomainShift.of(stored.state.fit())


@pytest.fixture
def folders(tmp_path):
    """Stock photos of 12 products, and dim, reddish shop photos of them."""
    examples = helpers.patterns(12, 6)
    names = [f"p{label:02}" for label in examples.labels]
    shop = np.uint8(examples.store * [0.5, 0.2, 0.2] + [90, 0, 0])
    for place, pixels, rows in (
        ("new/stock", examples.store, examples.rows % 6 == 0),
        ("old/shop", shop, (examples.rows % 6 < 4) & (examples.labels < 8)),
        ("asked", shop, examples.rows % 6 >= 4),
    ):
        helpers.write_folder(ca.Examples.from_arrays(pixels, names).take(rows), tmp_path / place)
    helpers.backbone().save(tmp_path / "own.keras")
    return tmp_path


@pytest.mark.slow
def test_add_brings_a_new_context(folders, monkeypatch):
    monkeypatch.chdir(folders)
    flags = "--catalog=shop", "--same_classes"
    cli("catalog", "build", "--data=old", "--backbone=own.keras", *flags)
    assert shift_of(folders / "shop") is None
    assert cli("catalog", "add", "--data=new", *flags)["products"] == 12
    shift = shift_of(folders / "shop")
    assert (shift.contexts.tolist(), shift.domains.tolist()) == (["shop", "stock"], [0, 1])
    assert cli("catalog", "evaluate", "--data=asked", "--catalog=shop")["accuracy"] > 0.9


def test_unlabelled_photos_stand_in_for_the_shop(folders, monkeypatch, caplog):
    monkeypatch.chdir(folders)
    build = "catalog", "build", "--data=new", "--same_classes", "--backbone=own.keras"
    cli(*build, "--catalog=shop")
    assert cli("catalog", "add", "--catalog=shop", "--unlabelled=old")["photos"] == 12
    assert shift_of(folders / "shop").contexts.tolist() == ["stock", "(unlabelled)"]
    assert cli("catalog", "remove", "--catalog=shop", "--photo=old/shop/p00/0.png")["photos"] == 12
    cli(*build, "--catalog=plain", "--nocontext")
    assert "built with --nocontext" in caplog.text
    with pytest.raises(ca.InputError, match="no use for --unlabelled"):
        ca.Catalog("plain").add(unlabelled="old")


@pytest.mark.slow
def test_one_export_holds_both_backbones_both_stages_and_the_contexts(folders):
    shutil.move(folders / "new/stock", folders / "old")
    backbone = f"{folders}/own.keras+{checkpoints.write_siglip(folders / 'siglip')}"
    examples = ca.read_examples(folders / "old", same_classes=True)
    catalog = ca.Catalog.build(examples, folders / "shop", backbone=backbone, image_size=16)
    version = folders / "served" / str(ca.export(catalog, folders / "served")["version"])
    photos = [path.read_bytes() for path in sorted(folders.glob("[ao]*/**/*[04].png"))]
    (served,) = verifying.run(version, [("serving_default", np.array(photos, object))])
    expected = ca.predict(folders / "shop", photos)
    for found, row in zip(as_rows(range(len(photos)), served), expected, strict=True):
        assert found["labels"][0] == row["labels"][0]
        assert found["scores"] == pytest.approx(row["scores"], abs=2e-3)


def test_version_1_is_read_as_it_lies_and_upgraded_by_an_edit(tmp_path):
    source = helpers.ROOT / "tests" / "stored" / "v1"
    folder = shutil.copytree(source / "catalog", tmp_path / "catalog")
    expected = json.loads((source / "answers.json").read_text())["catalog"]

    def version_and_answers():
        rows = ca.predict(folder, helpers.patterns(2, 1, noise=90))
        np.testing.assert_allclose([row["scores"] for row in rows], expected, atol=1e-4)
        with contextlib.closing(sqlite3.connect(folder / database.FILE)) as sql:
            return sql.execute("PRAGMA user_version").fetchone()[0]

    catalog = ca.Catalog(folder)
    with pytest.raises(ca.InputError, match="no product"):
        catalog.remove("absent")
    assert version_and_answers() == 1
    before = catalog.products()
    catalog.add(
        ca.Examples.from_arrays(helpers.patterns(1, 1, seed=9).store, ["x"], contexts=["a"])
    )
    catalog.remove("x")
    assert (version_and_answers(), catalog.products()) == (4, before)
    catalog.refit()
    assert ca.predict(catalog, helpers.patterns(1, 1))[0]["labels"][0] == "c0/k0"
