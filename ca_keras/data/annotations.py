"""Boxes as annotation tools save them: COCO, Pascal VOC and YOLO. Each becomes a manifest."""

import collections
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import msgspec

from ca_keras.data import folders, images, notices, sheets
from ca_keras.data.split_names import part_named
from ca_keras.errors import InputError, log, some

_CORNERS = "xmin", "ymin", "xmax", "ymax"
_CLASS_LISTS = re.compile(r"(classes|labels|_darknet)\.(txt|names|labels)|.*\.names|.*\.ya?ml")
_YOLO_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\s+[-\d.,e]+){4}")
_SIGNS_IN = 512


class _Row(NamedTuple):
    """The cells of one box, and the file or entry that it was read from."""

    source: str
    path: Path
    label: str
    corners: tuple[object, ...]
    size: tuple[object, object] = ("", "")
    box_unit: str = "pixels"


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float = 0
    height: float = 0


class _Category(msgspec.Struct):
    id: int | str
    name: str | int


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0


class _Coco(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def read(source: Path) -> sheets.Sheet | None:
    """The manifest of a COCO file, or of a folder with VOC or YOLO files. None for any other."""
    if source.is_file():
        return _as_sheet(source, list(_coco(source)), "COCO")
    files = list(folders.visible_files(source))
    photos = _Photos([path for path in files if path.suffix.lower() in images.SUFFIXES])
    voc = [path for path in files if _starts(path, ".xml", re.compile(rb"(?s).*<annotation"))]
    yolo = [path for path in files if path.stem in photos.stems and path.suffix.lower() == ".txt"]
    if not any(_starts(path, ".txt", _YOLO_LINE) for path in yolo):
        yolo = []
    if not voc and not yolo:
        return None
    texts = {path for path in files if path.suffix.lower() == ".txt"} - {*([] if voc else yolo)}
    unused = sorted(path for path in texts if not _CLASS_LISTS.fullmatch(path.name.lower()))
    notices.passed_over(unused, "text file(s)", "Only folders such as train and val give a split.")
    if voc:
        rows = [row for path in voc for row in _voc(path, photos)]
    else:
        names = _class_names(source, files)
        rows = [row for path in yolo for row in _yolo(path, photos, names)]
    notices.passed_over(
        sorted({*photos.paths} - {row.path for row in rows}), "photo(s) without a box"
    )
    return _as_sheet(source, rows, "Pascal VOC" if voc else "YOLO")


class _Photos:
    """Finds the photo that an annotation is of, wherever its tool has put that."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths, self.stems = paths, collections.defaultdict(list)
        for path in paths:
            self.stems[path.stem].append(path)

    def of(self, annotation: Path, name: str = "") -> Path:
        """Among several, that of the stated name, and then with the most folders in common."""
        stems = annotation.stem, Path(name).stem
        found = next(filter(None, map(self.stems.get, stems)), [])
        found = [path for path in found if path.name == name] or found
        common = [len({*path.parent.parts} & {*annotation.parent.parts}) for path in found]
        best = [path for path, count in zip(found, common, strict=True) if count == max(common)]
        if len(best) != 1:
            remedy = f"Rename all but one of {some(best)}." if best else "Put it beside that file."
            raise InputError(f"{annotation} has no single photo named {stems[0]}. {remedy}")
        return best[0]


def _starts(path: Path, suffix: str, pattern: re.Pattern[bytes]) -> bool:
    if path.suffix.lower() != suffix:
        return False
    with path.open("rb") as file:
        return bool(pattern.match(file.read(_SIGNS_IN)))


def _coco(path: Path) -> Iterator[_Row]:
    if path.stat().st_size > sheets.MAX_BYTES:
        raise InputError(f"{path} exceeds the limit of {sheets.MAX_BYTES >> 30} GiB. Split it.")
    try:
        found = msgspec.json.decode(path.read_text("utf-8-sig"), type=_Coco, strict=False)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(
            f"{path} is not a COCO file of boxes: {error}. Export it again."
        ) from error
    photos, names = {own.id: own for own in found.images}, {c.id: c.name for c in found.categories}
    # Tools put the photos beside the file, or in a folder beside it or beside its own.
    near = path.parent, path.absolute().parent.parent
    inner = (
        "",
        "images",
        "data",
        path.stem.rpartition("_")[2],
        f"images/{path.stem.rpartition('_')[2]}",
    )
    crowds = [n for n, own in enumerate(found.annotations, 1) if own.iscrowd]
    notices.passed_over(crowds, "annotation(s) of crowds, which are no single product")
    bare = photos.keys() - {own.image_id for own in found.annotations}
    notices.passed_over(sorted(photos[own].file_name for own in bare), "photo(s) without a box")
    for number, own in enumerate(found.annotations, 1):
        if own.image_id not in photos or own.category_id not in names:
            raise InputError(
                f"{path}: annotation {number} names an image or a category that it lacks."
            )
        photo, (left, top, width, height) = photos[own.image_id], own.bbox
        name = photo.file_name.replace("\\", "/")
        places = [
            folder / part / n for n in (name, Path(name).name) for folder in near for part in inner
        ]
        if not own.iscrowd:
            yield _Row(
                str(number),
                next(filter(Path.is_file, places), places[0]),
                str(names[own.category_id]),
                (left, top, left + width, top + height),
                (photo.width, photo.height),
            )


def _voc(path: Path, photos: _Photos) -> Iterator[_Row]:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{path} is not whole XML ({error}). Export it again.") from error
    named = Path(root.findtext("filename", "").strip().replace("\\", "/")).name
    size = root.findtext("size/width", ""), root.findtext("size/height", "")
    for number, own in enumerate(root.findall("object"), 1):
        corners = tuple(own.findtext(f"bndbox/{name}", "none") for name in _CORNERS)
        photo = photos.of(path, named)
        yield _Row(f"{number} of {path}", photo, own.findtext("name", ""), corners, size)


def _yolo(path: Path, photos: _Photos, names: dict[int, str]) -> Iterator[_Row]:
    """A line is a class, and then a box's centre and size or a polygon's corners, as fractions."""
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if not (cells := line.replace(",", ".").split()):
            continue
        try:
            label, values = int(cells[0]), list(map(float, cells[1:]))
            if len(values) < 6 or len(values) % 2:
                x, y, width, height = values[:4] if len(values) == 5 else values  # And a score.
                values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
            name = names[label] if names else str(label)
        except (ValueError, KeyError) as error:
            raise InputError(
                f"{path}, line {number} is not a listed class with a box or a polygon. Correct it."
            ) from error
        corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
        yield _Row(f"{number} of {path}", photos.of(path), name, corners, box_unit="fractions")


def _class_names(folder: Path, files: list[Path]) -> dict[int, str]:
    """From the lists in the folder or, since it may be one part of a split, just above it."""
    above = sorted(filter(Path.is_file, folder.resolve().parent.iterdir()))
    for near in (files, above if part_named(folder.resolve().name) else []):
        lists = {path: _listed(path) for path in near if _CLASS_LISTS.fullmatch(path.name.lower())}
        lists = {path: names for path, names in lists.items() if names}
        if len({tuple(names.items()) for names in lists.values()}) > 1:
            raise InputError(f"{some(lists)} list different classes. Keep only the right one.")
        if lists:
            return next(iter(lists.values()))
    log.warning("%s has no classes.txt or data.yaml, so its labels are numbers.", folder)
    return {}


def _listed(path: Path) -> dict[int, str]:
    import yaml  # Only now, since few inputs need it.

    try:
        text = path.read_text("utf-8-sig")
        if path.suffix.lower() not in (".yaml", ".yml"):
            return dict(enumerate(map(str.strip, text.strip().splitlines())))
        # This loader makes nothing but text, so that 007 and "no" stay as they were typed.
        found = yaml.load(text, yaml.BaseLoader)
        names = found.get("names", {}) if isinstance(found, dict) else {}
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(number): str(name) for number, name in pairs}
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path} is not a list of classes in UTF-8. Correct it.") from error


def _as_sheet(source: Path, rows: list[_Row], kind: str) -> sheets.Sheet:
    distinct = list({row[1:]: row for row in rows}.values())
    if not distinct:
        raise InputError(f"{source} has no boxes. Draw some, and export them again.")
    log.info("Read %d boxes of %s as %s.", len(distinct), source, kind)
    if len(distinct) < len(rows):
        log.warning("Left out %d boxes that repeat others.", len(rows) - len(distinct))
    distinct.sort(key=lambda row: row.path)  # A photo's boxes share its decoding.
    base = Path(os.path.abspath(source.parent if source.is_file() else source))
    parts = [_part(Path(os.path.abspath(row.path)), base) for row in distinct]
    if any(parts) and not all(parts):
        strays = {row.path for row, part in zip(distinct, parts, strict=True) if not part}
        raise InputError(
            f"{some(sorted(strays))} lie in no folder of the split. Move them into one."
        )
    names = "path", "label", *_CORNERS, "image_width", "image_height", "box_unit", "split"
    cells = (
        (
            row.path.absolute(),
            row.label,
            *row.corners,
            *row.size,
            row.box_unit,
            part,
        )
        for row, part in zip(distinct, parts, strict=True)
    )
    columns = {
        name: [str(cell).strip() for cell in own]
        for name, own in zip(names, zip(*cells, strict=True), strict=True)
    }
    lines = [row.source for row in distinct]
    return sheets.Sheet(source, columns, {name: name for name in names}, lines, ",", names[:2])


def _part(photo: Path, base: Path) -> str:
    folders = photo.relative_to(base).parent.parts if photo.is_relative_to(base) else ()
    return next(filter(None, map(part_named, folders)), "")
