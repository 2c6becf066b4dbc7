"""Image files as inputs: reading them in parallel, and naming the ones that cannot be read."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from ca_keras import progress
from ca_keras.data import decoding, encoded, spooling, transcoding
from ca_keras.data.decoding import Shape
from ca_keras.data.encoded import Encoded
from ca_keras.errors import InputError, some

# Decoded pixels beyond this many bytes are kept in a temporary file and paged in as needed.
MEMORY_BUDGET = 2**30
FORMATS = "JPEG, PNG, BMP, GIF, WebP, TIFF, HEIC or AVIF"
SUFFIXES = decoding.SUFFIXES | {".tif", ".tiff", ".heic", ".heif", ".hif", ".avif"}
BYTES_IN_A_BATCH = 2**25


@dataclasses.dataclass(frozen=True)
class Unreadable:
    """Stands in for an image that could not be decoded."""

    reason: str


def content(image: Encoded) -> bytes:
    """Bytes for the decoder: the file's own, or a PNG of a box or of a format that it lacks.

    Raises `OSError` for a file that is missing or past a limit, or of which no PNG can be made.
    """
    data, box = encoded.stored(image)
    return transcoding.as_png(data, box) if box or transcoding.is_needed(data) else data


def describe(image: Encoded, index: int) -> str:
    """How messages refer to an image."""
    return image if isinstance(image, str) else f"record {index + 1}"


def batches(
    images: Iterable[Encoded], size: int = 256, most_bytes: float = BYTES_IN_A_BATCH
) -> Iterator[tuple[np.ndarray, list[str]]]:
    """The `content` of a few images at a time. One that has none is empty, and has a reason."""
    contents: list[bytes] = []
    reasons: list[str] = []
    for image in images:
        try:
            data, reason = content(image), ""
        except OSError as error:
            data, reason = b"", error.strerror or str(error)
        contents.append(data)
        reasons.append(reason)
        if len(contents) == size or sum(map(len, contents)) > most_bytes:
            yield np.array(contents, object), reasons
            contents, reasons = [], []
    if contents:
        yield np.array(contents, object), reasons


def decode_each(images: Iterable[Encoded], shape: Shape) -> Iterator[np.ndarray | Unreadable]:
    """Yields each image's `uint8` pixels in order, holding only a few at a time."""
    for files, reasons in batches(images):
        decode = _for_batches(decoding.shortest_decoder(files.tolist()), tuple(shape))
        pixels, valid = (result.numpy() for result in decode(tf.constant(files)))
        for data, reason, image, is_valid in zip(files, reasons, pixels, valid, strict=True):
            yield image if is_valid else Unreadable(reason or _diagnosis(data))


@functools.cache
def _for_batches(
    decode: decoding.Decoder, shape: Shape
) -> Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]:
    return tf.function(
        lambda rows: decoding.each_row(lambda data: decode(data, shape), rows),
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )


def _diagnosis(data: bytes) -> str:
    """Decodes a failed image by itself, to hear the decoder's reason."""
    try:
        decoding.decode_image(tf.constant(data), (8, 8, 3))
    except tf.errors.OpError as error:
        if ours := re.search(r"assertion failed: \[(it .*?)\]", error.message):
            return ours[1].replace(decoding.FORMATS, FORMATS)
    return "it is damaged or cut short"


def decode_all(images: Sequence[Encoded], shape: Shape) -> tuple[np.ndarray, dict[int, str]]:
    """Returns `uint8` pixels `[images, *shape]`, and the reason for each unreadable row."""
    pixels = allocate((len(images), *shape), np.uint8)
    problems = {}
    with progress.bar("Reading images", len(images), "image") as bar:
        for row, result in enumerate(decode_each(images, shape)):
            if isinstance(result, Unreadable):
                problems[row] = result.reason
            else:
                pixels[row] = result
            bar.update()
    return pixels, problems


def allocate(shape: Shape, dtype: type | np.dtype) -> np.ndarray:
    """Zeros in memory or, past `MEMORY_BUDGET`, in a temporary file that goes with the process."""
    if np.prod(shape, dtype=float) * np.dtype(dtype).itemsize <= MEMORY_BUDGET:
        return np.zeros(shape, dtype)
    return spooling.mapped_zeros(shape, dtype)


def unreadable_error(
    images: Sequence[Encoded],
    problems: dict[int, str],
    remedy: str = "Replace them, or pass --skip_unreadable to leave them out.",
) -> InputError:
    """The error that names unreadable images."""
    named = some(f"{describe(images[row], row)} ({reason})" for row, reason in problems.items())
    return InputError(f"{len(problems)} of {len(images)} images cannot be read: {named}. {remedy}")
