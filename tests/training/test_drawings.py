"""A folder of line drawings or of photos gets what a named source of that kind gets."""

import dataclasses

import numpy as np
import pytest
from PIL import Image, ImageDraw

import ca_keras as ca
from ca_keras.training import drawings, presets
from tests import helpers


def drawn(paper, draw):
    picture = Image.new("RGB", (100, 100), paper)
    draw(ImageDraw.Draw(picture))
    return ca.Examples.from_arrays([helpers.encoded(picture)] * 2, ["a", "b"])


@pytest.mark.parametrize(
    ("paper", "draw", "expected"),
    [
        ("white", lambda pen: pen.ellipse((20, 20, 80, 80), outline="black", width=4), True),
        ("black", lambda pen: pen.line((20, 20, 80, 70), "white", 6), True),
        ("white", lambda pen: pen.ellipse((20, 20, 80, 80), outline="red", width=4), False),
        ("white", lambda pen: pen.rectangle((30, 25, 70, 75), "black"), False),
        ("white", lambda pen: None, False),
    ],
)
def test_only_thin_grey_lines_are_drawings(paper, draw, expected):
    assert drawings.are_line_drawings(drawn(paper, draw)) == expected


def test_grey_noise_is_no_drawing():
    noise = np.random.default_rng(0).integers(256, size=(56, 56), dtype=np.uint8)
    assert not drawings.are_line_drawings(ca.Examples.from_arrays([helpers.encoded(noise)], ["a"]))


def test_a_folder_of_photos_gets_the_settings_of_named_photos(tmp_path):
    helpers.write_folder(helpers.patterns(30), tmp_path)
    folder = ca.read_examples(tmp_path)
    named = dataclasses.replace(folder, source="cub")
    assert presets.resolve(folder, {}) == presets.resolve(named, {})
    assert presets.resolve(folder, {}).network == "conv4_pool"
    assert presets.resolve(folder, {"image_size": 8}).network == "conv4"


@pytest.mark.slow
def test_omniglot_as_a_folder_gets_the_settings_of_its_name(real_data):
    root = real_data("omniglot")
    folder = ca.read_examples(next(root.rglob("images_background")))
    named = ca.load_dataset("omniglot", root)
    for given in ({}, {"learner": "reptile"}, {"ways": 20, "shots": 5}):
        assert presets.resolve(folder, given) == presets.resolve(named, given)
    assert presets.resolve(folder, {}).network == "strokes"
    assert presets.resolve(folder, {"backbone": "dinov2-small"}).train_ways is None
