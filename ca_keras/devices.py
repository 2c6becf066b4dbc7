"""Which processor does the work, and why a GPU that is there does not."""

import os
import re
from pathlib import Path

import tensorflow as tf

from ca_keras.errors import log

_DEVICE_FILES = Path("/dev")


def gpus() -> list[str]:
    """The names of the GPUs that TensorFlow will use. Asking does not start its runtime."""
    return [
        tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name)
        for gpu in tf.config.get_visible_devices("GPU")
    ]


def why_no_gpu() -> str:
    """What keeps TensorFlow from this machine's NVIDIA GPU. Empty if nothing or the user does."""
    is_present = any(re.fullmatch(r"nvidia\d+", f.name) for f in _DEVICE_FILES.glob("nvidia*"))
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not is_present or is_hidden or tf.config.list_physical_devices("GPU"):
        return ""
    if not tf.test.is_built_with_cuda():
        remedy = "This TensorFlow was built without CUDA. Replace it with the package tensorflow."
    elif "CUDA_VISIBLE_DEVICES" in os.environ:
        remedy = "Check CUDA_VISIBLE_DEVICES, and run pip install '.[gpu]' in ca_keras's folder."
    else:
        remedy = "Run pip install '.[gpu]' in ca_keras's folder, which adds CUDA's libraries."
    return (
        f"This machine has an NVIDIA GPU that TensorFlow cannot use. {remedy} "
        "TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's own reason."
    )


def announce(*, uses_all: bool = False) -> None:
    """Says where the work will run. Only a strategy uses more than the first GPU."""
    first, *others = gpus() or ["CPU"]
    if others and uses_all:
        log.info("Devices: %s.", ", ".join([first, *others]))
    elif others:
        log.info("Device: %s, the first of %d GPUs.", first, 1 + len(others))
    else:
        log.info("Device: %s.", first)
    if reason := why_no_gpu():
        log.warning(reason)
