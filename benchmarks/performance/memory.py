"""Peak memory for many records, and for a batch of large JPEGs. Each case has its own process."""

import io
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags
from PIL import Image

import ca_keras as ca
from benchmarks import recording
from benchmarks.catalogue.scale import jpeg
from benchmarks.performance.turns import apart
from ca_keras.networks import embedding
from ca_keras.serving import c_loader, verifying

FLAGS = flags.FLAGS
flags.DEFINE_list("counts", ["5000", "50000"], "How many records to read and embed.")
flags.DEFINE_list("cases", ["tfrecord", "tfds", "jpegs"], "What to measure.")
BATCH = 64
# Runs the C++ loader alone, as a server would, and prints its peak before and after the batch.
_SERVE = """
import pickle, re, runpy, sys
import numpy as np
def peak():
    return int(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0]) // 1024
model, small, large, count = pickle.load(sys.stdin.buffer)
session = runpy.run_path(sys.argv[1])["Session"](**model)
for photo in (small, large):
    assert session.run("serving_default", np.array([photo] * count, object))["valid"].all()
    print(peak())
"""


def backbone(side: int) -> keras.Model:
    """So small that the features and the network take next to nothing."""
    layers = keras.layers.AveragePooling2D(side // 2), keras.layers.Flatten()
    return keras.Sequential([keras.Input((side, side, 3)), *layers])


def photos(count: int) -> Iterator[tuple[bytes, int]]:
    """Labelled JPEGs of 20 kB. A comment in each makes it another file."""
    small = jpeg(64, 64)
    for number in range(count):
        comment = (b"%d" % number).ljust(20_000 - len(small))
        segment = b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment
        yield small[:2] + segment + small[2:], number % 100


def write(folder: Path, count: int) -> None:
    """One file of TFRecords, which is also the only shard of the TFDS data set `photos`."""
    import tensorflow_datasets as tfds

    version = folder / "photos" / "1.0.0"
    version.mkdir(parents=True)
    with tf.io.TFRecordWriter(str(version / "photos-train.tfrecord-00000-of-00001")) as writer:
        for image, label in photos(count):
            row = {"image": {"bytes_list": {"value": [image]}}}
            row["label"] = {"int64_list": {"value": [label]}}
            writer.write(tf.train.Example(features={"feature": row}).SerializeToString())
    features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(num_classes=100)}
    size = sum(path.stat().st_size for path in version.iterdir())
    tfds.folder_dataset.write_metadata(
        data_dir=version,
        features=tfds.features.FeaturesDict(features),
        split_infos=[tfds.core.SplitInfo("train", [count], size)],
        check_data=False,
    )


def read_and_embed(case: str, folder: Path) -> dict[str, Any]:
    """What every command does with records before it learns."""
    os.environ["CA_KERAS_CACHE"] = str(folder / case)
    if case == "tfds":
        import tensorflow_datasets as tfds

        tfds.core.utils.gcs_utils._is_gcs_disabled = True  # The data set is local.
        examples = ca.load_dataset("tfds:photos", folder)
    else:
        examples = ca.read_examples(f"{folder}/photos/1.0.0/*.tfrecord-*")
    features = embedding.embed(backbone(16), examples).store
    return {"records": len(features), "peak_mb": recording.megabytes("VmHWM")}


def serve(version: Path, large: bytes, count: int = BATCH) -> dict[str, Any]:
    """The loader's peak for a batch of small JPEGs, and then for one of large ones."""
    job = pickle.dumps((verifying.loader_arguments(version), jpeg(224, 224), large, count))
    command = [sys.executable, "-c", _SERVE, c_loader.__file__]
    done = subprocess.run(command, input=job, capture_output=True, check=True)
    small, peak = map(int, done.stdout.split())
    return {"request_mb": count * len(large) >> 20, "small_peak_mb": small, "peak_mb": peak}


def large_jpegs() -> dict[str, bytes]:
    """Twelve megapixels as a camera stores them, and in the form that is hardest to decode."""
    camera, file = jpeg(4000, 3000), io.BytesIO()
    Image.open(io.BytesIO(camera)).save(file, "JPEG", quality=90, progressive=True, subsampling=0)
    return {"baseline": camera, "progressive": file.getvalue()}


def main(_: list[str]) -> None:
    sources = [case for case in FLAGS.cases if case != "jpegs"]
    for count in map(int, FLAGS.counts if sources else ()):
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch), count)
            for case in sources:
                found = apart(read_and_embed, case, Path(scratch))
                recording.record("memory", f"{case}/{count}", found)
    if "jpegs" in FLAGS.cases:
        with tempfile.TemporaryDirectory() as scratch:
            network = keras.Sequential([*backbone(224).layers, keras.layers.Dense(2)])
            network(np.zeros((1, 224, 224, 3)))
            version = ca.export(ca.Predictor(network, ["a", "b"], True), scratch)["path"]
            for kind, large in large_jpegs().items():
                recording.record("memory", f"jpegs/{kind}", serve(Path(version), large))


if __name__ == "__main__":
    app.run(main)
