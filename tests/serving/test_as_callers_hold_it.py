"""Pictures in every form and on every scale that a Python caller may hold."""

import io
import shutil
import types

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image

import ca_keras as ca
from ca_keras.serving import models
from tests import helpers

SHAPE = (helpers.SIDE, helpers.SIDE, 3)
PIXELS = helpers.patterns().store[:18]
LABELS = np.repeat(["a", "b", "c"], 6)
CROP = helpers.patterns(1, 1, side=40).store[0, 3:, :29]
PNG, GREY = helpers.encoded(CROP), CROP[..., 0]


def read_to_the_end():
    file = io.BytesIO(PNG)
    file.read()
    return file


def turned():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return Image.open(io.BytesIO(helpers.encoded(np.rot90(CROP), exif=exif)))


def in_mode(mode, kind="PNG"):
    image = Image.fromarray(CROP).convert(mode)
    if mode in ("LA", "RGBA"):
        image.putalpha(Image.fromarray(GREY))
    return lambda: image, helpers.encoded(image, kind)


HELD = {
    "BytesIO": (lambda: io.BytesIO(PNG), PNG),
    "BytesIO at its end": (read_to_the_end, PNG),
    "open file": (lambda: io.BufferedReader(io.BytesIO(PNG)), PNG),
    "bytearray": (lambda: bytearray(PNG), PNG),
    "memoryview": (lambda: memoryview(PNG), PNG),
    "upload": (lambda: types.SimpleNamespace(read=lambda: PNG), PNG),
    "async upload": (lambda: types.SimpleNamespace(read=pytest.fail, file=io.BytesIO(PNG)), PNG),
    "PIL, turned": (turned, PNG),
    **{f"PIL, {mode}": in_mode(mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")},
    **{f"PIL, {mode}": in_mode(mode, "TIFF") for mode in ("CMYK", "RGBX")},
    "PIL, 16 bits": (lambda: Image.fromarray(GREY.astype("u2") * 257), helpers.encoded(GREY)),
    "PIL, floats": (lambda: Image.fromarray(GREY).convert("F"), helpers.encoded(GREY)),
    "array": (lambda: CROP, PNG),
    "tensor": (lambda: tf.constant(CROP), PNG),
    "grey array": (lambda: GREY, helpers.encoded(GREY)),
    "array with alpha": (lambda: np.asarray(in_mode("RGBA")[0]()), in_mode("RGBA")[1]),
    "floats to 1": (lambda: CROP / 255, PNG),
    "floats to 255": (lambda: CROP * 1.0, PNG),
    "channels first": (lambda: CROP.transpose(2, 0, 1) / 255, PNG),
}
UNUSABLE = {
    "empty crop": (lambda: CROP[:0], "is no picture"),
    "two channels": (lambda: CROP[..., :2], "is no picture"),
    "from -1 to 1": (lambda: CROP / 127.5 - 1, "neither from 0 to 1"),
    "text file": (lambda: io.StringIO("photo"), "'rb'"),
    "cut PIL image": (lambda: Image.open(io.BytesIO(PNG[:900])), "truncated"),
}
SAME_PIXELS = {
    "float32": PIXELS.astype("f4"),
    "float16": PIXELS.astype("f2"),
    "int64": PIXELS.astype("i8"),
    "uint16": PIXELS.astype("u2"),
    "lists": PIXELS.tolist(),
    "channels first": PIXELS.transpose(0, 3, 1, 2),
    "floats, channels first": PIXELS.transpose(0, 3, 1, 2) * 1.0,
    "each row on its own scale": [row / (255 if n % 2 else 1) for n, row in enumerate(PIXELS)],
}
OTHER_SCALES = {
    "from -1 to 1": PIXELS / 127.5 - 1,
    "standardised": (PIXELS / 255 - 0.45) / 0.225,
    "less the mean": PIXELS - 115.0,
    "12 bits": PIXELS.astype("u2") * 16,
}


def answers(model, inputs):
    return [(row["labels"], row["scores"]) for row in ca.predict(model, inputs)]


@pytest.mark.parametrize("case", HELD)
def test_a_picture_is_answered_and_read_as_its_file_is(case, predictor):
    held, file = HELD[case]
    assert answers(predictor, held()) == answers(predictor, file)
    assert answers(predictor, [held(), PIXELS[0]])[0] == answers(predictor, [file, PNG])[0]
    pixels = ca.Examples.from_arrays([held(), file], ["a", "b"]).decoded(SHAPE).inputs()
    np.testing.assert_array_equal(*pixels)


@pytest.mark.parametrize("case", UNUSABLE)
def test_what_is_no_picture_is_named_and_fails_no_other(case, predictor):
    held, cause = UNUSABLE[case]
    bad, good = ca.predict(predictor, [held(), PIXELS[0]])
    assert (bad["valid"], good["valid"], cause in bad["error"]) == (False, True, True)
    with pytest.raises(ca.InputError, match=f"record 1 .*{cause}"):
        ca.Examples.from_arrays([held(), PIXELS[0]], ["a", "b"]).decoded(SHAPE)


@pytest.mark.parametrize("case", SAME_PIXELS)
def test_pixels_to_255_mean_the_same_in_any_type(case, predictor):
    found, expected = (ca.predict(predictor, rows) for rows in (SAME_PIXELS[case], PIXELS))
    for row, wanted in zip(found, expected, strict=True):
        assert row["labels"] == wanted["labels"]
        np.testing.assert_allclose(row["scores"], wanted["scores"], atol=1e-5)
    np.testing.assert_array_equal(ca.Examples.from_arrays(SAME_PIXELS[case], LABELS).store, PIXELS)


@pytest.mark.parametrize("case", OTHER_SCALES)
def test_pixels_on_another_scale_are_invalid_or_refused(case, run, predictor, catalog):
    bad, good = ca.predict(predictor, np.array([OTHER_SCALES[case][0], PIXELS[0]]))
    assert (bad["valid"], good["valid"], "neither" in bad["error"]) == (False, True, True)
    for use in (run.adapt, catalog.add, catalog.evaluate):
        with pytest.raises(ca.InputError, match="neither from 0 to 1 nor from 0 to 255"):
            use(ca.Examples.from_arrays(OTHER_SCALES[case], LABELS))


def test_serve_tensor_scales_each_row_by_itself(predictor):
    dark = PIXELS[0] // 32
    same = [PIXELS[0] / 255, PIXELS[0], dark / 255, dark]
    rows = np.array([*same, *(rows[0] for rows in OTHER_SCALES.values())], "f4")
    found = models.answering(predictor, 5)("serve_tensor", inputs=rows)
    assert found["valid"].tolist() == [True] * len(same) + [False] * len(OTHER_SCALES)
    np.testing.assert_allclose(found["scores"][[0, 2]], found["scores"][[1, 3]], atol=1e-5)


def test_measurements_that_are_no_pixels_keep_their_values():
    for level in (30, 290):  # A thermal camera's, in degrees Celsius and in kelvins.
        frames = np.random.default_rng(0).normal(level, 2, (4, 8, 8, 1)).astype("f4")
        np.testing.assert_array_equal(ca.Examples.from_arrays(frames, LABELS[:4]).inputs(), frames)


def test_a_catalogue_enrols_crops_of_any_size(catalog, tmp_path):
    own = ca.Catalog(shutil.copytree(catalog.path, tmp_path / "own"))
    crop = helpers.patterns(1, 1, seed=5, side=40).store[0]
    for crops in ([crop, Image.fromarray(crop[1:])], np.array([crop[2:], crop[:-2]]) / 255):
        own.add(ca.Examples.from_arrays(crops, ["new", "new"]))
    assert ca.predict(own, crop[:, 1:])[0]["labels"][0] == "new"
