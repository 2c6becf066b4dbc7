"""Outer steps per second beside PyTorch and JAX, timed in turns."""

import functools
import importlib
import multiprocessing
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from absl import app, flags

from benchmarks import recording
from benchmarks.performance import workloads as rows
from benchmarks.performance.turns import Rival, Work, apart, rate
from benchmarks.performance.workloads import COMPILED, EAGER, ROWS, Row

OURS, PLAIN = "ca_keras", "plain graph"

FLAGS = flags.FLAGS
flags.DEFINE_list("rows", [str(n + 1) for n in range(len(ROWS))], "Which rows to run.")
flags.DEFINE_list("parts", ["check", "time"], "Compares gradients in float64, and times.")
flags.DEFINE_list("peers", [*EAGER, *COMPILED], "The forms to time beside ours.")
flags.DEFINE_integer("rounds", 3, "Turns for each form.")
flags.DEFINE_float("seconds", 1.5, "The least length of a turn.")


def new_learner(row: Row, execution: str) -> Any:
    """The row's learner, with the same weights every time."""
    import keras

    import ca_keras as ca

    keras.utils.set_random_seed(0)
    if row.is_temporal:
        blocks = temporal_layers(row)
    else:
        _, *blocks = ca.conv4(row.shape, row.filters, pool=row.pool).layers  # No standardising.
    body = keras.Sequential([keras.Input(row.shape), *blocks])
    shared = {"ways": rows.WAYS, "inner_steps": rows.INNER_STEPS, "execution": execution}
    if row.reptile:
        own = {"inner_rate": rows.REPTILE_RATE, "inner_batch": rows.REPTILE_BATCH}
        return ca.Reptile(body, keep_adam_state=False, **own, **shared)
    return ca.MAML(body, inner_rate=rows.INNER_RATE, **shared)


def temporal_layers(row: Row) -> list[Any]:
    """The temporal network without its fixed statistics, and without its noise."""
    from keras import layers

    convolutions = (
        layers.Conv2D(row.filters // 2, (2 * stride + 1, 1), (stride, 1), "same", activation="relu")
        for stride in rows.TEMPORAL_STRIDES
    )
    dense = (layers.Dense(row.filters, activation="relu") for _ in range(2))
    shaped = layers.Reshape((row.shape[0], 1, row.shape[1]))
    return [shaped, *convolutions, layers.GlobalAveragePooling2D(), *dense]


def new_job(row: Row) -> dict[str, Any]:
    """The weights and the batch that every form gets."""
    import ca_keras as ca
    from ca_keras.meta import reptile

    pixels = np.random.default_rng(0).random((100, *row.shape), np.float32)
    examples = ca.Examples.from_arrays(pixels, np.arange(100) // 10)
    batch = ca.Episodes(examples, rows.WAYS, row.shots, row.queries, rows.META_BATCH).batch(0)
    sizes = rows.WAYS * (row.shots + row.queries), rows.INNER_STEPS, rows.REPTILE_BATCH
    return {
        "weights": [v.numpy() for v in new_learner(row, "graph").named_variables().values()],
        "batch": batch,
        "mini_batches": reptile._mini_batches(batch["seed"], *sizes).numpy(),
    }


def our_contender(form: str, row: Row, job: dict[str, Any]) -> tuple[Callable, Callable]:
    """As `torch_peers.contender`. The gradient is read back from the first outer step."""
    import keras
    import tensorflow as tf

    learner = new_learner(row, "auto" if form == OURS else "graph")
    batch = tf.nest.map_structure(tf.constant, job["batch"])
    if not row.reptile:  # Without momentum, Adam's first moment is the last gradient.
        learner.compile(keras.optimizers.Adam(1e-3, beta_1=0.0))

    def step() -> None:
        learner.train_step(batch)["loss"].numpy()

    def gradient() -> list[np.ndarray]:
        step()
        variables = learner.named_variables().values()
        if row.reptile:
            return [start - v.numpy() for start, v in zip(job["weights"], variables, strict=True)]
        moments = (v for v in learner.optimizer.variables if v.name.endswith("momentum"))
        by_variable = dict(zip(map(id, learner.trainable_variables), moments, strict=True))
        return [by_variable[id(v)].numpy() for v in variables]

    return gradient, step


def exact_gaps(row: Row) -> dict[str, float]:
    """How far each peer's meta-gradient is from ours in float64, as a share of its length.

    In float32 rounding flips a few ReLUs and maxima, and five steps blow that up to a few per cent.
    """
    import keras

    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    job = new_job(row)
    job["batch"] = {key: value[:2] for key, value in job["batch"].items()}
    job["batch"] |= {
        key: job["batch"][key].astype(float) for key in ("support_inputs", "query_inputs")
    }
    job["mini_batches"] = job["mini_batches"][:2]
    ours = our_contender(PLAIN, row, job)[0]()
    # `torch.compile` runs the code of "func loop", and compiling it again would take minutes.
    return {f: gap(contender_for(f)(f, row, job)[0](), ours) for f in (*EAGER, "jax")}


def gap(first: list[np.ndarray], second: list[np.ndarray]) -> float:
    """The distance between two gradients, as a share of the second's length."""
    a, b = (np.concatenate([part.ravel() for part in parts]) for parts in (first, second))
    return float(f"{np.linalg.norm(a - b) / np.linalg.norm(b):.1g}")


def contender_for(form: str) -> Callable[..., tuple[Callable, Callable]]:
    """Imports a form's library, and gives its `contender`."""
    if form in (OURS, PLAIN):
        importlib.import_module("ca_keras.api")
        return our_contender
    module = "jax_peer" if form == "jax" else "torch_peers"
    return importlib.import_module(f"benchmarks.performance.{module}").contender


def prepare(form: str, row: Row, job: dict[str, Any]) -> tuple[Any, Work]:
    """The meta-gradient and the time to it, and the step for each number of PyTorch's threads."""
    contender, started = contender_for(form), time.perf_counter()
    gradient, step = contender(form, row, job)
    report = gradient(), time.perf_counter() - started
    if form not in EAGER:
        return report, {0: step}
    import torch

    def step_on(threads: int) -> None:
        torch.set_num_threads(threads)
        step()

    counts = range(1, multiprocessing.cpu_count() + 1)
    return report, {count: functools.partial(step_on, count) for count in counts}


def measure(row: Row) -> dict[str, Any]:
    """One row of the table."""
    job, forms = new_job(row), (OURS, *[PLAIN] * (row is ROWS[0]), *FLAGS.peers)
    rivals, found = {form: Rival(prepare, form, row, job) for form in forms}, {}
    for form, rival in rivals.items():
        distance = gap(rival.report[0], rivals[OURS].report[0])
        found[form] = {"first_step_s": round(rival.report[1], 1), "gap": distance}
        assert distance <= 0.1, f"{form} computes another gradient."
    square, matmul = np.ones((2048, 2048), np.float32), []
    for _ in range(FLAGS.rounds):
        for rival in rivals.values():
            rival.take_turn(FLAGS.seconds)
        matmul.append(2 * len(square) ** 3 * rate(lambda: square @ square, 0.5))
        time.sleep(0.3)  # Until BLAS's threads stop spinning.
    for form, rival in rivals.items():
        threads, steps = rival.best()
        rates = rows.META_BATCH * np.sort(steps)
        share = float(np.median(rates) * row.operations() / max(matmul))
        found[form] |= {"tasks_per_second": rates.round(1).tolist(), "threads": threads}
        found[form] |= {"peak_mb": rival.end(), "share_of_matmul": round(share, 2)}
    return {"matmul_gflops": round(max(matmul) / 1e9), **found}


def main(_: list[str]) -> None:
    chosen = [ROWS[int(number) - 1] for number in FLAGS.rows]
    for row in chosen if "check" in FLAGS.parts else ():
        recording.record("gradients", row.title, gaps := apart(exact_gaps, row))
        assert max(gaps.values()) < 1e-5, "The forms compute different gradients."
    for row in chosen if "time" in FLAGS.parts else ():
        recording.record("speed", f"{row.title}/{recording.machine()}", measure(row))


if __name__ == "__main__":
    app.run(main)
