"""A catalogue of synthetic embeddings at warehouse size, and what serving adds to the backbone."""

import contextlib
import io
import multiprocessing
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
from absl import app, flags
from PIL import Image

import ca_keras as ca
from benchmarks import recording
from ca_keras.data import decoding, encoded, images
from ca_keras.data.contexts import group_rows
from ca_keras.networks import embedding, parts
from ca_keras.recognition.hints import Hints

FLAGS = flags.FLAGS
flags.DEFINE_list("products", ["5400", "54000"], "The catalogues' sizes.")
BATCH, PHOTOS = 16, 5


def synthetic(seed: int) -> contextlib.AbstractContextManager:
    """While it is entered, a photo's embedding is noise around its product and its context."""
    rng = np.random.default_rng(seed)

    def embed_all(backbone: Any, photos: ca.Examples) -> embedding.Embedded:
        width, (count, bits) = (
            sum(parts.widths_of(backbone)),
            parts.patch_part(backbone).output_shape[1][1:],
        )
        features = images.allocate((len(photos), width), np.float32)
        patches = images.allocate((len(photos), count, bits // 8), np.uint8)
        context = photos.main_context
        places = rng.standard_normal((len(context.levels) if context else 0, width), np.float32)
        for rows in group_rows(photos.labels):
            own = rng.standard_normal((1 + len(rows), width), np.float32)
            shifts = places[context.codes[rows]] if context else 0
            features[rows] = (own[0] + 2 * own[1:] + shifts) / width**0.5
            patches[rows] = rng.integers(256, size=patches[rows].shape, dtype=np.uint8)
        digests = [*map(encoded.digest, photos.files)]
        return embedding.Embedded(features, patches, {}, digests, features[:, :0])

    return mock.patch.object(embedding, "embed_all", embed_all)


def enrol(edit: Callable[[ca.Examples], Any], first: int, products: int) -> float:
    """Seconds for an edit with synthetic embeddings in place of the backbone's."""
    labels = first + np.arange(PHOTOS * products) // PHOTOS
    contents = [b"photo %d %d" % (first, number) for number in range(len(labels))]
    photos = ca.Examples.from_arrays(contents, labels)
    with synthetic(first):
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
    size = (folder / "catalog.sqlite").stat().st_size / (PHOTOS * products)
    return {
        "build_s": seconds,
        "build_peak_mb": recording.megabytes("VmHWM"),
        "photo_bytes": round(size),
    }


def publish(scratch: Path) -> dict[str, float]:
    """Also in a process of its own. Its memory counts together with the verifying process's."""
    totals = []
    with futures.ThreadPoolExecutor(1) as pool:
        job = pool.submit(timed, lambda: ca.export(scratch / "catalog", scratch / "served"))
        while not futures.wait([job], 0.5).done:
            with contextlib.suppress(OSError, IndexError):  # The loader may just have ended.
                command = ["pgrep", "--parent", str(os.getpid()), "--full", "c_loader"]
                others = subprocess.run(command, capture_output=True, text=True).stdout.split()
                totals.append(sum(recording.megabytes("VmRSS", each) for each in ("self", *others)))
    return {
        "export_s": job.result(),
        "export_peak_mb": max(recording.megabytes("VmHWM"), *totals),
        "graph_mb": (scratch / "served" / "1" / "saved_model.pb").stat().st_size >> 20,
    }


def measure(scratch: Path, products: int) -> dict[str, Any]:
    """Building, exporting, matching, serving and adding at one size."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        found: dict[str, Any] = pool.apply(build, (scratch / "catalog", products))
        found |= pool.apply(publish, (scratch,))
    catalog = ca.Catalog(scratch / "catalog")
    found["open_s"] = timed(catalog.recogniser)
    serve = tf.saved_model.load(str(scratch / "served" / "1")).signatures["serving_default"]
    recogniser = catalog.recogniser()
    found["add_one_s"] = [enrol(catalog.add, products + n, 1) for n in range(3)]
    embed = tf.function(lambda pixels: parts.describe_in_halves(recogniser.backbone, pixels))

    @tf.function
    def match(vectors: tf.Tensor, bits: tf.Tensor) -> Any:
        pipeline = recogniser.pipeline
        queries = pipeline.queries(vectors, 2 * tf.cast(bits, "float32") - 1)
        return pipeline.score(queries, Hints.none(BATCH, pipeline.products), 5)

    pixels, small = tf.random.uniform([BATCH, 224, 224, 3]), tf.constant([jpeg(320, 240)] * BATCH)
    features, large = embed(pixels), tf.constant([jpeg(4000, 3000)])
    assert serve(small)["valid"].numpy().all()
    found["batch_16_s"] = in_turns(
        3,
        backbone=lambda: embed(pixels),
        match=lambda: match(*features),
        export=lambda: serve(small),
    )
    reduced = tf.function(lambda data: decoding.decode_image(data, (224, 224, 3)))
    full = tf.function(lambda data: decoding.resize(tf.io.decode_jpeg(data, 3), (224, 224)))
    found["one_photo_s"] = in_turns(
        5,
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
