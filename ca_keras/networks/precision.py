"""Backbones that multiply in integers: how closely they repeat themselves, and where they gain."""

import functools

import keras

from ca_keras.errors import log
from ca_keras.networks import integers

# A last bit that differs between processors flips some integers, and later blocks spread that.
ROUNDING = 0.25


def is_reduced(network: keras.Layer) -> bool:
    """Whether any of the network's blocks multiply in integers."""
    inner = network.layers if isinstance(network, keras.Model) else ()
    return isinstance(network, integers.IntegerBlock) or any(map(is_reduced, inner))


def rounding(network: keras.Model, in_float32: float) -> float:
    """The share of their size by which two computations of the same features may differ."""
    return ROUNDING if is_reduced(network) else in_float32


@functools.cache
def warn_if_slow() -> None:
    """Says once that this processor lacks the instructions for integer products."""
    if not integers.HAS_KERNEL:
        log.warning(
            "This backbone multiplies in 8-bit integers, which needs Linux and an x86 processor "
            "with VNNI. Here floats stand in, so it is no faster than without :fast."
        )
