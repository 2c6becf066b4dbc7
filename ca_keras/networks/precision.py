"""Backbones that multiply in bfloat16: how closely they repeat themselves, and where they gain."""

import functools
import os
from pathlib import Path

import keras

from ca_keras import devices
from ca_keras.errors import log

_ROUNDING = 0.05
_PROCESSOR = Path("/proc/cpuinfo")


def is_reduced(network: keras.Model) -> bool:
    """Whether any of the network's weights are bfloat16."""
    return any(weight.dtype == "bfloat16" for weight in network.weights)


def rounding(network: keras.Model, in_float32: float) -> float:
    """The share of their size by which two computations of the same features may differ."""
    return max(_ROUNDING, in_float32) if is_reduced(network) else in_float32


@functools.cache
def warn_if_slow() -> None:
    """Says once that bfloat16 will be emulated here."""
    flags = _PROCESSOR.read_text().split() if _PROCESSOR.exists() else []
    has_units = not {"amx_bf16", "avx512_bf16"}.isdisjoint(flags)
    if not (devices.gpus() or (has_units and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0")):
        log.warning(
            "This backbone multiplies in bfloat16, which needs oneDNN and a processor with AMX or "
            "AVX-512 BF16. Here it is emulated, and much slower than the same name without :fast."
        )
