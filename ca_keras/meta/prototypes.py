"""Prototypical Networks (Snell, Swersky and Zemel, 2017)."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ca_keras.data.examples import Examples
from ca_keras.engine.pure_body import Mode, Weights
from ca_keras.engine.tasks import Task
from ca_keras.engine.updates import gradients, select
from ca_keras.errors import InputError
from ca_keras.meta import profilers
from ca_keras.meta.head import BIAS, KERNEL
from ca_keras.meta.learner import Learner, Update
from ca_keras.meta.maml import at_step
from ca_keras.meta.predictor import Predictor

_GAIN = "head/gain"
# A body soon fits its few training tasks, whose errors then teach the second head nothing. So the
# loss is that expected if each task's targets had a further offset of this standardised variance.
_OFFSETS = 0.1


@keras.saving.register_keras_serializable("ca_keras")
class Prototypes(Learner):
    """Learns features in which a query is nearest to the mean of its class's support.

    Adapting takes no gradient step and leaves the body as it is. Nearness is a cosine with a
    learned scale, where the paper has a Euclidean distance. A regression task's prototype is the
    mean error on its support, and a second, learned head says how far that moves each query. The
    outer optimiser is Adam at 0.001.

    Args:
        body: See `Learner`, which also takes all other arguments but `ways`.
    """

    def __init__(self, body: keras.Model, **kwargs: Any) -> None:
        super().__init__(body, **kwargs)
        if self.ways is not None:
            raise InputError("Prototypes have no fixed head. Drop ways, or --head=fixed.")
        if self.regressed:
            shape = self.pure.width + 1, self.regressed
            self.gain = self.add_weight(shape=shape, initializer="zeros", name="gain")
            self.gain.assign(tf.pad(tf.ones_like(self.gain[-1:]), [[self.pure.width, 0], [0, 0]]))
            self.head.kernel.assign(tf.zeros_like(self.head.kernel))
        self.compile(keras.optimizers.Adam(1e-3))

    def task_update(self, weights: Weights, task: Task, mode: Mode, phase: int) -> Update:
        """The gradient of the query loss, through the queries and the prototypes."""
        learned, y = select(weights, self.named_variables()), task.query_targets
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(learned)
            support, statistics = self.pure(weights, task.support_inputs, at_step(mode, 0))
            queries, _, added = self.pure.with_losses(weights, task.query_inputs, mode, statistics)
            adapted = self._with_prototypes(weights, support, task.support_targets)
            outputs = self.head.outputs(adapted, queries)
            loss = self.mean_loss(y, outputs) + added
            if self.regressed:  # It must also serve a person who gives no examples.
                loss += self.mean_loss(y, self.head.outputs(weights, queries))
                followed = profilers.outputs_of(weights[_GAIN], queries)
                loss += _OFFSETS * tf.reduce_mean(tf.square(1 - followed), [1, 2])
        return Update(gradients(tape, loss, learned), loss, self.accuracy(y, outputs), {})

    def fine_tune(
        self, weights: Weights, inputs: tf.Tensor, targets: tf.Tensor, mode: Mode
    ) -> Weights:
        """Sets the head from the support set."""
        return self._with_prototypes(weights, self.pure(weights, inputs, mode)[0], targets)

    def _with_prototypes(self, weights: Weights, features: tf.Tensor, y: tf.Tensor) -> Weights:
        if not self.regressed:
            return weights | self.head.start(features, y)
        error = tf.reduce_mean(y - self.head.outputs(weights, features), 1, keepdims=True)
        move = weights[_GAIN] * error
        return weights | {
            KERNEL: weights[KERNEL] + move[:, :-1],
            BIAS: weights[BIAS] + move[:, -1:],
        }

    def adapt(self, support: Examples) -> Predictor:
        """As for any learner. A regressor can also make profiles, unless it has batch norms."""
        predictor = super().adapt(support)
        if self.regressed and not self.pure.statistics:
            mean, deviation = np.asarray(self.objective.moments)
            start = np.vstack([self.head.kernel * deviation, self.head.bias * deviation + mean])
            predictor.profiler = profilers.MeanError(self.pure.width, self.regressed)
            predictor.profiler.set_weights([start, self.gain.numpy()])
        return predictor

    def named_variables(self) -> dict[str, keras.Variable]:
        """Adds a regressor's second head."""
        return super().named_variables() | ({_GAIN: self.gain} if self.regressed else {})
