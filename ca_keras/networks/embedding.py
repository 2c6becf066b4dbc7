"""Embedding photos with a frozen backbone, once each."""

import contextlib
import dataclasses
import json
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ca_keras import progress
from ca_keras.data import encoded, images, transcoding
from ca_keras.data.examples import Examples, as_model_inputs
from ca_keras.errors import InputError
from ca_keras.networks import identity, parts, precision
from ca_keras.networks.cache import ROUNDING, Cache
from ca_keras.networks.replicas import Replicas

_BATCH, _CHUNK = 8, 64
# Each network's cache key, with a checksum of the weights that it had then.
_KEYS: "weakref.WeakKeyDictionary[keras.Model, tuple[list[bytes], str, np.ndarray]]" = (
    weakref.WeakKeyDictionary()
)
_UNCHANGING: "weakref.WeakSet[keras.Model]" = weakref.WeakSet()


@dataclasses.dataclass(frozen=True)
class Embedded:
    """What a backbone made of some photos.

    Attributes:
        features: `float32 [photos, features]`, all that `parts.describe` gives but the tokens.
        patches: `uint8 [photos, patches, bytes]`, each patch's packed bits. There may be none.
        problems: The reason for each unreadable row.
        digests: Each photo's `digest`.
        tokens: `float16 [photos, numbers]`, if the backbone gives any.
    """

    features: np.ndarray
    patches: np.ndarray
    problems: dict[int, str]
    digests: list[bytes]
    tokens: np.ndarray

    def as_inputs(self, examples: Examples, skip_unreadable: bool) -> Examples:
        """The examples that were embedded, with the features as their inputs."""
        files = examples.files if self.problems else []
        return examples.with_inputs(self.features).without(self.problems, files, skip_unreadable)


def embed(backbone: keras.Model, examples: Examples, *, skip_unreadable: bool = False) -> Examples:
    """The examples with the backbone's features as their inputs. The feature cache keeps them.

    In the scope of a `tf.distribute` strategy, its devices and workers share the photos out. Every
    worker must make the same call, and gets all the features.

    Args:
        backbone: What `load_backbone` returns.
        examples: The photos.
        skip_unreadable: Leaves out photos that cannot be decoded, in place of naming them.
    """
    return embed_all(backbone, examples, plain=True).as_inputs(examples, skip_unreadable)


def embed_all(backbone: keras.Model, examples: Examples, *, plain: bool = False) -> Embedded:
    """Runs each part of the backbone on the photos that its cache does not hold.

    With `plain` it gives only the backbone's own output, and no patches.
    """
    examples = examples.as_pictures(backbone.input_shape[1:])
    with_bits, tokens = None if plain else parts.patch_part(backbone), _tokens_of(backbone)
    width = backbone.output_shape[-1] if plain else sum(parts.widths_of(backbone)) - tokens
    found = Embedded(
        images.allocate((len(examples), width), np.float32),
        images.allocate((len(examples), *_sketch_of(with_bits)), np.uint8),
        {},
        [],
        images.allocate((len(examples), tokens), np.float16),
    )
    networks, replicas = parts.parts_of(backbone), Replicas()
    columns = [own[own < width] for own in parts.columns_of(backbone)]
    _require_same_job(replicas, networks, examples)
    with (
        contextlib.ExitStack() as stack,
        progress.bar("Embedding", len(examples), "photo") as bar,
    ):
        caches = [stack.enter_context(_cache_of(part)) for part in networks]
        # In each round, every worker takes one chunk and then hears of the others'.
        for first in range(0, len(examples), _CHUNK * replicas.workers):
            own = examples.rows[first + _CHUNK * replicas.worker :][:_CHUNK]
            done = _through_all(examples.store[own], networks, caches, replicas)
            for worker, chunk in enumerate(replicas.gather(done)):
                start, digests = len(found.digests), [*map(bytes.fromhex, chunk["digests"])]
                rows = slice(start, start + len(digests))
                problems = {row: str(why) for row, why in enumerate(chunk["problems"]) if why}
                for index, network in enumerate(networks):
                    outputs = chunk[f"outputs_{index}"]
                    own = columns[index]
                    found.features[rows, own] = outputs["features"][:, : len(own)]
                    if outputs["tokens"].size:
                        found.tokens[rows] = outputs["tokens"]
                    if network is with_bits:
                        found.patches[rows] = outputs["patches"]
                    if worker != replicas.worker:
                        _keep(caches[index], digests, outputs, problems)
                found.problems.update((start + row, why) for row, why in problems.items())
                found.digests.extend(digests)
                bar.update(len(digests))
    if not np.isfinite(found.features.sum(axis=1)).all():
        raise InputError("The backbone gives features that are not finite. Check its weights.")
    return found


def remember(part: keras.Model, found: Embedded) -> None:
    """Puts into a part's cache what it would make of some photos, since that is known already."""
    outputs = np.zeros(len(found.digests), _layout(part))
    outputs["features"], outputs["patches"] = found.features, found.patches
    with _cache_of(part) as cache:
        _keep(cache, found.digests, outputs, found.problems)


def unchanging(backbone: keras.Model) -> keras.Model:
    """Marks a backbone that nobody else holds, so that its weights are not checked at each use."""
    _UNCHANGING.update(parts.parts_of(backbone))
    return backbone


def _cache_of(part: keras.Model) -> contextlib.closing[Cache]:
    return contextlib.closing(Cache(*_key(part), precision.rounding(part, ROUNDING)))


def _key(network: keras.Model) -> tuple[str, np.ndarray]:
    """The digest and the probe, which are slow, and so are made again only for changed weights."""
    with tf.device("/CPU:0"):
        checked = () if network in _UNCHANGING else network.weights
        flat = (tf.reshape(weight, [1, -1]) for weight in checked)
        checksums = [tf.fingerprint(weight).numpy().tobytes() for weight in flat]
    if network not in _KEYS or _KEYS[network][0] != checksums:
        shape = (1, *network.input_shape[1:])
        probe = np.linspace(0, 1, np.prod(shape), dtype=np.float32).reshape(shape)
        features, bits = parts.describe(network, tf.constant(probe))
        sizes = "x".join(map(str, (*shape[1:], *bits.shape[1:])))
        _KEYS[network] = checksums, f"{identity.weights_digest(network)}-{sizes}", features.numpy()
    return _KEYS[network][1:]


def _require_same_job(
    replicas: Replicas, networks: Sequence[keras.Model], examples: Examples
) -> None:
    if replicas.workers > 1:
        own = json.dumps([examples.fingerprint(False), [_key(part)[0] for part in networks]])
        if any(other["job"] != own for other in replicas.gather({"job": np.array(own)})):
            raise InputError(
                "The workers were given different photos or backbones. Give each the same flags, "
                "and the same copy of the data."
            )


def _keep(
    cache: Cache, digests: Sequence[bytes], outputs: np.ndarray, problems: dict[int, str]
) -> None:
    """Adds outputs from elsewhere, such as another worker's, so that each can go on alone."""
    known = cache.get(digests)
    rows = (row for row, key in enumerate(digests) if key not in known and row not in problems)
    cache.put({digests[row]: outputs[row].tobytes() for row in rows})


def _through_all(
    photos: np.ndarray, networks: Sequence[keras.Model], caches: Sequence[Cache], replicas: Replicas
) -> dict[str, np.ndarray]:
    """Each network's outputs, and the digests and problems, as arrays that can be sent.

    A photo is read once, and decoded only if a network needs it.
    """
    digests: list[bytes] = []
    known: list[dict[bytes, bytes]] = [{} for _ in caches]
    lacking: list[int] = []

    def needed() -> Iterator[Any]:
        for row, (digest, photo) in enumerate(encoded.read_each(photos)):
            digests.append(digest)
            is_plain = not isinstance(photo, encoded.Read) or transcoding.is_plain(photo.data)
            for own, cache in zip(known, caches, strict=True):
                own.update(cache.get([digest], is_plain))
            if not all(digest in own for own in known):
                lacking.append(row)
                yield photo

    shape = networks[0].input_shape[1:]
    decoded = list(images.decode_each(needed(), shape) if photos.dtype == object else needed())
    pixels, problems = {}, [""] * len(photos)
    for row, result in zip(lacking, decoded, strict=True):
        if isinstance(result, images.Unreadable):
            problems[row] = result.reason
        else:
            pixels[row] = result
    found = {"digests": np.array([key.hex() for key in digests]), "problems": np.array(problems)}
    for index, (network, cache, own) in enumerate(zip(networks, caches, known, strict=True)):
        outputs = found[f"outputs_{index}"] = np.zeros(len(photos), _layout(network))
        for row in (row for row, key in enumerate(digests) if key in own):
            outputs[row] = np.frombuffer(own[digests[row]], outputs.dtype)[0]
        new = [row for row in pixels if digests[row] not in own]
        batches = [new[start : start + _BATCH] for start in range(0, len(new), _BATCH)]
        if batches and precision.is_reduced(network):
            precision.warn_if_slow()
        inputs = [as_model_inputs(np.array([pixels[row] for row in rows])) for rows in batches]
        for rows, (features, bits) in zip(batches, replicas.describe(network, inputs), strict=True):
            both = np.split(features, outputs["features"].shape[1:], axis=1)
            outputs["features"][rows], outputs["tokens"][rows] = both
            outputs["patches"][rows] = np.packbits(bits.numpy(), axis=-1)
            cache.put({digests[row]: outputs[row].tobytes() for row in rows})
    return found


def _layout(network: keras.Model) -> np.dtype:
    """One photo's outputs, as the cache keeps them."""
    tokens, sketch = _tokens_of(network), _sketch_of(parts.patch_part(network))
    features = "features", "<f4", (sum(parts.widths_of(network)) - tokens,)
    return np.dtype([features, ("patches", "u1", sketch), ("tokens", "<f2", (tokens,))])


def _sketch_of(part: keras.Model | None) -> tuple[int, int]:
    count, bits = part.outputs[1].shape[1:] if part else (0, 0)
    return count, bits // 8


def _tokens_of(network: keras.Model) -> int:
    return sum(parts.widths_of(network, parts.TOKENS))
