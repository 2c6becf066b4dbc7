"""Folders of images: `class/image` or `context/class/image`, with or without a ready-made split."""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ca_keras.data import images, notices
from ca_keras.data.contexts import as_name
from ca_keras.data.examples import Examples
from ca_keras.data.split_names import part_named, ready_made
from ca_keras.errors import InputError, log, some

# What operating systems, archivers, tools and network drives leave behind. It is nobody's data.
_LITTER = re.compile(
    r"\._.*|\.ds_store|\.git(keep|ignore|attributes)?|\.ipynb_checkpoints|\.thumbnails|\.trash.*"
    r"|__macosx|__pycache__|@eadir|\$recycle\.bin|system volume information|thumbs\.db|desktop\.ini"
)
Place = tuple[str, ...]
"""The folders above an image, from the outermost."""


def image_files(folder: Path) -> Iterator[Path]:
    """All image files below a folder, in natural order. The log names whatever else is there."""
    found: dict[str, list[Path]] = {"image": [], "file": [], "empty": [], "hidden": []}
    for kind, path in _walk(folder, frozenset()):
        found[kind].append(path)
    remedy = "To use a photo among them, give it an extension such as .jpg."
    notices.passed_over(found["file"], "file(s) not named as images", remedy)
    notices.passed_over(found["empty"], "folder(s) without images")
    notices.passed_over(found["hidden"], "hidden name(s)", "To use one, remove its leading dot.")
    return iter(found["image"])


def visible_files(folder: Path) -> Iterator[Path]:
    """All files below a folder that are neither hidden nor litter, in natural order."""
    return (path for kind, path in _walk(folder, frozenset()) if kind in ("image", "file"))


def has_images(folder: Path) -> bool:
    """Whether there is an image file anywhere below a folder."""
    return any(kind == "image" for kind, _ in _walk(folder, frozenset()))


def read_folder(folder: Path, same_classes: bool = False) -> Examples:
    """Reads `class/image` or `context/class/image`, which may lie in folders named as parts.

    A class under a context is named `context/class`. With `same_classes` it is named by its own
    folder alone, and all the folders above that name its context.
    """
    places = {path: _place(path, folder) for path in image_files(folder)}
    if not places:
        raise InputError(f"There are no {images.FORMATS} images in {folder}.")
    places, parts = _without_parts(places, folder)
    _require_one_layout(places, folder, same_classes)
    nested = len(next(iter(places.values()))) > 1
    if not nested:
        notices.unused_flags("a folder without contexts", same_classes=same_classes)
    elif not same_classes:
        _tell_of_repeats(set(places.values()))
    examples = Examples.from_arrays(
        list(places),
        [place[-1] if same_classes else "/".join(place) for place in places.values()],
        contexts=["/".join(place[:-1]) for place in places.values()] if nested else None,
        parts=parts,
    )
    return dataclasses.replace(examples, named_by_folders=True)


def _without_parts(
    places: dict[Path, Place], folder: Path
) -> tuple[dict[Path, Place], list[str] | None]:
    """Takes the level of folders that are named as parts out of each place, if there is one."""
    for level in range(3):
        if not (parts := _parts_at(level, set(places.values()))):
            continue
        inside = {path: p for path, p in places.items() if p[level:] and p[level] in parts}
        beside = {path.relative_to(folder).parts[0] for path in places.keys() - inside.keys()}
        remedy = "To use their images, move them into a part's class folders."
        notices.passed_over(sorted(beside), f"name(s) beside {some(sorted(parts))}", remedy)
        log.info("The folders %s give the split.", some(sorted(parts)))
        rest = {path: place[:level] + place[level + 1 :] for path, place in inside.items()}
        return rest, [parts[place[level]] for place in inside.values()]
    return places, None


def _parts_at(level: int, places: set[Place]) -> dict[str, str]:
    """The part of each folder at a level, if they are a split. `train` may also be a class."""
    if level == 0:
        return ready_made({place[0] for place in places if len(place) > 1})
    names = {place[level] if place[level:] else "" for place in places}
    return ready_made(names) if len(names) > 1 and all(map(part_named, names)) else {}


def _require_one_layout(places: dict[Path, Place], folder: Path, same_classes: bool) -> None:
    depths = Counter(map(len, places.values()))
    usual = max(depths, key=lambda depth: (depths[depth], depth))
    tops = {part_named(place[0]) for place in set(places.values()) if place}
    if usual == 0 or (usual == 1 and len(tops) > 1 and None not in tops):
        raise InputError(
            f"The images in {folder} are not in class folders. Put each in a folder named for its "
            "class, or list them in a manifest with the columns path and label."
        )
    above = {place[:end] for place in set(places.values()) for end in range(len(place))}
    is_tree = min(depths) > 1 and above.isdisjoint(places.values())
    if (len(depths) == 1 and usual <= 2) or (is_tree and same_classes):
        return
    if is_tree:
        deepest = max(places, key=lambda path: len(places[path]))
        raise InputError(
            f"{folder} has images deeper than context/class/image, such as {deepest}. Pass "
            "--same_classes to take each image's own folder as its class, and the folders above "
            "as its context. Or list the images in a manifest."
        )
    strays = [path for path, place in places.items() if len(place) != usual]
    raise InputError(
        f"Most images in {folder} are {usual} folder(s) deep, but {len(strays)} are not: "
        f"{some(strays, 3)}. Move them to that depth or out, or list the images in a manifest."
    )


def _tell_of_repeats(places: set[Place]) -> None:
    counts = Counter(place[-1] for place in sorted(places))
    if repeated := [name for name, count in counts.items() if count > 1]:
        log.warning(
            "%d class folder name(s) repeat under several contexts (%s), and training takes "
            "them as different classes. If a name means one class everywhere, pass --same_classes.",
            len(repeated),
            some(repeated, 3),
        )


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[tuple[str, Path]]:
    """Yields what lies below a folder, each as an "image", "file", "empty" or "hidden"."""
    real = folder.resolve()
    links_back = real in above
    entries = [] if links_back else sorted(os.scandir(folder), key=lambda e: _natural(e.name))
    holds_any = False
    for entry in entries:
        if _LITTER.fullmatch(entry.name.lower()):
            continue
        if entry.name.startswith("."):
            yield "hidden", Path(entry)
        elif entry.is_dir():
            holds_any = True
            yield from _walk(Path(entry), above | {real})
        else:
            is_image = os.path.splitext(entry.name)[1].lower() in images.SUFFIXES
            holds_any |= is_image
            yield "image" if is_image else "file", Path(entry)
    if above and not holds_any:
        yield "empty", folder


def _natural(name: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def _place(path: Path, folder: Path) -> Place:
    return tuple(as_name(os.fsencode(name)) for name in path.relative_to(folder).parts[:-1])
