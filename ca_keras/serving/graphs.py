"""Reading a SavedModel's graph, and ridding it of what TF Serving cannot run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from ca_keras.errors import InputError
from ca_keras.serving.metadata import GRAPH

_FORCES_XLA = "_XlaMustCompile"
_CLASSIFY = "tensorflow/serving/classify"
_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


def read(version: Path) -> saved_model_pb2.SavedModel:
    """The content of `saved_model.pb`."""
    try:
        saved = saved_model_pb2.SavedModel.FromString((version / GRAPH).read_bytes())
    except (OSError, DecodeError):
        saved = saved_model_pb2.SavedModel()
    if not saved.meta_graphs:
        raise InputError(f"{version} has no whole {GRAPH}. Export the model again.")
    return saved


def nodes(saved: saved_model_pb2.SavedModel) -> Iterator[Any]:
    """Every node of the graph and of its functions."""
    graph = saved.meta_graphs[0].graph_def
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def multiplies_integers(version: Path) -> bool:
    """Whether it has a fast backbone, whose rounding differs too much between devices to check."""
    return any(node.op == "_QuantizedMatMul" for node in nodes(read(version)))


def make_servable(version: Path) -> None:
    """Lets plain kernels run what asked for XLA, drops GPU pins, and refuses what has no kernel.

    Serving disables XLA by default, while Keras asks for it in every grouped convolution.
    """
    saved = read(version)
    before = saved.SerializeToString(deterministic=True)
    for node in nodes(saved):
        if node.op in _PYTHON_OPS or node.op.startswith("Xla"):
            needs = "Python" if node.op in _PYTHON_OPS else "XLA"
            raise InputError(
                f"The layer at {node.name} needs {needs}, which TF Serving does not have. "
                "Rewrite it with ordinary TensorFlow or Keras ops."
            )
        if "GPU" in node.device.upper():
            node.device = ""
    for part in (*nodes(saved), *saved.meta_graphs[0].graph_def.library.function):
        if _FORCES_XLA in part.attr:
            del part.attr[_FORCES_XLA]
    if "classify" in (signatures := saved.meta_graphs[0].signature_def):
        signatures["classify"].method_name = _CLASSIFY  # Older servers insist on it.
    if (after := saved.SerializeToString(deterministic=True)) != before:
        (version / GRAPH).write_bytes(after)
        (version / "fingerprint.pb").unlink(missing_ok=True)  # It describes the earlier graph.
