import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from ca_keras.data import decoding, exif, images
from tests.helpers import encoded, patterns

PHOTO = np.asarray(Image.fromarray(patterns(1, 1, noise=0).store[0]).resize((48, 32)))
SHAPE = (32, 48, 3)
pillow_heif.register_heif_opener()


def decode(*contents, shape=SHAPE):
    return list(images.decode_each(contents, shape))


def distance(first, second):
    return np.abs(first.astype(int) - np.asarray(second)).mean()


def with_orientation(value, order="<", kind="JPEG"):
    tags = Image.Exif()
    tags.endian, tags[0x010F], tags[0x0112] = order, "a camera", value
    return encoded(PHOTO, kind, exif=tags, quality=95, lossless=True)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *((mode, "JPEG") for mode in ("RGB", "L", "CMYK")),
        *((mode, "PNG") for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        *((mode, "BMP") for mode in ("RGB", "L")),
        *((mode, "WEBP") for mode in ("RGB", "RGBA")),
        ("P", "GIF"),
        *((mode, "TIFF") for mode in ("RGB", "RGBA", "L", "1", "P", "CMYK")),
        ("RGB", "HEIF"),
        ("RGB", "AVIF"),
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


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled(kind):
    content = encoded(PHOTO[..., 0].astype(np.uint16) * 257, kind)
    assert distance(decode(content, shape=(32, 48, 1))[0], PHOTO[..., :1]) == 0


# The left half is transparent, over a colour that is not white, and the right half is black.
HALVES = np.zeros((32, 48), np.uint8)
HALVES[:, :24] = 1
CUT_OUT = np.dstack([HALVES * 90] * 3 + [255 - HALVES * 255])


def keyed_gif(**options):
    image = Image.fromarray(HALVES)
    image.putpalette([0, 0, 0, 90, 90, 90])
    return encoded(image, "GIF", transparency=1, optimize=False, **options)


def gif_with_a_small_frame():
    """Its frame is the right half alone."""
    image = Image.new("P", (24, 32))
    image.putpalette([0, 0, 0, 90, 90, 90])
    content = encoded(image, "GIF", transparency=1, optimize=False)
    content = content.replace(b",\0\0\0\0", b",\x18\0\0\0", 1)
    return content[:6] + struct.pack("<H", 48) + content[8:]


def masked_bmp(*masks):
    pixels = CUT_OUT[::-1, :, [2, 1, 0, 3]].tobytes()
    header = struct.pack("<IiiHHI20x4I52x", 108, 48, 32, 1, 32, 3, *masks)
    return struct.pack("<2sI4xI", b"BM", 122 + len(pixels), 122) + header + pixels


TRANSPARENT = {
    **{
        kind: lambda kind=kind: encoded(CUT_OUT, kind, lossless=True, exact=True)
        for kind in ("PNG", "WEBP", "TIFF")
    },
    "PNG with an RGB key": lambda: encoded(CUT_OUT[..., :3], transparency=(90, 90, 90)),
    "PNG with a grey key": lambda: encoded(HALVES * 90, transparency=90),
    "PNG with a 16-bit key": lambda: encoded(HALVES.astype(np.uint16) * 9000, transparency=9000),
    "PNG with a 1-bit key": lambda: encoded(HALVES > 0, transparency=1),
    "GIF": keyed_gif,
    "GIF with a comment": lambda: keyed_gif(comment=b"!\xf9\x04" * 200, loop=0),
    "GIF with a frame's own palette": lambda: keyed_gif(include_color_table=True),
    "animated GIF": lambda: keyed_gif(save_all=True, append_images=[Image.new("P", (48, 32), 1)]),
    "GIF with a small frame": gif_with_a_small_frame,
    "BMP": lambda: masked_bmp(0xFF0000, 0xFF00, 0xFF, 0xFF000000),
}


@pytest.mark.parametrize("case", TRANSPARENT)
def test_transparency_is_white(case):
    assert distance(decode(TRANSPARENT[case]())[0], HALVES[..., None] * 255) == 0


@pytest.mark.parametrize("kind", ["TIFF", "HEIF", "AVIF"])
@pytest.mark.parametrize("value", [3, 6, 7])
def test_transcoded_formats_are_turned_once(value, kind):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(with_orientation(value, kind="PNG"))))
    tags = Image.Exif()
    tags[0x0112] = value
    content = encoded(PHOTO, kind, exif=tags.tobytes(), **{"quality": 95} if kind != "TIFF" else {})
    assert distance(decode(content, shape=(upright.height, upright.width, 3))[0], upright) < 8


def test_a_png_may_have_its_orientation_last():
    tags = Image.Exif()
    tags[0x0112] = 3
    body = b"eXIf" + tags.tobytes()[6:]
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    plain = encoded(PHOTO)
    assert distance(decode(plain[:-12] + chunk + plain[-12:])[0], PHOTO[::-1, ::-1]) == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("value", range(1, 9))
def test_exif_orientation(value, order, kind):
    content = with_orientation(value, order, kind)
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
        encoded(PHOTO, "TIFF")[:300]: "damaged",
        encoded(PHOTO[..., 0].astype(np.float32), "TIFF"): "32-bit",
        b"\0\0\0\x18ftypheic": "damaged",
        encoded(frame.convert("P"), "GIF")[:20]: "damaged",
        masked_bmp(0xFF000000, 0xFF0000, 0xFF00, 0xFF): "unusual layout",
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
    read = tf.function(
        lambda data: exif.orientation(exif.jpeg_block(data)),
        input_signature=[tf.TensorSpec([], tf.string)],
        autograph=False,
    )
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


@pytest.mark.parametrize("shape", [(7, 9, 1), SHAPE])
def test_the_short_decoders_give_the_very_pixels_of_the_whole_one(shape):
    """Exports use the whole one, and a stored run's fingerprint came from it."""
    photo = Image.fromarray(PHOTO)
    pngs = [encoded(photo.convert(mode), "PNG") for mode in ("RGB", "L", "1")]
    jpegs = [encoded(photo.convert(mode), "JPEG") for mode in ("RGB", "L", "CMYK")]
    other = encoded(photo, "BMP")
    for files in (pngs, jpegs):
        assert decoding.shortest_decoder(files) is not decoding.decode_image
        assert decoding.shortest_decoder([*files, other]) is decoding.decode_image
        whole = decode(*files, other, shape=shape)[:-1]
        np.testing.assert_array_equal(decode(*files, shape=shape), whole)
