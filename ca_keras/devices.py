"""Which processor does the work, and why a GPU that is there does not."""

import os
import re
import shlex
from pathlib import Path

import tensorflow as tf

from ca_keras.errors import log

_DEVICE_FILES = Path("/dev")
_PACKAGES = Path(tf.__file__).parents[1]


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
    elif solver := _unseen_solver():
        remedy = (
            "TensorFlow 2.21 does not look for cuSOLVER where pip puts it. Run export "
            f"LD_LIBRARY_PATH={shlex.quote(solver)}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}} first."
        )
    elif "CUDA_VISIBLE_DEVICES" in os.environ:
        remedy = "Check CUDA_VISIBLE_DEVICES, and run pip install '.[gpu]' in ca_keras's folder."
    else:
        remedy = "Run pip install '.[gpu]' in ca_keras's folder, which adds CUDA's libraries."
    return (
        f"This machine has an NVIDIA GPU that TensorFlow cannot use. {remedy} "
        "TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's own reason."
    )


def _unseen_solver() -> str:
    """The folder in which pip put cuSOLVER, if this TensorFlow does not search it."""
    folder = _PACKAGES / "nvidia" / "cusolver" / "lib"
    is_searched = str(folder) in os.environ.get("LD_LIBRARY_PATH", "").split(":")
    is_unseen = tf.__version__.startswith("2.21.") and folder.is_dir() and not is_searched
    return str(folder) if is_unseen else ""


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
