import csv
import io
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import ca_keras as ca
from tests import helpers


def sizes(split):
    units = [set(part.class_names) for part in split]
    assert len(set.union(*units)) == sum(map(len, units))
    return [len(names) for names in units]


def context_of_classes(examples):
    context = examples.contexts[0]
    pairs = zip(examples.labels, context.codes, strict=True)
    return {examples.class_names[label]: context.levels[code] for label, code in pairs}


def published_groups(name):
    """The classes of each context in the table that comes with the data."""
    with (Path(os.environ["CA_KERAS_DATA"]) / f"{name}_contexts.csv").open() as file:
        rows = list(csv.DictReader(file))
    return {next(iter(row.values())): row["context"] for row in rows}


def test_glyphs_need_no_download():
    glyphs = ca.load_dataset("glyphs")
    assert len(glyphs.contexts[0].levels) == 12
    assert min(sizes(ca.split(glyphs))) >= 20
    assert glyphs.inputs().std(axis=(1, 2, 3)).min() > 0.02


def test_omniglot(real_data):
    omniglot = ca.load_dataset("omniglot", real_data("omniglot"))
    assert len(omniglot) == 32_460
    assert sizes(ca.split(omniglot, "class")) == [1100, 100, 423]
    assert [len(part.contexts[0].levels) for part in ca.split(omniglot)] == [34, 8, 8]


def test_mini_imagenet_in_both_layouts(real_data, tmp_path):
    examples = ca.load_dataset("mini_imagenet", real_data("mini_imagenet"))
    original = ca.split(examples, "class")
    assert sizes(original) == sizes(ca.split(examples, "context")) == [64, 16, 20]
    assert context_of_classes(examples) == published_groups("mini_imagenet")
    for name, part in original._asdict().items():
        for file, label in zip(part.files[::100], part.labels[::100], strict=True):
            (tmp_path / name / part.class_names[label]).mkdir(parents=True)
            shutil.copy(file, tmp_path / name / part.class_names[label] / "image.JPEG")
    in_folders = ca.split(ca.load_dataset("mini_imagenet", tmp_path), "class")
    assert in_folders.test.class_names == original.test.class_names


def test_cub(real_data):
    folder = real_data("cub")
    examples = ca.load_dataset("cub", folder)
    assert sizes(ca.split(examples, "class")) == sizes(ca.split(examples)) == [100, 50, 50]
    assert context_of_classes(examples) == published_groups("cub")
    assert "cone" in ca.load_dataset("cub", folder, context="beak_shape").contexts[0].levels
    with pytest.raises(ca.InputError, match="Unknown CUB attribute"):
        ca.load_dataset("cub", folder, context="song")


def test_energy(real_data):
    strides = ca.load_dataset("energy", real_data("energy"))
    assert (len(strides), len(strides.columns)) == (13_300, 93)
    assert sum(sizes(ca.split(strides, ways=1))) == 36
    assert strides.targets.var() == pytest.approx(10.6, abs=0.1)


def test_grocery(real_data):
    photos = ca.load_dataset("grocery", real_data("grocery"))
    assert (len(photos), len(photos.class_names)) == (2640 + 2485, 81)


def test_tfds(tfds, tmp_path):
    pixels = helpers.patterns(2, 3).store

    class TinyShelf(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        code_path = Path(__file__)

        def _info(self):
            features = {
                "image": tfds.features.Image(),
                "label": tfds.features.ClassLabel(names=["tea", "jam"]),
                "shop": tfds.features.Text(),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for row, image in enumerate(pixels):
                yield row, {"image": image, "label": row // 3, "shop": f"shop {row % 2}"}

    examples = ca.load_dataset("tfds:tiny_shelf", tmp_path, context="shop").decoded((16, 16, 3))
    assert examples.class_names == ("jam", "tea")
    assert examples.contexts[0].levels == ("shop 0", "shop 1")
    jam = examples.store[examples.labels == 0]
    np.testing.assert_array_equal(jam.sum(axis=0), pixels[3:].sum(axis=0))


def test_tfds_inputs_that_are_no_ordinary_images(tfds, tmp_path, caplog):
    depth = np.linspace(0, 9, 4, dtype=np.float32).reshape(2, 2, 1)

    class TinyDepth(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        code_path, keys = Path(__file__), ("depth", "label")

        def _info(self):
            features = {
                "depth": tfds.features.Image(shape=(2, 2, 1), dtype=np.float32),
                "label": tfds.features.ClassLabel(names=["tea"]),
                "note": tfds.features.Text(),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=self.keys,
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield 0, {"depth": depth, "label": 0, "note": "green"}

    np.testing.assert_array_equal(ca.load_dataset("tfds:tiny_depth", tmp_path).inputs(), [depth])
    assert "Passed over 1 feature(s) of tiny_depth: note" in caplog.text
    TinyDepth.keys = "note", "label"
    (tmp_path / "text").mkdir()
    with pytest.raises(ca.InputError, match="note of tiny_depth is neither an image nor an array"):
        ca.load_dataset("tfds:tiny_depth", tmp_path / "text")


@pytest.fixture
def tfds(monkeypatch):
    """TFDS, kept from the network."""
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    return tfds


def test_cub_takes_its_photos_from_tfds(tfds, tmp_path, monkeypatch):
    root = tmp_path / "CUB_200_2011"
    (root / "attributes").mkdir(parents=True)
    species = [f"{number:03}.Bird_{number}" for number in range(1, 13)]
    (root / "classes.txt").write_text("".join(f"{n} {s}\n" for n, s in enumerate(species, 1)))
    (tmp_path / "attributes.txt").write_text("1 has_primary_color::blue\n2 has_primary_color::red")
    shares = "90 0\n" * 2 + "0 90\n" * 10
    (root / "attributes" / "class_attribute_labels_continuous.txt").write_text(shares)
    photos = {
        f"{name}/bird_{row}.jpg": helpers.encoded(np.full((8, 8, 3), 20 * row, np.uint8), "JPEG")
        for row, name in enumerate(species)
    }

    def local_splits(builder, dl_manager):
        archive = [(f"CUB_200_2011/images/{n}", io.BytesIO(data)) for n, data in photos.items()]
        notes = {Path(name).stem: [[0, 0, 4, 4], np.zeros((8, 8), np.uint8)] for name in photos}
        return {"train": builder._generate_examples(archive, list(photos), notes)}

    monkeypatch.setattr(tfds.builder_cls("caltech_birds2011"), "_split_generators", local_splits)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    birds = ca.load_dataset("cub", tmp_path).decoded((8, 8, 1))
    assert birds.class_names == tuple(species)
    np.testing.assert_allclose(birds.store[:, 0, 0, 0], 20 * birds.labels, atol=2)
    assert list(context_of_classes(birds).values()).count("blue") == 2
    assert context_of_classes(birds)["002.Bird_2"] == "blue"


def test_tfds_omniglot_has_no_drawing_twice(tfds, tmp_path, monkeypatch):
    for row, pixels in enumerate(helpers.patterns(2, 2, side=108).store[:, :105, :105]):
        for name in ("train", "small1", "small2") if row < 2 else ("eval",):
            folder = tmp_path / name / "images" / f"Script{row // 2}" / "character01"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{row // 2 + 1:04}_{row:02}.png").write_bytes(helpers.encoded(pixels))
    monkeypatch.setattr(
        tfds.download.DownloadManager,
        "download_and_extract",
        lambda _, urls: {name: tmp_path / name for name in urls},
    )
    source = sys.modules[tfds.builder_cls("omniglot").__module__]
    monkeypatch.setattr(source, "_NUM_CLASSES", 2)
    monkeypatch.setattr(source, "_NUM_ALPHABETS", 2)
    drawings = ca.load_dataset("tfds:omniglot", tmp_path)
    assert len(drawings) == len(set(drawings.files)) == 4


def test_a_wrong_folder_is_named(tmp_path):
    with pytest.raises(ca.InputError, match="not a copy of Omniglot"):
        ca.load_dataset("omniglot", tmp_path)
