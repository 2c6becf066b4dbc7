"""The same meta-gradients in JAX: one task, mapped with `vmap` and compiled with `jit`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from benchmarks.performance.workloads import INNER_RATE, INNER_STEPS, REPTILE_RATE, Row

Weights = list[jax.Array]
_LAYOUT = "NHWC", "HWIO", "NHWC"


def contender(form: str, row: Row, job: dict[str, Any]) -> tuple[Callable, Callable]:
    """As `torch_peers.contender`."""
    jax.config.update("jax_enable_x64", job["weights"][0].dtype == np.float64)
    fields = ("support_inputs", "support_targets", "query_inputs", "query_targets")
    batch = [jnp.asarray(job["batch"][name], job["weights"][0].dtype) for name in fields]
    if row.reptile:
        tasks = np.arange(len(job["mini_batches"]))[:, None, None]
        batch = [jnp.concatenate(batch[i::2], 1)[tasks, job["mini_batches"]] for i in (0, 1)]
    one_task = functools.partial(_reptile if row.reptile else jax.grad(_query_loss, 1), row)

    @jax.jit
    def outer(state: list[Weights], batch: list[jax.Array]) -> tuple[list[Weights], Weights]:
        weights, first, second = state
        each = jax.vmap(functools.partial(one_task, weights))(*batch)
        slopes = [slope.mean(0) for slope in each]
        if row.reptile:
            return [jax.tree.map(lambda w, g: w - 1e-3 * g, weights, slopes), first, second], slopes
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, slopes)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, slopes)
        moved = jax.tree.map(lambda w, m, v: w - 1e-3 * m / (v**0.5 + 1e-7), weights, first, second)
        return [moved, first, second], slopes

    zeros = [jnp.zeros_like(weight) for weight in job["weights"]]
    state = [list(map(jnp.asarray, job["weights"])), zeros, zeros]

    def step() -> Weights:
        state[:], slopes = jax.block_until_ready(outer(state, batch))
        return slopes

    return lambda: list(map(np.asarray, step())), step


def _logits(row: Row, weights: Weights, x: jax.Array, support: int) -> jax.Array:
    """Batch norm takes its statistics from the first `support` examples."""
    *body, kernel, bias = weights
    features = _temporal(body, x) if row.is_temporal else _conv4(body, x, row.pool, support)
    return features @ kernel + bias


def _conv4(weights: Weights, x: jax.Array, pool: bool, support: int) -> jax.Array:
    for kernel, scale, offset in zip(*(weights[i::3] for i in range(3)), strict=True):
        x = _convolved(x, kernel, (1, 1) if pool else (2, 2))
        mean, variance = x[:support].mean((0, 1, 2)), x[:support].var((0, 1, 2))
        x = (x - mean) * (scale * jax.lax.rsqrt(variance + 1e-5)) + offset
        x = jax.nn.relu(_pooled(x) if pool else x)
    return x.reshape(len(x), -1)


def _pooled(x: jax.Array) -> jax.Array:
    """By selection. The gradient of `max` looks for equal values, which fused code may not give."""
    for _ in range(2):
        upper, lower = x[:, :-1:2], x[:, 1::2]
        x = jnp.where(upper >= lower, upper, lower).swapaxes(1, 2)
    return x


def _temporal(weights: Weights, x: jax.Array) -> jax.Array:
    layers, x = list(zip(weights[::2], weights[1::2], strict=True)), x[:, :, None]
    for kernel, bias in layers[:-2]:
        x = jax.nn.relu(_convolved(x, kernel, (len(kernel) // 2, 1)) + bias)
    x = x.mean((1, 2))
    for kernel, bias in layers[-2:]:
        x = jax.nn.relu(x @ kernel + bias)
    return x


def _convolved(x: jax.Array, kernel: jax.Array, strides: tuple[int, int]) -> jax.Array:
    return jax.lax.conv_general_dilated(x, kernel, strides, "SAME", dimension_numbers=_LAYOUT)


def _loss(row: Row, weights: Weights, x: jax.Array, y: jax.Array, support: int) -> jax.Array:
    """Cross-entropy on the last examples, in which each class counts the same."""
    losses = -(y * jax.nn.log_softmax(_logits(row, weights, x, support)[-len(y) :])).sum(1)
    shares = 1 / (y @ y.sum(0))
    return losses @ shares / shares.sum()


def _query_loss(row: Row, weights: Weights, *task: jax.Array) -> jax.Array:
    x, y, query_x, query_y = task
    is_adapted = [row.is_temporal or weight.ndim > 1 for weight in weights]  # Not batch norm's.
    for _ in range(INNER_STEPS):
        slopes = jax.grad(_loss, 1)(row, weights, x, y, len(x))
        steps = zip(weights, slopes, is_adapted, strict=True)
        weights = [w - INNER_RATE * slope if moves else w for w, slope, moves in steps]
    inputs = query_x if row.is_temporal else jnp.concatenate([x, query_x])
    return _loss(row, weights, inputs, query_y, len(x))


def _reptile(row: Row, start: Weights, inputs: jax.Array, targets: jax.Array) -> Weights:
    weights, second = list(start), [0.0] * len(start)
    for step, (x, y) in enumerate(zip(inputs, targets, strict=True), 1):
        for index, slope in enumerate(jax.grad(_loss, 1)(row, weights, x, y, len(x))):
            second[index] = 0.999 * second[index] + 0.001 * slope * slope
            size = jnp.sqrt(second[index] / (1 - 0.999**step)) + 1e-8
            weights[index] -= REPTILE_RATE * slope / size
    return [before - after for before, after in zip(start, weights, strict=True)]
