"""Reptile (Nichol, Achiam and Schulman, 2018)."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from ca_keras.engine.pure_body import Mode, Weights
from ca_keras.engine.tasks import Task
from ca_keras.engine.updates import AdamState, adam, gradients, select
from ca_keras.errors import require_at_least
from ca_keras.meta.head import BIAS
from ca_keras.meta.learner import Learner, Update

_SECOND_MOMENT, _COUNT = "adam/second/", "adam/count"


@keras.saving.register_keras_serializable("ca_keras")
class Reptile(Learner):
    """Trains a copy of the weights on each task, then moves towards the mean of the copies.

    A task is trained on its support and queries together, by Adam without momentum.

    Args:
        body: See `Learner`, which also takes all other arguments.
        inner_steps: Steps on each task.
        inner_rate: Their learning rate.
        inner_batch: Examples in a step. Steps cycle through the task's shuffled examples.
        test_steps: Steps on the whole support set when adapting or evaluating.
        iterations: The outer step falls linearly from 1 to 0 over this many.
        keep_adam_state: Whether the inner Adam's second moments carry over between iterations,
            averaged over tasks, or start afresh for each task.
    """

    ARGUMENTS: tuple[str, ...] = ("inner_steps", "inner_rate", "inner_batch", "test_steps")
    ARGUMENTS += ("iterations", "keep_adam_state")

    def __init__(
        self,
        body: keras.Model,
        *,
        inner_steps: int = 5,
        inner_rate: float = 1e-3,
        inner_batch: int = 10,
        test_steps: int = 5,
        iterations: int = 2000,
        keep_adam_state: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(body, **kwargs)
        require_at_least(1, inner_steps=inner_steps, inner_batch=inner_batch, test_steps=test_steps)
        self.inner_steps, self.inner_rate, self.inner_batch = inner_steps, inner_rate, inner_batch
        self.test_steps, self.iterations = test_steps, iterations
        self.keep_adam_state = keep_adam_state
        learned = super().named_variables()
        self.learned_names = tuple(learned)
        shapes = [(), *(v.shape for v in learned.values())] if keep_adam_state else []
        self.adam_state = [
            self.add_weight(shape=shape, initializer="zeros", trainable=False) for shape in shapes
        ]
        schedule = keras.optimizers.schedules.PolynomialDecay(1.0, max(iterations, 1), 0.0)
        self.compile(keras.optimizers.SGD(schedule))

    def task_update(self, weights: Weights, task: Task, mode: Mode, phase: int) -> Update:
        """The way back from the trained copy to the initialisation, which SGD then reverses."""
        x = tf.concat([task.support_inputs, task.query_inputs], axis=1)
        y = tf.concat([task.support_targets, task.query_targets], axis=1)
        rows = _mini_batches(task.seed, x.shape[1], self.inner_steps, self.inner_batch)

        def batch(step: tf.Tensor) -> list[tf.Tensor]:
            return [tf.gather(field, rows[:, step], batch_dims=1) for field in (x, y)]

        start = self._with_head(weights, task.support_inputs, task.support_targets, mode)
        trained, state, loss, accuracy = self._train(start, batch, self.inner_steps, mode)
        difference = {name: weights[name] - trained[name] for name in self.learned_names}
        carried = {_SECOND_MOMENT + name: state.second[name] for name in self.learned_names}
        carried[_COUNT] = tf.fill(loss.shape, state.count)
        return Update(difference, loss, accuracy, carried if self.keep_adam_state else {})

    def fine_tune(
        self, weights: Weights, inputs: tf.Tensor, targets: tf.Tensor, mode: Mode
    ) -> Weights:
        """`test_steps` steps on the whole support set."""
        start = self._with_head(weights, inputs, targets, mode)
        return self._train(start, lambda _: [inputs, targets], self.test_steps, mode)[0]

    def _train(
        self, start: Weights, batch: Callable[[tf.Tensor], list[tf.Tensor]], steps: int, mode: Mode
    ) -> tuple[Weights, AdamState, tf.Tensor, tf.Tensor]:
        """Returns the trained weights, Adam's state, and the mean loss and accuracy on the way."""
        mode = mode.in_loop()

        def step(index: tf.Tensor, weights: Weights, state: AdamState, sums: tf.Tensor) -> Any:
            x, y = batch(index)
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(weights)
                loss, outputs = self.training_loss(start | weights, x, y, mode.reseeded(index))
            slopes = gradients(tape, loss, weights)
            weights, state = adam(weights, slopes, state, self.inner_rate, beta_1=0.0)
            sums += tf.stack([loss, self.accuracy(y, outputs)])
            return index + 1, self.pure.constrained(weights), state, sums

        weights = select(start, self.learned_names)
        state = AdamState.fresh(weights)
        if self.keep_adam_state:
            second = {name: start[_SECOND_MOMENT + name] for name in weights}
            state = AdamState(state.first, second, start[_COUNT][0])
        sums = tf.zeros([2, start[BIAS].shape[0]], self.compute_dtype)
        _, weights, state, sums = tf.while_loop(
            lambda index, *_: index < steps, step, (tf.constant(0), weights, state, sums)
        )
        return {**start, **weights}, state, sums[0] / steps, sums[1] / steps

    def _with_head(self, weights: Weights, x: tf.Tensor, y: tf.Tensor, mode: Mode) -> Weights:
        return {**weights, **self.head.start(self.pure(weights, x, mode)[0], y)}

    def named_variables(self) -> dict[str, keras.Variable]:
        """Adds the inner Adam's state."""
        names = [_COUNT, *(_SECOND_MOMENT + name for name in self.learned_names)]
        return {**super().named_variables(), **dict(zip(names, self.adam_state, strict=False))}

    def adversarial_step(
        self, weights: Weights, slopes: Weights, state: AdamState, outer_rate: tf.Tensor
    ) -> tuple[Weights, AdamState]:
        """The adversary's copy moves as a task's copy does."""
        return adam(weights, slopes, state, self.inner_rate, beta_1=0.0)

    def outer_step_size(self) -> tf.Tensor:
        """Reptile's own outer step."""
        return tf.convert_to_tensor(self.optimizer.learning_rate)


def _mini_batches(seeds: tf.Tensor, examples: int, steps: int, size: int) -> tf.Tensor:
    """`[tasks, steps, size]` rows that go through each task's examples in reshuffled passes."""
    size = min(size, examples)
    passes = -(-steps * size // examples)
    # An integer hash, since XLA's random numbers differ from the plain graph's.
    keys = tf.cast(seeds[:, None] // 2 + tf.range(passes * examples), tf.uint32)
    for multiplier in (0x7FEB352D, 0x846CA68B, 0x9E3779B1):
        keys = tf.bitwise.bitwise_xor(keys, tf.bitwise.right_shift(keys, 15)) * multiplier
    keys = tf.cast(tf.bitwise.right_shift(keys, 8), tf.float32)
    order = tf.math.top_k(tf.reshape(keys, [-1, passes, examples]), examples).indices
    return tf.reshape(
        tf.reshape(order, [-1, passes * examples])[:, : steps * size], [-1, steps, size]
    )
