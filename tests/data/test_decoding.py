import io
import struct

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from ca_keras.data import decoding, exif, images
from tests.helpers import encoded, patterns

PHOTO = np.asarray(Image.fromarray(patterns(1, 1, noise=0).store[0]).resize((48, 32)))
SHAPE = (32, 48, 3)


def decode(*contents, shape=SHAPE):
    return list(images.decode_each(contents, shape))


def distance(first, second):
    return np.abs(first.astype(int) - np.asarray(second)).mean()


def with_orientation(value, order="<"):
    tags = Image.Exif()
    tags.endian, tags[0x010F], tags[0x0112] = order, "a camera", value
    return encoded(PHOTO, "JPEG", exif=tags, quality=95)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *((mode, "JPEG") for mode in ("RGB", "L", "CMYK")),
        *((mode, "PNG") for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        *((mode, "BMP") for mode in ("RGB", "L")),
        *((mode, "WEBP") for mode in ("RGB", "RGBA")),
        ("P", "GIF"),
    ],
)
def test_formats_decode_as_in_pillow(mode, kind):
    content = encoded(Image.fromarray(PHOTO).convert(mode), kind)
    assert distance(decode(content)[0], Image.open(io.BytesIO(content)).convert("RGB")) < 1.5


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
@pytest.mark.parametrize("options", [{}, {"transparency": 0}])
def test_palettes_of_every_depth(bits, options):
    content = encoded(Image.fromarray(PHOTO).quantize(2**bits), bits=bits, **options)
    layer = Image.open(io.BytesIO(content)).convert("RGBA")
    expected = Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer)
    assert distance(decode(content)[0], expected.convert("RGB")) == 0


def test_sixteen_bits_are_scaled():
    content = encoded(PHOTO[..., 0].astype(np.uint16) * 257)
    assert distance(decode(content, shape=(32, 48, 1))[0], PHOTO[..., :1]) == 0


@pytest.mark.parametrize("kind", ["PNG", "WEBP"])
def test_transparency_is_white(kind):
    hidden = np.dstack([PHOTO, np.zeros(SHAPE[:2], np.uint8)])
    assert (decode(encoded(hidden, kind, lossless=True, exact=True))[0] == 255).all()


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("value", range(1, 9))
def test_exif_orientation(value, order):
    content = with_orientation(value, order)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert distance(decode(content, shape=(upright.height, upright.width, 3))[0], upright) == 0


def test_a_large_jpeg_at_reduced_scale_is_the_same_picture():
    large = Image.fromarray(PHOTO).resize((1920, 1280))
    assert distance(*decode(encoded(large, "JPEG"), encoded(large))) < 2


def test_bad_files_are_named_and_spoil_no_neighbour():
    good, frame = encoded(PHOTO), Image.fromarray(PHOTO)
    bad = {
        b"": "not a JPEG",
        b"junk": "not a JPEG",
        good[:200]: "damaged",
        encoded(PHOTO, "JPEG")[:700]: "damaged",
        encoded(PHOTO, "TIFF"): "not a JPEG",
        encoded(frame.convert("P"), "BMP"): "palette",
        encoded(frame, "WEBP", save_all=True, append_images=[frame.rotate(9)]): "animated",
    }
    first, *failed, last = decode(good, *bad, good)
    assert distance(first, PHOTO) == distance(last, PHOTO) == 0
    for result, reason in zip(failed, bad.values(), strict=True):
        assert reason in result.reason


@pytest.mark.parametrize(
    ("kind", "marker", "offset", "size"),
    [
        ("PNG", b"IHDR", 4, struct.pack(">II", 2**31 - 1, 2**31 - 1)),
        ("JPEG", b"\xff\xc0", 5, struct.pack(">HH", 20_000, 20_000)),
        ("BMP", b"BM", 18, struct.pack("<ii", 20_000, -20_000)),
        ("GIF", b"GIF8", 6, struct.pack("<HH", 20_000, 20_000)),
        ("WEBP", b"VP8 ", 14, struct.pack("<HH", 16_000, 16_000)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_pixel_cap_is_read_from_the_header(kind, marker, offset, size):
    content = encoded(PHOTO, kind)
    at = content.index(marker) + offset
    assert "megapixels" in decode(content[:at] + size + content[at + len(size) :])[0].reason


def test_a_file_past_the_size_limit_is_not_read(tmp_path):
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(decoding.MAX_BYTES + 1)
    assert "256 MiB" in decode(str(tmp_path / "huge.png"))[0].reason


def test_the_exif_reader_survives_any_damage():
    read = tf.function(exif.jpeg_orientation, input_signature=[tf.TensorSpec([], tf.string)])
    rng, sound = np.random.default_rng(0), with_orientation(6)
    cases = [sound[:length] for length in range(100)]
    cases += [
        b"\xff\xd8" + piece * 5000 for piece in (b"\xff", b"\xff\xe1\0\0", b"\xff\xe0\xff\xff")
    ]
    for _ in range(1000):
        damaged = np.frombuffer(sound, np.uint8).copy()
        damaged[rng.integers(2, 90, 3)] = rng.choice([0, 255, rng.integers(256)], 3)
        cases.append(damaged.tobytes())
    found = {int(read(case)) for case in cases}
    assert {1, 6} <= found <= set(range(1, 9))
