"""Other forms of the adversary, on MAML. None gained clearly, so the library has none of them."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import tensorflow as tf

import ca_keras as ca
from ca_keras.engine.pure_body import Mode
from ca_keras.engine.updates import gradients, values_of
from ca_keras.training import building

WEIGHTS = {"ramp": 1.0, "scaled": 0.3, "before_adam": 0.3, "confusion": 0.3, "converged": 0.3}


class Confusing(ca.ContextAdversary):
    """The body makes the reader unsure rather than wrong. It takes one discrete context."""

    def reader(self, features: tf.Tensor, truth: tf.Tensor, psi: tf.Tensor) -> tf.Tensor:
        """The logits that the body wants to make uniform."""
        return features @ psi[:-1] + psi[-1]

    def _loop(self, learner: ca.Learner, form: Any, phi: Any, own: Any, *rest: Any) -> Any:
        inputs, targets, rate, _ = rest
        start = {name: value[None] for name, value in phi.items()}
        learned, psi = {name: start[name] for name in learner.pure.trainable}, own[0]
        targets = tf.reshape(targets, [-1, 1])
        truth = tf.one_hot(tf.cast(targets[:, 0], tf.int32), self.levels[0])
        with tf.GradientTape(persistent=True) as tape:
            tape.watch((learned, psi))
            batch = tf.reshape(inputs, [1, -1, *inputs.shape[2:]])
            features = learner.pure({**start, **learned}, batch, Mode(form.convolve))[0][0]
            confusion = -tf.reduce_mean(tf.nn.log_softmax(self.reader(features, truth, psi)))
            loss, accuracy = self._loss(features @ psi[:-1] + psi[-1], targets)
        slopes = gradients(tape, confusion, learned)
        moved = {name: (learned[name] - self.steps * rate * slopes[name])[0] for name in slopes}
        logs = {"context_loss": loss, "context_accuracy": accuracy}
        return moved, (psi - 0.1 * tape.gradient(loss, psi), *own[1:]), logs


class Converged(Confusing):
    """The reader is solved anew at each step, by ridge regression on the current features."""

    def reader(self, features: tf.Tensor, truth: tf.Tensor, psi: tf.Tensor) -> tf.Tensor:
        """The solved reader's scores, sharpened into logits."""
        features -= tf.reduce_mean(features, axis=0)
        gram = tf.stop_gradient(tf.matmul(features, features, transpose_b=True))
        ridge = gram + tf.linalg.trace(gram) / 10 * tf.eye(gram.shape[0])
        solved = tf.linalg.cholesky_solve(tf.linalg.cholesky(ridge), truth)
        return 5 * features @ tf.stop_gradient(tf.matmul(features, solved, transpose_a=True))


class Mixing(ca.MAML):
    """Joins the adversarial update and the task update in one of several ways."""

    lead, iterations = "", 1

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        """One outer step. But for `ramp`, λ is a ratio of the two updates' norms."""
        if tf.executing_eagerly():
            return super().train_step(data)
        slopes, _, logs = self.mean_update(data)
        variables, before = self.named_variables(), values_of(self.pure.trainable)
        shift, own_logs = self.adversary.oppose(self, before, data)
        per_norm = self.adversary.weight / (own_logs["context_update_norm"] + 1e-12)
        if self.lead in ("before_adam", "confusion", "converged"):
            share = per_norm * tf.linalg.global_norm([slopes[name] for name in shift])
            slopes |= {name: slopes[name] - share * shift[name] for name in shift}
        self.optimizer.apply_gradients((g, variables[name]) for name, g in slopes.items())
        moved = tf.linalg.global_norm([variables[name].value - before[name] for name in shift])
        progress = tf.cast(self.optimizer.iterations, tf.float32) / self.iterations
        if (share := {"ramp": progress, "scaled": per_norm * moved}.get(self.lead)) is not None:
            for name in shift:
                variables[name].assign_add(share * shift[name])
        logs |= {**own_logs, "task_update_norm": moved}
        return {tracker.name: tracker(logs[tracker.name]) for tracker in self.trackers}


@contextlib.contextmanager
def trying(variant: str, iterations: int) -> Iterator[None]:
    """Makes `train` use a lead, if the variant is one."""
    if variant not in WEIGHTS:
        yield
        return
    Mixing.lead, Mixing.iterations = variant, iterations
    adversary = {"confusion": Confusing, "converged": Converged}.get(variant, ca.ContextAdversary)
    with mock.patch.multiple(building, MAML=Mixing, ContextAdversary=adversary):
        yield
