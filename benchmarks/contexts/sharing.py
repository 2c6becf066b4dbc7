"""Lets many short runs in one process compile their tasks once."""

from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import ca_keras as ca
from ca_keras.training.building import LEARNERS

_TRACED: dict[Any, dict[Any, Any]] = {}


def compiled_tasks(name: str, variant: type[ca.Learner] | None = None) -> AbstractContextManager:
    """A scope in which runs of this learner share their task functions, which are pure.

    A `variant` stands in for the learner's class.
    """
    kind = variant or LEARNERS[name]

    def make(*arguments: Any, **settings: Any) -> ca.Learner:
        learner = kind(*arguments, **settings)
        key = type(learner), *(settings[n] for n in ("inner_rate", "inner_steps", "test_steps"))
        names = *learner.pure.trainable, "frozen", *learner.pure.frozen
        learner.runner.traced = _TRACED.setdefault((*key, *names), {})
        return learner

    return mock.patch.dict(LEARNERS, {name: make})
