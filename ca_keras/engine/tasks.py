"""Tracing and compiling a pure function of one task, and running it over a batch of tasks."""

import functools
import os
import re
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import tensorflow as tf

from ca_keras import choices
from ca_keras.engine import forms
from ca_keras.engine.pure_body import Mode, PureBody, Weights
from ca_keras.errors import InputError, log, require_choice

_MOST_AT_ONCE = 16
# What the stock learners make of the stock bodies. XLA has all of these.
_SURELY_COMPILED = frozenset(
    """
    Abs AddN AddV2 ArgMax BatchMatMulV2 BitwiseXor BroadcastGradientArgs BroadcastTo Cast ConcatV2
    Const Conv2D Conv2DBackpropFilter Conv2DBackpropInput Equal Exp ExpandDims Fill FloorDiv
    GatherV2 Greater GreaterEqual Identity IdentityN LeakyRelu LeakyReluGrad LogSoftmax LogicalAnd
    Maximum Mean Mul Neg NoOp Pack Pad Placeholder Range RealDiv Relu ReluGrad Reshape Rsqrt
    RsqrtGrad SelectV2 Shape ShapeN Square SquaredDifference Squeeze StopGradient StridedSlice
    StridedSliceGrad Sub Sum Tile Transpose Unpack ZerosLike
    """.split()  # noqa: SIM905
)


class Task(NamedTuple):
    """A group of episodes. Every field has the task as its first axis."""

    support_inputs: tf.Tensor
    support_targets: tf.Tensor
    query_inputs: tf.Tensor
    query_targets: tf.Tensor
    seed: tf.Tensor


TaskFunction = Callable[[Weights, Task, Mode], Any]
"""A pure function of a group of tasks. Every tensor that it returns has the task axis first."""


class TaskRunner:
    """Runs pure functions of a body in the form that suits it, and traces each only once.

    Every function comes with a `key`, which must differ whenever what it computes does.

    Attributes:
        execution: The form that was asked for. If XLA cannot compile the body, a plain graph
            runs in its place, with a notice.
        traced: The traced functions so far.
    """

    def __init__(self, body: PureBody, execution: str) -> None:
        require_choice("execution", execution, choices.EXECUTIONS)
        self.body, self.execution = body, execution
        self.traced: dict[Hashable, Any] = {}
        self._xla_refused = False
        self._graph_of = functools.cache(functools.partial(tf.function, autograph=False))

    def total(self, key: Hashable, function: TaskFunction, weights: Weights, tasks: Task) -> Any:
        """The sum over tasks of a function's results, in training mode."""

        def summed(weights: Weights, task: Task, mode: Mode) -> Any:
            results = function(weights, task, mode)
            return tf.nest.map_structure(lambda value: tf.reduce_sum(value, axis=0), results)

        traced, group = self._for_groups(key, summed, weights, tasks, training=True)
        zeros = tf.nest.map_structure(
            lambda output: tf.zeros(output.shape, output.dtype), traced.structured_outputs
        )

        def add(sums: Any, _: tf.Tensor, some: Task) -> Any:
            return tf.nest.map_structure(tf.add, sums, traced(weights, some))

        return _fold(add, zeros, tasks, group)

    def each(self, key: Hashable, function: TaskFunction, weights: Weights, tasks: Task) -> Any:
        """A function's one result for every task, in inference mode."""
        traced, group = self._for_groups(key, function, weights, tasks, training=False)
        results = tf.TensorArray(traced.structured_outputs.dtype, tf.shape(tasks.seed)[0] // group)

        def write(array: tf.TensorArray, index: tf.Tensor, some: Task) -> tf.TensorArray:
            return array.write(index, traced(weights, some))

        return _fold(write, results, tasks, group).concat()

    def once(self, key: Hashable, function: Callable[..., Any], *arguments: Any) -> Any:
        """One call of `function(mode, *arguments)`, in training mode."""
        specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, arguments)

        def in_form(form: forms.Form) -> tuple[Callable[..., Any], Any]:
            return lambda *given: function(Mode(form.convolve, training=True), *given), specs

        return self._trace(key, 1, in_form)[0](*arguments)

    def in_graph(self, method: Callable[..., Any], batch: dict[str, Any], *more: Any) -> Any:
        """Calls a method as a `tf.function`, on a batch of arrays."""
        tensors = {name: tf.convert_to_tensor(value) for name, value in batch.items()}
        return self._graph_of(method)(tensors, *more)

    def _for_groups(
        self, key: Hashable, function: TaskFunction, weights: Weights, tasks: Task, training: bool
    ) -> tuple[Any, int]:
        """A traced function of shared weights and a group of tasks, and the size of a group."""

        def in_form(form: forms.Form) -> tuple[Callable[..., Any], Any]:
            def run(weights: Weights, task: Task) -> Any:
                mode = Mode(form.convolve, task.seed[0] if training else 0, training)
                return function(for_tasks(weights, form.group), task, mode)

            group = Task(*(tf.TensorSpec([form.group, *f.shape[1:]], f.dtype) for f in tasks))
            return run, ({n: tf.TensorSpec.from_tensor(w) for n, w in weights.items()}, group)

        traced, form = self._trace(key, tasks.seed.shape[0], in_form)
        return traced, form.group

    def _trace(
        self, key: Hashable, tasks: int | None, in_form: Callable[[forms.Form], tuple[Any, Any]]
    ) -> tuple[Any, forms.Form]:
        """`in_form` gives the function to trace in a form, and the specs of its arguments."""
        form = forms.GRAPH if self._xla_refused else forms.choose(self.execution, tasks, self.body)
        function, specs = in_form(form)
        entry = key, form, *tf.nest.flatten(specs)
        if entry not in self.traced:
            traced = _traced(function, form.compiled, specs)
            if form.compiled and not _can_compile(traced, specs):
                self._xla_refused = True
                return self._trace(key, tasks, in_form)
            self.traced[entry] = traced
        return self.traced[entry], form


def for_tasks(weights: Weights, tasks: int) -> Weights:
    """Gives shared weights a task axis."""
    return {name: tf.broadcast_to(value, [tasks, *value.shape]) for name, value in weights.items()}


def _traced(function: Callable[..., Any], compiled: bool, specs: Any) -> Any:
    try:
        graph = tf.function(function, jit_compile=compiled, autograph=False)
        return graph.get_concrete_function(*specs)
    except LookupError as error:
        raise InputError(
            f"The body has a layer that cannot be differentiated twice: {str(error)[:200]} "
            "Replace that layer, or use first-order MAML or Reptile."
        ) from error


def _can_compile(traced: Any, specs: Any) -> bool:
    """Lowering finds what XLA lacks now, and not halfway through an update. It takes seconds."""
    if all(operation.type in _SURELY_COMPILED for operation in traced.graph.get_operations()):
        return True
    with tf.init_scope():
        zeros = tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), specs)
        call = tf.function(lambda *given: traced(*given), jit_compile=True, autograph=False)
        try:
            call.experimental_get_compiler_ir(*zeros)(stage="hlo_serialized")
        except (ValueError, tf.errors.OpError) as error:
            culprit = re.search(r"\{\{node ([^}]*)\}\}", str(error))
            where = f" ({culprit[1]})" if culprit else ""
            log.warning("XLA cannot compile this model%s, so it runs as a plain graph.", where)
            return False
    return True


def _fold(step: Callable[[Any, tf.Tensor, Task], Any], start: Any, tasks: Task, group: int) -> Any:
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
