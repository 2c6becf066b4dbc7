"""Pictures as a program holds them: uploads, PIL images, and arrays of any size and scale."""

import contextlib
import io
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from ca_keras.data import encoded, spooling
from ca_keras.errors import log

OTHER_SCALE = "its pixels are neither from 0 to 1 nor from 0 to 255; undo any normalising"
_CHANNELS = 1, 3, 4
# Resizing overshoots by up to this share of the range.
_OVERSHOOT = 0.2
# Normalised pixels stay below this.
_DARK = 16


def is_picture(item: object) -> bool:
    """Whether an input is an image file in any form, or a PIL image, rather than numbers."""
    kinds = encoded.Encoded | os.PathLike | bytearray | memoryview | Image.Image
    return isinstance(item, kinds) or callable(getattr(item, "read", None))


def are_crops(items: Any) -> bool:
    """Whether the inputs are pictures that do not form one array."""
    if not isinstance(items, list | tuple) and getattr(items, "dtype", None) != np.dtype(object):
        return is_picture(items[0])
    if any(map(is_picture, items)):
        return True
    shapes = {tuple(getattr(item, "shape", ())) for item in items}
    are_bytes = all(getattr(item, "dtype", None) == np.dtype("u1") for item in items)
    has_channels = any(len(s) == 3 and (s[-1] in _CHANNELS or s[0] == 3) for s in shapes)
    return len(shapes) > 1 and (are_bytes or has_channels)


def as_file(item: Any) -> encoded.Encoded:
    """Any picture as an image file. One that cannot be had is a file that says why when read."""
    try:
        if isinstance(item, str | os.PathLike):
            return str(item)
        if isinstance(item, encoded.Encoded):
            return item
        if isinstance(item, bytearray | memoryview):
            return bytes(item)
        if hasattr(item, "read"):  # FastAPI's own read() is a coroutine.
            return _content(item.file if hasattr(getattr(item, "file", 0), "read") else item)
        return _saved(item if isinstance(item, Image.Image) else _image(np.asarray(item)))
    except (OSError, ValueError) as error:
        return encoded.Refused(str(error).encode(errors="replace"))


def as_files(items: Iterable[Any]) -> np.ndarray:
    """`as_file` of each, as an array of objects."""
    return np.array(list(map(as_file, items)), object)


def as_unit(rows: tf.Tensor) -> tf.Tensor:
    """Each picture in [0, 1], from that scale or from 0 to 255. One on another scale is NaN."""
    axes = range(1, rows.shape.rank)
    least, most = tf.reduce_min(rows, axes, True), tf.reduce_max(rows, axes, True)
    is_whole = tf.reduce_all(rows == tf.abs(tf.round(rows)), axes, True)
    is_wide = (most > _DARK) | (is_whole & (most > 1))
    white = tf.where(is_wide, 255.0, 1.0)
    fits = (least >= -_OVERSHOOT * white) & (most <= (1 + _OVERSHOOT) * white)
    return tf.where(fits, rows / white, np.nan)


def scaled(rows: np.ndarray) -> np.ndarray:
    """`as_unit` for pictures of any type. Integers are never from 0 to 1."""
    if rows.dtype.kind not in "iu":
        return as_unit(tf.constant(rows.astype(np.float32))).numpy()
    fits = ((rows >= 0) & (rows <= 255)).all(tuple(range(1, rows.ndim)), keepdims=True)
    return np.where(fits, rows.astype(np.float32) / 255, np.float32("nan"))


def is_model_input(picture: np.ndarray) -> bool:
    """Whether a picture is of `uint8`, or from 0 to 1."""
    return picture.dtype == np.uint8 or bool(np.abs(picture - 0.5).max() <= 0.5 + _OVERSHOOT)


def as_pixels(batch: np.ndarray) -> np.ndarray:
    """A batch that is plainly of pictures from 0 to 255 as `uint8`, channels last. Others stay."""
    turned = _channels_last(batch, 1) if batch.ndim == 4 else batch
    if batch.dtype == np.uint8:
        return turned
    if not are_unscaled(turned):
        return batch
    log.info("The inputs span 0 to 255, so they are pixels, and reach models in [0, 1].")
    rows = (255 * row if row.max() <= 1 and (row % 1).any() else row for row in turned)
    return spooling.spooled(row.round().clip(0, 255).astype(np.uint8) for row in rows)


def are_unscaled(batch: np.ndarray) -> bool:
    """Whether a batch is of pictures that span 0 to 255, and not of other measurements."""
    if batch.ndim != 4 or batch.shape[-1] not in (1, 3) or (most := float(batch.max())) <= _DARK:
        return False
    least = float(batch.min())
    if least >= 0 and most <= 255 and not any((row % 1).any() for row in batch):
        return True
    return 128 < most < 320 and -most / 4 < least < most / 2


def _channels_last(array: np.ndarray, first: int = 0) -> np.ndarray:
    is_first = array.shape[-1] > 4 and array.shape[first] in (1, 3)
    return np.moveaxis(array, first, -1) if is_first else array


def _image(array: np.ndarray) -> Image.Image:
    pixels = _channels_last(np.atleast_3d(array)) if array.ndim == 3 else array[..., None]
    is_picture = pixels.ndim == 3 and pixels.shape[-1] in _CHANNELS and array.dtype.kind in "biuf"
    if not is_picture or not array.size:
        raise ValueError(f"an array of {array.dtype} with shape {array.shape} is no picture")
    if pixels.dtype != np.uint8:
        if np.isnan(unit := scaled(pixels[None])[0]).any():
            raise ValueError(OTHER_SCALE)
        pixels = np.rint(255 * unit.clip(0, 1)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def _saved(image: Image.Image) -> bytes:
    """A lossless file of the upright picture, with its colour profile."""
    image, file = ImageOps.exif_transpose(image), io.BytesIO()
    if image.mode in ("I", "F"):
        image = _image(np.asarray(image))
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B", "CMYK"):
        image = image.convert({"La": "LA", "RGBa": "RGBA", "PA": "RGBA"}.get(image.mode, "RGB"))
    image.save(file, "TIFF" if image.mode == "CMYK" else "PNG", compress_level=1)
    return file.getvalue()


def _content(file: Any) -> bytes:
    """All of an open file, wherever it stands. It stands there again afterwards."""
    with contextlib.ExitStack() as stack:
        if getattr(file, "seekable", bool)():
            stack.callback(file.seek, file.tell())
            file.seek(0, os.SEEK_END)
            if file.tell() > encoded.MAX_BYTES:
                raise ValueError(f"it exceeds {encoded.MAX_BYTES >> 20} MiB")
            file.seek(0)
        data = "" if isinstance(file, io.TextIOBase) else file.read()
        if not isinstance(data, bytes | bytearray):
            raise ValueError("its read() gives no bytes; open it with 'rb'")
        return bytes(data)
