"""Real photos from several contexts, split so that training is confounded, or crossed.

Every third class is a test class in all splits, so tuning never sees it. A split deals the others
to training and validation, and gives each training class its context.
"""

import csv
import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

import ca_keras as ca
from ca_keras.data.contexts import group_rows

SETS = ("covers", "office", "grozi", "grocery")
REGIMES = ("confounded", "crossed", "unseen", "shuffled")
_MOST_PHOTOS, _COPIES, _SHARE_VALIDATED = 6, 3, 0.3
COPY = "train"
"""The part that `photos` gives its augmented copies, which only training may use."""


def photos(data: Path, name: str) -> ca.Examples:
    """Up to six photos of each class in each context, and up to three augmented copies."""
    listed = _listing(data / name)
    groups = group_rows(np.unique([row[1:] for row in listed], axis=0, return_inverse=True)[1])
    classes, found = sorted({label for _, label, _ in listed}), []
    for number, rows in enumerate(groups):
        kept = [listed[row] for row in rows[:: -(-len(rows) // _MOST_PHOTOS)]]
        is_test, rng = classes.index(kept[0][1]) % 3 == 2, np.random.default_rng(number)
        found += [(Path(p).read_bytes(), *rest, "test" if is_test else "val") for p, *rest in kept]
        for copy in range(0 if is_test else min(_COPIES, 2 * len(kept))):
            path, label, context = kept[copy % len(kept)]
            found.append((_augmented(path, rng), label, context, COPY))
    images, labels, contexts, parts = zip(*found, strict=True)
    return ca.Examples.from_arrays(images, labels, contexts=contexts, parts=parts)


def draw(examples: ca.Examples, regime: str, seed: int) -> ca.Examples:
    """One split of `photos`, or of their features. Validation and test classes are crossed.

    Under "unseen", training and validation lack one context, and the test has it and one other.
    Under "shuffled", training is confounded and its context labels are shuffled.
    """
    rng, labels, given = np.random.default_rng([3, seed]), examples.labels, examples.parts
    assert given is not None
    codes, seen = examples.contexts[0].codes, list(range(len(examples.contexts[0].levels)))
    tested = list(seen)
    if regime == "unseen":
        tested = [seen.pop(seed % len(seen)), seen[seed % len(seen)]]
    classes = rng.permutation(np.unique(labels[given != "test"]))
    validated = classes[: round(_SHARE_VALIDATED * len(classes))]
    own_context = np.zeros(labels.max() + 1, int)
    own_context[classes] = np.resize(seen, len(classes))
    trains = np.isin(labels, classes[len(validated) :]) & np.isin(codes, seen)
    trains &= (codes == own_context[labels]) | (regime == "crossed")
    validates = np.isin(labels, validated) & (given != COPY) & np.isin(codes, seen)
    tests = (given == "test") & np.isin(codes, tested)
    parts = np.select([trains, validates, tests], ["train", "val", "test"], "")
    if regime == "shuffled":
        codes[trains] = rng.permutation(codes[trains])
    inputs = examples.store[examples.rows]
    return ca.Examples.from_arrays(inputs, labels, contexts=codes).with_parts(parts)


def _listing(folder: Path) -> list[tuple[str, str, str]]:
    """Each photo's path, class and context."""
    if folder.name != "grocery":
        rows = _rows(folder / "photos.csv")[1:]
        return [(str(folder / path), label, context) for path, label, context in rows]
    stock = [(row[4].lstrip("/"), row[1], "stock") for row in _rows(folder / "classes.csv")[1:]]
    shop = [(path, label, "shop") for path, label, _ in _rows(folder / "train.txt")]
    return [(str(folder / path), label, context) for path, label, context in stock + shop]


def _rows(path: Path) -> list[list[str]]:
    return list(csv.reader(path.read_text(encoding="utf-8").splitlines(), skipinitialspace=True))


def _augmented(path: str, rng: np.random.Generator) -> bytes:
    """The photo tilted, cropped, blurred and recoloured, which needs no context label."""
    image = Image.open(path).convert("RGB").rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR)
    size = np.array(image.size) * rng.uniform(0.6, 0.95, 2)
    corner = (image.size - size) * rng.random(2)
    image = image.crop((*corner, *(corner + size)))
    image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.012) * min(image.size)))
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(rng.uniform(0.6, 1.4))
    image.save(encoded := io.BytesIO(), "JPEG", quality=90)
    return encoded.getvalue()
