"""What is enrolled and what is asked in each of the product recogniser's experiments.

Every third product is "new". The validation protocols use no photo that a test scores for it:
only grocery's training photos, and only the GroZi products that are not new.
"""

import collections
import csv
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import flags

import ca_keras as ca

EVERY = flags.DEFINE_integer("every", 1, "Scores only every nth of grocery's test photos.")

FIFTHS = np.array_split(np.random.default_rng(0).permutation(81), 5)
"""Of grocery's products."""


class Photo(NamedTuple):
    path: Path
    product: int
    context: str


Photos = list[Photo]


class Protocol(NamedTuple):
    """With `groups`, new and old products are scored apart. `unlabelled` is never scored."""

    enrolled: Photos
    queries: Photos
    unlabelled: Photos | None = None
    groups: bool = False


def is_new(product: int) -> bool:
    return product % 3 == 2


def examples(photos: Photos) -> ca.Examples:
    paths, products, contexts = zip(*photos, strict=True)
    return ca.Examples.from_arrays(paths, products, contexts=contexts)


def by_product(photos: Iterable[Photo]) -> list[Photos]:
    groups = collections.defaultdict(list)
    for photo in photos:
        groups[photo.product].append(photo)
    return list(groups.values())


def each(photos: Iterable[Photo], part: Callable[[Photos], Photos]) -> Photos:
    """A part of every product's photos."""
    return [photo for own in by_product(photos) for photo in part(own)]


def old(photos: Photos) -> Photos:
    return [photo for photo in photos if not is_new(photo.product)]


def new(photos: Photos) -> Photos:
    return [photo for photo in photos if is_new(photo.product)]


def grocery(data: Path, name: str) -> Photos:
    """The shop photos of "train" or "test", or the "stock" photos."""
    listing, column = ("classes.csv", 4) if name == "stock" else (f"{name}.txt", 0)
    lines = (data / "grocery" / listing).read_text(encoding="utf-8").splitlines()
    rows = [row for row in csv.reader(lines, skipinitialspace=True) if row[1].isdigit()]
    rows = rows[:: EVERY.value] if name == "test" else rows
    context = "stock" if name == "stock" else "shop"
    return [Photo(data / "grocery" / r[column].lstrip("/"), int(r[1]), context) for r in rows]


def grocery_names(data: Path) -> dict[str, str]:
    """Each product's name by its number, as the data set spells it."""
    lines = (data / "grocery" / "classes.csv").read_text(encoding="utf-8").splitlines()
    return {number: name for name, number, *_ in csv.reader(lines[1:])}


def listed(folder: Path, stock: str) -> tuple[Photos, Photos]:
    """The stock photos in a folder's `photos.csv`, and the others."""
    rows = list(csv.DictReader((folder / "photos.csv").read_text(encoding="utf-8").splitlines()))
    names = sorted({row["label"] for row in rows})
    photos = [Photo(folder / r["path"], names.index(r["label"]), r["context"]) for r in rows]
    return [p for p in photos if p.context == stock], [p for p in photos if p.context != stock]


def racks(data: Path) -> tuple[np.ndarray, ...]:
    """Each box of a product on the racks of drinks, its label and its rack."""
    found, folder = [], data / "racks"
    for row in csv.DictReader((folder / "boxes.csv").read_text(encoding="utf-8").splitlines()):
        left, top, right, bottom = (int(row[key]) for key in ("xmin", "ymin", "xmax", "ymax"))
        box = f"{folder / row['path']}#xywh={left},{top},{right - left},{bottom - top}"
        found += [(box, row["label"], int(row["rack"][4:]))] * (row["label"] != "__UNKNOWN")
    return tuple(map(np.array, zip(*found, strict=True)))


def from_stock(stock: Photos, shop: Photos) -> Protocol:
    """Stock photos alone are enrolled. A fifth of the others are given without their labels."""
    shop = sorted(shop, key=lambda photo: photo.product)
    return Protocol(stock, [p for row, p in enumerate(shop) if row % 5], shop[::5])


def grocery_mixed(data: Path) -> Protocol:
    enrolled = grocery(data, "stock") + old(grocery(data, "train"))
    return Protocol(enrolled, grocery(data, "test"), groups=True)


def grocery_stock(data: Path) -> Protocol:
    return Protocol(grocery(data, "stock"), grocery(data, "test"), grocery(data, "train")[::12])


def grocery_unpictured(data: Path) -> Protocol:
    """Nothing but names is enrolled."""
    return Protocol([], grocery(data, "test"))


def grocery_all(data: Path) -> Protocol:
    return Protocol(grocery(data, "train"), grocery(data, "test"))


def grozi_mixed(data: Path) -> Protocol:
    """A product's crops are frames of one clip, so the old products' figure flatters them."""
    web, shelf = listed(data / "grozi", "web")
    enrolled = each(old(shelf), lambda own: own[::4])
    asked = each(old(shelf), lambda own: own[2::4])
    return Protocol(web + enrolled, new(shelf) + asked, groups=True)


def covers(data: Path) -> Protocol:
    return from_stock(*listed(data / "covers", "reference"))


def office(data: Path) -> Protocol:
    """Each kind's first `amazon` photo, and every third of the others."""
    amazon, others = listed(data / "office", "amazon")
    return from_stock(each(amazon, lambda own: own[:1]), others[::3])


def joined(data: Path) -> Protocol:
    """All five ranges in one catalogue. Each query's context names its range."""
    paths, labels, rack = racks(data)
    is_enrolled, numbers = (
        np.isin(rack, np.unique(rack)[::2]),
        np.unique_inverse(labels)[1].tolist(),
    )
    drinks = np.array(
        [Photo(Path(p), n, "racks") for p, n in zip(paths, numbers, strict=True)], object
    )
    is_asked = ~is_enrolled & np.isin(labels, labels[is_enrolled])
    web, shelf = listed(data / "grozi", "web")
    ranges = {
        "racks": Protocol(*([Photo(*own) for own in drinks[m]] for m in (is_enrolled, is_asked))),
        "grocery": Protocol(spread(grocery(data, "train"), 5), grocery(data, "test")[::4]),
        "grozi": Protocol(web, new(shelf)),
        "covers": covers(data),
        "office": office(data),
    }
    found = Protocol([], [])
    for number, (name, own) in enumerate(ranges.items()):
        first = 1000 * number
        found.enrolled.extend(p._replace(product=first + p.product) for p in own.enrolled)
        found.queries.extend(Photo(p.path, first + p.product, name) for p in own.queries)
    return found


def grocery_validation(data: Path) -> Protocol:
    """Neighbouring files show one shelf, so the old products' queries are their last ones."""
    shop = sorted(grocery(data, "train")[::4])
    enrolled = each(old(shop), lambda own: own[: len(own) // 2])
    asked = each(old(shop), lambda own: own[len(own) * 5 // 8 :])
    return Protocol(grocery(data, "stock") + enrolled, new(shop) + asked, groups=True)


def grozi_validation(data: Path) -> Protocol:
    web, shelf = listed(data / "grozi", "web")
    return from_stock(old(web), old(shelf)[::2])


TESTS = {
    "grocery_mixed": grocery_mixed,
    "grozi_mixed": grozi_mixed,
    "grocery_stock": grocery_stock,
    "grocery_unpictured": grocery_unpictured,
    "covers": covers,
    "office": office,
    "grocery_all": grocery_all,
    "joined": joined,
}
VALIDATIONS = {"grocery_validation": grocery_validation, "grozi_validation": grozi_validation}


def spread(photos: Photos, most: int) -> Photos:
    """At most so many photos of each product, evenly spaced among its files."""

    def part(own: Photos) -> Photos:
        count = min(most, len(own))
        return [own[(2 * step + 1) * len(own) // (2 * count)] for step in range(count)]

    return each(photos, part)
