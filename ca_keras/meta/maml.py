"""MAML (Finn, Abbeel and Levine, 2017)."""

from typing import Any

import keras
import tensorflow as tf

from ca_keras.engine.pure_body import Mode, Weights
from ca_keras.engine.tasks import Task
from ca_keras.engine.updates import gradients, select
from ca_keras.errors import require_at_least
from ca_keras.meta.head import BIAS, KERNEL
from ca_keras.meta.learner import Learner, Update


@keras.saving.register_keras_serializable("ca_keras")
class MAML(Learner):
    """Learns an initialisation by differentiating the query loss through a few steps of SGD.

    The inner loop adapts all trainable weights but those of batch norm. The outer optimiser is
    Adam at 0.001.

    Args:
        body: See `Learner`, which also takes all other arguments.
        inner_steps: Steps of SGD on the support set.
        inner_rate: Their learning rate, on the mean loss.
        test_steps: Steps when adapting or evaluating. By default `inner_steps`.
        first_order: Treats the inner gradients as constants, which is faster.
    """

    ARGUMENTS: tuple[str, ...] = ("inner_steps", "inner_rate", "test_steps", "first_order")

    def __init__(
        self,
        body: keras.Model,
        *,
        inner_steps: int = 1,
        inner_rate: float = 0.01,
        test_steps: int | None = None,
        first_order: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(body, **kwargs)
        self.inner_steps, self.inner_rate, self.first_order = inner_steps, inner_rate, first_order
        self.test_steps = inner_steps if test_steps is None else test_steps
        require_at_least(1, inner_steps=inner_steps, test_steps=self.test_steps)
        body_names = [name for name in self.pure.trainable if name not in self.pure.norm_weights]
        self.adapted_names = (*body_names, KERNEL, BIAS)
        self.compile(keras.optimizers.Adam(1e-3))

    def task_update(self, weights: Weights, task: Task, mode: Mode, phase: int) -> Update:
        """The gradient of the query loss, after the inner loop, with respect to its start."""
        learned = select(weights, self.named_variables())
        x, y, steps = task.support_inputs, task.support_targets, self.inner_steps
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(learned)
            adapted = self._inner_loop(weights, x, y, mode, steps, not self.first_order)
            _, statistics = self.pure(adapted, x, at_step(mode, steps))
            loss, outputs = self.training_loss(
                adapted, task.query_inputs, task.query_targets, mode, statistics
            )
        accuracy = self.accuracy(task.query_targets, outputs)
        return Update(gradients(tape, loss, learned), loss, accuracy, {})

    def fine_tune(
        self, weights: Weights, inputs: tf.Tensor, targets: tf.Tensor, mode: Mode
    ) -> Weights:
        """`test_steps` steps of the inner loop."""
        return self._inner_loop(weights, inputs, targets, mode, self.test_steps, False)

    def _inner_loop(
        self, weights: Weights, x: tf.Tensor, y: tf.Tensor, mode: Mode, steps: int, exact: bool
    ) -> Weights:
        for step in range(steps):
            weights, slopes, _ = self._support_slopes(weights, x, y, mode, step, exact)
            moved = {name: weights[name] - self.inner_rate * slopes[name] for name in slopes}
            weights = weights | self.pure.constrained(moved)
        return weights

    def _support_slopes(
        self, weights: Weights, x: tf.Tensor, y: tf.Tensor, mode: Mode, step: int, exact: bool
    ) -> tuple[Weights, Weights, Weights]:
        """The weights with their head started, the support loss's gradients, and its statistics."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([weights[name] for name in self.adapted_names if name in weights])
            features, statistics, added = self.pure.with_losses(weights, x, at_step(mode, step))
            if step == 0:
                with tape.stop_recording():
                    weights = weights | self.head.start(features, y)
                tape.watch([weights[KERNEL], weights[BIAS]])
            loss = self.mean_loss(y, self.head.outputs(weights, features)) + added
        slopes = gradients(tape, loss, select(weights, self.adapted_names))
        if not exact:
            slopes = tf.nest.map_structure(tf.stop_gradient, slopes)
        return weights, slopes, statistics


def at_step(mode: Mode, step: int) -> Mode:
    """Gives each pass over the support set dropout masks that differ from the queries'."""
    return mode.reseeded((step + 1) * 7919)
