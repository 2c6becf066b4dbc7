"""The Grocery Store Dataset (Klasson, Zhang and Kjellström, 2019): phone photos of 81 products."""

import csv
from pathlib import Path

from ca_keras.data.examples import Examples
from ca_keras.data.split_names import PARTS
from ca_keras.datasets.source import PHOTOS, locate

PRESET = PHOTOS


def load(folder: Path) -> Examples:
    """The shop photos, with the coarse class as the context.

    The official parts share their products, so they are merged.
    """
    root = locate(folder, "classes.csv", "the Grocery Store Dataset")
    products = {int(row[1]): row for row in _rows(root / "classes.csv")[1:]}
    rows = [
        (root / path, products[int(product)])
        for part in PARTS
        if (root / f"{part}.txt").exists()
        for path, product, _ in _rows(root / f"{part}.txt")
    ]
    return Examples.from_arrays(
        [path for path, _ in rows],
        [product[0] for _, product in rows],
        contexts={"coarse class": [product[2] for _, product in rows]},
    )


def _rows(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [row for row in csv.reader(file, skipinitialspace=True) if row]
