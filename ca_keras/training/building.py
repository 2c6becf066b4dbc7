"""From settings to a learner and its episodes."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from ca_keras import choices
from ca_keras.context import across, eraser_layers, erasing, within
from ca_keras.context.adversary import ContextAdversary
from ca_keras.data.examples import Examples
from ca_keras.episodes.drawing import Episodes
from ca_keras.meta.learner import Learner
from ca_keras.meta.maml import MAML
from ca_keras.meta.maml_plus_plus import MAMLPlusPlus
from ca_keras.meta.objective import moments_of
from ca_keras.meta.prototypes import Prototypes
from ca_keras.meta.reptile import Reptile
from ca_keras.networks import bodies, signals, video
from ca_keras.training import context_tasks, whitening
from ca_keras.training.plan import Plan
from ca_keras.training.settings import Settings

# Queries per class in validation and test episodes, whatever training uses.
MOST_SCORED_QUERIES = 5
LEARNERS = {"maml": MAML, "maml++": MAMLPlusPlus, "reptile": Reptile, "prototypes": Prototypes}


def new_learner(
    settings: Settings,
    train: Examples,
    plan: Plan,
    body: keras.Model | None = None,
    validation: Examples | None = None,
) -> Learner:
    """A learner whose initial weights depend only on the seed and the data, or are `body`'s."""
    s = settings
    arguments: dict[str, Any] = {"example_shape": train.input_shape, "execution": s.execution}
    if s.learner != "prototypes":
        arguments |= {"inner_steps": s.inner_steps, "inner_rate": s.inner_rate}
        arguments["test_steps"] = s.test_steps or s.inner_steps
    if train.targets is not None:
        arguments["outputs"] = train.targets.shape[1]
        arguments["target_moments"] = moments_of(train.targets)
    elif s.head == "fixed":
        arguments["ways"] = s.ways
    if plan.context_weight:
        arguments["adversary"] = ContextAdversary.of(
            train, weight=plan.context_weight, steps=s.context_steps, batch_size=s.context_batch
        )
    if s.learner == "reptile":
        arguments |= {"inner_batch": s.inner_batch, "keep_adam_state": s.preset != "paper"}
    elif s.learner != "prototypes":
        arguments["first_order"] = s.first_order
    if s.learner in ("maml++", "reptile"):
        arguments["iterations"] = s.iterations
    erasure = eraser_layers.of_inputs(train) if plan.erase_context else None
    with _seeded(s.seed):
        body = _new_body(s, train, validation, erasure) if body is None else body
        body = eraser_layers.added_to(body, train, erasure) if plan.erase_context else body
        learner = LEARNERS[s.learner](body, **arguments)
    optimiser = keras.optimizers.SGD if s.learner == "reptile" else keras.optimizers.Adam
    learner.compile(optimiser(_outer_rate(s)))
    return learner


def training_episodes(s: Settings, train: Examples, plan: Plan) -> Episodes:
    """The episodes to learn from."""
    return Episodes(
        train,
        ways=s.ways_in_training,
        shots=s.shots,
        queries=s.queries,
        meta_batch=s.meta_batch,
        seed=s.seed,
        within_context=plan.within_context,
        augment=s.augment_in_episodes,
        swap_context=plan.swap_context,
        context_examples=s.context_steps * s.context_batch if plan.context_weight else 0,
    )


def scored_episodes(settings: Settings, examples: Examples, **changes: Any) -> Episodes:
    """The episodes to validate or test on. They do not depend on how training draws its own."""
    given = {name: value for name, value in changes.items() if value is not None}
    values = {"ways": settings.ways, "shots": settings.shots, "seed": settings.seed, **given}
    most = MOST_SCORED_QUERIES if examples.targets is None else settings.queries
    is_personal = settings.task == "context" and examples.main_context and examples.targets is None
    if is_personal and not values.get("across_contexts", settings.across_contexts):
        values["within_context"] = 1.0
        most = min(most, context_tasks.sizes(examples, values["shots"])[1])
    spare = int(np.bincount(examples.labels).min()) - values["shots"]
    queries = max(min(most, spare), 1)
    if values.setdefault("across_contexts", settings.across_contexts):
        ways = values["ways"] if examples.targets is None else 1
        while queries > 1 and not across.pools(examples, ways, values["shots"], queries):
            queries -= 1
    elif values.get("within_context") and examples.targets is None:
        while queries > 1 and values["ways"] > max(
            map(len, within.pools_by_context(examples, values["shots"] + queries)), default=0
        ):
            queries -= 1
    return Episodes(examples, **{"queries": queries, **values})


def _new_body(
    s: Settings, train: Examples, validation: Examples | None, erasure: erasing.Erasure | None
) -> keras.Model:
    if s.network in choices.TEMPORAL_NETWORKS:
        sample = train.inputs(slice(None, None, 1 + len(train) // 4000))
        return signals.temporal(sample, s.filters, full=s.network != "temporal")
    if s.network in ("mlp", "linear"):
        rows = slice(None, None, 1 + len(train) // 20_000)
        inputs = train.inputs(rows)
        if s.network == "mlp":
            return bodies.mlp(inputs, s.filters)
        if train.targets is not None:
            return bodies.linear(inputs)
        flat = inputs.reshape(len(inputs), -1)
        return bodies.linear(
            inputs, whitening.choose(flat, train.labels[rows], validation, erasure)
        )
    if s.network == "resnet18_tcn":
        return video.resnet18_tcn(train.input_shape, s.filters)
    if s.network == "strokes":
        return bodies.strokes(train.input_shape, s.filters)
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
