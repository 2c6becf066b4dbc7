"""Real photos from several contexts, split so that training is confounded, or crossed.

Every third class is a test class in all splits, so tuning never sees it. A split deals the others
to training and validation, and gives each training class its context.
"""

import csv
from pathlib import Path

import numpy as np

import ca_keras as ca
from ca_keras.data.contexts import group_rows

SETS = ("covers", "office", "grozi", "grocery")
REGIMES = ("confounded", "crossed", "unseen", "shuffled")
_MOST_PHOTOS, _SHARE_VALIDATED = 6, 0.3


def photos(data: Path, name: str) -> ca.Examples:
    """Up to six photos of each class in each context."""
    listed = _listing(data / name)
    groups = group_rows(np.unique([row[1:] for row in listed], axis=0, return_inverse=True)[1])
    kept = [listed[row] for rows in groups for row in rows[:: -(-len(rows) // _MOST_PHOTOS)]]
    paths, labels, contexts = zip(*kept, strict=True)
    parts = np.where(np.unique_inverse(labels)[1] % 3 == 2, "test", "val")
    return ca.Examples.from_arrays(paths, labels, contexts=contexts, parts=parts)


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
    validates = np.isin(labels, validated) & np.isin(codes, seen)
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
