"""Running a per-task function over a batch of tasks, in the form that suits the device."""

import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from ca_keras.engine import kernels
from ca_keras.engine.pure_body import Convolution
from ca_keras.errors import InputError, log

_LARGEST_GPU_GROUP = 8
_MOST_AT_ONCE = 16


class Task(NamedTuple):
    """A group of episodes. Every field has the task as its first axis."""

    support_inputs: tf.Tensor
    support_targets: tf.Tensor
    query_inputs: tf.Tensor
    query_targets: tf.Tensor
    seed: tf.Tensor


class Form(NamedTuple):
    """How tasks are computed: how many in one call, with which convolution, and by XLA or not."""

    group: int
    convolve: Convolution
    compiled: bool


def choose_form(execution: str, tasks: int | None, batches_tasks: bool) -> Form:
    """The form for a learner's `execution` and a replica's number of tasks, if that is known."""
    if execution == "auto":
        execution = "batched" if tf.config.list_logical_devices("GPU") else "concurrent"
    if execution == "concurrent":
        return Form(1, kernels.cpu_conv, True)
    group = 1
    if execution == "batched" and tasks and batches_tasks:
        group = max(size for size in range(1, _LARGEST_GPU_GROUP + 1) if tasks % size == 0)
    return Form(group, kernels.grouped_conv, execution != "graph")


def trace(function: Callable[..., Any], compiled: bool, *specs: Any) -> Callable[..., Any] | None:
    """Traces a function. Gives None, with a notice, if XLA is wanted and cannot take it."""
    traced = tf.function(function, jit_compile=compiled, autograph=False)
    try:
        concrete = traced.get_concrete_function(*specs)
    except LookupError as error:
        raise InputError(
            f"The body has a layer that cannot be differentiated twice: {str(error)[:200]} "
            "Replace that layer, or use first-order MAML or Reptile."
        ) from error
    if compiled:
        # Lowering finds what XLA lacks now, and not halfway through an update.
        with tf.init_scope():
            zeros = tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), specs)
            call = tf.function(lambda *given: concrete(*given), jit_compile=True, autograph=False)
            try:
                call.experimental_get_compiler_ir(*zeros)(stage="hlo_serialized")
            except (ValueError, tf.errors.OpError) as error:
                culprit = re.search(r"\{\{node ([^}]*)\}\}", str(error))
                where = f" ({culprit[1]})" if culprit else ""
                log.warning("XLA cannot compile this model%s, so it runs as a plain graph.", where)
                return None
    return concrete


def fold(step: Callable[[Any, tf.Tensor, Task], Any], start: Any, tasks: Task, group: int) -> Any:
    """Feeds `step(carry, index, group_of_tasks)` every group in turn.

    TensorFlow overlaps the iterations, one per core, so the tasks run concurrently, yet results
    are combined in a fixed order and memory does not grow with the number of tasks.
    """

    def body(index: tf.Tensor, carry: Any) -> tuple[tf.Tensor, Any]:
        some = (
            tf.ensure_shape(field[index * group : (index + 1) * group], [group, *field.shape[1:]])
            for field in tasks
        )
        return index + 1, step(carry, index, Task(*some))

    groups = tf.shape(tasks.seed)[0] // group
    at_once = min(2 * (os.cpu_count() or 1), _MOST_AT_ONCE) if group == 1 else 1
    return tf.while_loop(
        lambda index, _: index < groups, body, (0, start), parallel_iterations=at_once
    )[1]
