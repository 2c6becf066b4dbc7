"""A catalogue of synthetic embeddings at warehouse size, and what serving adds to the backbone."""

import io
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
from absl import app, flags
from PIL import Image

import ca_keras as ca
from benchmarks import recording
from ca_keras.data import decoding
from ca_keras.networks import embedding

FLAGS = flags.FLAGS
flags.DEFINE_list("products", ["5400", "54000"], "The catalogues' sizes.")
BATCH, PHOTOS = 16, 5


def enrol(edit: Callable[[ca.Examples], Any], first: int, products: int) -> float:
    """Seconds for an edit with synthetic embeddings in place of the backbone's."""
    rng, labels = np.random.default_rng(first), first + np.arange(PHOTOS * products) // PHOTOS
    photos = ca.Examples.from_arrays([b"photo %d" % n for n in range(len(labels))], labels)

    def features_of(backbone: Any, _: ca.Examples) -> tuple[np.ndarray, dict]:
        features = rng.standard_normal((products, PHOTOS, backbone.output_shape[-1]), np.float32)
        features *= 2
        features += rng.standard_normal(features[:, :1].shape, np.float32)
        return features.reshape(len(labels), -1), {}

    with mock.patch.object(embedding, "features_of", features_of):
        return timed(lambda: edit(photos))


def timed(function: Callable[[], object]) -> float:
    """Seconds for one call."""
    started = time.perf_counter()
    function()
    return round(time.perf_counter() - started, 4)


def in_turns(rounds: int, **functions: Callable[[], object]) -> dict[str, float]:
    """Each function's median seconds, after one call to warm it up."""
    times = [[timed(function) for function in functions.values()] for _ in range(rounds + 1)]
    return dict(zip(functions, np.median(times[1:], axis=0).round(4).tolist(), strict=True))


def jpeg(width: int, height: int) -> bytes:
    """Smooth shapes with grain, which compress about as a photo does."""
    rng, file = np.random.default_rng(0), io.BytesIO()
    shapes = Image.fromarray(rng.integers(30, 225, (12, 16, 3), np.uint8)).resize((width, height))
    grain = rng.integers(0, 16, (height, width, 1), np.uint8)
    Image.fromarray(np.minimum(shapes, 239) + grain).save(file, "JPEG", quality=90)
    return file.getvalue()


def build(folder: Path, products: int) -> dict[str, float]:
    """Runs in a process of its own, so that its peak memory is building's."""
    seconds = enrol(lambda photos: ca.Catalog.build(photos, folder), 0, products)
    return {"build_s": seconds, "build_peak_mb": recording.megabytes("VmHWM")}


def measure(scratch: Path, products: int) -> dict[str, Any]:
    """Building, adding, matching and serving at one size."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        found: dict[str, Any] = pool.apply(build, (scratch / "catalog", products))
    catalog = ca.Catalog(scratch / "catalog")
    backbone = catalog._backbone
    found["add_one_s"] = [enrol(catalog.add, products + n, 1) for n in range(3)]
    found["open_s"] = timed(catalog.recogniser)
    found["export_s"] = timed(lambda: ca.export(catalog, scratch / "served"))
    serve = tf.saved_model.load(str(scratch / "served" / "1")).signatures["serving_default"]
    recogniser = catalog.recogniser()
    embed = tf.function(lambda pixels: backbone(pixels, training=False))
    match = tf.function(lambda features: recogniser.match(features, 5))
    pixels, small = tf.random.uniform([BATCH, 224, 224, 3]), tf.constant([jpeg(320, 240)] * BATCH)
    features, large = embed(pixels), tf.constant([jpeg(4000, 3000)])
    assert serve(small)["valid"].numpy().all()
    found["batch_16_s"] = in_turns(
        7,
        backbone=lambda: embed(pixels),
        match=lambda: match(features),
        export=lambda: serve(small),
    )
    reduced = tf.function(lambda data: decoding.decode_image(data, (224, 224, 3)))
    full = tf.function(lambda data: decoding.resize(tf.io.decode_jpeg(data, 3), (224, 224)))
    found["one_photo_s"] = in_turns(
        9,
        backbone=lambda: embed(pixels[:1]),
        export=lambda: serve(small[:1]),
        export_12mp=lambda: serve(large),
        decode_12mp=lambda: reduced(large[0]),
        decode_12mp_at_full_scale=lambda: full(large[0]),
    )
    return found


def main(_: list[str]) -> None:
    for products in FLAGS.products:
        with tempfile.TemporaryDirectory() as scratch:
            recording.record(
                "catalog", f"{products} products", measure(Path(scratch), int(products))
            )


if __name__ == "__main__":
    app.run(main)
