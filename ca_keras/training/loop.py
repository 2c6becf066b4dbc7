"""The training loop: steps, validation, logs, checkpoints and signals."""

import contextlib
import functools
import math
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from ca_keras import files
from ca_keras import progress as bars
from ca_keras.context import eraser_layers
from ca_keras.episodes.drawing import Episodes
from ca_keras.errors import InputError, log
from ca_keras.meta import initialisation, scoring
from ca_keras.meta.learner import Learner
from ca_keras.training import checkpoints
from ca_keras.training.checkpoints import Progress
from ca_keras.training.settings import Settings

CHECKPOINT_SECONDS = 20


class Loop:
    """Takes a learner from `progress.step` to the last iteration. Only the chief writes files."""

    def __init__(
        self,
        folder: Path,
        settings: Settings,
        learner: Learner,
        progress: Progress,
        validation: Episodes,
    ) -> None:
        self.folder, self.settings, self.learner = folder, settings, learner
        self.progress, self.validation = progress, validation
        self.strategy = learner.distribute_strategy
        self.is_chief = self.strategy.extended.should_checkpoint
        self._saved_at = time.monotonic()

    def run(self, episodes: Episodes, erases: bool = False) -> None:
        """Trains. After SIGTERM or Ctrl-C it saves, then lets the signal take its course."""
        done, last = self.progress, self.settings.iterations
        self._require_workers_agree()
        dataset = episodes.dataset(done.step)
        batches = iter(self.strategy.experimental_distribute_dataset(dataset))

        @tf.function(autograph=False)
        def step(batches: Iterator) -> dict[str, tf.Tensor]:
            logs = self.strategy.run(self.learner.train_step, (next(batches),))
            return self.strategy.experimental_local_results(logs)[0]

        features = functools.partial(initialisation.features, self.learner)
        compiling_steps = {done.step, *self.learner.phase_starts()}
        if not done.step and self.settings.is_over_features:
            self.validate({})  # The untouched features are a candidate for the best checkpoint.
        elif not done.step:
            self._save()
        with _deferred_signals() as signals, bars.bar("Training", last, "it", done.step) as bar:
            while done.step < last and not signals:
                started = time.perf_counter()
                logs = step(batches)
                if not math.isfinite(logs["loss"].numpy()):
                    raise checkpoints.divergence(done.step + 1)
                if done.step not in compiling_steps or (
                    done.step + 1 == last and not done.timed_steps
                ):
                    done.seconds += time.perf_counter() - started
                    done.timed_steps += 1
                done.step += 1
                bar.update()
                is_validated = done.step % self.settings.validate_every == 0 or done.step == last
                if erases and (is_validated or done.step % eraser_layers.REFIT_EVERY == 0):
                    eraser_layers.refit(self.learner.body, features, episodes.examples)
                if is_validated:
                    self.validate({name: float(value) for name, value in logs.items()})
                    bar.set_postfix(done.history[-1] if done.history else {}, refresh=False)
                elif time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
                    self._save()
            if signals:
                self._save()
                log.warning("Stopped at step %d. The same command resumes.", done.step)
        self._require_workers_agree()  # The others wait here for the chief's last checkpoint.

    def validate(self, logs: dict[str, float]) -> None:
        """Scores the learner, adds that and the logs to the history, and saves."""
        self.learner.reset_metrics()
        if not self.is_chief:
            return
        done = self.progress
        found = scoring.score(self.learner, self.validation, self.settings.validation_episodes)
        if not math.isfinite(found.mean):
            raise checkpoints.divergence(done.step)
        entry = {"step": done.step, "validation": found.mean, **logs}
        sign = -1 if self.learner.regressed else 1
        is_best = done.best is None or sign * found.mean >= sign * done.best["validation"]
        done.history.append(entry)
        done.best = entry if is_best else done.best
        self._save(is_best)
        with (
            files.writing(place := self.folder / "logs"),
            contextlib.closing(tf.summary.create_file_writer(str(place))) as writer,
            writer.as_default(done.step),
        ):
            tf.summary.scalar(f"validation/{found.metric}", found.mean)
            for name, value in logs.items():
                tf.summary.scalar(f"train/{name}", value)

    def _save(self, is_best: bool = False) -> None:
        if self.is_chief:
            checkpoints.save(self.folder, self.learner, self.progress, is_best=is_best)
        self._saved_at = time.monotonic()

    def _require_workers_agree(self) -> None:
        mine = self.strategy.run(lambda: tf.constant([self.progress.step]))
        steps = sorted(set(self.strategy.gather(mine, axis=0).numpy().tolist()))
        if len(steps) > 1:
            raise InputError(
                f"The workers found checkpoints of different steps, {steps}. "
                "Put --run on a file system that they all share."
            )


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects SIGINT and SIGTERM, and raises the first again when the block ends."""
    caught: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main
    }
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if caught:
        signal.raise_signal(caught[0])
