"""What TensorFlow's ops cannot read, as lossless PNG: HEIC, AVIF, TIFF, and boxes in photos."""

import contextlib
import functools
import io
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ca_keras.data.decoding import MAX_PIXELS
from ca_keras.data.encoded import Box

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "HEIF")
# Compressing takes time, so only what would otherwise near the limit on a file's size is.
_MOST_UNCOMPRESSED = 2**25


def is_needed(data: bytes) -> bool:
    """Whether a file is a TIFF, or in the container of HEIC and AVIF."""
    return data.startswith(_TIFF) or data[4:8] == b"ftyp"


def as_png(data: bytes, box: Box | None = None) -> bytes:
    """The upright picture, or a box in it. Raises `OSError` with the reason if it cannot be had."""
    image = _upright(data)
    if box:
        left, top, width, height = box
        if not (0 < width <= image.width - left and 0 < height <= image.height - top):
            raise OSError(0, "its box is not inside the photo")
        image = image.crop((left, top, left + width, top + height))
    file = io.BytesIO()
    is_large = image.width * image.height > _MOST_UNCOMPRESSED
    image.save(file, "PNG", compress_level=int(is_large), icc_profile=None)
    return file.getvalue()


def upright_size(data: bytes) -> tuple[int, int]:
    """The width and height of the picture as a viewer shows it."""
    if not data.startswith(b"\xff\xd8"):
        return _upright(data).size
    with _opened(data) as image:  # A JPEG's header is enough.
        is_turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if is_turned else image.size


@functools.lru_cache(1)  # A photo's boxes come one after another.
def _upright(data: bytes) -> Image.Image:
    with _opened(data) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I;16"):
            return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise OSError(0, "its pixels are signed or 32-bit numbers; save it with 8 or 16 bits")
        return image.convert("RGBA" if image.has_transparency_data else "RGB")


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    import pillow_heif  # Only now, since few inputs need it.

    pillow_heif.register_heif_opener()
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise OSError(0, f"it exceeds {MAX_PIXELS // 10**6} megapixels") from error
    except Exception as error:  # Each of Pillow's readers has its own.
        reason = getattr(error, "strerror", None) or "it is damaged or cut short"
        raise OSError(0, reason) from error
