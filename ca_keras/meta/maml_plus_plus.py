"""MAML++ (Antoniou, Edwards and Storkey, 2019)."""

from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from ca_keras.engine.pure_body import Mode, Weights
from ca_keras.engine.tasks import Task
from ca_keras.engine.updates import gradients, select
from ca_keras.meta.learner import Update
from ca_keras.meta.maml import MAML, at_step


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

    ARGUMENTS = (*MAML.ARGUMENTS, "iterations", "multi_step_until", "first_order_until")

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
            self._add_per_step(self.pure.trainable[name], f"norm_{index}")
            for index, name in enumerate(self.norm_names)
        ]
        schedule = keras.optimizers.schedules.CosineDecay(1e-3, max(iterations, 1), alpha=0.01)
        self.compile(keras.optimizers.Adam(schedule))

    def task_update(self, weights: Weights, task: Task, mode: Mode, phase: int) -> Update:
        """The gradient of a weighted sum of the query losses after each inner step."""
        learned = select(weights, self.named_variables())
        support = task.support_inputs, task.support_targets
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(learned)
            path = self._inner_path(weights, *support, mode, self.inner_steps, self.is_exact(phase))
            objective = 0.0
            for share, (adapted, statistics) in zip(self.shares(weights, phase), path, strict=True):
                if share is not None:
                    loss, outputs = self.training_loss(
                        adapted, task.query_inputs, task.query_targets, mode, statistics
                    )
                    objective += share * loss
        accuracy = self.accuracy(task.query_targets, outputs)
        return Update(gradients(tape, objective, learned), loss, accuracy, {})

    def fine_tune(
        self, weights: Weights, inputs: tf.Tensor, targets: tf.Tensor, mode: Mode
    ) -> Weights:
        """`test_steps` steps of the inner loop."""
        *_, (weights, _) = self._inner_path(weights, inputs, targets, mode, self.test_steps, False)
        return weights

    def _inner_path(
        self, weights: Weights, x: tf.Tensor, y: tf.Tensor, mode: Mode, steps: int, exact: bool
    ) -> Iterator[tuple[Weights, Weights]]:
        """Yields the weights after each step, with the support set's statistics under them."""
        for step in range(steps):
            weights, slopes, statistics = self._support_slopes(weights, x, y, mode, step, exact)
            if step > 0:
                yield weights, statistics
            moved = {n: weights[n] - self._rate(weights, n, step) * slopes[n] for n in slopes}
            weights = weights | self.pure.constrained(moved) | self._norms_after(weights, step)
        yield weights, self.pure(weights, x, at_step(mode, steps))[1]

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

    def shares(self, weights: Weights, phase: int) -> list[tf.Tensor | float | None]:
        """How much the query loss after each step counts. None skips it."""
        if phase >= self.multi_step_until:
            return [*[None] * (self.inner_steps - 1), 1.0]
        return tf.unstack(weights["shares"], axis=1)

    def is_exact(self, phase: int) -> bool:
        """Whether the outer gradient includes second derivatives."""
        return not self.first_order and phase >= self.first_order_until

    def _norms_after(self, weights: Weights, step: int) -> Weights:
        index = min(step, self.inner_steps - 1)
        return {name: weights[f"steps/{name}"][:, index] for name in self.norm_names}

    def _rate(self, weights: Weights, name: str, step: int) -> tf.Tensor:
        rate = weights["rates"][:, self.adapted_names.index(name), min(step, self.inner_steps - 1)]
        return tf.reshape(rate, [-1] + [1] * (weights[name].shape.rank - 1))

    def _add_per_step(self, first: keras.Variable, name: str) -> keras.Variable:
        """A copy of a batch norm weight for each inner step, under the same constraint."""

        def constrain(copies: keras.Variable) -> tf.Tensor:
            return tf.stack([first.constraint(copy) for copy in tf.unstack(copies)])

        return self.add_weight(
            shape=(self.inner_steps, *first.shape),
            initializer=lambda shape, dtype: tf.broadcast_to(first.value, shape),
            constraint=constrain if first.constraint else None,
            name=name,
        )
