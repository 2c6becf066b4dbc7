"""A model's folder of numbered versions, as a server reads it."""

import contextlib
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.config import model_server_config_pb2

from ca_keras import files
from ca_keras.errors import log, some
from ca_keras.serving.metadata import GRAPH

WITHDRAWN = ".withdrawn"
_CONFIG, _MOUNT = "models.config", "/models/"
LAST_TENSORS = "_CHECKPOINTABLE_OBJECT_GRAPH", "_END_OF_THE_SECOND_FILE"
"""What the one or two files of an export's variables end with."""


def versions(folder: str, suffix: str = "") -> dict[int, str]:
    """The versions' paths by their numbers, highest first. A name may be like `0007`."""
    numbers = {name.removesuffix(suffix): name for name in names_in(folder)}
    found = {int(n): name for n, name in numbers.items() if n.isascii() and n.isdigit()}
    return {n: posixpath.join(folder, found[n]) for n in sorted(found, reverse=True)}


def locate(path: files.PathLike) -> str | None:
    """The folder of one version: `path` itself, or the newest below it. None if it is neither.

    Like a running server, it passes over a version whose graph has yet to be uploaded.
    """
    folder = str(path)
    if tf.io.gfile.isdir(folder) and _has_graph(folder):
        return folder
    below = list(versions(folder).values())
    found = next(filter(_has_graph, below), below[0] if below else None)
    if found and (unfinished := below[: below.index(found)]):
        log.warning(
            "Passed over %s, whose upload is not finished. No server can start until that ends, "
            "or you remove the folder or export again.",
            some(unfinished),
        )
    return found


def is_whole(version: str) -> bool:
    """Whether the graph and the variables are there, and are not cut short."""
    if not _has_graph(version):
        return False
    folder = posixpath.join(version, "variables")
    names = names_in(folder)
    try:
        with tf.io.gfile.GFile(posixpath.join(version, GRAPH), "rb") as file:
            graphs = saved_model_pb2.SavedModel.FromString(file.read()).meta_graphs
        if "variables.index" not in names or not _has_all_shards(names):
            return bool(graphs) and not graphs[0].HasField("saver_def")
        for name in LAST_TENSORS:
            with contextlib.suppress(tf.errors.NotFoundError):  # A model may lack either.
                tf.raw_ops.RestoreV2(
                    prefix=posixpath.join(folder, "variables"),
                    tensor_names=[name],
                    shape_and_slices=[""],
                    dtypes=[tf.string],
                )
    except (message.DecodeError, tf.errors.DataLossError, tf.errors.OutOfRangeError):
        return False
    return bool(graphs)


def _has_all_shards(names: Sequence[str]) -> bool:
    found = (re.fullmatch(r"variables\.data-[0-9]+-of-([0-9]+)", name) for name in names)
    totals = [int(name[1]) for name in found if name]
    return len(totals) in totals


def pinned(folder: str) -> list[int]:
    """The versions that a `models.config` beside the folder pins. Names the faults of that file."""
    own = Path(folder.removeprefix("file://")).absolute()
    path, config = own.parent / _CONFIG, model_server_config_pb2.ModelServerConfig()
    found: list[int] = []
    try:
        text_format.Parse(path.read_bytes() if path.is_file() else "", config)
    except (text_format.ParseError, UnicodeDecodeError) as error:
        log.warning("A server cannot read %s (%s). Mend it.", path, error)
        return []
    for model in config.model_config_list.config:
        base = own.parent / model.base_path.removeprefix(_MOUNT)
        pins, present = model.model_version_policy.specific.versions, versions(str(base))
        if model.base_path.startswith(_MOUNT) and not present:
            log.warning(
                "%s lists %s, which has no version. That stops a server from loading any of the "
                "file's models, so correct or delete the entry.",
                *(path, model.base_path),
            )
        elif present and (absent := sorted({*pins} - {*present})):
            log.warning(
                "%s pins the missing version %s of %s. A server then unloads the model, so pin "
                "one of %s.",
                *(path, some(absent), model.base_path, some(present)),
            )
        found += pins if base.name == own.name else []
    return found


def _has_graph(version: str) -> bool:
    return tf.io.gfile.exists(posixpath.join(version, GRAPH))


def copy_tree(source: files.PathLike, target: files.PathLike) -> None:
    """Copies a folder's visible files. Either side may be on a bucket.

    A graph goes last, since Serving cannot load a folder without it.
    """
    for path in sorted(files_below(str(source)), key=lambda path: path.endswith(GRAPH)):
        if not posixpath.basename(path).startswith("."):
            copy = posixpath.join(target, path.removeprefix(str(source)).lstrip("/"))
            tf.io.gfile.makedirs(posixpath.dirname(copy))
            tf.io.gfile.copy(path, copy, overwrite=True)


def files_below(folder: str) -> list[str]:
    """The paths of the files in a folder and in its folders."""
    return [posixpath.join(at, name) for at, _, own in tf.io.gfile.walk(folder) for name in own]


def names_in(folder: str) -> list[str]:
    """What a folder holds, or nothing if there is none. A bucket's folders lose their slash."""
    names = tf.io.gfile.listdir(folder) if tf.io.gfile.isdir(folder) else []
    return [name.strip("/") for name in names]
