"""The context adversary: Algorithm 1 of Perrett et al., "Meta-Learning with Context-Agnostic
Initialisations" (ACCV 2020)."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf

from ca_keras.data.examples import Examples
from ca_keras.engine import tasks
from ca_keras.engine.pure_body import Mode, Weights
from ca_keras.engine.updates import AdamState, adam, gradients, values_of
from ca_keras.errors import InputError, require_at_least

if TYPE_CHECKING:
    from ca_keras.meta.learner import Learner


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

    LOGS = ("context_loss", "context_accuracy", "context_update_norm")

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
        self._traced = functools.cache(self._trace)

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

    def oppose(
        self, learner: Learner, phi: Weights, data: dict[str, Any]
    ) -> tuple[Weights, Weights]:
        """Runs the adversarial loop and keeps its ψ. Returns αλ(φ̄ - φ), and the logs."""
        replica = tf.distribute.get_replica_context()
        inputs, targets, seed = self._whole_batch(data, learner.compute_dtype)
        variables = self.named_variables().values()
        arguments = (
            {**phi, **values_of(learner.pure.frozen)},
            tuple(tf.identity(variable.value) for variable in variables),
            inputs,
            self._corrupted(targets, seed),
            tf.cast(learner.optimizer.learning_rate, inputs.dtype),
            seed,
        )
        specs = tuple(tf.TensorSpec.from_tensor(value) for value in tf.nest.flatten(arguments))
        loop = self._traced(learner, tuple(arguments[0]), specs)
        # Every replica computes the same, and the mean keeps rounding from parting them.
        phi_bar, own, logs = replica.all_reduce("MEAN", loop(*arguments))
        for variable, value in zip(variables, own, strict=True):
            variable.assign(value)
        share = tf.cast(learner.outer_step_size(), inputs.dtype) * self.weight
        shift = {name: share * (phi_bar[name] - phi[name]) for name in phi}
        return shift, {**logs, "context_update_norm": tf.linalg.global_norm(list(shift.values()))}

    def _loop(
        self,
        learner: Learner,
        form: tasks.Form,
        phi: Weights,
        own: tuple[tf.Tensor, ...],
        inputs: tf.Tensor,
        targets: tf.Tensor,
        outer_rate: tf.Tensor,
        seed: tf.Tensor,
    ) -> Any:
        """l steps in which ψ lowers the context loss, and φ̄, through the reversal, raises it."""
        start = {name: value[None] for name, value in phi.items()}
        phi_bar = {name: start[name] for name in learner.pure.trainable}
        phi_state = AdamState.fresh(phi_bar)
        psi, psi_state = {"psi": own[0]}, AdamState({"psi": own[1]}, {"psi": own[2]}, own[3])
        for step in range(self.steps):
            mode = Mode(form.convolve, tf.bitwise.bitwise_xor(seed, step), training=True)
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch((phi_bar, psi))
                features, _ = learner.pure({**start, **phi_bar}, inputs[step][None], mode)
                outputs = tf.matmul(reverse_gradient(features[0]), psi["psi"][:-1]) + psi["psi"][-1]
                loss, accuracy = self._loss(outputs, targets[step])
            slopes = gradients(tape, loss, {**phi_bar, **psi})
            psi, psi_state = adam(psi, {"psi": slopes.pop("psi")}, psi_state, self.rate, 0.9)
            phi_bar, phi_state = learner.adversarial_step(phi_bar, slopes, phi_state, outer_rate)
        return (
            {name: value[0] for name, value in phi_bar.items()},
            (psi["psi"], psi_state.first["psi"], psi_state.second["psi"], psi_state.count),
            {"context_loss": loss, "context_accuracy": accuracy},
        )

    def _loss(self, outputs: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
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

    def _corrupted(self, targets: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Replaces each discrete label, with chance ε, by one of the others."""
        levels = tf.constant(self.levels, targets.dtype)
        chance, pick = tf.unstack(
            tf.random.stateless_uniform([2, *targets.shape], [seed, 0], dtype=targets.dtype)
        )
        other = (targets + 1 + tf.floor(pick * (levels - 1))) % tf.maximum(levels, 1)
        return tf.where((chance < self.label_noise) & (levels > 1), other, targets)

    def _whole_batch(
        self, data: dict[str, Any], dtype: str
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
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
            rows = tf.reshape(gather(tf.cast(data[name], dtype)), [-1, *shape])
            rows = rows[: self.examples_per_update]
            fields.append(tf.reshape(rows, [self.steps, self.batch_size, *shape]))
        return fields[0], fields[1], gather(data["seed"])[0]

    def _trace(self, learner: Learner, names: tuple[str, ...], specs: tuple[Any, ...]) -> Any:
        layout = (dict.fromkeys(names), (None,) * 4, None, None, None, None)
        form = tasks.choose_form(learner.execution, 1, False)
        loop = functools.partial(self._loop, learner, form)
        return tasks.trace(loop, form.compiled, *tf.nest.pack_sequence_as(layout, specs))

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        names = ("name", "levels", "weight", "steps", "batch_size", "label_noise", "rate")
        return {name: getattr(self, name) for name in names}
