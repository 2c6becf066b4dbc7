"""Embedding photos with a frozen backbone, once each."""

import contextlib
import hashlib
import os
import sqlite3
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from ca_keras import progress
from ca_keras.data import images
from ca_keras.data.examples import Examples, as_model_inputs
from ca_keras.errors import InputError

_BATCH, _CHUNK = 8, 64
_KNOWN: "weakref.WeakKeyDictionary[keras.Model, Callable]" = weakref.WeakKeyDictionary()


def embed(backbone: keras.Model, examples: Examples, *, skip_unreadable: bool = False) -> Examples:
    """The examples with the backbone's features as their inputs."""
    features, problems = features_of(backbone, examples)
    files = examples.files if problems else []
    return examples.with_inputs(features).without(problems, files, skip_unreadable)


def features_of(backbone: keras.Model, examples: Examples) -> tuple[np.ndarray, dict[int, str]]:
    """`float32 [examples, features]`, and the reason for each unreadable row.

    Features are cached by the backbone's weights and the photo's content, in the folder that
    `CA_KERAS_CACHE` names, or else in `~/.cache/ca_keras`.
    """
    shape, width = backbone.input_shape[1:], backbone.output_shape[-1]
    if not examples.is_encoded:
        examples = examples.decoded(shape)
    features = images.allocate((len(examples), width), np.float32)
    problems: dict[int, str] = {}
    with (
        contextlib.closing(_open_cache(backbone)) as cache,
        progress.bar("Embedding", len(examples), "photo") as bar,
    ):
        for start in range(0, len(examples), _CHUNK):
            photos = examples.store[examples.rows[start : start + _CHUNK]]
            for row, result in enumerate(_features(backbone, cache, photos), start):
                if isinstance(result, images.Unreadable):
                    problems[row] = result.reason
                else:
                    features[row] = result
            bar.update(len(photos))
    if not np.isfinite(features.sum(axis=1)).all():
        raise InputError("The backbone gives features that are not finite. Check its weights.")
    return features, problems


def digest(photo: images.Encoded | np.ndarray) -> bytes:
    """16 bytes that stand for a photo's content. Empty for a file that cannot be opened."""
    try:
        content = photo.tobytes() if isinstance(photo, np.ndarray) else images.content(photo)
    except OSError:
        return b""
    return hashlib.sha256(content).digest()[:16]


def _features(
    backbone: keras.Model, cache: sqlite3.Connection, photos: np.ndarray
) -> list[np.ndarray | images.Unreadable]:
    keys = [digest(photo) for photo in photos]
    query = f"SELECT key, value FROM features WHERE key IN ({','.join('?' * len(keys))})"
    cached = {key: np.frombuffer(value, np.float32) for key, value in cache.execute(query, keys)}
    found: dict[int, np.ndarray | images.Unreadable]
    found = {row: cached[key] for row, key in enumerate(keys) if key in cached}
    missing = [row for row in range(len(photos)) if row not in found]
    pixels: Sequence = list(photos[missing])
    if photos.dtype == object and missing:
        pixels = list(images.decode_each(pixels, backbone.input_shape[1:]))
    found.update(zip(missing, pixels, strict=True))
    fresh = [row for row in missing if isinstance(found[row], np.ndarray)]
    for start in range(0, len(fresh), _BATCH):
        rows = fresh[start : start + _BATCH]
        values = _network(backbone)(as_model_inputs(np.array([found[row] for row in rows]))).numpy()
        found.update(zip(rows, values, strict=True))
        with cache:
            pairs = [(keys[row], value.tobytes()) for row, value in zip(rows, values, strict=True)]
            cache.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", pairs)
    return [found[row] for row in range(len(photos))]


def _network(backbone: keras.Model) -> Callable[[np.ndarray], tf.Tensor]:
    if backbone not in _KNOWN:
        model = weakref.proxy(backbone)
        _KNOWN[backbone] = tf.function(
            lambda pixels: tf.cast(model(pixels, training=False), tf.float32),
            input_signature=[tf.TensorSpec(backbone.input_shape)],
            autograph=False,
        )
    return _KNOWN[backbone]


def _open_cache(backbone: keras.Model) -> sqlite3.Connection:
    # What the backbone makes of one fixed image tells architectures with equal weights apart.
    shape = (1, *backbone.input_shape[1:])
    probe = _network(backbone)(np.linspace(0, 1, np.prod(shape), dtype=np.float32).reshape(shape))
    identity = hashlib.sha256(str(shape).encode() + probe.numpy().astype(np.float16).tobytes())
    for weight in backbone.weights:
        identity.update(weight.numpy().tobytes())
    folder = Path(os.environ.get("CA_KERAS_CACHE") or Path.home() / ".cache" / "ca_keras")
    folder.mkdir(parents=True, exist_ok=True)
    cache = sqlite3.connect(folder / f"features-1-{identity.hexdigest()[:24]}.sqlite", timeout=600)
    cache.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")
    return cache
