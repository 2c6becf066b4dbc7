"""What users get wrong with a catalogue, and what happens to its files, loses nothing."""

import contextlib
import shutil
import sqlite3
import unicodedata
from pathlib import Path

import keras
import numpy as np
import pytest

import ca_keras as ca
from ca_keras.cli import main
from tests import helpers
from tests.helpers import cli


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    examples = helpers.patterns(3, 4)
    helpers.write_folder(examples.take(examples.rows % 4 < 2), folder / "seen")
    helpers.write_folder(examples.take(examples.rows % 4 >= 2), folder / "unseen")
    helpers.backbone().save(folder / "own.keras")
    ca.Catalog.build(
        ca.read_examples(folder / "seen/c0"), folder / "shop", backbone=helpers.backbone()
    )
    return folder


@pytest.fixture(autouse=True)
def here(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "here"))


def sql(statement):
    def run():
        with contextlib.closing(sqlite3.connect("shop/catalog.sqlite")) as file, file:
            file.execute(statement)

    return run


def swap_the_backbone():
    helpers.backbone(keras.layers.ReLU()).save("shop/backbone.keras")


def enrol_twice():
    ca.Catalog("shop").add(ca.Examples.from_arrays([Path("seen/c0/k0/0.png").resolve()], ["k1"]))


def cut_the_database():
    Path("shop/catalog.sqlite").write_bytes(Path("shop/catalog.sqlite").read_bytes()[:3000])


PREDICT, REFIT = "predict --model=shop unseen/c0/k0", "catalog refit --catalog=shop"
REMOVE, SCORE = "catalog remove --catalog=shop", "catalog evaluate --catalog=shop --data="
PHOTO = "--photo=seen/c0/k0/0.png"
# What happened before, the command, what its message says, and the remedy that it suggests.
MISTAKES = {
    "a swapped backbone": (swap_the_backbone, PREDICT, "not the backbone", None),
    "adding under it": (
        swap_the_backbone,
        "catalog add --catalog=shop --data=unseen/c0",
        "not the backbone",
        None,
    ),
    "a lost backbone": (Path("shop/backbone.keras").unlink, PREDICT, "is missing", None),
    "a damaged fit": (sql("UPDATE fit SET arrays = substr(arrays, 1, 99)"), PREDICT, REFIT, REFIT),
    "a lost fit": (sql("DELETE FROM fit"), PREDICT, REFIT, REFIT),
    "a damaged recipe": (sql("UPDATE state SET settings = '{'"), PREDICT, "from a backup", None),
    "a database cut short": (cut_the_database, PREDICT, "from a backup", None),
    "a product and its photo": (None, f"{REMOVE} k0 {PHOTO}", "unclear", f"{REMOVE} {PHOTO}"),
    "a photo of two products": (
        enrol_twice,
        f"{REMOVE} {PHOTO}",
        "--product",
        f"{REMOVE} {PHOTO} --product=k1",
    ),
    "another's photo": (None, f"{REMOVE} {PHOTO} --product=k1", "'k1' has no photo", None),
    "only copies": (None, f"{SCORE}seen/c0", "All 6 photos are copies", f"{SCORE}unseen/c0"),
    "a report over the database": (
        None,
        f"{SCORE}unseen/c0 --report=shop/catalog.sqlite",
        "--report",
        None,
    ),
    "a report over a photo": (
        None,
        f"{SCORE}unseen/c0 --report=unseen/c0/k0/2.png",
        "--report",
        None,
    ),
    "nothing to add": (None, "catalog add --catalog=shop", "--data", None),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named_and_changes_nothing(name, capsys):
    before, line, cause, remedy = MISTAKES[name]
    if before:
        before()
    contents = helpers.contents(Path())
    assert main.run(line.split()) == 1
    assert cause in capsys.readouterr().err
    assert helpers.contents(Path()) == contents
    if remedy:
        cli(*remedy.split())
        assert cli(*PREDICT.split())["predictions"][0]["labels"][0] == "k0"


@pytest.mark.parametrize(("command", "room"), [("build", 2000), ("build", 25_000), ("add", 25_000)])
def test_a_full_disk_is_named_and_the_same_command_then_works(command, room):
    def run():
        if command == "add":
            return ca.Catalog("shop").add(helpers.patterns(99, 1))
        return ca.Catalog.build(helpers.patterns(99, 1), "new", backbone=helpers.backbone())

    with helpers.room_for(room), pytest.raises(ca.InputError, match="has no room"):
        run()
    assert len(ca.Catalog("shop").products()) == 3
    run()
    assert len(ca.Catalog("shop" if command == "add" else "new").products()) >= 99


def test_copies_are_left_out_and_counted(caplog):
    shutil.copy("seen/c0/k0/0.png", "unseen/c0/k0/copy.png")
    found = cli(*f"{SCORE}unseen/c0".split())
    assert (found["photos"], found["copies"]) == (6, 1)
    assert (found["accuracy"], found["ci95"]) == (1, pytest.approx(0.39, abs=0.005))
    assert "Left out 1 photos" in caplog.text


def test_a_photo_under_two_products_or_enrolled_again_gets_a_notice(caplog):
    enrol_twice()
    enrol_twice()
    assert "0.png (k0, k1)" in caplog.text
    assert "1 of these photos were enrolled already" in caplog.text


@pytest.mark.parametrize("stored_as", ["NFC", "NFD"])
def test_a_name_is_one_product_in_any_unicode_form(stored_as):
    names = {form: unicodedata.normalize(form, "café") for form in ("NFC", "NFD")}
    sql(f"UPDATE products SET label = '{names[stored_as]}' WHERE label = 'k0'")()
    catalog = ca.Catalog("shop")
    catalog.add(ca.Examples.from_arrays(["unseen/c0/k0/2.png"], [names["NFD"]]))
    assert [len(catalog.photos(name)) for name in names.values()] == [3, 3]
    catalog.remove(*names.values())
    assert list(catalog.products()) == ["k1", "k2"]


def test_a_ready_made_split_is_enrolled_and_scored_by_its_parts():
    shutil.copytree("seen/c0", "split/train")
    shutil.copytree("unseen/c0", "split/test")
    built = cli("catalog", "build", "--data=split", "--catalog=new", "--backbone=own.keras")
    found = cli("catalog", "evaluate", "--data=split", "--catalog=new")
    assert (built["products"], built["photos"], found["photos"], found["copies"]) == (3, 6, 6, 0)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_building_under_a_mixed_policy(policy):
    keras.config.set_dtype_policy(policy)
    try:
        examples = helpers.patterns(8, 6)
        catalog = ca.Catalog.build(examples, "new", backbone=helpers.backbone())
        best = [row["labels"][0] for row in ca.predict(catalog, examples)]
    finally:
        keras.config.set_dtype_policy("float32")
    assert best == list(np.repeat(examples.class_names, 6))


def test_version_1_notices_a_swapped_backbone_by_its_photos(made):
    sql("UPDATE state SET layout = '{}'")()
    assert cli(*PREDICT.split())["predictions"][0]["labels"][0] == "k0"
    swap_the_backbone()
    with pytest.raises(ca.InputError, match="not the backbone"):
        ca.predict("shop", "unseen/c0/k0")
