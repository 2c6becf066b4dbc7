"""CUB-200-2011 (Wah et al., 2011): bird species, with a class attribute as the context."""

import dataclasses
from pathlib import Path

import numpy as np

from ca_keras.data import folders
from ca_keras.data.examples import Examples
from ca_keras.datasets import tfds
from ca_keras.datasets.source import PHOTOS, locate
from ca_keras.errors import InputError, require_choice, some

PRESET = PHOTOS
_COLOUR = "primary_color"
_TABLE = "class_attribute_labels_continuous.txt"
# The only partition of Perrett et al.'s colours that gives the usual 100, 50 and 50 classes.
_HELD_OUT = {"val": ("blue", "red", "white"), "test": ("buff", "green", "grey")}


def load(folder: Path, attribute: str | None = None) -> Examples:
    """Reads the official folder. If that has only the attribute files, TFDS gives the photos.

    A species takes the group's first attribute that over half of its photos have, and otherwise
    the group's first. For the primary colour this gives the labels of Perrett et al.
    """
    attribute = (attribute or _COLOUR).removeprefix("has_")
    root = locate(folder, "classes.txt", "CUB-200-2011")
    species = _second_column(root / "classes.txt")
    if (root / "images").is_dir():
        paths = list(folders.image_files(root / "images"))
        photos = Examples.from_arrays(paths, [path.parent.name for path in paths])
        number = {name: index for index, name in enumerate(species)}
    else:
        photos = tfds.load("caltech_birds2011", None)
        number = {str(index): index for index in range(len(species))}  # TFDS has no names.
    if unknown := [name for name in photos.class_names if name not in number]:
        raise InputError(f"{root / 'classes.txt'} does not list the species {some(unknown)}.")
    index = np.array([number[name] for name in photos.class_names])[photos.labels]
    context = _attribute_of_species(root, attribute)[index]
    published = {"class": np.select([index % 4 == 1, index % 4 == 3], ["val", "test"], "train")}
    if attribute == _COLOUR:
        held_out = [np.isin(context, colours) for colours in _HELD_OUT.values()]
        published["context"] = np.select(held_out, list(_HELD_OUT), "train")
    examples = Examples.from_arrays(
        photos.files, np.array(species)[index], contexts={attribute: context}
    )
    return dataclasses.replace(examples, published_splits=published)


def _attribute_of_species(root: Path, group: str) -> np.ndarray:
    places = [root.parent / "attributes.txt", root / "attributes.txt"]
    listing = next((place for place in places if place.exists()), None)
    if listing is None:
        raise InputError(f"{places[0]} is missing. It comes in CUB's archive, beside {root.name}.")
    names = [name.removeprefix("has_").split("::") for name in _second_column(listing)]
    groups, values = np.array(names).T
    require_choice("CUB attribute", group, dict.fromkeys(groups.tolist()))
    shares = np.loadtxt(root / "attributes" / _TABLE, ndmin=2)[:, groups == group]
    return values[groups == group][np.argmax(shares > 50, axis=1)]


def _second_column(path: Path) -> list[str]:
    return [line.split()[1] for line in path.read_text(encoding="utf-8").splitlines() if line]
