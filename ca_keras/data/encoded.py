"""Image files that are not decoded yet: where their bytes are, and what stands for them.

This module imports no TensorFlow, so that a catalogue can be edited without it.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ca_keras.data.spooling import Spooled

MAX_BYTES = 256 * 2**20
_BOX = re.compile(r"#xywh=([0-9]+),([0-9]+),([0-9]+),([0-9]+)\Z")

Box = tuple[int, int, int, int]
"""Left, top, width and height, in pixels of the upright photo."""


class Read(NamedTuple):
    """A file's own bytes, and any box in it."""

    data: bytes
    box: Box | None


class Refused(bytes):
    """Stands for a picture of which no file could be made, and holds the reason."""


Encoded = str | bytes | Spooled | Read
"""An image file's content or path. A path that ends in `#xywh=X,Y,W,H` means that box in it."""


def is_web_address(path: str) -> bool:
    """Whether a path is a URL, even after `Path` has dropped one of its slashes."""
    return bool(re.match("(https?|s?ftp|gs|s3):/", path, re.IGNORECASE))


def boxed(path: str, box: Box) -> str:
    """The input that stands for a box in an image file."""
    return f"{path}#xywh={','.join(map(str, box))}"


def file_of(image: Encoded) -> Encoded:
    """The input without its box."""
    return _BOX.sub("", image) if isinstance(image, str) else image


def stored(image: Encoded) -> Read:
    """The file's own bytes, and any box. Raises `OSError` if it is missing or too large."""
    if isinstance(image, Refused):
        raise OSError(0, image.decode())
    if not isinstance(image, str):
        return image if isinstance(image, Read) else Read(bytes(image), None)
    path = _BOX.sub("", image)
    if is_web_address(path):
        raise OSError(0, "it is a web address; download it first")
    if os.path.getsize(path) > MAX_BYTES:
        raise OSError(0, f"it exceeds {MAX_BYTES >> 20} MiB")
    with open(path, "rb") as file:
        return Read(file.read(), box_of(image))


def digest(photo: Encoded | np.ndarray) -> bytes:
    """16 bytes that stand for a photo's content. Empty for a file that cannot be opened."""
    return next(read_each([photo]))[0]


def read_each(photos: Iterable[Encoded | np.ndarray]) -> Iterator[tuple[bytes, Any]]:
    """Each photo's `digest`, and the photo in a form that is decoded without being read again.

    Boxes that follow one another in one file share its reading and its hashing.
    """
    last, data, hashed = None, b"", hashlib.sha256()
    for photo in photos:
        if isinstance(photo, np.ndarray):
            yield hashlib.sha256(photo.tobytes()).digest()[:16], photo
            continue
        file, box = file_of(photo), box_of(photo)
        if file != last:
            try:
                data = stored(file).data
            except OSError:
                yield b"", photo
                continue
            last, hashed = file, hashlib.sha256(data)
        own = hashed.copy()
        own.update(boxed("", box).encode() if box else b"")
        yield own.digest()[:16], Read(data, box)


def box_of(image: Encoded) -> Box | None:
    """The box that an input stands for, unless it is a whole photo."""
    if isinstance(image, str) and (box := _BOX.search(image)):
        return int(box[1]), int(box[2]), int(box[3]), int(box[4])
    return image.box if isinstance(image, Read) else None
