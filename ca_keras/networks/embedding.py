"""Embedding photos with a frozen backbone, once each."""

import contextlib
import hashlib
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ca_keras import progress
from ca_keras.data import images
from ca_keras.data.examples import Examples, as_model_inputs
from ca_keras.errors import InputError
from ca_keras.networks import identity, parts
from ca_keras.networks.cache import Cache

_BATCH, _CHUNK = 8, 64
_TRACED: "weakref.WeakKeyDictionary[keras.Model, Callable]" = weakref.WeakKeyDictionary()


class Embedded(NamedTuple):
    """What a backbone made of some photos.

    Attributes:
        features: `float32 [photos, features]`.
        patches: `uint8 [photos, patches, bytes]`, each patch's packed bits. There may be none.
        problems: The reason for each unreadable row.
    """

    features: np.ndarray
    patches: np.ndarray
    problems: dict[int, str]


def embed(backbone: keras.Model, examples: Examples, *, skip_unreadable: bool = False) -> Examples:
    """The examples with the backbone's features as their inputs."""
    features, _, problems = embed_all(backbone, examples, with_patches=False)
    files = examples.files if problems else []
    return examples.with_inputs(features).without(problems, files, skip_unreadable)


def embed_all(backbone: keras.Model, examples: Examples, *, with_patches: bool = True) -> Embedded:
    """Runs each part of the backbone on the photos that its cache does not hold."""
    if not examples.is_encoded:
        examples = examples.decoded(backbone.input_shape[1:])
    with_bits = parts.patch_part(backbone) if with_patches else None
    found = Embedded(
        images.allocate((len(examples), backbone.output_shape[-1]), np.float32),
        images.allocate((len(examples), *_layout(with_bits)["patches"].shape), np.uint8),
        {},
    )
    networks = parts.parts_of(backbone)
    columns = np.split(found.features, np.cumsum(parts.widths_of(backbone))[:-1], axis=1)
    with (
        contextlib.ExitStack() as stack,
        progress.bar("Embedding", len(examples), "photo") as bar,
    ):
        caches = [stack.enter_context(contextlib.closing(cache_of(part))) for part in networks]
        for start in range(0, len(examples), _CHUNK):
            chunk = _Chunk(examples.store[examples.rows[start : start + _CHUNK]])
            rows = slice(start, start + _CHUNK)
            for network, cache, features in zip(networks, caches, columns, strict=True):
                outputs = chunk.through(network, cache)
                features[rows] = outputs["features"]
                if network is with_bits:
                    found.patches[rows] = outputs["patches"]
            found.problems.update((start + row, why) for row, why in sorted(chunk.problems.items()))
            bar.update(len(chunk.digests))
    if not np.isfinite(found.features.sum(axis=1)).all():
        raise InputError("The backbone gives features that are not finite. Check its weights.")
    return found


def digest(photo: images.Encoded | np.ndarray) -> bytes:
    """16 bytes that stand for a photo's content. Empty for a file that cannot be opened."""
    try:
        content = photo.tobytes() if isinstance(photo, np.ndarray) else images.identity(photo)
    except OSError:
        return b""
    return hashlib.sha256(content).digest()[:16]


def cache_of(network: keras.Model) -> Cache:
    """The cache of one part of a backbone."""
    shape = (1, *network.input_shape[1:])
    probe = np.linspace(0, 1, np.prod(shape), dtype=np.float32).reshape(shape)
    features, bits = parts.describe(network, tf.constant(probe))
    sizes = "x".join(map(str, (*shape[1:], *bits.shape[1:])))
    return Cache(f"{identity.weights_digest(network)}-{sizes}", features.numpy())


class _Chunk:
    """Some photos, each decoded only if a network needs it, and at most once."""

    def __init__(self, photos: np.ndarray) -> None:
        self._photos, self.digests = photos, [digest(photo) for photo in photos]
        self._pixels: dict[int, np.ndarray] = (
            {} if photos.dtype == object else dict(enumerate(photos))
        )
        self.problems: dict[int, str] = {}

    def through(self, network: keras.Model, cache: Cache) -> np.ndarray:
        """One record of the network's `_layout` per photo, of zeros where it is unreadable."""
        outputs, cached = np.zeros(len(self.digests), _layout(network)), cache.get(self.digests)
        missing = []
        for row, key in enumerate(self.digests):
            if key in cached:
                outputs[row] = np.frombuffer(cached[key], outputs.dtype)[0]
            else:
                missing.append(row)
        readable = self._decode(missing, network.input_shape[1:])
        for start in range(0, len(readable), _BATCH):
            rows = readable[start : start + _BATCH]
            pixels = as_model_inputs(np.array([self._pixels[row] for row in rows]))
            outputs["features"][rows], bits = _traced(network)(pixels)
            outputs["patches"][rows] = np.packbits(bits.numpy(), axis=-1)
            cache.put({self.digests[row]: outputs[row].tobytes() for row in rows})
        return outputs

    def _decode(self, rows: Sequence[int], shape: tuple[int, ...]) -> list[int]:
        """Decodes these rows, and gives those that can be read."""
        if new := [row for row in rows if row not in self._pixels and row not in self.problems]:
            for row, result in zip(
                new, images.decode_each(self._photos[new].tolist(), shape), strict=True
            ):
                if isinstance(result, images.Unreadable):
                    self.problems[row] = result.reason
                else:
                    self._pixels[row] = result
        return [row for row in rows if row in self._pixels]


def _layout(network: keras.Model | None) -> np.dtype:
    """One photo's outputs, as the cache keeps them."""
    shapes: list = [output.shape[1:] for output in network.outputs] if network else [(0,)]
    features, *sketch = shapes
    count, bits = sketch[0] if sketch else (0, 0)
    return np.dtype([("features", "<f4", features), ("patches", "u1", (count, bits // 8))])


def _traced(network: keras.Model) -> Callable[[np.ndarray], tuple[tf.Tensor, tf.Tensor]]:
    if network not in _TRACED:
        model = weakref.proxy(network)
        _TRACED[network] = tf.function(
            lambda pixels: parts.describe(model, pixels),
            input_signature=[tf.TensorSpec(network.input_shape)],
            autograph=False,
        )
    return _TRACED[network]
