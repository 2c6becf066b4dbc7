"""Importing TensorFlow in about two thirds of the time, as only a process of our own may."""

import gc
import importlib
import sys

from ca_keras import progress

# Keras imports these if it can, for its plots, its wrappers and data frames. We use none of those.
_OPTIONAL = "matplotlib", "pandas", "sklearn"


def tensorflow() -> None:
    """Also hides its objects from the garbage collector, which would walk them again and again."""
    if "tensorflow" in sys.modules:
        return
    hidden = [name for name in _OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        with progress.doing("Loading TensorFlow"):
            for name in ("tensorflow", "keras"):
                importlib.import_module(name)
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        gc.enable()
