"""Image files that are not decoded yet: where their bytes are, and what stands for them.

This module imports no TensorFlow, so that a catalogue can be edited without it.
"""

import hashlib
import os
import re

import numpy as np

from ca_keras.data.spooling import Spooled

MAX_BYTES = 256 * 2**20
_BOX = re.compile(r"#xywh=([0-9]+),([0-9]+),([0-9]+),([0-9]+)\Z")

Box = tuple[int, int, int, int]
"""Left, top, width and height, in pixels of the upright photo."""
Encoded = str | bytes | Spooled
"""An image file's content or path. A path that ends in `#xywh=X,Y,W,H` means that box in it."""


def is_file(value: object) -> bool:
    """Whether an input is an image file, by path or by content, rather than numbers."""
    return isinstance(value, Encoded | os.PathLike)


def as_encoded(image: Encoded | os.PathLike[str]) -> Encoded:
    """A path as plain text. Content stays as it is."""
    return image if isinstance(image, bytes | Spooled) else str(image)


def boxed(path: str, box: Box) -> str:
    """The input that stands for a box in an image file."""
    return f"{path}#xywh={','.join(map(str, box))}"


def file_of(image: Encoded) -> Encoded:
    """The input without its box."""
    return _BOX.sub("", image) if isinstance(image, str) else image


def stored(image: Encoded) -> tuple[bytes, Box | None]:
    """The file's own bytes, and any box. Raises `OSError` if it is missing or too large."""
    if not isinstance(image, str):
        return bytes(image), None
    path, box = _BOX.sub("", image), _BOX.search(image)
    if os.path.getsize(path) > MAX_BYTES:
        raise OSError(0, f"it exceeds {MAX_BYTES >> 20} MiB")
    with open(path, "rb") as file:
        return file.read(), (int(box[1]), int(box[2]), int(box[3]), int(box[4])) if box else None


def identity(image: Encoded) -> bytes:
    """The file's own bytes and any box, which tell inputs apart without decoding them."""
    data, box = stored(image)
    return data + boxed("", box).encode() if box else data


def digest(photo: Encoded | np.ndarray) -> bytes:
    """16 bytes that stand for a photo's content. Empty for a file that cannot be opened."""
    try:
        content = photo.tobytes() if isinstance(photo, np.ndarray) else identity(photo)
    except OSError:
        return b""
    return hashlib.sha256(content).digest()[:16]
