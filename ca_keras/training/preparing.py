"""From a user's examples to three checked parts that a learner can take."""

from typing import Any

import keras
import numpy as np

from ca_keras.data import splits
from ca_keras.data.examples import Examples
from ca_keras.episodes.drawing import require_enough
from ca_keras.errors import InputError, log
from ca_keras.networks import embedding
from ca_keras.training.settings import Settings


def prepare(
    examples: Examples,
    settings: Settings,
    body: keras.Model | None,
    backbone: keras.Model | None,
    skip_unreadable: bool,
) -> Examples:
    """Decodes or embeds the examples. Too few of them are refused first, since that is quick."""
    checked_split(examples, settings)
    if backbone is not None:
        return embedding.embed(backbone, examples, skip_unreadable=skip_unreadable)
    if not examples.is_encoded:
        return examples
    shape = (settings.image_size, settings.image_size, settings.channels)
    declared: Any = getattr(body, "input_shape", (None, None))[1:]
    return examples.decoded(declared if all(declared) else shape, skip_unreadable=skip_unreadable)


def checked_split(examples: Examples, settings: Settings) -> splits.Split:
    """The run's split, in which every part can fill an episode."""
    s = settings
    if examples.targets is not None and len(examples.class_names) == 1:
        raise InputError(
            "Regression needs several tasks to learn from, such as people or sites. "
            "Name the column that tells them apart with --context."
        )
    ways = s.ways if examples.targets is None else 1
    require_enough(examples, ways, s.shots, s.queries)
    sizes = {"ways": ways, "per_class": s.shots + s.queries, "seed": s.seed}
    try:
        parts = splits.split(examples, s.split, **sizes)
    except InputError:
        if not s.nocontext or s.split or examples.parts is not None:
            raise
        parts = splits.split(examples, "class", **sizes)
        log.info("The contexts are too few to split by, so the split is by class.")
    for name, part in parts._asdict().items():
        require_enough(part, ways, s.shots, s.queries if name == "train" else 1, f"The {name} part")
    return parts


def sample_of(examples: Examples, most: int = 2000, most_bytes: int = 2**25) -> Examples:
    """A fixed random sample, for the probe and the report."""
    count = min(most, max(most_bytes // examples.store[0].nbytes, 50))
    return examples.take(np.sort(np.random.default_rng(0).permutation(len(examples))[:count]))
