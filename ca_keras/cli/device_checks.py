"""Whether training and an export work on this machine's GPU, and how fast."""

import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ca_keras import devices
from ca_keras.choices import EXECUTIONS
from ca_keras.cli.command import Result
from ca_keras.data.examples import Examples
from ca_keras.episodes.drawing import Episodes
from ca_keras.errors import InputError, log
from ca_keras.meta.maml import MAML
from ca_keras.networks.bodies import conv4
from ca_keras.serving import samples
from ca_keras.serving.exporting import export

_SHAPE, _TASKS, _REQUEST = (28, 28, 1), 4, 16
# The share by which two updates may differ. A GPU multiplies in reduced precision.
_ON_CPU, _ON_GPU = 0.005, 0.05


class _Step(NamedTuple):
    """A learner, what its first step did to its weights, and a function that takes another."""

    learner: MAML
    update: np.ndarray
    again: Callable[[], object]


def check(filters: int, repeats: int) -> Result:
    """Compares and times every form of a step, and then an export."""
    gpus, examples = devices.gpus(), _patterns()
    with tf.device("/CPU:0"):
        reference = _first_step("graph", filters, examples)
    data: dict[str, Any] = {"device": gpus[0] if gpus else "CPU", "forms": {}, "export": None}
    problems, lines = [*filter(None, [devices.why_no_gpu()])], []
    for form in (form for form in EXECUTIONS if form != "auto"):
        log.info("Checking --execution=%s.", form)
        try:
            is_done = form == "graph" and not gpus
            step = reference if is_done else _first_step(form, filters, examples)
            speed = _TASKS / _seconds(step.again, repeats)
        except tf.errors.OpError as error:
            problems.append(f"--execution={form} fails: {' '.join(error.message.split())[:300]}")
            continue
        off = np.linalg.norm(step.update - reference.update) / np.linalg.norm(reference.update)
        data["forms"][form] = {"tasks_per_second": speed, "difference": float(off)}
        lines.append(f"{form}: {speed:.1f} tasks per second, {off:.3%} from a plain CPU graph")
        if not off <= (_ON_GPU if gpus else _ON_CPU):
            problems.append(f"--execution={form} does not agree with the CPU. Do not use it.")
    log.info("Checking an export.")
    try:
        speed = _export_speed(reference.learner, examples, repeats)
        data["export"] = {"images_per_second": speed}
        lines.append(f"export: {speed:.0f} images per second, in requests of {_REQUEST}")
    except (InputError, tf.errors.OpError) as error:
        problems.append(f"An export fails: {' '.join(str(error).split())[:400]}")
    passed = f"The forms agree and an export answers on the {data['device']}."
    verdict = problems or [passed if gpus else f"{passed} No GPU was checked."]
    data |= {"ok": not problems, "problems": problems}
    return Result(data, [*lines, *verdict], int(bool(problems)))


def _patterns() -> Examples:
    """Five classes of noisy images."""
    rng, labels = np.random.default_rng(0), np.arange(20) // 4
    pixels = rng.integers(128, size=(5, *_SHAPE))[labels] + rng.integers(128, size=(20, *_SHAPE))
    return Examples.from_arrays(pixels.astype(np.uint8), labels)


def _first_step(form: str, filters: int, examples: Examples) -> _Step:
    """One step of second-order MAML, from the same weights and episodes in every form."""
    keras.utils.set_random_seed(0)
    learner = MAML(conv4(_SHAPE, filters), execution=form)
    learner.compile(keras.optimizers.SGD(0.01))
    batch = Episodes(examples, ways=5, shots=1, queries=3, meta_batch=_TASKS).batch(0)

    def weights() -> np.ndarray:
        return np.concatenate([v.numpy().ravel() for v in learner.named_variables().values()])

    def step() -> object:
        return learner.train_step(batch)["loss"].numpy()

    before = weights()
    step()
    return _Step(learner, weights() - before, step)


def _export_speed(learner: MAML, examples: Examples, repeats: int) -> float:
    """Exporting verifies on the CPU and on any GPU, in a process that shares the card with ours."""
    request = tf.constant(samples.made_up(_SHAPE, "image", ()).default.repeat(_REQUEST))
    with tempfile.TemporaryDirectory() as scratch:
        loaded = tf.saved_model.load(export(learner.adapt(examples), scratch)["path"])
        serve = loaded.signatures["serving_default"]
        return _REQUEST / _seconds(lambda: serve(request)["scores"].numpy(), repeats)


def _seconds(function: Callable[[], object], repeats: int) -> float:
    """The median time of a call, after one to warm up."""
    times = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])
