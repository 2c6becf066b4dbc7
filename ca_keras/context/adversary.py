"""The context adversary: the reader ψ, its loss and its noisy batches. `algorithm` trains it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from ca_keras.data.examples import Examples
from ca_keras.engine.pure_body import Weights
from ca_keras.engine.updates import AdamState, adam, values_of
from ca_keras.errors import InputError, require_at_least


@tf.custom_gradient
def reverse_gradient(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """The identity, with the gradient negated."""
    return tf.identity(x), tf.negative


@keras.saving.register_keras_serializable("ca_keras")
class ContextAdversary(keras.Layer):
    """A linear reader of contexts, which a learner's initialisation is pushed to defeat.

    Give it to any learner, and its `examples_per_update` to `Episodes` as `context_examples`.

    Args:
        levels: For each context its number of values, or 0 if it is continuous.
        weight: λ, the share of the adversarial update that joins the task update.
        steps: l, the adversarial steps in each iteration.
        batch_size: Examples in each step, drawn from the whole training set.
        label_noise: ε, the chance that a discrete context label is replaced by another.
        rate: The learning rate of the adversary's own Adam.
    """

    LOGS = ("context_loss", "context_accuracy", "context_update_norm", "task_update_norm")

    def __init__(
        self,
        levels: Sequence[int],
        *,
        weight: float = 1.0,
        steps: int = 3,
        batch_size: int = 32,
        label_noise: float = 0.2,
        rate: float = 1e-3,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not levels:
            raise InputError("The adversary needs context labels, and these examples have none.")
        require_at_least(1, steps=steps, batch_size=batch_size)
        require_at_least(0, weight=weight, label_noise=label_noise)
        self.levels, self.weight, self.steps = tuple(levels), weight, steps
        self.batch_size, self.label_noise, self.rate = batch_size, label_noise, rate

    @classmethod
    def of(cls, examples: Examples, **settings: Any) -> ContextAdversary:
        """An adversary for all contexts of these training examples."""
        return cls([len(context.levels) for context in examples.contexts], **settings)

    @property
    def examples_per_update(self) -> int:
        """How many examples with contexts each batch of episodes must carry."""
        return self.steps * self.batch_size

    def attach(self, features: int, dtype: str) -> None:
        """Creates ψ, whose last row is the bias, and the state of its optimiser."""
        shape = (features + 1, sum(max(count, 1) for count in self.levels))
        new = functools.partial(self.add_weight, dtype=dtype, trainable=False)
        # Its own seed, so that adding an adversary leaves a learner's initial weights alone.
        self.psi = new(shape=shape, initializer=keras.initializers.GlorotUniform(0), name="psi")
        self.first = new(shape=shape, initializer="zeros", name="first_moment")
        self.second = new(shape=shape, initializer="zeros", name="second_moment")
        self.count = new(shape=(), initializer="zeros", name="count")
        self.built = True

    def named_variables(self) -> dict[str, keras.Variable]:
        """ψ and its optimiser's state."""
        return {f"adversary/{v.name}": v for v in (self.psi, self.first, self.second, self.count)}

    def state(self) -> Weights:
        """The values of ψ and of its optimiser's state, by their variables' names."""
        return values_of({variable.name: variable for variable in self.named_variables().values()})

    def keep(self, state: Weights) -> None:
        """Stores a new `state`."""
        for variable in self.named_variables().values():
            variable.assign(state[variable.name])

    def objective(
        self, features: tf.Tensor, psi: tf.Tensor, contexts: tf.Tensor
    ) -> tuple[tf.Tensor, Weights]:
        """What both ψ and the body descend, given `[examples, features]`, and the logs."""
        outputs = tf.matmul(reverse_gradient(features), psi[:-1]) + psi[-1]
        loss, accuracy = self.loss_and_accuracy(outputs, contexts)
        return loss, {"context_loss": loss, "context_accuracy": accuracy}

    def descend(self, state: Weights, slope: tf.Tensor) -> Weights:
        """The `state` after one step of Adam on ψ."""
        psi, first, second = ({"psi": state[n]} for n in ("psi", "first_moment", "second_moment"))
        before = AdamState(first, second, state["count"])
        psi, after = adam(psi, {"psi": slope}, before, self.rate, beta_1=0.9)
        moments = {"first_moment": after.first["psi"], "second_moment": after.second["psi"]}
        return {**psi, **moments, "count": after.count}

    def loss_and_accuracy(
        self, outputs: tf.Tensor, targets: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean loss over contexts where they are known, and the discrete ones' accuracy."""
        losses, accuracies = [], []
        columns = tf.split(outputs, [max(count, 1) for count in self.levels], axis=1)
        for count, read, given in zip(
            self.levels, columns, tf.unstack(targets, axis=1), strict=True
        ):
            known = tf.cast(~tf.math.is_nan(given), read.dtype)
            shares = known / tf.maximum(tf.reduce_sum(known), 1)
            given = tf.where(known > 0, given, tf.zeros_like(given))
            if count:
                truth = tf.one_hot(tf.cast(given, tf.int32), count, dtype=read.dtype)
                each = -tf.reduce_sum(truth * tf.nn.log_softmax(read), axis=1)
                right = tf.reduce_sum(
                    truth * tf.one_hot(tf.argmax(read, 1), count, dtype=read.dtype), 1
                )
                accuracies.append(tf.reduce_sum(shares * right))
            else:
                each = tf.square(read[:, 0] - given)
            losses.append(tf.reduce_sum(shares * each))
        loss = tf.reduce_mean(losses)
        return loss, tf.reduce_mean(accuracies) if accuracies else tf.zeros_like(loss)

    def with_label_noise(self, targets: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Replaces each discrete label, with chance ε, by one of the others."""
        levels = tf.constant(self.levels, targets.dtype)
        chance, pick = tf.unstack(
            tf.random.stateless_uniform([2, *targets.shape], [seed, 0], dtype=targets.dtype)
        )
        other = (targets + 1 + tf.floor(pick * (levels - 1))) % tf.maximum(levels, 1)
        return tf.where((chance < self.label_noise) & (levels > 1), other, targets)

    def noisy_batches(self, data: dict[str, Any]) -> Weights:
        """`[steps, batch_size, ...]` inputs and contexts, the same on every replica, and a seed."""
        if "context_inputs" not in data:
            raise InputError(
                "The adversary needs examples with contexts in each batch: pass "
                "Episodes(..., context_examples=adversary.examples_per_update)."
            )

        def gather(values: tf.Tensor) -> tf.Tensor:
            # Workers can gather only a tensor that has a device, which the copy gives it.
            return tf.distribute.get_replica_context().all_gather(tf.identity(values), axis=0)

        fields = []
        for name in ("context_inputs", "context_targets"):
            shape = data[name].shape[2:]
            rows = tf.reshape(gather(tf.cast(data[name], self.psi.dtype)), [-1, *shape])
            rows = rows[: self.examples_per_update]
            fields.append(tf.reshape(rows, [self.steps, self.batch_size, *shape]))
        seed = gather(data["seed"])[0]
        return {
            "inputs": fields[0],
            "contexts": self.with_label_noise(fields[1], seed),
            "seed": seed,
        }

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        names = ("name", "levels", "weight", "steps", "batch_size", "label_noise", "rate")
        return {name: getattr(self, name) for name in names}
