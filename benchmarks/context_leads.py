"""Other forms of the adversary, on MAML. They are for trying, and the library has none of them."""

import functools
from typing import Any

import tensorflow as tf

import ca_keras as ca
from ca_keras.context.algorithm import context_agnostic_step
from ca_keras.engine.pure_body import Weights
from ca_keras.engine.updates import values_of
from ca_keras.training import building

WEIGHTS = {"ramp": 1.0, "scaled": 0.3, "before_adam": 0.3, "confusion": 0.3, "converged": 0.3}


class Confusing(ca.ContextAdversary):
    """The body makes the reader unsure rather than wrong. It takes one discrete context."""

    def __init__(self, levels: Any, *, steps: int = 3, batch_size: int = 32, **rest: Any) -> None:
        # One step on all the examples, which is as long as the steps that it replaces.
        super().__init__(levels, steps=1, batch_size=steps * batch_size, **rest)
        self.stride = steps

    def reader(self, features: tf.Tensor, truth: tf.Tensor, psi: tf.Tensor) -> tf.Tensor:
        """The logits that the body wants to make uniform."""
        return features @ psi[:-1] + psi[-1]

    def objective(self, features: tf.Tensor, psi: tf.Tensor, contexts: tf.Tensor) -> Any:
        """The body descends the confusion, and ψ its usual loss."""
        truth = tf.one_hot(tf.cast(contexts[:, 0], tf.int32), self.levels[0])
        logits = self.reader(features, truth, tf.stop_gradient(psi))
        loss, logs = super().objective(tf.stop_gradient(features), psi, contexts)
        return loss - self.stride * tf.reduce_mean(tf.nn.log_softmax(logits)), logs

    def descend(self, state: Weights, slope: tf.Tensor) -> Weights:
        """Plain SGD."""
        return {**state, "psi": state["psi"] - 0.1 * slope}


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

    def __init__(self, *arguments: Any, lead: str, iterations: int, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.lead, self.iterations = lead, iterations

    def context_step(self, adversary: ca.ContextAdversary, data: Any) -> Weights:
        """Algorithm 1 with another last line."""
        return context_agnostic_step(self, adversary, data, join=Mixing.join)

    def join(self, slopes: Weights, state: Weights, shift: Weights) -> tf.Tensor:
        """But for `ramp`, λ is a ratio of the two updates' norms."""
        variables, before = self.pure.trainable, values_of(self.pure.trainable)
        per_norm = self.adversary.weight / (tf.linalg.global_norm(list(shift.values())) + 1e-12)
        if self.lead in ("before_adam", "confusion", "converged"):
            share = per_norm * tf.linalg.global_norm([slopes[name] for name in shift])
            slopes = slopes | {name: slopes[name] - share * shift[name] for name in shift}
        self.outer_step(slopes, state)
        moved = tf.linalg.global_norm([variables[name].value - before[name] for name in shift])
        progress = tf.cast(self.optimizer.iterations, tf.float32) / self.iterations
        if (share := {"ramp": progress, "scaled": per_norm * moved}.get(self.lead)) is not None:
            for name in shift:
                variables[name].assign_add(share * shift[name])
        return moved


def classes(variant: str, iterations: int) -> building.Classes:
    """The learner and the adversary of a lead, or the library's own for any other variant."""
    if variant not in WEIGHTS:
        return building.Classes()
    return building.Classes(
        learner=functools.partial(Mixing, lead=variant, iterations=iterations),
        adversary={"confusion": Confusing, "converged": Converged}.get(
            variant, ca.ContextAdversary
        ),
    )
