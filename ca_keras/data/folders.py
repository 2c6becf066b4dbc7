"""Folders of images: `class/image`, or `context/class/image`."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from ca_keras.data import decoding
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, some

# What operating systems, archivers and network drives leave behind, besides hidden files.
_LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
# Images that the decoder cannot read. They are listed, so that they are named and not lost.
_OTHER_IMAGES = {".tif", ".tiff", ".heic", ".heif", ".avif"}


def image_files(folder: Path) -> Iterator[Path]:
    """All image files below a folder, in natural order, without hidden files and other litter."""
    return _walk(folder, frozenset())


def read_folder(folder: Path) -> Examples:
    """Reads `class/image`, or `context/class/image`, whose classes are named `context/class`."""
    paths = list(image_files(folder))
    if not paths:
        raise InputError(f"There are no {decoding.FORMATS} images in {folder}.")
    # macOS stores accents apart from their letters, and other systems together.
    names = [
        [unicodedata.normalize("NFC", part) for part in path.relative_to(folder).parts[:-1]]
        for path in paths
    ]
    depths = [len(parts) for parts in names]
    usual = max(sorted(set(depths), reverse=True), key=depths.count)
    strays = [path for path, depth in zip(paths, depths, strict=True) if depth != usual]
    if strays or usual not in (1, 2):
        raise InputError(
            f"Images in {folder} must all be at class/image, or all at context/class/image. "
            f"These are not: {some(strays or paths, 3)}. Move them, or write a manifest."
        )
    return Examples.from_arrays(
        paths,
        [_as_text("/".join(parts)) for parts in names],
        contexts=[_as_text(parts[0]) for parts in names] if usual == 2 else None,
    )


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # A link back to a parent.
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: _natural(entry.name)):
        if entry.name.startswith(".") or entry.name.lower() in _LITTER:
            continue
        suffix = os.path.splitext(entry.name)[1].lower()
        if entry.is_dir():
            yield from _walk(Path(entry), above | {real})
        elif suffix in decoding.SUFFIXES or suffix in _OTHER_IMAGES:
            yield Path(entry)


def _natural(name: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
