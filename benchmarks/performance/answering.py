"""What follows the backbone in a large catalogue, and its shortlist beside FAISS's exact search."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from benchmarks.performance.turns import Rival, Work, use_onednn

BATCH, LENGTH, WIDTH = 16, 20, 2241

FLAGS = flags.FLAGS
flags.DEFINE_string("catalog", "runs/waits/today/54000/catalog", "As `waits` leaves it.")
flags.DEFINE_list("products", "54000,540000", "The sizes at which the shortlist is timed.")
flags.DEFINE_integer("rounds", 5, "Turns for each form.")


def vectors(products: int) -> tuple[np.ndarray, np.ndarray]:
    """The products' and the queries', of the default backbone's width."""
    rng = np.random.default_rng(0)
    return rng.random((products, WIDTH), np.float32), rng.random((BATCH, WIDTH), np.float32) - 0.5


def our_shortlist(products: int) -> tuple[Any, Work]:
    import tensorflow as tf

    from ca_keras.recognition.evidence import Index, Queries
    from ca_keras.recognition.gallery import Gallery
    from ca_keras.recognition.photo_evidence import in_panels
    from ca_keras.recognition.shortlist import Shortlister

    (enrolled, asked), gallery = (
        vectors(products),
        Gallery.of(np.zeros((products, 1)), np.arange(products)),
    )
    shortlister = Shortlister(
        Index(gallery, None, None, 0, (in_panels(enrolled[None]), np.arange(products))),
        "cosine",
        {},
    )
    search = tf.function(
        lambda x: tf.math.top_k(shortlister(Queries(x, x, x, tf.zeros(BATCH, "int32"))), LENGTH)
    )
    return search(asked).indices.numpy(), {"shortlist": lambda: search(asked)}


def faiss_search(products: int) -> tuple[Any, Work]:
    """Both by its default, which scans for each query, and by its matrix product."""
    import faiss

    (enrolled, asked), index = vectors(products), faiss.IndexFlatIP(WIDTH)
    index.add(enrolled)
    usual = faiss.cvar.distance_compute_blas_threshold

    def search(threshold: int) -> np.ndarray:
        faiss.cvar.distance_compute_blas_threshold = threshold
        return index.search(asked, LENGTH)[1]

    return search(usual), {"faiss": lambda: search(usual), "faiss_blas": lambda: search(1)}


def stages(folder: Path) -> tuple[Any, Work]:
    import tensorflow as tf

    from ca_keras.networks import parts

    model = ca.Catalog(folder).recogniser()
    pixels = tf.random.uniform([BATCH, *model.example_shape])
    encode = tf.function(lambda x: parts.describe_in_halves(model.backbone, x))
    embedded, rest = encode(pixels), tf.function(lambda *given: model.of_embedded(*given, 5))
    report = {"products": len(model.class_names), "shortlist": model.length}
    return report, {"backbone": lambda: encode(pixels), "rest": lambda: rest(*embedded)}


def seconds(*rivals: Rival) -> dict[str, list[float]]:
    for _, rival in itertools.product(range(FLAGS.rounds), rivals):
        rival.take_turn(1.0)
    for rival in rivals:
        rival.end()
    rates = (pair for rival in rivals for pair in rival.rates.items())
    return {name: [round(1 / rate, 4) for rate in own] for name, own in rates}


def main(_: list[str]) -> None:
    use_onednn()
    both = Rival(stages, Path(FLAGS.catalog))
    recording.record("answering", "stages", both.report | seconds(both))
    for products in map(int, FLAGS.products):
        ours, theirs = Rival(our_shortlist, products), Rival(faiss_search, products)
        same = {"agreement": float(np.mean(ours.report == theirs.report))}
        recording.record("answering", f"{products} products", same | seconds(ours, theirs))


if __name__ == "__main__":
    app.run(main)
