"""The same boxes as COCO, Pascal VOC and YOLO, in the layouts that tools save."""

import json

import pytest
from PIL import Image

import ca_keras as ca

BOXES = {
    "a": [("Tee grün", 20, 10, 120, 90), ("007", 130, 0, 200, 100)],
    "b": [("007", 0, 50, 180, 80)],
}
NAMES = ["Tee grün", "007"]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))


def photos(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name in BOXES:
        Image.new("RGB", (200, 100)).save(folder / f"{name}.JPG")


def coco(folder, images="images", file="annotations/instances_train.json", **changes):
    photos(folder / images)
    content = {
        "images": [{"id": n, "file_name": f"{n}.JPG", "width": 400, "height": 200} for n in BOXES],
        "categories": [{"id": 5 + n, "name": name} for n, name in enumerate(NAMES)],
        "annotations": [
            {"image_id": n, "category_id": 5 + NAMES.index(label), **changes}
            | {"bbox": [2 * x, 2 * y, 2 * (right - x), 2 * (bottom - y)]}
            for n, boxes in BOXES.items()
            for label, x, y, right, bottom in boxes
        ],
    }
    write(folder / file, json.dumps(content))
    return folder / file


def voc(folder, images="JPEGImages", files="Annotations"):
    photos(folder / images)
    form = "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}.0</ymin><xmax>{}</xmax>"
    form += "<ymax>\n{}</ymax></bndbox></object>"
    for name, boxes in BOXES.items():
        objects = "".join(form.format(*box) for box in boxes)
        write(folder / files / f"{name}.xml", f"<annotation>\n{objects}</annotation>")
    return folder


def yolo(
    folder,
    images="images/train",
    files="labels/train",
    names=("data.yaml", "names: [Tee grün, 007]"),
):
    photos(folder / images)
    write(folder / names[0], names[1])
    for name, boxes in BOXES.items():
        lines = (
            f"{NAMES.index(label)} {(x + r) / 400} {(y + b) / 200} {(r - x) / 200} {(b - y) / 100}"
            for label, x, y, r, b in boxes
        )
        write(folder / files / f"{name}.txt", "\n\n".join(lines))
    return folder


@pytest.mark.parametrize(
    "saved",
    [
        coco,
        lambda folder: coco(folder, "", "_annotations.coco.json"),
        lambda folder: coco(folder, "train"),
        voc,
        lambda folder: voc(folder, "", ""),
        yolo,
        lambda folder: yolo(folder, "", "", ("classes.txt", "Tee grün\n007\n")),
        lambda folder: yolo(folder, "train/images", "train/labels") / "train",
        lambda folder: yolo(folder, names=("d.yml", "names:\n  0: Tee grün\n  1: 007")),
    ],
)
def test_every_form_gives_the_boxes_of_a_manifest(saved, tmp_path):
    examples = ca.read_examples(saved(tmp_path / "export"))
    pairs = zip(examples.files, examples.labels, strict=True)
    assert [(path.rpartition("/")[2], examples.class_names[n]) for path, n in pairs] == [
        (f"{name}.JPG#xywh={x},{y},{right - x},{bottom - y}", label)
        for name, boxes in BOXES.items()
        for label, x, y, right, bottom in boxes
    ]


@pytest.mark.parametrize(
    ("form", "file", "text", "message"),
    [
        (coco, "annotations/instances_train.json", "[]", "not a COCO file"),
        (voc, "Annotations/a.xml", "<annotation><object>", "not whole XML"),
        (voc, "Annotations/a.xml", "<annotation><object/></annotation>", "is not four numbers"),
        (voc, "Annotations/c.xml", "<annotation><object/></annotation>", "no single photo named c"),
        (yolo, "labels/train/a.txt", "2 0.5 0.5 0.1 0.1", "line 1 is not a listed class"),
        (yolo, "labels/train/a.txt", "1 50 50 10 10", "leaves the upright photo"),
        (yolo, "labels/train/a.txt", "1 0.5 0.5", "line 1 is not a listed class"),
        (yolo, "classes.txt", "007\nTee grün", "list different classes"),
    ],
)
def test_a_fault_is_named(form, file, text, message, tmp_path):
    source = form(tmp_path)
    write(tmp_path / file, text)
    with pytest.raises(ca.InputError, match=message):
        ca.read_examples(source)


def test_a_photo_without_boxes_is_named_and_a_caption_is_no_annotation(tmp_path, caplog):
    write(yolo(tmp_path / "yolo") / "labels/train/b.txt", "")
    assert len(ca.read_examples(tmp_path / "yolo")) == 2
    assert "1 photo(s) without a box" in caplog.text
    photos(tmp_path / "plain" / "tea")
    write(tmp_path / "plain" / "tea" / "a.txt", "2 cups of tea")
    assert ca.read_examples(tmp_path / "plain").class_names == ("tea",)
