import functools
import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tensorflow as tf
from PIL import Image, ImageCms, ImageOps

from ca_keras.data import decoding, headers, images, transcoding
from tests.data.profiles import (
    ADOBE,
    DISPLAY_P3,
    P3,
    SRGB,
    SRGB_TABLE,
    of_tables,
    parametric,
    profile,
    sampled,
)
from tests.helpers import encoded, patterns

PHOTO = np.asarray(Image.fromarray(patterns(1, 1, noise=0).store[0]).resize((48, 32)))
SHAPE = (32, 48, 3)
pillow_heif.register_heif_opener()


def decode(*contents, shape=SHAPE):
    return list(images.decode_each(contents, shape))


@functools.cache
def graph(shape):
    read = functools.partial(decoding.each_row, lambda data: decoding.decode_image(data, shape))
    return tf.function(lambda rows: read(rows), [tf.TensorSpec([None], tf.string)], autograph=False)


def served(content, shape=SHAPE):
    """What an export makes of a file's own bytes: pixels, or None if it calls them invalid."""
    pixels, valid = graph(shape)([content])
    return pixels[0].numpy() if valid[0] else None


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
    if "GIF" in case:
        assert served(TRANSPARENT[case]()) is None


def test_an_export_reads_an_opaque_gif():
    frame = Image.fromarray(PHOTO).convert("P")
    for options in ({}, {"save_all": True, "append_images": [frame.rotate(9)], "duration": 50}):
        content = encoded(frame, "GIF", **options)
        assert distance(served(content), decode(content)[0]) == 0


# Each profile, and the mode of the images that it is for.
PROFILES = {
    "Display P3": (DISPLAY_P3, "RGB"),
    "Display P3 in several of a JPEG's segments": (profile(SRGB_TABLE, P3, spare=2**16), "RGB"),
    "Adobe RGB": (profile(sampled(563), ADOBE), "RGB"),
    "linear sRGB": (profile(sampled(), SRGB), "RGB"),
    "a plain power": (profile(parametric(0, 1.8), P3), "RGB"),
    "a power with an offset": (profile(parametric(1, 2.2, 1.1, -0.1), P3), "RGB"),
    "a power with a floor": (profile(parametric(2, 2.2, 0.9, 0, 0.05), P3), "RGB"),
    "two pieces": (profile(parametric(4, 2.4, 0.94, 0.05, 0.08, 0.04, 0.02, 0), P3), "RGB"),
    "grey": (profile(sampled(461), space=b"GRAY"), "L"),
}


def managed(content):
    """The picture as Little CMS shows it."""
    image = Image.open(io.BytesIO(content))
    own, srgb = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
    return ImageCms.profileToProfile(image, own, srgb, outputMode="RGB")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
@pytest.mark.parametrize("case", PROFILES)
def test_colours_become_srgb_in_an_export_too(case, kind):
    icc, mode = PROFILES[case]
    if mode == "L" and kind == "WEBP":
        return  # WebP has no grey.
    content = encoded(Image.fromarray(PHOTO).convert(mode), kind, icc_profile=icc)
    expected = managed(content)
    assert distance(decode(content)[0], expected) < 0.6
    assert (
        distance(decode(encoded(expected))[0], Image.open(io.BytesIO(content)).convert("RGB")) > 2
    )
    assert not transcoding.is_plain(content)
    if kind in ("JPEG", "PNG", "WEBP"):
        assert distance(served(content), expected) < 0.6


def test_colours_are_converted_in_boxes_under_transparency_and_before_shrinking(tmp_path):
    (tmp_path / "p.png").write_bytes(content := encoded(PHOTO, icc_profile=DISPLAY_P3))
    assert distance(decode(f"{tmp_path}/p.png#xywh=0,0,48,32")[0], managed(content)) < 0.6
    assert distance(*decode(content, encoded(managed(content)), shape=(7, 9, 1))) < 0.6
    for kind in ("PNG", "TIFF"):
        clear = encoded(CUT_OUT, kind, icc_profile=DISPLAY_P3)
        assert distance(decode(clear)[0], HALVES[..., None] * 255) == 0


@pytest.mark.parametrize("mode", ["CMYK", "RGB"])
def test_a_profile_of_tables_is_applied_or_invalid(mode):
    icc = of_tables(mode.ljust(4).encode(), len(mode))
    content = encoded(Image.fromarray(PHOTO).convert(mode), "JPEG", icc_profile=icc)
    assert distance(decode(content)[0], managed(content)) == 0
    assert served(content) is None


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize(
    "icc",
    [
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        profile(SRGB_TABLE, SRGB),
        of_tables(b"RGB ", 3) + b"sRGB v4 preference",
        of_tables(b"CMYK", 4),
        b"not a profile",
    ],
    ids=["sRGB", "sRGB as a table", "sRGB of tables", "for other channels", "junk"],
)
def test_other_profiles_change_no_pixel(icc, kind):
    content = encoded(PHOTO, kind, icc_profile=icc)
    assert distance(*decode(content, encoded(PHOTO, kind), shape=(7, 9, 1))) == 0
    assert transcoding.is_plain(content)


def test_colours_that_a_phone_gives_by_number():
    def heic(primaries, curve):
        options = {"color_primaries": primaries, "transfer_characteristics": curve}
        return encoded(PHOTO, "HEIF", quality=95, matrix_coefficients=6, **options)

    plain, wide, bright = decode(heic(1, 13), heic(12, 13), heic(9, 18))
    assert distance(wide, managed(encoded(plain, icc_profile=DISPLAY_P3))) < 0.6
    assert "HDR" in bright.reason


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixel(options, tmp_path):
    whole = encoded(PHOTO, "JPEG", **options)
    expected = decode(whole)[0]
    for cut in (1, 2):
        (tmp_path / "p.jpg").write_bytes(whole[:-cut])
        read = decode(whole[:-cut], f"{tmp_path}/p.jpg#xywh=0,0,48,32")
        assert [distance(one, expected) for one in (*read, served(whole[:-cut]))] == [0, 0, 0]
    # A progressive file that ends between two scans is a whole picture, though a coarser one.
    first = whole.index(b"\xff\xda")
    end = whole.index(b"\xff\xc4", first) if "progressive" in options else len(whole) - 2
    assert all(served(whole[:length]) is None for length in range(first, end - 20))
    (tmp_path / "p.jpg").write_bytes(whole[: end - 20])
    assert "cut short" in decode(f"{tmp_path}/p.jpg#xywh=0,0,8,8")[0].reason


def test_a_phones_largest_jpeg_is_read_at_reduced_scale(tmp_path):
    """Its scan is written by hand, since an encoder would need all 200 megapixels in memory."""
    small = encoded(Image.new("L", (16, 16), 128), "JPEG")
    at, start = small.index(b"\xff\xc0") + 5, small.index(b"\xff\xda") + 10
    header = small[:at] + struct.pack(">HH", 12240, 16320) + small[at + 4 : start]
    content = header + small[start:-2] * (12240 * 16320 // 256) + small[-2:]
    (tmp_path / "p.jpg").write_bytes(content)
    for pixels in (*decode(content, f"{tmp_path}/p.jpg#xywh=16001,12001,319,239"), served(content)):
        assert (pixels == 128).all()


def test_a_web_address_is_named():
    for address in ("https://example.com/a.jpg", str(Path("https://example.com/a.jpg"))):
        assert "download" in decode(address)[0].reason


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
        lambda data: headers.orientation(headers.jpeg_segments(data)[0]),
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
