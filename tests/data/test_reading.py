import shutil
import unicodedata

import numpy as np
import pytest
import tensorflow as tf

import ca_keras as ca
from ca_keras.data import images, sheets
from tests import helpers

MANIFEST = "path,label,context\nimg/a.png,007,left\nimg/b.png,NA,right\nimg/c.png,8,\n"


def named(examples):
    return [examples.class_names[label] for label in examples.labels]


def test_both_folder_forms(photos):
    nested, flat = ca.read_examples(photos), ca.read_examples(photos / "c1")
    assert len(nested.class_names) == 18
    assert nested.class_names[0] == "c0/k0"
    assert nested.contexts[0].levels == ("c0", "c1", "c2", "c3", "c4", "c5")
    assert (flat.class_names, flat.contexts) == (("k3", "k4", "k5"), ())


def test_litter_and_letter_case_change_nothing(photos, tmp_path):
    folder = shutil.copytree(photos / "c0", tmp_path / ".hidden [1]" / "data")
    (folder / "k0" / "0.png").rename(folder / "k0" / "0.PNG")
    litter = (
        "k0/._1.png .DS_Store k1/Thumbs.db k1/desktop.ini notes.txt __MACOSX/k0/1.png k2/2.png~"
    )
    for name in [*litter.split(), "k0/.ipynb_checkpoints/1.png", "k1/@eaDir/6.png/x.jpg"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("litter")
    (folder / "empty").mkdir()
    messy, clean = (ca.read_examples(path).decoded((16, 16, 3)) for path in (folder, photos / "c0"))
    assert messy.fingerprint() == clean.fingerprint()


def test_any_class_name(photos, tmp_path):
    names = ["007", "=1+1", "NA", "crème brûlée", "<b>", "牛乳"]
    for name in names:
        shutil.copytree(photos / "c0" / "k0", tmp_path / unicodedata.normalize("NFD", name))
    assert set(ca.read_examples(tmp_path).class_names) == set(names)


def test_an_image_at_the_wrong_depth_is_named(photos, tmp_path):
    folder = shutil.copytree(photos / "c0", tmp_path / "data")
    shutil.copy(folder / "k0" / "0.png", folder / "stray.png")
    with pytest.raises(ca.InputError, match=r"stray\.png"):
        ca.read_examples(folder)


@pytest.mark.parametrize(
    "text",
    [
        MANIFEST,
        *(MANIFEST.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        "\ufeff" + MANIFEST.replace("\n", "\r\n"),
        MANIFEST.replace("path,label,context", " Path ,LABEL,Context"),
        MANIFEST.replace("\n", "\n\n,,\n"),
        "Photos, spring\n\n" + MANIFEST,
        "sep=;\n" + MANIFEST.replace(",", ";"),
        MANIFEST.replace("img/", "img\\"),
        MANIFEST.replace("\n", ",,\n"),
    ],
)
def test_manifests_as_spreadsheets_save_them(text, tmp_path):
    (tmp_path / "list.CSV").write_bytes(text.encode())
    examples = ca.read_examples(tmp_path / "list.CSV")
    assert named(examples) == ["007", "NA", "8"]
    assert examples.files == [str(tmp_path / "img" / f"{name}.png") for name in "abc"]
    assert examples.contexts[0].codes.tolist() == [0, 1, -1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no header"),
        (b"path,name\na.png,x", "label"),
        (b"path,label\n", "no rows"),
        (b"path,label\na.png,\n", "line 2"),
        (b"path,label\na.png,x\na.png,y", "twice"),
        (b"path,label,Label\na.png,x,y", "more than one"),
        (b"path,label,split\na.png,x,spare", "'spare'"),
        (b'path,label\na.png,"x\nb.png,y\n', "line 2 is never closed"),
        (b"path,label\na.png,x,y\n", "line 2 has more cells"),
        (b"path,label\na.png,x\n./a.png,y", "twice"),
        ("path,label\na.png,é".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_manifest_names_its_cause(content, cause, tmp_path):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(ca.InputError, match=cause):
        ca.read_examples(tmp_path / "list.csv")


def test_limits_on_tables(tmp_path, monkeypatch):
    path = tmp_path / "list.csv"
    path.write_text(MANIFEST)
    monkeypatch.setattr(sheets, "MAX_ROWS", 2)
    with monkeypatch.context() as patch, pytest.raises(ca.InputError, match="limit of 2 rows"):
        patch.delattr(sheets, "_rows")  # No row may be kept before that.
        ca.read_examples(path)
    path.write_text("A title\n" + MANIFEST.replace("img/c.png,8,", ",,\n\n"))
    assert len(ca.read_examples(path)) == 2
    with path.open("ab") as file:
        file.truncate(sheets.MAX_BYTES + 1)
    with pytest.raises(ca.InputError, match="limit of 1 GiB"):
        ca.read_examples(path)


def test_a_table_with_decimal_commas(table, tmp_path):
    (tmp_path / "t.csv").write_text(table.read_text().replace(",", ";").replace(".", ","))
    clean, other = (
        ca.read_examples(path, target="effort", context="person")
        for path in (table, tmp_path / "t.csv")
    )
    assert clean.columns == ("speed", "slope")
    assert other.fingerprint() == clean.fingerprint()


def test_a_cell_that_is_no_number_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("who,x,y\na,1,2\na,2,3\nb,n/a,4\n")
    with pytest.raises(ca.InputError, match="line 4: x is 'n/a'"):
        ca.read_examples(tmp_path / "t.csv", target="y", context="who")


def test_a_row_of_totals_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,2\n2,3.5\n4,1\n7,6.5\n")
    with pytest.raises(ca.InputError, match="line 5 holds the totals"):
        ca.read_examples(tmp_path / "t.csv", target="y")


def test_a_no_break_space_makes_no_new_class(tmp_path):
    (tmp_path / "list.csv").write_text("path,label\na.png,green tea\nb.png,green\xa0tea\n")
    assert named(ca.read_examples(tmp_path / "list.csv")) == ["green tea"] * 2


def test_unreadable_images_are_named_or_skipped(photos, tmp_path, caplog):
    folder = shutil.copytree(photos / "c0", tmp_path / "data")
    (folder / "k1" / "broken.jpg").write_bytes(b"")
    examples = ca.read_examples(folder)
    with pytest.raises(ca.InputError, match=r"1 of 19 .*broken\.jpg"):
        examples.decoded((8, 8, 3))
    assert len(examples.decoded((8, 8, 3), skip_unreadable=True)) == 18
    assert "Skipped 1" in caplog.text
    assert (folder / "k1" / "broken.jpg").exists()


def test_gzipped_records(photos, tmp_path):
    original = ca.read_examples(photos)
    helpers.write_records(original, tmp_path / "data_tfrecord-00000-of-00001.gz")
    read = ca.read_examples(tmp_path)
    assert read.decoded((8, 8, 3)).fingerprint() == original.decoded((8, 8, 3)).fingerprint()
    with pytest.raises(ca.InputError, match="lacks photo"):
        ca.read_examples(tmp_path, image_key="photo")


def test_a_dataset_gives_what_arrays_give():
    original = helpers.patterns()
    contexts = [name.split("/")[0] for name in named(original)]
    dataset = tf.data.Dataset.from_tensor_slices((original.store, named(original), contexts))
    assert ca.Examples.from_dataset(dataset, contexts=[2]).fingerprint() == original.fingerprint()
    with pytest.raises(ca.InputError, match="endless"):
        ca.Examples.from_dataset(dataset.repeat())


def test_data_past_the_memory_budget_is_paged_from_disk(photos, monkeypatch):
    in_memory = ca.read_examples(photos).decoded((8, 8, 3))
    monkeypatch.setattr(images, "MEMORY_BUDGET", 100)
    paged = ca.read_examples(photos).decoded((8, 8, 3))
    assert isinstance(paged.store, np.memmap)
    helpers.assert_same(ca.Episodes(paged).batch(3), ca.Episodes(in_memory).batch(3))
