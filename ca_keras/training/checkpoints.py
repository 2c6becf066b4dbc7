"""Checkpoints: all of a learner's state, with the run's history, in one atomic file each."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ca_keras import files
from ca_keras.context import eraser_layers
from ca_keras.errors import InputError, log, quietly, some
from ca_keras.meta.learner import Learner
from ca_keras.training import run_migrations

BEST, START = "best.npz", "start.npz"


@dataclasses.dataclass
class Progress:
    """How far a run has come. Episodes and schedules follow from `step`.

    Attributes:
        step: Iterations done.
        history: At each validation, the `step`, the `validation` score and the training logs.
        best: The entry of `history` with the best score.
        seconds: Time spent in `timed_steps` iterations, without compiling and validation.
    """

    step: int
    history: list[dict[str, int | float]]
    best: dict[str, int | float] | None
    seconds: float
    timed_steps: int

    @classmethod
    def at_start(cls) -> "Progress":
        """That of a new run."""
        return cls(0, [], None, 0.0, 0)


def save(folder: Path, learner: Learner, progress: Progress, *, is_best: bool = False) -> None:
    """Writes the newest checkpoint, and keeps the one before it, the best one and the first."""
    arrays = {name: np.asarray(variable.numpy()) for name, variable in _state(learner).items()}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise divergence(progress.step)
    newest = folder / f"checkpoint-{progress.step}.npz"
    for path in [*[folder / START] * (not progress.step), *[folder / BEST] * is_best, newest]:
        files.write_arrays(path, arrays, dataclasses.asdict(progress))
    earlier = [path for path in _newest_first(folder) if _step_of(path) < progress.step]
    for path in earlier[1:]:
        path.unlink()


def read_latest(
    folder: Path, *, first: str | None = None, needed: Mapping[str, keras.Variable] | None = None
) -> tuple[dict[str, np.ndarray], Progress]:
    """The newest checkpoint that is whole, or the file `first`. No arrays if there is none.

    A checkpoint that has no value for one of the `needed` variables is not whole.
    """
    newest, chosen = _newest_first(folder), list(folder.glob(first or BEST))
    paths = chosen + newest if first else newest + chosen
    for path in paths:
        try:
            arrays, progress = _read(path, needed or {})
        except InputError as error:
            log.warning("%s Falling back to another checkpoint.", error)
            continue
        if first and not chosen and progress.best:
            log.warning("%s is missing. Falling back to another checkpoint.", folder / first)
        return arrays, progress
    if paths:
        raise InputError(
            f"Every checkpoint in {folder} is damaged. Restore one from a backup, or train again "
            "with another --run."
        )
    return {}, Progress.at_start()


def restore(
    folder: Path, learner: Learner, *, first: str | None = None, optimiser: bool = True
) -> Progress | None:
    """Gives a learner the state that `read_latest` finds. None if there is no checkpoint."""
    state = {n: v for n, v in _state(learner).items() if optimiser or n.startswith("weight")}
    spared = {f"weight/{name}" for name in run_migrations.optional_weights(learner)}
    needed = {name: variable for name, variable in state.items() if name not in spared}
    arrays, progress = read_latest(folder, first=first, needed=needed)
    for name in state.keys() & arrays.keys():
        state[name].assign(arrays[name])
    return progress if arrays else None


def has_same_frozen_weights(folder: Path, learner: Learner) -> bool:
    """Whether the weights that training never changes are those in the newest checkpoint."""
    with quietly():
        arrays, _ = read_latest(folder)
    frozen = {f"weight/{n}": v for n, v in learner.pure.frozen.items() if not eraser_layers.owns(v)}
    return all(
        arrays[name].shape == frozen[name].shape
        and np.allclose(arrays[name], frozen[name].numpy(), 1e-4, 1e-6)
        for name in frozen.keys() & arrays.keys()
    )


def _read(
    path: Path, needed: Mapping[str, keras.Variable]
) -> tuple[dict[str, np.ndarray], Progress]:
    arrays, notes = files.read_arrays(path)
    progress = files.as_record(notes, Progress, path, "")
    lacking = [n for n, v in needed.items() if n not in arrays or arrays[n].shape != v.shape]
    if lacking or not arrays:
        raise InputError(f"{path} is damaged: it lacks {some(lacking, 3) or 'all weights'}.")
    return arrays, progress


def divergence(step: int) -> InputError:
    """The error that ends a run whose numbers are no longer finite."""
    return InputError(
        f"Training diverged at step {step}: the loss or the weights are not finite. The last good "
        "checkpoint is kept. Choose another --run, with a lower --inner_rate or --outer_rate."
    )


def _state(learner: Learner) -> dict[str, keras.Variable]:
    # Names of our own, since the order of Keras's lists is not a stored format.
    named: dict[str, Any] = {**learner.named_variables(), **learner.pure.frozen}
    if learner.adversary is not None:
        named |= learner.adversary.named_variables()
    state = {f"weight/{name}": variable for name, variable in named.items()}
    slots = enumerate(learner.optimizer.variables)
    return state | {f"optimiser/{index}": variable for index, variable in slots}


def _newest_first(folder: Path) -> list[Path]:
    paths = folder.glob("checkpoint-*.npz")
    own = (path for path in paths if re.fullmatch(r"checkpoint-[0-9]+", path.stem))
    return sorted(own, key=_step_of, reverse=True)


def _step_of(path: Path) -> int:
    return int(path.stem.rpartition("-")[2])
