"""MAML (Finn, Abbeel and Levine, 2017) and MAML++ (Antoniou, Edwards and Storkey, 2019)."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from ca_keras.engine.pure_body import Mode, Weights
from ca_keras.engine.tasks import Task
from ca_keras.engine.updates import gradients, select
from ca_keras.errors import require_at_least
from ca_keras.meta import heads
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
        self.adapted_names = (*body_names, heads.KERNEL, heads.BIAS)
        self._finish_building()

    def _finish_building(self) -> None:
        self.compile(keras.optimizers.Adam(1e-3))

    def inner_loop(
        self, weights: Weights, x: tf.Tensor, y: tf.Tensor, mode: Mode, steps: int, exact: bool
    ) -> Iterator[tuple[Weights, Weights]]:
        """Yields the weights after each step, with the support set's statistics under them."""
        for step in range(steps + 1):
            weights = self.weights_at(weights, step)
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch([weights[name] for name in self.adapted_names if name in weights])
                features, statistics = self.pure(weights, x, _reseeded(mode, step))
                if step == 0:
                    with tape.stop_recording():
                        weights = {**weights, **self.head.start(features, y)}
                    tape.watch([weights[heads.KERNEL], weights[heads.BIAS]])
                loss = self.mean_loss(y, self.head.outputs(weights, features))
            if step > 0:
                yield weights, statistics
            if step < steps:
                slopes = gradients(tape, loss, select(weights, self.adapted_names))
                if not exact:
                    slopes = tf.nest.map_structure(tf.stop_gradient, slopes)
                moves = {n: self.rate(weights, n, step) * slope for n, slope in slopes.items()}
                weights = {**weights, **{n: weights[n] - move for n, move in moves.items()}}

    def task_update(self, weights: Weights, task: Task, mode: Mode, phase: int) -> Update:
        """The gradient of the query loss, after the inner loop, with respect to its start."""
        learned = select(weights, self.named_variables())
        support = task.support_inputs, task.support_targets
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(learned)
            path = self.inner_loop(weights, *support, mode, self.inner_steps, self.is_exact(phase))
            objective = 0.0
            for share, (adapted, statistics) in zip(self.shares(weights, phase), path, strict=True):
                if share is not None:
                    queries = _reseeded(mode, -1)
                    outputs = self.query_outputs(adapted, task.query_inputs, queries, statistics)
                    loss = self.mean_loss(task.query_targets, outputs)
                    objective += share * loss
        accuracy = self.accuracy(task.query_targets, outputs)
        return Update(gradients(tape, objective, learned), loss, accuracy, {})

    def fine_tune(
        self, weights: Weights, inputs: tf.Tensor, targets: tf.Tensor, mode: Mode
    ) -> Weights:
        """`test_steps` steps of the inner loop."""
        *_, (weights, _) = self.inner_loop(weights, inputs, targets, mode, self.test_steps, False)
        return weights

    # The four things that MAML++ changes.

    def weights_at(self, weights: Weights, step: int) -> Weights:
        """The weights to use once `step` steps are done."""
        return weights

    def rate(self, weights: Weights, name: str, step: int) -> tf.Tensor | float:
        """The learning rate of one tensor at one step."""
        return self.inner_rate

    def shares(self, weights: Weights, phase: int) -> list[tf.Tensor | float | None]:
        """How much the query loss after each step counts. None skips it."""
        return [*[None] * (self.inner_steps - 1), 1.0]

    def is_exact(self, phase: int) -> bool:
        """Whether the outer gradient includes second derivatives."""
        return not self.first_order

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        names = ("inner_steps", "inner_rate", "test_steps", "first_order")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


@keras.saving.register_keras_serializable("ca_keras")
class MAMLPlusPlus(MAML):
    """MAML with a multi-step loss, learned rates, per-step batch norm and annealed schedules.

    Steps beyond `inner_steps`, at test time, reuse the last step's rates and batch norm weights.

    Args:
        body: See `MAML` and `Learner`, which also take all other arguments.
        inner_steps: Steps of SGD on the support set.
        iterations: The length of the outer rate's cosine schedule, from 0.001 to 0.00001.
        multi_step_until: The iteration by which the loss has moved from all steps to the last.
            By default a tenth of `iterations`.
        first_order_until: The iteration from which gradients are of second order. By default a
            tenth of `iterations`.
    """

    def __init__(
        self,
        body: keras.Model,
        *,
        inner_steps: int = 2,
        iterations: int = 2000,
        multi_step_until: int | None = None,
        first_order_until: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(body, inner_steps=inner_steps, **kwargs)
        self.iterations = iterations
        self.multi_step_until = iterations // 10 if multi_step_until is None else multi_step_until
        self.first_order_until = (
            iterations // 10 if first_order_until is None else first_order_until
        )
        self.rates = self.add_weight(
            shape=(len(self.adapted_names), inner_steps),
            initializer=keras.initializers.Constant(self.inner_rate),
            name="rates",
        )
        # The body's own batch norm weights serve before the first step, and these after each.
        self.norm_names = tuple(n for n in self.pure.trainable if n in self.pure.norm_weights)
        self.norms = [
            self.add_weight(
                shape=(inner_steps, *first.shape),
                initializer=lambda shape, dtype, first=first: tf.broadcast_to(first.value, shape),
                name=f"norm_{index}",
            )
            for index, first in enumerate(self.pure.trainable[name] for name in self.norm_names)
        ]
        schedule = keras.optimizers.schedules.CosineDecay(1e-3, max(iterations, 1), alpha=0.01)
        self.compile(keras.optimizers.Adam(schedule))

    def _finish_building(self) -> None:
        """Compiling waits for this class's own weights."""

    def named_variables(self) -> dict[str, keras.Variable]:
        """Adds the rates and the later steps' batch norm weights."""
        norms = {f"steps/{n}": v for n, v in zip(self.norm_names, self.norms, strict=True)}
        return {**super().named_variables(), "rates": self.rates, **norms}

    def task_constants(self) -> Weights:
        """The multi-step loss's weights: equal at first, then moving to the last step."""
        left = 1 - tf.cast(self.optimizer.iterations, self.dtype) / max(self.multi_step_until, 1)
        early = tf.fill([self.inner_steps - 1], tf.maximum(left, 0.03) / self.inner_steps)
        return {"shares": tf.concat([early, [1 - tf.reduce_sum(early)]], axis=0)}

    def phase_starts(self) -> list[int]:
        """Where the multi-step loss ends, and where second derivatives begin."""
        return sorted({0, self.multi_step_until, self.first_order_until})

    def weights_at(self, weights: Weights, step: int) -> Weights:
        """Swaps in this step's batch norm weights."""
        if step == 0:
            return weights
        index = min(step, self.inner_steps) - 1
        return {**weights, **{n: weights[f"steps/{n}"][:, index] for n in self.norm_names}}

    def rate(self, weights: Weights, name: str, step: int) -> tf.Tensor:
        """The learned rate."""
        rate = weights["rates"][:, self.adapted_names.index(name), min(step, self.inner_steps - 1)]
        return tf.reshape(rate, [-1] + [1] * (weights[name].shape.rank - 1))

    def shares(self, weights: Weights, phase: int) -> list[tf.Tensor | float | None]:
        """Every step counts until `multi_step_until`."""
        if phase >= self.multi_step_until:
            return super().shares(weights, phase)
        return tf.unstack(weights["shares"], axis=1)

    def is_exact(self, phase: int) -> bool:
        """Second order from `first_order_until` on."""
        return not self.first_order and phase >= self.first_order_until

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        names = ("iterations", "multi_step_until", "first_order_until")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def _reseeded(mode: Mode, step: int) -> Mode:
    """Gives each pass its own dropout masks."""
    return dataclasses.replace(mode, seed=tf.bitwise.bitwise_xor(mode.seed, (step + 1) * 7919))
