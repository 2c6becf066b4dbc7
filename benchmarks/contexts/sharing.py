"""Lets many short runs in one process compile their tasks once."""

from collections.abc import Callable
from typing import Any

import ca_keras as ca

_TRACED: dict[Any, dict[Any, Any]] = {}


def compiled_tasks(kind: Callable[..., ca.Learner]) -> Callable[..., ca.Learner]:
    """Task functions are pure, so runs that differ only in data and weights can share them."""

    def make(*arguments: Any, **settings: Any) -> ca.Learner:
        learner = kind(*arguments, **settings)
        key = type(learner), *(settings[n] for n in ("inner_rate", "inner_steps", "test_steps"))
        names = *learner.pure.trainable, "frozen", *learner.pure.frozen
        learner.runner.traced = _TRACED.setdefault((*key, *names), {})
        return learner

    return make
