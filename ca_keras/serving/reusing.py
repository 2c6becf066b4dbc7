"""Publishing an edit with the graph and the networks' weights of an earlier version.

A version's metadata has a key for everything in its graph. If a new one would have the same key,
it differs only in its tables, and nothing else need be loaded, traced or checked again.
"""

import collections
import functools
import hashlib
import itertools
import posixpath
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import trackable_object_graph_pb2

from ca_keras import files
from ca_keras.errors import InputError, log
from ca_keras.recognition.tables import PREFIX
from ca_keras.serving import metadata, repository, warmup
from ca_keras.serving.signatures import Varying

_VARIABLES, _OBJECTS = "variables/variables", repository.LAST_TENSORS[0]
_COPIED, _RECENT_VERSIONS = (metadata.GRAPH, warmup.FILE), 5


class Reuse:
    """A model's tables, and the key for the rest of its export under these settings."""

    def __init__(self, varying: Varying, *settings: object) -> None:
        self._varying = varying
        held = {own.ref(): own for own in (*varying.graph.variables, *varying.tables)}.values()
        uses = collections.Counter(map(_name, held))
        self._tables = {
            _name(own): own
            for own in held
            if _name(own).startswith(PREFIX) and uses[_name(own)] < 2
        }
        key = hashlib.sha256(repr((_library(), varying.networks, settings)).encode())
        # Whatever is no table counts by its content, so that no change can go unnoticed.
        by_handle = {id(own.handle): own for own in held}
        for own in varying.graph.captured_inputs:
            if _name(by_handle.get(id(own))) in self._tables:
                continue
            own = by_handle[id(own)] if own.dtype == tf.resource else own
            key.update(tf.io.serialize_tensor(own).numpy())
        for piece in _pieces(varying.graph.graph.as_graph_def(add_shapes=True)):
            key.update(piece)
        self._key = key.hexdigest()

    def stamp(self, version: Path) -> dict[str, Any]:
        """What the metadata of a version with this graph says, so that the next can use it."""
        return {"graph": [self._key, *(files.digest(version / name) for name in _COPIED)]}

    def write(self, to: str, staged: Path) -> bool:
        """Writes the new version from a recent one under `to`, if a sound one has its graph."""
        for version in itertools.islice(repository.versions(to).values(), _RECENT_VERSIONS):
            try:
                described = metadata.read(version)
                if described.get("graph", [])[:1] == [self._key] and self._copied(
                    version, described, staged
                ):
                    log.info("Only its tables differ from those of %s.", version)
                    return True
            except (InputError, DecodeError, tf.errors.OpError):
                continue  # If the fault is with the new version's disk, writing it all says so.
        shutil.rmtree(staged, ignore_errors=True)
        return False

    def _copied(self, version: str, described: dict[str, Any], staged: Path) -> bool:
        for name in (*_COPIED, _VARIABLES):
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
        for name in _COPIED:
            tf.io.gfile.copy(posixpath.join(version, name), str(staged / name), overwrite=True)
        if self.stamp(staged)["graph"] != described["graph"]:
            return False
        if not (values := self._with_tables(posixpath.join(version, _VARIABLES))):
            return False
        _save_in_halves(values, staged / _VARIABLES)
        files.write_json(staged / metadata.FILE, described | self._varying.facts)
        return True

    def _with_tables(self, prefix: str) -> dict[str, tf.Tensor]:
        """A checkpoint's tensors with our tables in place of its own. None if it is damaged."""
        try:
            reader = tf.train.load_checkpoint(prefix)
            objects = trackable_object_graph_pb2.TrackableObjectGraph.FromString(
                reader.get_tensor(_OBJECTS)
            )
            stored = [own for node in objects.nodes for own in node.attributes]
            keys = {own.full_name: own.checkpoint_key for own in stored}
            if not self._tables.keys() <= keys.keys():
                return {}
            new = {keys[name]: tf.convert_to_tensor(own) for name, own in self._tables.items()}
            kept = {n: t for n, t in reader.get_variable_to_dtype_map().items() if n not in new}
            with tf.device("/CPU:0"):  # Each tensor has a checksum, which restoring compares.
                values = tf.raw_ops.RestoreV2(
                    prefix=prefix,
                    tensor_names=list(kept),
                    shape_and_slices=[""] * len(kept),
                    dtypes=list(kept.values()),
                )
        except (ValueError, IndexError, RuntimeError, tf.errors.OpError):
            return {}
        return dict(zip(kept, values, strict=True)) | new


def _save_in_halves(values: dict[str, tf.Tensor], prefix: Path) -> None:
    """Writes two files at once, in half the time. Each ends with what shows it to be whole."""
    values = values | {repository.LAST_TENSORS[1]: tf.constant("")}
    names = sorted(values.keys() - set(repository.LAST_TENSORS))
    names.sort(key=lambda name: values[name].shape.num_elements() * values[name].dtype.size)

    def save(half: int) -> str:
        own, path = [*names[half::2], repository.LAST_TENSORS[half]], f"{prefix}-{half}"
        with tf.device("/CPU:0"):
            tf.raw_ops.SaveV2(
                prefix=path,
                tensor_names=own,
                shape_and_slices=[""] * len(own),
                tensors=[values[name] for name in own],
            )
        return path

    with ThreadPoolExecutor() as pool:
        halves = list(pool.map(save, range(2)))
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=halves, destination_prefix=str(prefix), delete_old_dirs=False
    )


def _name(variable: tf.Variable | None) -> str:
    return "" if variable is None else variable.name.partition(":")[0]


def _pieces(graph: tf.compat.v1.GraphDef) -> Iterator[bytes]:
    """Every operation with its constants and shapes. Functions' names differ between processes."""
    bodies = graph.node, *(function.node_def for function in graph.library.function)
    nodes = []
    for node in itertools.chain(*bodies):
        plain = {name: own for name, own in node.attr.items() if not own.HasField("func")}
        settings = (plain[name].SerializeToString(deterministic=True) for name in sorted(plain))
        nodes.append(b"".join([repr((node.name, node.op, *node.input)).encode(), *settings]))
    return iter(sorted(nodes))


@functools.cache
def _library() -> str:
    """Stands for the code that writes graphs."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return repr([tf.__version__, keras.__version__, *map(files.digest, sources)])
