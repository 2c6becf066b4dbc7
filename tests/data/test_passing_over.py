"""Nothing is passed over in silence, and `inspect` lists all of it."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import tensorflow as tf

import ca_keras as ca
from ca_keras.cli import main
from tests import helpers
from tests.data.forms import records, sheet, tree

FLAT = ("a/1.png", "b/1.png")
MANIFEST = "path,label\ndata/a/1.png,a\n"
TABLE = "x,y\n1,2\n"


def data(path, *flags):
    return [f"--data={path}", *flags]


def listed(text, *flags):
    tree(*FLAT)
    return data(sheet(text), *flags)


def table(text, *flags):
    return data(sheet(text), "--target=y", *flags)


def beside(make, *flags):
    folder = tree(*FLAT)
    make(folder)
    return data(folder, *flags)


def energy(*flags):
    Path("strides.csv").write_text("person,condition,x,watts\na,b,1,2\n")
    return data("strides.csv", "--dataset=energy", *flags)


def with_notes(folder):
    (folder / "notes.txt").touch()
    return folder


# The flags of `inspect`, and what a notice must hold.
CASES = {
    "photos without extensions": (lambda: data(tree(*FLAT, "c/IMG1", "c/IMG2")), "2 file(s)"),
    "their class": (lambda: data(tree(*FLAT, "c/IMG1")), "without images: data/c."),
    "a video": (lambda: data(tree(*FLAT, "a/2.mov")), "a/2.mov"),
    "an empty class": (lambda: beside(lambda folder: (folder / "c").mkdir()), "data/c"),
    "a hidden class": (lambda: data(tree(*FLAT, ".22/1.png")), "data/.22"),
    "a broken link": (lambda: beside(lambda f: (f / "c").symlink_to("gone")), "data/c"),
    "a link back": (lambda: beside(lambda f: (f / "a" / "up").symlink_to("..")), "a/up"),
    "records among photos": (lambda: beside(lambda _: records("x.tfrecord", "a")), "x.tfrecord"),
    "a folder beside a split": (
        lambda: data(tree("train/a/1.png", "test/a/1.png", "extra/a/1.png")),
        "beside test, train: extra",
    ),
    "names that repeat": (lambda: data(tree("c/a/1.png", "d/a/1.png")), "--same_classes"),
    "the data's own split": (
        lambda: data(
            tree("train/a/1.png", "train/a/2.png", "test/b/1.png", "test/b/2.png"),
            "--split=class",
            "--ways=2",
        ),
        "own split",
    ),
    **{
        f"{flag} on a folder": (lambda flag=flag: data(tree(*FLAT), flag), flag.split("=")[0])
        for flag in (
            "--condition=c",
            "--columns=x",
            "--image_key=i",
            "--label_key=l",
            "--same_classes",
        )
    },
    **{
        f"{flag} on a manifest": (lambda flag=flag: listed(MANIFEST, flag), flag.split("=")[0])
        for flag in ("--condition=c", "--columns=x", "--label_key=l", "--same_classes")
    },
    **{
        f"{flag} on a table": (lambda flag=flag: table(TABLE, flag), flag.split("=")[0])
        for flag in ("--image_key=i", "--same_classes", "--skip_unreadable", "--picture=p.png")
    },
    **{
        f"{flag} on a named source": (lambda flag=flag: energy(flag), flag.split("=")[0])
        for flag in ("--target=x", "--context=x", "--condition=x", "--columns=x", "--same_classes")
    },
    "--condition on records": (lambda: data(records("x.gz", "a"), "--condition=c"), "--condition"),
    "a feature of records": (lambda: data(records("x.gz", "a", shop=b"1")), "feature(s): shop"),
    "a file among records": (lambda: data(with_notes(records("x.gz", "a"))), "notes.txt"),
    "a manifest's column": (lambda: listed("path,label,Camera\ndata/a/1.png,a,1\n"), "Camera"),
    "boxes by other names": (lambda: listed("path,label,x1,y1\ndata/a/1.png,a,1,2\n"), "x1, y1"),
    "an empty context": (
        lambda: listed("path,label,context\ndata/a/1.png,a,\n"),
        "without a value",
    ),
    "a column of dates": (lambda: table("day,x,y\n04.03.2024,1,2\n"), ": day."),
    "an identifier": (lambda: table("id,x,y\n1,1,2\n"), ": id."),
    "a column left out of --columns": (lambda: table("x,z,y\n1,1,2\n", "--columns=x"), ": z."),
    "a column without a name": (lambda: table(",x,y\n0,1,2\n"), "without a name"),
    "a row above the header": (lambda: table("3,4\n" + TABLE), "above the header"),
    "an input that counts rows": (lambda: table("t,y\n1,5\n2,3\n3,9\n4,1\n"), "count the rows"),
    "a copy of the target": (lambda: table("t,y\n5,5\n3,3\n9,9\n1,1\n"), "repeat the target"),
    "dates as numbers": (
        lambda: table("day,y\n45355,5\n45366,3\n45383,9\n45404,1\n"),
        "day seem to hold dates",
    ),
    "a label in two spellings": (
        lambda: listed("path,label\ndata/a/1.png,tea\ndata/b/1.png,Tea.\n"),
        "'Tea.' and 'tea'",
    ),
    "a class folder in two spellings": (
        lambda: data(tree("c/tea/1.png", "d/Tea/1.png"), "--same_classes"),
        "'Tea' and 'tea'",
    ),
    "a word in a quantity": (
        lambda: table("who,bmi,x,y\na,20.5,1,2\na,21.5,3,1\nb,high,1,2\n", "--context=who,bmi"),
        "'high' on line 4",
    ),
    "a picture among the data": (lambda: data(tree(*FLAT), "--picture=data/p.png"), "no picture"),
}


@pytest.mark.parametrize("case", CASES)
def test_inspect_names_what_is_passed_over(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags, named = CASES[case]
    assert named in "\n".join(helpers.cli("inspect", *flags())["notices"])


@pytest.mark.parametrize(
    ("read", "named"),
    [
        (lambda: ca.Examples.from_arrays([1], ["a"], conditions=["c"]), "conditions"),
        (lambda: ca.Examples.from_dataset(tf.data.Dataset.from_tensors((1.0, 2, 3))), "dataset: 2"),
        (
            lambda: ca.Examples.from_arrays(pd.DataFrame({"a": [1], "b": [2]}), [0]).with_columns(
                ["a"]
            ),
            "does not take: b",
        ),
    ],
)
def test_python_names_what_is_passed_over(read, named, caplog):
    read()
    assert named in caplog.text


def test_only_data_that_is_all_used_has_no_problems(photos, tmp_path, capsys):
    folder = shutil.copytree(photos, tmp_path / "data")
    (folder / "c0" / "Thumbs.db").touch()
    command = ["inspect", f"--data={folder}", "--ways=3", "--picture="]
    assert main.run(command) == 0
    assert "No problems found" in capsys.readouterr().out
    (folder / "c0" / "k0" / "IMG1").touch()
    assert main.run(command) == 0
    printed = capsys.readouterr().out
    assert "IMG1" in printed
    assert "No problems found" not in printed


@pytest.mark.parametrize("flag", ["--ways=50", "--shots=0", "--learner=other"])
def test_inspect_reports_what_train_would_refuse(flag, photos):
    found = helpers.cli("inspect", f"--data={photos}", "--picture=", flag)
    assert found["examples"] == 108
    assert found["problems"]


def test_one_stock_photo_a_product_is_fine_for_a_catalogue(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tree(*(f"{n}.png" for n in range(20)))
    listed = data(sheet("path,label\n" + "".join(f"data/{n}.png,p{n}\n" for n in range(20))))
    found = helpers.cli("inspect", *listed)
    assert (found["problems"], found["notices"]) == ([], [])
    assert "catalog build" in found["advice"]
    assert helpers.cli("inspect", *listed, "--ways=3")["problems"]


def test_a_remedy_that_is_only_tried_leaves_no_notice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tree(*(f"{p}/{p}{k}/{n}.png" for p in ("train", "test") for k in "abc" for n in "12"))
    found = helpers.cli("inspect", *data(folder))
    assert "--split=class" in found["problems"][0]
    assert not found["notices"]


def test_the_picture_replaces_no_photo(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main.run(["inspect", *listed(MANIFEST), "--picture=data/a/1.png"]) == 1
    assert "another name" in capsys.readouterr().err
