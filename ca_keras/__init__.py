"""Few-shot learning for Keras, from a folder of examples to TF Serving.

The names listed here are the public API. TensorFlow is imported when the first one is used.
"""

import importlib
from typing import TYPE_CHECKING, Any

import wrapt

from ca_keras.version import __version__ as __version__

if TYPE_CHECKING:
    from ca_keras.api import *  # noqa: F403


__all__ = [  # noqa: F405
    "MAML",
    "Catalog",
    "ContextAdversary",
    "Episodes",
    "Examples",
    "InputError",
    "Learner",
    "MAMLPlusPlus",
    "Predictor",
    "Prototypes",
    "Reptile",
    "Run",
    "Score",
    "Settings",
    "Update",
    "compare",
    "conv4",
    "embed",
    "evaluate",
    "export",
    "interval",
    "load_backbone",
    "load_dataset",
    "load_model",
    "make_profile",
    "predict",
    "read_examples",
    "report",
    "server",
    "split",
    "tfx_eval_config",
    "tfx_run_fn",
    "train",
    "verify",
    "write_records",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'ca_keras' has no attribute {name!r}")
    return getattr(importlib.import_module("ca_keras.api"), name)


def __dir__() -> list[str]:
    return __all__


class _Unimported:
    """Stands in Keras's registry for one of our classes, until importing it takes the place."""

    def __init__(self, name: str) -> None:
        self.name = name

    def from_config(self, config: dict[str, Any]) -> Any:
        return __getattr__(self.name).from_config(config)


@wrapt.when_imported("keras")
def _register(keras: Any) -> None:
    """Lets `keras.saving.load_model` open our files, whichever package was imported first."""
    for name in ("ContextAdversary", "MAML", "MAMLPlusPlus", "Predictor", "Prototypes", "Reptile"):
        keras.saving.get_custom_objects().setdefault(f"ca_keras>{name}", _Unimported(name))
