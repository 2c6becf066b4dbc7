"""Checkpoints: all of a learner's state, with the run's history, in one atomic file each."""

import dataclasses
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ca_keras import files
from ca_keras.errors import InputError, log
from ca_keras.meta.learner import Learner

BEST = "best.npz"


@dataclasses.dataclass
class Progress:
    """How far a run has come. Episodes and schedules follow from `step`.

    Attributes:
        step: Iterations done.
        history: At each validation, the `step`, the `validation` score and the training logs.
        best: The entry of `history` with the best score.
        seconds: Time spent in `timed_steps` iterations, without compiling and validation.
    """

    step: int = 0
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    best: dict[str, float] | None = None
    seconds: float = 0.0
    timed_steps: int = 0


def save(folder: Path, learner: Learner, progress: Progress, *, is_best: bool = False) -> None:
    """Writes the newest checkpoint, and keeps the one before it."""
    arrays = {name: np.asarray(variable.numpy()) for name, variable in _state(learner).items()}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise divergence(progress.step)
    newest = folder / f"checkpoint-{progress.step}.npz"
    for path in [*[folder / BEST] * is_best, newest]:
        files.write_arrays(path, arrays, dataclasses.asdict(progress))
    earlier = [path for path in _listed(folder) if _step_of(path) < progress.step]
    for path in earlier[1:]:
        path.unlink()


def read_latest(folder: Path, *, best: bool = False) -> tuple[dict[str, np.ndarray], Progress]:
    """The newest checkpoint that is whole, or first the best one. No arrays if there is none."""
    paths = [*folder.glob(BEST)] * best + _listed(folder)
    for path in paths:
        try:
            arrays, notes = files.read_arrays(path)
        except InputError as error:
            log.warning("%s Falling back to another checkpoint.", error)
        else:
            return arrays, Progress(**notes)
    if paths:
        raise InputError(f"Every checkpoint in {folder} is damaged. Restore one, or start anew.")
    return {}, Progress()


def restore(learner: Learner, arrays: dict[str, np.ndarray], *, optimiser: bool = True) -> None:
    """Gives a learner the state in a checkpoint."""
    for name, variable in _state(learner).items():
        if name in arrays and (optimiser or name.startswith("weight")):
            variable.assign(arrays[name])


def divergence(step: int) -> InputError:
    """The error that ends a run whose numbers are no longer finite."""
    return InputError(
        f"Training diverged at step {step}: the loss or the weights are not finite. The last good "
        "checkpoint is kept. Start a new run with a lower --inner_rate or --outer_rate."
    )


def _state(learner: Learner) -> dict[str, keras.Variable]:
    # Names of our own, since the order of Keras's lists is not a stored format.
    named: dict[str, Any] = {**learner.named_variables(), **learner.pure.frozen}
    if learner.adversary is not None:
        named |= learner.adversary.named_variables()
    state = {f"weight/{name}": variable for name, variable in named.items()}
    slots = enumerate(learner.optimizer.variables)
    return state | {f"optimiser/{index}": variable for index, variable in slots}


def _listed(folder: Path) -> list[Path]:
    return sorted(folder.glob("checkpoint-*[0-9].npz"), key=_step_of, reverse=True)


def _step_of(path: Path) -> int:
    return int(path.stem.rpartition("-")[2])
