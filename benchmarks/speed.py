"""Outer steps per second beside PyTorch, each form in a process of its own, timed in turns."""

import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from absl import app, flags

from benchmarks import recording
from benchmarks import speed_rows as rows
from benchmarks.speed_rows import ROWS, Row

OURS, PLAIN = "ca_keras", "plain graph"
PEERS = ("higher", "func loop", "func vmap")

FLAGS = flags.FLAGS
flags.DEFINE_list("rows", [str(n + 1) for n in range(len(ROWS))], "Which rows to run.")
flags.DEFINE_list("parts", ["check", "time"], "Compares gradients in float64, and times.")
flags.DEFINE_integer("rounds", 3, "Turns for each form.")
flags.DEFINE_float("seconds", 1.5, "The least length of a turn.")


def new_learner(row: Row, execution: str) -> Any:
    """The row's learner, with the same weights every time."""
    import keras

    import ca_keras as ca

    keras.utils.set_random_seed(0)
    _, *blocks = ca.conv4(row.shape, row.filters, pool=row.pool).layers  # Not the standardising.
    body = keras.Sequential([keras.Input(row.shape), *blocks])
    shared = {"ways": rows.WAYS, "inner_steps": rows.INNER_STEPS, "execution": execution}
    if row.reptile:
        own = {"inner_rate": rows.REPTILE_RATE, "inner_batch": rows.REPTILE_BATCH}
        return ca.Reptile(body, keep_adam_state=False, **own, **shared)
    return ca.MAML(body, inner_rate=rows.INNER_RATE, **shared)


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

    from benchmarks.torch_peers import contender

    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    job = new_job(row)
    job["batch"] = {key: value[:2] for key, value in job["batch"].items()}
    job["batch"] |= {
        key: job["batch"][key].astype(float) for key in ("support_inputs", "query_inputs")
    }
    job["mini_batches"] = job["mini_batches"][:2]
    ours = our_contender(PLAIN, row, job)[0]()
    return {form: gap(contender(form, row, job)[0](), ours) for form in PEERS}


def gap(first: list[np.ndarray], second: list[np.ndarray]) -> float:
    """The distance between two gradients, as a share of the second's length."""
    a, b = (np.concatenate([part.ravel() for part in parts]) for parts in (first, second))
    return float(f"{np.linalg.norm(a - b) / np.linalg.norm(b):.1g}")


def contend(form: str, row: Row, job: dict[str, Any], pipe: Connection) -> None:
    """Sends the meta-gradient and the time to it, then a rate for each turn, then peak memory."""
    if form in PEERS:
        import torch

        from benchmarks.torch_peers import contender
    else:
        import ca_keras.api  # noqa: F401

        contender = our_contender
    started = time.perf_counter()
    gradient, step = contender(form, row, job)
    pipe.send((gradient(), time.perf_counter() - started))
    while turn := pipe.recv():
        if form in PEERS:
            torch.set_num_threads(turn[0])
        pipe.send(rows.META_BATCH * rate(step, turn[1]))
    pipe.send(recording.megabytes("VmHWM"))


def rate(function: Callable[[], object], seconds: float) -> float:
    """Calls per second."""
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        function()
        calls += 1
    return calls / (time.perf_counter() - started)


def measure(row: Row) -> dict[str, Any]:
    """One row of the table."""
    job, spawn = new_job(row), multiprocessing.get_context("spawn")
    pipes, found, gradients = {}, {}, {}
    for form in (OURS, *[PLAIN] * (row is ROWS[0]), *PEERS):
        pipes[form], theirs = spawn.Pipe()
        spawn.Process(target=contend, args=(form, row, job, theirs), daemon=True).start()
        theirs.close()
        gradients[form], first = pipes[form].recv()
        found[form] = {
            "first_step_s": round(first, 1),
            "gap": gap(gradients[form], gradients[OURS]),
        }
        assert found[form]["gap"] <= 0.1, f"{form} computes another gradient."
    threads = range(1, multiprocessing.cpu_count() + 1)
    turns: dict[Any, list[float]] = {
        (form, count): [] for form in pipes for count in (threads if form in PEERS else [0])
    }
    square, matmul = np.ones((2048, 2048), np.float32), []
    for _ in range(FLAGS.rounds):
        for (form, count), rates in turns.items():
            pipes[form].send((count, FLAGS.seconds))
            rates.append(pipes[form].recv())
        matmul.append(2 * len(square) ** 3 * rate(lambda: square @ square, 0.5))
        time.sleep(0.3)  # Until BLAS's threads stop spinning.
    for form, pipe in pipes.items():
        count, rates = max(
            ((c, r) for (f, c), r in turns.items() if f == form), key=lambda p: np.median(p[1])
        )
        pipe.send(None)
        share = float(np.median(rates) * row.operations() / max(matmul))
        found[form] |= {"tasks_per_second": np.round(sorted(rates), 1).tolist(), "threads": count}
        found[form] |= {"peak_mb": pipe.recv(), "share_of_matmul": round(share, 2)}
    medians = {form: np.median(entry["tasks_per_second"]) for form, entry in found.items()}
    ratio = round(float(medians[OURS] / max(medians[form] for form in PEERS)), 2)
    return {"ratio": ratio, "matmul_gflops": round(max(matmul) / 1e9), **found}


def main(_: list[str]) -> None:
    chosen = [ROWS[int(number) - 1] for number in FLAGS.rows]
    if "check" in FLAGS.parts:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            for row, gaps in zip(chosen, pool.imap(exact_gaps, chosen), strict=True):
                recording.record("gradients", row.title, gaps)
                assert max(gaps.values()) < 1e-5, "The forms compute different gradients."
    for row in chosen if "time" in FLAGS.parts else ():
        recording.record("speed", row.title, measure(row))


if __name__ == "__main__":
    app.run(main)
