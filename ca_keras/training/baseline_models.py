"""The baselines of a run: the nearest mean, and ordinary training with fine-tuning."""

import contextlib
import math
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from ca_keras import files, progress
from ca_keras.data.examples import Examples
from ca_keras.engine.keras_internals import layers_of
from ca_keras.episodes import augmentation
from ca_keras.errors import InputError
from ca_keras.meta import scoring
from ca_keras.meta.ordinary import Ordinary
from ca_keras.networks import bodies, signals
from ca_keras.training import building
from ca_keras.training.settings import Settings

_RATES = (0.0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_MOST_TUNING_EPISODES = 40


def nearest_mean(settings: Settings, sample: Examples) -> Ordinary:
    """Compares a signal's statistics, a table's standardised columns, or else centred inputs."""
    inputs = sample.inputs()
    if signals.is_signal(sample.input_shape):
        statistics = signals.statistics_of(inputs, full=settings.network != "temporal")
        return Ordinary(statistics, sample, learns=False)
    rows = inputs.reshape(len(inputs), -1)
    if inputs.ndim == 2 and not settings.backbone:
        scaling = bodies.standardising(rows)
    else:
        scaling = keras.layers.Rescaling(1.0, (-rows.mean(0)).tolist())
    layers = [keras.Input(sample.input_shape), keras.layers.Flatten(), scaling]
    return Ordinary(keras.Sequential(layers, name="inputs"), sample, learns=False)


def fine_tuned(
    settings: Settings, body: keras.Model, train: Examples, val: Examples, steps: int, cache: Path
) -> Ordinary:
    """Trains a body from the run's initial weights, on as many examples as the run has seen.

    Validation picks the checkpoint, as it does for the run, and then the rate of fine-tuning. The
    result is kept in `cache`, if that can be written.
    """
    model = Ordinary(body, train)
    with contextlib.suppress(InputError, OSError, KeyError, ValueError):
        arrays, notes = files.read_arrays(cache)
        if notes["steps"] == steps:
            _assign(model, [arrays[str(index)] for index in range(len(model.variables))])
            model.rate, model.is_trained = float(notes["rate"]), True
            return model
    episodes, answer = building.scored_episodes(settings, val), model.answerer(val)

    def cost(rate: float) -> float:
        model.rate, count = rate, min(settings.validation_episodes, _MOST_TUNING_EPISODES)
        mean = scoring.tally(answer, episodes, count).mean
        return math.inf if math.isnan(mean) else -mean if val.targets is None else mean

    step, best = _stepper(model, settings, train, steps), (math.inf, _values(model))
    with progress.bar("Training the baseline", steps, "it") as bar:
        for done in range(1, steps + 1):
            step()
            bar.update()
            is_validated = done % settings.validate_every == 0 or done == steps
            if is_validated and (found := cost(0.0)) <= best[0]:
                best = found, _values(model)
    _assign(model, best[1])
    model.rate = min(_RATES, key=cost)
    with contextlib.suppress(OSError):
        arrays = {str(index): value for index, value in enumerate(best[1])}
        files.write_arrays(cache, arrays, {"steps": steps, "rate": model.rate})
    return model


def _stepper(model: Ordinary, s: Settings, train: Examples, steps: int) -> Callable[[], None]:
    for layer in layers_of(model.body):
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = min(layer.momentum, 0.9)  # Keras's 0.99 lags behind a short run.
    rate = s.inner_rate if s.learner == "reptile" else s.outer_rate
    schedule = keras.optimizers.schedules.CosineDecay(rate, max(steps, 1), alpha=0.01)
    step, rng = model.trainer(keras.optimizers.Adam(schedule)), np.random.default_rng(s.seed)
    ways = s.ways_in_training if train.targets is None else 1
    size = s.meta_batch * (s.shots + s.queries) * ways
    answers = train.labels if train.targets is None else train.targets
    changes = set(s.augment_in_episodes) - {"turns"}  # A turn makes another class.

    def one_batch() -> None:
        rows = rng.integers(len(train), size=(1, size))
        step(augmentation.apply(changes, train.inputs(rows), rng)[0], answers[rows[0]])

    return one_batch


def _values(model: Ordinary) -> list[np.ndarray]:
    return [variable.numpy() for variable in model.variables]


def _assign(model: Ordinary, values: list[np.ndarray]) -> None:
    if [value.shape for value in values] != [tuple(v.shape) for v in model.variables]:
        raise ValueError("These are the weights of another model.")
    for variable, value in zip(model.variables, values, strict=True):
        variable.assign(value)
