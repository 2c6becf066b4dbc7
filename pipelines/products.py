"""The Ocado post's experiment on the grocery photos: a third of the products have five photos."""

import collections
import csv
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import studies
from absl import app, flags

import ca_keras as ca

METHODS = ("accuracy", "first_stage", "baseline_classifier", "baseline_embeddings")
ABLATIONS: dict[str, dict[str, Any]] = {
    "cosine head": {"head": "cosine"},
    "full context": {"full_context": True},
}

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The folder with train.txt and classes.csv.", required=True)
flags.DEFINE_string("backbone", "dinov2-small", "The frozen network.")
flags.DEFINE_integer("draws", 5, "Draws of the novel products' five photos.")
flags.DEFINE_bool("ablation", False, "Also tries the cosine head and full context embeddings.")


def listed(name: str, path: int, product: int) -> ca.Examples:
    """The photos in two columns of one of the data set's lists, labelled by product id."""
    lines = Path(FLAGS.data, name).read_text(encoding="utf-8").splitlines()
    rows = [row for row in csv.reader(lines, skipinitialspace=True) if row[product].isdigit()]
    paths = [Path(FLAGS.data, row[path].lstrip("/")) for row in rows]
    return ca.Examples.from_arrays(paths, [int(row[product]) for row in rows])


def is_novel(product: Any) -> Any:
    return np.asarray(product, int) % 3 == 2


def harmonic_mean(found: dict[str, Any], method: str) -> float:
    """Of the accuracy on novel products' photos and that on the others'."""
    products = found["by_product"]
    right, photos = np.array([(entry[method], entry["photos"]) for entry in products.values()]).T
    novel = is_novel(list(products))
    a, b = (np.average(right[group], weights=photos[group]) for group in (novel, ~novel))
    return 2 * a * b / (a + b)


def few_shot(base: ca.Catalog, train: ca.Examples, test: ca.Examples) -> None:
    """Adds the novel products to copies of the base catalogue, and prints the means over draws."""
    figures = collections.defaultdict(list)
    for draw in range(FLAGS.draws):
        rng, labels = np.random.default_rng(draw), np.flatnonzero(is_novel(train.class_names))
        rows = [rng.choice(np.flatnonzero(train.labels == k), 5, replace=False) for k in labels]
        with tempfile.TemporaryDirectory() as scratch:
            catalog = ca.Catalog(shutil.copytree(base.path, Path(scratch, "catalog")))
            catalog.add(train.take(np.concatenate(rows)))
            together = catalog.evaluate(test)
            catalog.remove(*base.products())
            alone = catalog.evaluate(test.take(is_novel(test.class_names)[test.labels]))
        for method in METHODS:
            figures[f"novel among themselves, {method}"].append(alone[method])
            figures[f"harmonic mean of novel and base, {method}"].append(
                harmonic_mean(together, method)
            )
        figures["novel among themselves, stage two's gain"].append(
            alone["accuracy"] - alone["first_stage"]
        )
        for k, recall in enumerate(together["recall_by_length"], 1):
            figures[f"all products, top-{k} recall"].append(recall)
    for name, values in sorted(figures.items()):
        print(f"  {name}: {studies.mean_of(values)}", flush=True)


def main(_: list[str]) -> None:
    train, test = listed("train.txt", 0, 1), listed("test.txt", 0, 1)
    rich, backbone = (
        train.take(~is_novel(train.class_names)[train.labels]),
        ca.load_backbone(FLAGS.backbone),
    )
    with tempfile.TemporaryDirectory() as scratch:
        base = ca.Catalog.build(rich, Path(scratch, "base"), backbone=backbone)
        print("Default")
        few_shot(base, train, test)
        found = base.evaluate(test)
        print(f"Called known: {found['known']:.1%} of base photos. Left out: {found['strangers']}")
        for name, photos in (("All photos", train), ("Stock images", listed("classes.csv", 4, 1))):
            found = ca.Catalog.build(photos, Path(scratch, name), backbone=backbone).evaluate(test)
            print(
                name, {key: f"{found[key]:.1%}" for key in (*METHODS, "shortlist_recall", "ci95")}
            )
        for name, options in ABLATIONS.items() if FLAGS.ablation else ():
            print(name.capitalize())
            few_shot(
                ca.Catalog.build(rich, Path(scratch, name), backbone=backbone, **options),
                train,
                test,
            )


if __name__ == "__main__":
    app.run(main)
