"""Naming the settings that have no effect on the chosen learner, network or data."""

from collections.abc import Mapping
from typing import Any

import keras

from ca_keras.data.examples import Examples
from ca_keras.engine.survey import declared_shape
from ca_keras.errors import log
from ca_keras.training.settings import Settings

OF_INNER_STEPS = ["inner_steps", "test_steps", "inner_rate", "first_order"]


def announce(
    given: Mapping[str, Any], settings: Settings, examples: Examples, body: keras.Model | None
) -> None:
    """Prints one line for each given setting that changes nothing."""
    s, named = settings, set()
    # A named source of video is read at `image_size`, and a backbone may be built at it.
    is_sized = not (
        examples.is_encoded or s.backbone or (examples.source and len(examples.input_shape) == 4)
    )
    has_own_size = not s.backbone and body is not None and declared_shape(body) is not None
    cases = [
        (OF_INNER_STEPS, s.learner == "prototypes", "prototypes adapt without gradient steps"),
        (["inner_batch"], s.learner != "reptile", "only Reptile takes mini-batches"),
        (["first_order"], s.learner == "reptile", "Reptile has no second derivatives"),
        (["network", "filters"], body is not None, "the body is your own"),
        (["filters"], s.network == "linear", "the linear network is as wide as its input"),
        (["image_size"], is_sized, "the inputs are arrays, which keep their shape"),
        (["channels"], bool(s.backbone), "the backbone decides it"),
        (["channels"], not examples.is_encoded, "the inputs are arrays, which keep their shape"),
        (["image_size", "channels"], has_own_size, "your body declares its input"),
        (
            ["ways", "train_ways", "head", "task"],
            examples.targets is not None,
            "a regression task has no classes",
        ),
        (["nocontext"], s.nocontext and not examples.contexts, "the data has no context labels"),
        (
            ["within_context", "swap_context", "erase_context"],
            s.nocontext,
            "--nocontext leaves the labels out",
        ),
        (["context_steps", "context_batch"], not s.context_weight, "--context_weight is 0"),
    ]
    for names, applies, reason in cases:
        for name in names:
            if applies and given.get(name) is not None and name not in named:
                named.add(name)
                log.warning("--%s has no effect: %s.", name, reason)
