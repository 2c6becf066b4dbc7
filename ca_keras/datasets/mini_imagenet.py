"""Mini-ImageNet (Vinyals et al., 2016), with superclasses as contexts."""

import csv
import dataclasses
from pathlib import Path

import numpy as np

from ca_keras.data import folders
from ca_keras.data.examples import Examples
from ca_keras.data.split_names import PARTS
from ca_keras.datasets.source import PHOTOS, locate
from ca_keras.errors import InputError, some

PRESET = PHOTOS
# The groups are Perrett et al.'s (tobyperrett/context_splits). They publish no parts, so these
# are the ones that give the usual 64, 16 and 20 classes.
_SUPERCLASSES = {
    ("building", "train"): """
        n02871525 n03127925 n03220513 n03347037 n04149813 n04258138 n04418357 n04435653 n04443257
        n04604644 n06794110 n09246464 n09256479""",
    ("clothes", "train"): """
        n03047690 n03146219 n03527444 n03770439 n03980874""",
    ("food", "train"): """
        n02823428 n02971356 n03400231 n03775546 n04596742 n07584110 n07613480 n07697537 n07747607
        n13054560 n13133613""",
    ("humans", "train"): """
        n02966193 n03535780 n03888605 n04251144 n04509417""",
    ("instrument", "train"): """
        n03272010 n03838899 n03854065 n04296562 n04515003""",
    ("object", "train"): """
        n02747177 n02795169 n03017168 n03062245 n03075370 n03207743 n03337140 n03476684 n03544143
        n03584254 n03676483 n03908618 n03924679 n03998194 n04067472 n04243546 n04522168""",
    ("vehicle", "train"): """
        n02687172 n02950826 n02981792 n03417042 n03773504 n04146614 n04389033 n04612504""",
    ("dog", "val"): """
        n02089867 n02091244 n02091831 n02099601 n02101006 n02105505 n02108089 n02108551 n02108915
        n02110063 n02110341 n02111277 n02113712 n02114548 n02116738 n02120079""",
    ("bird", "test"): """
        n01532829 n01558993 n01843383 n01855672""",
    ("fish", "test"): """
        n01910747 n01930112 n01981276 n02606052""",
    ("insect", "test"): """
        n01749939 n01770081 n02165456 n02174001 n02219486 n04275548""",
    ("other_mammal", "test"): """
        n01704323 n02074367 n02129165 n02138441 n02443484 n02457408""",
}


def load(folder: Path) -> Examples:
    """Reads `images/` with `{train,val,test}.csv`, or `{train,val,test}/<wnid>/` folders.

    The split by class is the original one, by Ravi and Larochelle.
    """
    root = locate(folder, "val*", "Mini-ImageNet")
    rows = [(path, wnid, part) for part in PARTS for path, wnid in _listed(root, part)]
    group = {wnid: key for key, wnids in _SUPERCLASSES.items() for wnid in wnids.split()}
    if unknown := sorted({wnid for _, wnid, _ in rows} - set(group)):
        raise InputError(f"{root} has classes that Mini-ImageNet does not: {some(unknown)}.")
    paths, wnids, original = zip(*rows, strict=True)
    superclasses, by_superclass = zip(*(group[wnid] for wnid in wnids), strict=True)
    return dataclasses.replace(
        Examples.from_arrays(paths, wnids, contexts={"superclass": superclasses}),
        published_splits={"class": np.array(original), "context": np.array(by_superclass)},
    )


def _listed(root: Path, part: str) -> list[tuple[Path, str]]:
    if (root / part).is_dir():
        return [(path, path.parent.name) for path in folders.image_files(root / part)]
    with (root / f"{part}.csv").open(encoding="utf-8-sig", newline="") as file:
        return [(root / "images" / row["filename"], row["label"]) for row in csv.DictReader(file)]
