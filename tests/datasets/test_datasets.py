import csv
import os
import shutil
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


def test_tfds(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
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


def test_a_wrong_folder_is_named(tmp_path):
    with pytest.raises(ca.InputError, match="not a copy of Omniglot"):
        ca.load_dataset("omniglot", tmp_path)
