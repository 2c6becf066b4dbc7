"""The forms in which tasks can be computed, and which of them suits a device and a body."""

from typing import NamedTuple

import tensorflow as tf

from ca_keras.engine import kernels
from ca_keras.engine.pure_body import PureBody

_LARGEST_GPU_GROUP = 8
# XLA differentiates loops, such as a recurrent layer's, far more slowly than a plain graph does.
_LOOPS = {"While", "StatelessWhile", "CudnnRNNV3"}
# On a CPU the same holds for the convolutions that no stand-in serves.
_CONVOLUTIONS = {
    "Conv",
    "Conv2D",
    "Conv2DBackpropInput",
    "Conv3D",
    "Conv3DBackpropInputV2",
    "DepthwiseConv2dNative",
}


class Form(NamedTuple):
    """How tasks are computed: how many in one call, with which convolution, and by XLA or not."""

    group: int
    convolve: kernels.Convolution
    compiled: bool


GRAPH = Form(1, kernels.grouped_conv, False)


def choose(execution: str, tasks: int | None, body: PureBody) -> Form:
    """The form for a learner's `execution` and a replica's number of tasks, if that is known."""
    if execution == "auto":
        execution = _fastest(body)
    if execution == "graph":
        return GRAPH
    if execution == "concurrent":
        return Form(1, kernels.cpu_conv, True)
    group = 1
    if tasks and body.batches_tasks:
        group = max(size for size in range(1, _LARGEST_GPU_GROUP + 1) if tasks % size == 0)
    return Form(group, kernels.grouped_conv, True)


def _fastest(body: PureBody) -> str:
    if tf.config.list_logical_devices("GPU"):
        return "graph" if body.native_operations & _LOOPS else "batched"
    return "graph" if body.native_operations & (_LOOPS | _CONVOLUTIONS) else "concurrent"
