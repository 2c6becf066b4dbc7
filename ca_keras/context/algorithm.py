"""Algorithm 1 of Perrett et al., "Meta-Learning with Context-Agnostic Initialisations" (2020)."""

import dataclasses
from typing import Any, Protocol

import tensorflow as tf

from ca_keras.context.adversary import ContextAdversary
from ca_keras.engine.pure_body import Mode, PureBody, Weights
from ca_keras.engine.tasks import TaskRunner, for_tasks
from ca_keras.engine.updates import AdamState, gradients, select, values_of


class Host(Protocol):
    """What the algorithm asks of the meta-learner that it extends."""

    pure: PureBody
    runner: TaskRunner
    optimizer: Any

    def mean_update(self, data: dict[str, Any]) -> tuple[Weights, Weights, Weights]:
        """The tasks' outer gradients, new state and logs. Nothing changes yet."""

    def outer_step(self, gradients: Weights, state: Weights) -> None:
        """Applies them."""

    def outer_step_size(self) -> tf.Tensor:
        """α. The outer schedule acts either here or in `adversarial_step`, and not in both."""

    def as_head_reads(self, features: tf.Tensor) -> tf.Tensor:
        """The body's features without what the head ignores."""

    def adversarial_step(
        self, weights: Weights, slopes: Weights, state: AdamState, outer_rate: tf.Tensor
    ) -> tuple[Weights, AdamState]:
        """One step of φ̄."""


def _add_updates(host: Host, gradients: Weights, state: Weights, shift: Weights) -> tf.Tensor:
    """The host's usual outer step, plus the adversarial shift. Returns the norm of the former."""
    before = values_of(host.pure.trainable)
    host.outer_step(gradients, state)
    moved = [variable.value - before[name] for name, variable in host.pure.trainable.items()]
    for name, variable in host.pure.trainable.items():
        variable.assign_add(shift[name])
        if variable.constraint:
            variable.assign(variable.constraint(variable.value))
    return tf.linalg.global_norm(moved)


def context_agnostic_step(host: Host, adversary: ContextAdversary, data: dict[str, Any]) -> Weights:
    """One outer iteration on the body's weights φ and the adversary's ψ. Returns the logs."""
    # 1. Both copies start from φ.
    phi, frozen = values_of(host.pure.trainable), values_of(host.pure.frozen)

    # 2. Train φ̂ on the tasks.
    task_gradients, task_state, logs = host.mean_update(data)

    # 3. For l steps, ψ lowers the context loss and φ̄, through the reversal, raises it.
    def oppose(mode: Mode, start: Weights, psi: Weights, batches: Weights, rate: tf.Tensor) -> Any:
        start, mode = for_tasks(start, 1), dataclasses.replace(mode, seed=batches["seed"])
        phi_bar = select(start, host.pure.trainable)
        phi_bar_state = AdamState.fresh(phi_bar)
        for step in range(adversary.steps):
            inputs, contexts = batches["inputs"][step][None], batches["contexts"][step]
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch((phi_bar, psi["psi"]))
                features, _ = host.pure(start | phi_bar, inputs, mode.reseeded(step))
                read = host.as_head_reads(features[0])
                loss, found = adversary.objective(read, psi["psi"], contexts)
            slopes = gradients(tape, loss, {**phi_bar, "psi": psi["psi"]})
            psi = adversary.descend(psi, slopes.pop("psi"))
            phi_bar, phi_bar_state = host.adversarial_step(phi_bar, slopes, phi_bar_state, rate)
        return {name: value[0] for name, value in phi_bar.items()}, psi, found

    dtype = adversary.psi.dtype
    rate = tf.cast(host.optimizer.learning_rate, dtype)
    arguments = phi | frozen, adversary.state(), adversary.noisy_batches(data), rate
    results = host.runner.once(adversary, oppose, *arguments)
    # Every replica computes the same, and the mean keeps rounding from parting them.
    phi_bar, psi, context_logs = tf.distribute.get_replica_context().all_reduce("MEAN", results)
    adversary.keep(psi)

    # 4. φ ← φ + α(φ̂ − φ + λ(φ̄ − φ)), of which the host's outer step is α(φ̂ − φ).
    share = tf.cast(host.outer_step_size(), dtype) * adversary.weight
    shift = {name: share * (phi_bar[name] - phi[name]) for name in phi}
    norms = {
        "task_update_norm": _add_updates(host, task_gradients, task_state, shift),
        "context_update_norm": tf.linalg.global_norm(list(shift.values())),
    }
    return logs | context_logs | norms
