"""From settings to a learner and its episodes."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from ca_keras.context import probing
from ca_keras.context.adversary import ContextAdversary
from ca_keras.data.examples import Examples
from ca_keras.episodes.drawing import Episodes
from ca_keras.errors import log
from ca_keras.meta.learner import Learner
from ca_keras.meta.maml import MAML, MAMLPlusPlus
from ca_keras.meta.reptile import Reptile
from ca_keras.networks import bodies, video
from ca_keras.training import preparing
from ca_keras.training.settings import Settings

# Queries per class in validation and test episodes, whatever training uses.
MOST_SCORED_QUERIES = 5
# The R² from which a context counts as a shortcut. Planted ones score 0.6 to 1, and most sets of
# Omniglot's alphabets, which differ only in style, 0.1 to 0.5.
_LEAST_READABLE = 0.5
# Swapping every episode gains no more against a shortcut, and costs a point where there is none.
_SWAPPED = 0.5


def new_learner(settings: Settings, train: Examples, body: keras.Model | None) -> Learner:
    """A learner whose initial weights depend only on the seed, and on `body` if given."""
    s = settings
    shared: dict[str, Any] = {
        "inner_steps": s.inner_steps,
        "inner_rate": s.inner_rate,
        "test_steps": s.test_steps or s.inner_steps,
        "example_shape": train.input_shape,
        "execution": s.execution,
    }
    if train.targets is not None:
        deviation = train.targets.std(axis=0)
        shared["outputs"] = train.targets.shape[1]
        shared["target_moments"] = [train.targets.mean(axis=0), np.where(deviation, deviation, 1)]
    elif s.head == "fixed":
        shared["ways"] = s.ways
    if s.context_weight:
        shared["adversary"] = ContextAdversary.of(
            train, weight=s.context_weight, steps=s.context_steps, batch_size=s.context_batch
        )
    learner: Learner
    with _seeded(s.seed):
        body = _new_body(s, train) if body is None else body
        if s.learner == "reptile":
            shared |= {"inner_batch": s.inner_batch, "keep_adam_state": s.preset != "paper"}
            learner = Reptile(body, iterations=s.iterations, **shared)
        elif s.learner == "maml++":
            learner = MAMLPlusPlus(
                body, iterations=s.iterations, first_order=s.first_order, **shared
            )
        else:
            learner = MAML(body, first_order=s.first_order, **shared)
    optimiser = keras.optimizers.SGD if s.learner == "reptile" else keras.optimizers.Adam
    learner.compile(optimiser(_outer_rate(s)))
    return learner


def training_episodes(settings: Settings, train: Examples) -> Episodes:
    """The episodes to learn from."""
    s = settings
    within, swapped = s.within_context, s.swap_context
    # The mean of a context's features or table rows is mostly its content, not its look.
    chooses_swap = swapped is None and within != 0 and len(train.input_shape) == 3
    is_shortcut = (within is None or chooses_swap) and _shows_context(train)
    within = float(is_shortcut) if within is None else within
    swapped = within * _SWAPPED if chooses_swap and is_shortcut else swapped or 0.0
    return Episodes(
        train,
        ways=s.ways,
        shots=s.shots,
        queries=s.queries,
        meta_batch=s.meta_batch,
        seed=s.seed,
        within_context=within,
        augment=s.augment,
        swap_context=swapped,
        context_examples=s.context_steps * s.context_batch if s.context_weight else 0,
    )


def scored_episodes(settings: Settings, examples: Examples, **changes: Any) -> Episodes:
    """The episodes to validate or test on. They do not depend on how training draws its own."""
    given = {name: value for name, value in changes.items() if value is not None}
    values = {"ways": settings.ways, "shots": settings.shots, "seed": settings.seed, **given}
    most = MOST_SCORED_QUERIES if examples.targets is None else settings.queries
    spare = int(np.bincount(examples.labels).min()) - values["shots"]
    return Episodes(examples, **{"queries": max(min(most, spare), 1), **values})


def _shows_context(train: Examples) -> bool:
    """Whether the context is a shortcut. If not, episodes within it only have less variety."""
    if train.targets is not None or train.main_context is None:
        return False
    sample = preparing.sample_of(train, 1000)
    if sample.main_context is None or not probing.can_read(sample.main_context):
        return False
    inputs = sample.inputs().reshape(len(sample), -1)
    readable = probing.clearest_contrast(inputs, sample.main_context, sample.labels)
    shows = readable > _LEAST_READABLE
    log.info(
        "A linear model reads the context from the inputs with an R² of %.2f, so it counts as %s "
        "shortcut. --within_context and --swap_context override what follows from that.",
        *(readable, "a" if shows else "no"),
    )
    return shows


def _new_body(s: Settings, train: Examples) -> keras.Model:
    if s.network in ("mlp", "linear"):
        rows = slice(None, None, 1 + len(train) // 20_000)
        if s.network == "mlp":
            return bodies.mlp(train.inputs(rows), s.filters)
        classes = train.labels[rows] if train.targets is None else None
        return bodies.linear(train.inputs(rows), classes)
    if s.network == "resnet18_tcn":
        return video.resnet18_tcn(train.input_shape, s.filters)
    leaky = s.preset == "paper" and s.learner == "maml++"
    return bodies.conv4(train.input_shape, s.filters, pool=s.network == "conv4_pool", leaky=leaky)


def _outer_rate(s: Settings) -> Any:
    schedules = keras.optimizers.schedules
    if s.schedule == "cosine":
        return schedules.CosineDecay(s.outer_rate, s.iterations, alpha=0.01)
    if s.schedule == "linear":
        return schedules.PolynomialDecay(s.outer_rate, s.iterations, 0.0)
    return s.outer_rate


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras's initialisers draw their seeds from `random`, whose state the caller gets back."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
