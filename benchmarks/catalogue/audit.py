"""How many wrong labels the audit finds, when some photos are given to random other products."""

from pathlib import Path

import keras
import numpy as np
from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from benchmarks.catalogue import protocols
from benchmarks.catalogue.embedded import Photos
from ca_keras import choices
from ca_keras.recognition import label_errors
from ca_keras.recognition.domain_shift import DomainShift

DRAWS, SWAPPED, LOOKED_AT = 10, 0.02, 0.04
# Grocery's training photos served for validation, so its audits are of the test photos.
CATALOGUES = {
    "grocery": lambda data: protocols.grocery(data, "test")[::2],
    "grocery_with_stock": lambda data: (
        protocols.grocery(data, "stock") + protocols.spread(CATALOGUES["grocery"](data), 4)
    ),
}
FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "Holds grocery.", required=True)
flags.DEFINE_string("backbone", choices.CATALOGUE_BACKBONE, "The frozen network.")


def audited(backbone: keras.Model, photos: Photos, seed: int) -> dict[str, float]:
    """The labels are swapped before anything is fitted."""
    rng, count, products = np.random.default_rng(seed), len(photos.products), photos.products.copy()
    wrong = rng.choice(count, round(SWAPPED * count), replace=False)
    products[wrong] = [rng.choice(np.setdiff1d(photos.products, own)) for own in products[wrong]]
    enrolled = photos._replace(products=products).enrolled(backbone)
    gallery = label_errors.comparable(enrolled, DomainShift.find(enrolled))
    rivals = label_errors.of_photos(gallery)
    rows = np.argsort(products, kind="stable")[gallery.origins]
    listed = np.argsort(-rivals.values, kind="stable")[: np.sum(rivals.values > 0)]
    is_wrong = np.isin(rows, wrong)
    is_mended = np.unique(products)[rivals.products] == photos.products[rows]
    return {
        "found": is_wrong[listed[: int(LOOKED_AT * count)]].sum() / len(wrong),
        "mended": (is_wrong & is_mended)[listed].sum() / len(wrong),
        "listed": len(listed) / count,
    }


def main(_: list[str]) -> None:
    backbone = ca.load_backbone(FLAGS.backbone)
    for name in CATALOGUES:
        photos = Photos.of(backbone, CATALOGUES[name](Path(FLAGS.data)))
        draws, found = [audited(backbone, photos, seed) for seed in range(DRAWS)], {}
        for figure in draws[0]:
            values = [own[figure] for own in draws]
            found[figure] = [round(float(own), 4) for own in (np.mean(values), ca.interval(values))]
        key = f"{name}, {FLAGS.backbone}"
        recording.record("audits", key, {"photos": len(photos.products), **found})


if __name__ == "__main__":
    app.run(main)
