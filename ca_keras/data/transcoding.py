"""What TensorFlow's ops cannot read, as lossless PNG, by way of Pillow.

That is HEIC, AVIF, TIFF, transparent GIFs, colour profiles of lookup tables, and boxes in photos.
"""

import contextlib
import functools
import io
import re
import struct
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image, ImageCms, ImageOps, JpegImagePlugin

from ca_keras.data import colour, decoding
from ca_keras.data.decoding import END_OF_JPEG, MAX_JPEG_PIXELS, MAX_PIXELS
from ca_keras.data.encoded import Box
from ca_keras.data.headers import MOST_PACKED_BYTES

_JPEG, _GIF = b"\xff\xd8\xff", b"GIF8"
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_FORMATS = ("PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "HEIF")
# Compressing takes time, so only what would otherwise near the limit on a file's size is.
_MOST_UNCOMPRESSED = 2**25
# HEIC and AVIF may give their primaries and their curve as numbers from ITU-T H.273.
_CODED_COLOURS = re.compile(b"colrnclx\0(.)\0(.)", re.DOTALL)
_BT_2020, _P3, _HDR_CURVES = 9, 12, (16, 18)
_P3_PRIMARIES = (0.51512, 0.2412, -0.00105), (0.29198, 0.69225, 0.04189), (0.1571, 0.06657, 0.78407)


def is_needed(data: bytes) -> bool:
    """Whether the decoder's ops may be unable to read a file."""
    return data.startswith((*_TIFF, _GIF)) or data[4:8] == b"ftyp" or _asks_for(data)[1]


@functools.lru_cache(1)
def is_plain(data: bytes) -> bool:
    """Whether a file's pixels are taken as they are stored, being sRGB and in no GIF's palette."""
    return not (data.startswith(_GIF) or any(_asks_for(data)))


def as_png(data: bytes, box: Box | None = None) -> bytes:
    """The upright picture, or a box in it. Raises `OSError` with the reason if it cannot be had."""
    image, profile = _upright(data)
    if box:
        (left, top, width, height), size = box, upright_size(data)
        if not (0 < width <= size[0] - left and 0 < height <= size[1] - top):
            raise OSError(0, "its box is not inside the photo")
        step = round(size[0] / image.width)
        image = image.crop(
            (left // step, top // step, -((left + width) // -step), -((top + height) // -step))
        )
    file = io.BytesIO()
    is_large = image.width * image.height > _MOST_UNCOMPRESSED
    (converted(image, profile) if profile else image).save(
        file, "PNG", compress_level=int(is_large), icc_profile=None
    )
    return file.getvalue()


def converted(image: Image.Image, profile: bytes) -> Image.Image:
    """The picture in sRGB. Raises `OSError` if its profile is damaged."""
    has_alpha = image.mode.endswith("A")
    try:
        result = ImageCms.profileToProfile(
            image.convert(image.mode.removesuffix("A")),
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            outputMode="RGB",
        )
    except ImageCms.PyCMSError as error:
        raise OSError(0, "its colour profile is damaged") from error
    assert result is not None
    if has_alpha:
        result.putalpha(image.getchannel("A"))
    return result


def upright_size(data: bytes) -> tuple[int, int]:
    """The width and height of the picture as a viewer shows it."""
    if not data.startswith(_JPEG):
        return _upright(data)[0].size
    with _opened(data) as image:  # A JPEG's header is enough.
        is_turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if is_turned else image.size


@functools.lru_cache(1)  # A photo's boxes come one after another.
def _upright(data: bytes) -> tuple[Image.Image, bytes]:
    """The picture, at half its size if it is a huge JPEG, and any profile that must be applied."""
    with _opened(_with_end(data)) as stored:
        if stored.width * stored.height > MAX_PIXELS:
            stored.draft(None, (stored.width // 2, stored.height // 2))
        profile, channels = _profile(stored, data)
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise OSError(0, "its pixels are signed or 32-bit numbers; save it with 8 or 16 bits")
        alpha = "A" * image.has_transparency_data
        if any(_needs(profile, channels)):
            return image.convert({1: "L", 3: "RGB", 4: "CMYK"}[channels] + alpha), profile
        return image.convert("RGB" + alpha), b""


def _with_end(data: bytes) -> bytes:
    """A JPEG that lacks only its end marker gets one."""
    if data.startswith(_JPEG) and data.rfind(END_OF_JPEG) < data.rfind(b"\xff\xda"):
        with contextlib.suppress(tf.errors.OpError):
            decoding.read_whole_jpeg(tf.constant(data), tf.constant([224, 224]), tf.constant(False))
            return data + END_OF_JPEG
    return data


def _asks_for(data: bytes) -> tuple[bool, bool]:
    """What `_needs` says of a file's profile. Few files have one, and only those are opened."""
    if not any(sign in data for sign in (b"acsp", b"iCCP", b"colrnclx")):
        return False, False
    try:
        with _opened(data) as image:
            profile, channels = _profile(image, data)
    except OSError:
        return True, False  # The decoder will say what is wrong.
    converts, has_tables = _needs(profile, channels)
    # The graph fails on a PNG's profile that is very large, or that cannot be unpacked.
    is_beyond = image.format == "PNG" and not 0 < len(profile) < MOST_PACKED_BYTES // 2
    return converts, has_tables or is_beyond


@functools.lru_cache(64)
def _needs(profile: bytes, channels: int) -> tuple[bool, bool]:
    """Whether the graph converts by a profile, and whether the profile is beyond it."""
    with tf.device("/CPU:0"):
        found = colour.read_profile(tf.constant(profile), channels)
    return bool(found.converts), bool(found.has_tables)


def _profile(image: Image.Image, data: bytes) -> tuple[bytes, int]:
    """An image's ICC profile or nothing, and the number of its colour channels."""
    channels = 4 if image.mode == "CMYK" else 1 if Image.getmodebase(image.mode) == "L" else 3
    profile = image.info.get("icc_profile") or b""
    if not profile and data[4:8] == b"ftyp" and (coded := _CODED_COLOURS.search(data)):
        if ord(coded[1]) == _BT_2020 or ord(coded[2]) in _HDR_CURVES:
            raise OSError(0, "its colours are HDR; save it as sRGB")
        if ord(coded[1]) == _P3:
            profile = _display_p3()
    return profile, channels


def _display_p3() -> bytes:
    """sRGB's profile with other primaries."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, primary in zip((b"rXYZ", b"gXYZ", b"bXYZ"), _P3_PRIMARIES, strict=True):
        (at,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, at + 8, *(round(value * 2**16) for value in primary))
    profile[24:36] = bytes(12)  # The time, which would make every call's profile another.
    return bytes(profile)


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    import pi_heif  # Only now, since few inputs need it.

    pi_heif.register_heif_opener()
    file, is_jpeg = io.BytesIO(data), data.startswith(_JPEG)
    most = MAX_JPEG_PIXELS if is_jpeg else MAX_PIXELS
    try:
        # Image.open has a limit of its own, below a phone's largest JPEG.
        with (
            JpegImagePlugin.JpegImageFile(file)
            if is_jpeg
            else Image.open(file, "r", _FORMATS) as image
        ):
            if image.width * image.height > most:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise OSError(0, f"it exceeds {most // 10**6} megapixels") from error
    except Exception as error:  # Each of Pillow's readers has its own.
        reason = getattr(error, "strerror", None) or "it is damaged or cut short"
        raise OSError(0, reason) from error
