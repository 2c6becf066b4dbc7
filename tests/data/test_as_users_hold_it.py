"""Data is read as users hold it, or is refused with its cause."""

import functools
import re
import unicodedata
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import ca_keras as ca
from tests import helpers
from tests.data.forms import folder, manifest, records, seen, sheet, table, tree

arrays, Stream = ca.Examples.from_arrays, tf.data.Dataset.from_tensor_slices
PHOTO = helpers.patterns(1, 1).store[0, :12]
CAFE = unicodedata.normalize("NFD", "café")
FRAME = pd.DataFrame(
    {"a": [1.0, 2, 3], "b": [4, 5, 6], "y": [7.0, 8, 9], "who": list("pqp")}, index=[2, 0, 5]
)
BOXES = "path,label,xmin,ymin,xmax,ymax\n"


def pixels(*images):
    return (np.array(images) / np.float32(255)).ravel().tolist()


def from_keras(then=lambda dataset: dataset, **options):
    """Keras's loader on three photos. They must come out as they do from their files."""
    files = folder("jam/1.png", "tea/2.png", "tea/3.png").decoded((16, 16, 3))
    loaded = keras.utils.image_dataset_from_directory("data", image_size=(16, 16), **options)
    first, second = (ca.Examples.from_dataset(then(loaded)) for _ in range(2))
    assert first.fingerprint() == second.fingerprint()
    rows = [[np.array_equal(a, b) for a in first.inputs()].index(True) for b in files.inputs()]
    return first.take(np.array(rows))


def boxed(text, orientation=1, name="p.png"):
    tags = Image.Exif()
    tags[0x0112] = orientation
    Image.fromarray(PHOTO).save(name, exif=tags)
    return manifest(text).decoded((4, 6, 3))


def numbers(*cells, separator=";"):
    return table(f"x{separator}y\n" + "".join(f"{cell}{separator}1\n" for cell in cells))


def context(*cells):
    return manifest(
        "path;label;context\n" + "".join(f"{n}.png;a;{c}\n" for n, c in enumerate(cells))
    )


SPLIT = {"labels": ["a", "a"], "parts": ["test", "train"], "context": None}
# What to read, and what must come of it: some values, or a pattern of the refusal.
CASES = {
    "train, val and test": (
        lambda: folder("train/a/1.png", "val/a/1.png", "test/a/1.png"),
        {"labels": ["a"] * 3, "parts": ["test", "train", "val"], "context": None},
    ),
    "train and test": (lambda: folder("Training/a/1.png", "TEST/a/1.png"), SPLIT),
    "parts as sets": (lambda: folder("train_set/a/1.png", "testset/a/1.png"), SPLIT),
    "parts with a prefix": (lambda: folder("s_train/a/1.png", "s_test/a/1.png", "x/1.png"), SPLIT),
    "parts inside classes": (lambda: folder("a/train/1.png", "a/test/1.png"), SPLIT),
    "parts above contexts": (
        lambda: folder("train/c/a/1.png", "valid/d/a/1.png"),
        {"labels": ["c/a", "d/a"], "parts": ["train", "val"], "context": ["c", "d"]},
    ),
    "a class named train": (
        lambda: folder("bus/1.png", "train/1.png"),
        {"labels": ["bus", "train"], "parts": None},
    ),
    "a context named train": (
        lambda: folder("bus/a/1.png", "train/b/1.png"),
        {"context": ["bus", "train"], "parts": None},
    ),
    "parts without classes": (lambda: folder("train/1.png", "test/1.png"), "not in class folders"),
    "one class under two cameras": (
        lambda: folder("c/a/1.png", "d/a/1.png", same_classes=True),
        {"labels": ["a", "a"], "context": ["c", "d"]},
    ),
    "a tree of mixed depths": (lambda: folder("c/a/1.png", "c/d/b/1.png"), "--same_classes"),
    "the same tree, as advised": (
        lambda: folder("c/a/1.png", "c/d/b/1.png", same_classes=True),
        {"labels": ["a", "b"], "context": ["c", "c/d"]},
    ),
    "a folder inside a class": (
        lambda: folder("c/a/1.png", "c/a/2.png", "c/a/old/1.png", same_classes=True),
        r"old/1\.png",
    ),
    "records in a folder named by URL": (
        lambda: ca.read_examples(records("x.tfrecord", "a", "b").resolve().as_uri()),
        {"labels": ["a", "b"], "parts": None},
    ),
    "records with brackets in their path": (
        lambda: ca.read_examples(records("v[1]/x.tfrecord", "a") / "v[1]"),
        {"labels": ["a"]},
    ),
    "records named as parts": (
        lambda: ca.read_examples(
            records("d-train.tfrecord-00000-of-00001", "a") and records("d-test-01.tfrecord", "a")
        ),
        SPLIT,
    ),
    "records as TFX splits them": (
        lambda: ca.read_examples(
            records("Split-train/d.gz", "a") and records("Split-eval/d.gz", "b")
        ),
        {"labels": ["b", "a"], "parts": ["val", "train"]},
    ),
    "images named by URL": (
        lambda: ca.read_examples(tree("a/1.png").resolve().as_uri()),
        "plain path",
    ),
    **{
        f"Keras's loader with {options}": (
            functools.partial(from_keras, **options),
            {"labels": ["jam", "tea", "tea"]},
        )
        for options in (
            {"batch_size": 2},
            {"batch_size": None},
            {"label_mode": "categorical"},
            {"label_mode": "binary"},
            {"color_mode": "rgba"},
        )
    },
    "Keras's loader, prefetched": (
        lambda: from_keras(lambda dataset: dataset.prefetch(1)),
        {"labels": ["0", "1", "1"]},
    ),
    "Keras's loader without labels": (lambda: from_keras(label_mode=None), "Give each a label"),
    "batches of one size": (
        lambda: ca.Examples.from_dataset(Stream(([[1.0], [2.0]], [3, 4])).batch(2, True)),
        {"inputs": [1, 2], "labels": ["3", "4"]},
    ),
    "as many classes as features, one-hot": (
        lambda: ca.Examples.from_dataset(Stream(([[5.0, 6.0]], [[0.0, 1.0]]))),
        {"inputs": [5, 6], "labels": ["1"]},
    ),
    "images that are scaled already": (
        lambda: ca.Examples.from_dataset(Stream((np.full((1, 1, 2, 1), -2.5), [0]))),
        {"inputs": [-2.5, -2.5]},
    ),
    "labels as Keras's data sets have them": (
        lambda: arrays(tf.ones((2, 1)), np.array([[3], [4]])),
        {"inputs": [1, 1], "labels": ["3", "4"]},
    ),
    "a DataFrame with a shuffled index": (
        lambda: arrays(FRAME[["a", "b"]], FRAME.who, targets=FRAME.y, contexts=FRAME[["who"]]),
        {
            "inputs": [1, 4, 2, 5, 3, 6],
            "columns": ["a", "b"],
            "labels": list("pqp"),
            "targets": [7, 8, 9],
            "context": list("pqp"),
        },
    ),
    "a Series of paths": (
        lambda: arrays(FRAME.who + ".png", FRAME.b.astype("category")),
        {"inputs": ["p.png", "q.png", "p.png"], "labels": ["4", "5", "6"]},
    ),
    "pandas' own missing value": (
        lambda: arrays([1, 2], ["a", "b"], contexts=pd.Series([7, None], dtype="Int64")),
        {"context": ["7", None]},
    ),
    "a DataFrame with text": (lambda: arrays(FRAME, FRAME.who), "who are not numbers"),
    "a DataFrame with its target": (
        lambda: arrays(FRAME[["a", "y"]], targets=FRAME.y),
        "hold the answer, y",
    ),
    "a missing label": (lambda: arrays([1, 2], pd.Series(["a", None])), "label of example 1"),
    "a dictionary of inputs": (lambda: arrays({"a": [1], "b": [2]}, [0]), r"dictionary \(a, b\)"),
    "two Unicode forms": (
        lambda: arrays([1, 2, 3], [CAFE, "café", CAFE.encode()], contexts=[CAFE, "café", None]),
        {"labels": ["café"] * 3, "context": ["café", "café", None]},
    ),
    "a heading in another Unicode form": (
        lambda: table(f"x,{CAFE}\n1,2\n", target="café"),
        {"targets": [2]},
    ),
    "a path in another Unicode form": (
        lambda: (
            tree(f"{CAFE}/1.png") and manifest("path,label\ndata/café/1.png,a\n").decoded((1, 1, 1))
        ),
        {"labels": ["a"]},
    ),
    "two boxes in one photo": (
        lambda: boxed(BOXES + "p.png,a,0,0,6,4\np.png,b,10.2,8,17,11.8\n"),
        {"labels": ["a", "b"], "inputs": pixels(PHOTO[:4, :6], PHOTO[8:, 10:])},
    ),
    "a box in a turned photo": (
        lambda: boxed("Path,Label,X_Min,YMIN,x max,yMax\np.tif,a,1,11,7,15\n", 6, "p.tif"),
        {"inputs": pixels(np.rot90(PHOTO, -1)[11:15, 1:7])},
    ),
    "a row without a box": (
        lambda: manifest(BOXES + "p.png,a,,,,\np.png,a,1,2,4,8\n"),
        {"inputs": ["p.png", "p.png#xywh=1,2,3,6"]},
    ),
    "a box outside a turned JPEG": (
        lambda: boxed(BOXES + "p.jpg,a,0,0,16,12\n", 8, "p.jpg"),
        "line 2.* 12 by 16",
    ),
    "a box in fractions": (lambda: boxed(BOXES + "p.png,a,0,0.1,0.9,1\n"), "line 2.*fractions"),
    "an empty box": (lambda: boxed(BOXES + "p.png,a,5,5,3,8\n"), "line 2.*empty"),
    "half a box": (lambda: boxed(BOXES + "p.png,a,5,5,,\n"), "line 2.*four numbers"),
    "half a box's columns": (lambda: boxed("path,label,xmin,xmax\np.png,a,1,2\n"), "ymin, ymax"),
    "points between thousands": (
        lambda: table("who;x;y\na;1.200;310,5\na;950;280,25\nb;12.000;402,75\n", context="who"),
        {"inputs": [1200, 950, 12000], "targets": [310.5, 280.25, 402.75]},
    ),
    "commas between thousands": (
        lambda: numbers('"1,200"', '"2,000.5"', separator=","),
        {"inputs": [1200, 2000.5]},
    ),
    "other marks between thousands": (
        lambda: numbers("1 200,5", "1'200", "1\u202f200", "1.200.000", "−2,5e1"),
        {"inputs": [1200.5, 1200, 1200, 1200000, -25]},
    ),
    "decimal commas with tabs": (
        lambda: numbers("1,5", "1,250", separator="\t"),
        {"inputs": [1.5, 1.25]},
    ),
    "three decimals": (lambda: numbers("1.250", "2", separator=","), {"inputs": [1.25, 2]}),
    "a mark shown by another column": (
        lambda: table("x;z;y\n1.200;0,5;1\n", columns=["x"]),
        {"inputs": [1200]},
    ),
    "a mark that nothing shows": (lambda: numbers("1.250", "950"), r"line 2.*1\.2500 or as 1250,0"),
    "the same, as advised": (lambda: numbers("1.2500", "2.500"), {"inputs": [1.25, 2.5]}),
    "the same, as also advised": (lambda: numbers("1250,0", "2.500"), {"inputs": [1250, 2500]}),
    "two decimal marks": (lambda: table("x;y\n1.5;2\n3;2,5\n"), r"line 3: y is '2,5'.*1234\.5"),
    "a price": (lambda: numbers("$5", "$6"), r"line 2: x is '\$5'"),
    "a title with a line break": (
        lambda: table('"Spring\ntrial",\n\nx,y\n1,2\n'),
        {"inputs": [1], "targets": [2]},
    ),
    "a title that is the target's name": (lambda: table("Y\nx,y\n1,2\n"), {"targets": [2]}),
    "a heading with a line break": (
        lambda: table('"top\r\nspeed",y\n1,2\n'),
        {"columns": ["top_speed"], "inputs": [1]},
    ),
    "lines counted past a line break": (
        lambda: table('note,x,y\n"a\nb",1,2\nc,2,3\nd,?,4\n'),
        "line 5: x",
    ),
    "dates and identifiers": (
        lambda: table("ID,day,userId,Row,valid,y\n7,04.03.2024,3,1,5,2\n"),
        {"columns": ["valid"]},
    ),
    "an identifier that is asked for": (
        lambda: table("id,y\n7,2\n", columns="id"),
        {"inputs": [7]},
    ),
    "the target as an input": (lambda: table("x,y\n1,2\n", columns=["x", "Y"]), "Y is the target"),
    "a table without --target": (lambda: ca.read_examples(sheet("x,y\n1,2\n")), "--target"),
    "contexts that are versions": (lambda: context("1.1", "1.10"), {"context": ["1.1", "1.10"]}),
    "a missing quantity": (
        lambda: context("1,5", "NA", "2", "-", "#N/A"),
        {"context": [1.5, None, 2, None, None]},
    ),
    "a missing camera": (lambda: context("1", "n/a", "2"), {"context": ["1", None, "2"]}),
    "a region named NA": (lambda: context("EU", "NA"), {"context": ["EU", "NA"]}),
    "parts in a manifest": (
        lambda: manifest("path,label,split\n1.png,a,Testing\n2.png,a,train set\n"),
        SPLIT,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_data_is_read_as_users_hold_it(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    read, expected = CASES[case]
    if isinstance(expected, str):
        with pytest.raises(ca.InputError, match=expected):
            read()
    else:
        found = seen(read())
        assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize("name", ["a.HEIC", "a.tif", "a.avif"])
def test_a_phones_or_scanners_photo_is_read_from_its_folder(name, tmp_path):
    import pillow_heif

    pillow_heif.register_heif_opener()
    Path(tmp_path, "tea").mkdir()
    Image.new("RGB", (16, 16), (200, 40, 90)).save(tmp_path / "tea" / name)
    read = ca.read_examples(tmp_path).decoded((4, 4, 3))
    np.testing.assert_allclose(read.store[0, 0, 0], (200, 40, 90), atol=4)


def test_numbers_come_back_from_every_way_of_writing_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for _ in range(200):
        mark, gap = rng.choice([".,", ",.", ". ", ", ", ".'", ".#", ",#"])
        values = (rng.normal(size=3) * 10.0 ** rng.integers(0, 8)).round(rng.integers(0, 5))
        plain = [re.sub(r"\.0$", "", f"{value:,}") for value in values]
        cells = [c.translate(str.maketrans(".,", mark + gap)).replace("#", "") for c in plain]
        try:
            read = numbers(*cells, separator="\t").inputs().ravel()
        except ca.InputError as error:
            assert "between thousands" in str(error)
            assert all(re.fullmatch(r"[^.,]*|-?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in cells)
        else:
            np.testing.assert_array_equal(read, values.astype(np.float32), err_msg=str(cells))


def test_predict_answers_for_each_box(predictor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    left, right = helpers.patterns(2, 1).store
    Image.fromarray(np.hstack([left, right])).save("shelf.tif")
    listed = sheet("path,xmin,ymin,xmax,ymax\nshelf.tif,0,0,16,16\nshelf.tif,16,0,32,16\n")
    found, alone = ca.predict(predictor, listed), ca.predict(predictor, np.array([left, right]))
    assert [row["input"] for row in found] == [f"shelf.tif#xywh={x},0,16,16" for x in (0, 16)]
    np.testing.assert_allclose(*([r["scores"] for r in rows] for rows in (found, alone)), atol=1e-6)
