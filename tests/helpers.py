"""Small data, small models and the command line, for all tests."""

import contextlib
import functools
import io
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

import ca_keras as ca
from ca_keras.cli import main

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "stored" / "v1"
SIDE = 16
QUICK = {
    "ways": 3,
    "iterations": 12,
    "validate_every": 6,
    "validation_episodes": 8,
    "image_size": SIDE,
    "filters": 8,
    "meta_batch": 2,
    "execution": "graph",
}
# Tracing is most of a test's time, and a dense network has far fewer ops to trace.
QUICKER = {**QUICK, "network": "mlp"}
# After so few steps a baseline often wins, and these tests are about the learner.
train = functools.partial(ca.train, baselines=False)


def patterns(classes=18, each=6, seed=0, noise=12, side=SIDE):
    """Noisy copies of one blocky colour pattern per class. Three classes share a context."""
    rng = np.random.default_rng(seed)
    blocks = rng.uniform(30, 225, (classes, 4, 4, 3)).repeat(side // 4, 1).repeat(side // 4, 2)
    labels = np.repeat(range(classes), each)
    pixels = (blocks[labels] + rng.normal(0, noise, blocks[labels].shape)).clip(0, 255)
    return ca.Examples.from_arrays(
        pixels.astype(np.uint8),
        [f"c{label // 3}/k{label}" for label in labels],
        contexts=[f"c{label // 3}" for label in labels],
    )


def write_folder(examples, folder):
    for row, label in zip(examples.rows, examples.labels, strict=True):
        path = folder / examples.class_names[label] / f"{row}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(examples.store[row]).save(path)
    return folder


def write_table(path):
    rng = np.random.default_rng(0)
    lines = ["person,speed,slope,effort"]
    for person, offset in enumerate(rng.normal(10, 2, 12)):
        for speed, slope in rng.uniform(0, 2, (25, 2)):
            lines.append(f"p{person},{speed:.3f},{slope:.3f},{offset + 3 * speed + slope:.3f}")
    path.write_text("\n".join(lines))
    return path


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def backbone(*extra):
    start = keras.initializers.GlorotUniform(0)
    return keras.Sequential(
        [
            keras.Input((SIDE, SIDE, 3)),
            keras.layers.Conv2D(4, 4, 4, kernel_initializer=start),
            *extra,
            keras.layers.Flatten(),
        ]
    )


def body(dtype="float32", seed=0):
    """Every kind of layer that has a stand-in."""
    keras.utils.set_random_seed(seed)
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((8, 8, 3), dtype=dtype),
            layers.Conv2D(4, 3, padding="same", dtype=dtype),
            layers.BatchNormalization(dtype=dtype),
            layers.MaxPooling2D(dtype=dtype),
            layers.Conv2D(4, 3, 2, "same", activation="tanh", dtype=dtype),
            layers.Flatten(dtype=dtype),
            layers.Dense(6, dtype=dtype),
        ]
    )


def dense_body(dtype="float32"):
    keras.utils.set_random_seed(0)
    layers = keras.layers.Flatten(dtype=dtype), keras.layers.Dense(6, "tanh", dtype=dtype)
    return keras.Sequential([keras.Input((8, 8, 3), dtype=dtype), *layers])


def episodes(**changes):
    return ca.Episodes(patterns(side=8, noise=60), **{"ways": 3, "meta_batch": 2, **changes})


def as_flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def cli(*arguments):
    """Runs a command in this process, and returns its JSON output."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main.run([*map(str, arguments), "--json"]) == 0
    return json.loads(output.getvalue())


def messages(errors):
    """The lines of standard error, without the bars and notices that a slow machine adds."""
    return [own for own in errors.splitlines() if not re.search(r"^\s*$|%\|| s so far\.$", own)]


@contextlib.contextmanager
def room_for(size):
    """Makes writes fail beyond this many bytes in a file, as they would on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    """The bytes of each file below a folder, without locks and logs."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {p: p.read_bytes() for p in paths if p.suffix != ".lock" and p.parent.name != "logs"}


def rewrite_json(path, change):
    """Applies a function that changes a JSON file's content in place."""
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


def python(*arguments, env=None, **options):
    """Starts a new Python process."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], env=environment, **pipes | options
    )


def finish(process):
    """Waits for a process to succeed, and returns its standard output."""
    try:
        output, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output


def assert_same(first, second, tolerance=0.0):
    """Compares two dictionaries of arrays."""
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], tolerance, tolerance, err_msg=name)


def weights_of(learner):
    return {name: variable.numpy() for name, variable in learner.named_variables().items()}


def write_records(examples, path, image="image", label="label"):
    """Image files as gzipped TFRecords."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), "GZIP") as writer:
        for file, number in zip(examples.files, examples.labels, strict=True):
            name = examples.class_names[number].encode()
            values = {image: Path(file).read_bytes(), label: name, "context": name.split(b"/")[0]}
            writer.write(example(values))


def example(values):
    """A serialised tf.Example of bytes and floats."""
    feature = {
        key: {"bytes_list" if isinstance(value, bytes) else "float_list": {"value": [value]}}
        for key, value in values.items()
    }
    return tf.train.Example(features={"feature": feature}).SerializeToString()


class InPython(keras.Layer):
    """What neither XLA nor TF Serving can run."""

    def call(self, x):
        return tf.ensure_shape(tf.numpy_function(np.tanh, [x], x.dtype), x.shape)

    def compute_output_shape(self, shape):
        return shape


def vectors(shift=4.0, crossed=True, classes=30, width=12):
    """Classes as points, moved by their camera. Training classes are seen by one camera each."""
    rng, labels = np.random.default_rng(0), np.repeat(range(classes), 12)
    parts = np.array(["train", "train", "train", "val", "test"])[labels % 5]
    cameras = np.where((parts != "train") & crossed, np.arange(len(labels)), labels // 5) % 3
    inputs = rng.normal(size=(classes, width))[labels] + rng.normal(0, 0.3, (len(labels), width))
    inputs += shift * np.eye(width)[cameras]
    return ca.Examples.from_arrays(inputs, labels, contexts=cameras, parts=parts)
