"""The bare forward pass of the same backbones, in PyTorch and in ONNX Runtime."""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.performance.turns import Work

_CHECKPOINTS = {
    "dinov2-small": ("Dinov2Model", "facebook/dinov2-small"),
    "siglip2-base": ("SiglipVisionModel", "google/siglip2-base-patch16-224"),
}
_SHAPE = 3, 224, 224


def pytorch(backbone: str, batches: list[int]) -> tuple[None, Work]:
    """The models of `transformers`, on pixels that are decoded and normalised already."""
    import torch

    networks = [_network(name) for name in backbone.split("+")]

    def forward(pixels: torch.Tensor) -> None:
        with torch.inference_mode():
            for network in networks:
                network(pixels)

    return None, {size: functools.partial(forward, torch.rand(size, *_SHAPE)) for size in batches}


def onnx_runtime(backbone: str, batches: list[int], folder: Path) -> tuple[None, Work]:
    """Those models as PyTorch exports them, in float32."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    # Otherwise one network's threads would spin while the other's work.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    paths = (_exported(name, folder) for name in backbone.split("+"))
    sessions = [onnxruntime.InferenceSession(path, options) for path in paths]

    def forward(pixels: np.ndarray) -> None:
        for session in sessions:
            session.run(None, {"pixels": pixels})

    pixels = np.random.default_rng(0).random((max(batches), *_SHAPE), np.float32)
    return None, {size: functools.partial(forward, pixels[:size]) for size in batches}


def _network(name: str) -> Any:
    import transformers

    kind, repository = _CHECKPOINTS[name]
    return getattr(transformers, kind).from_pretrained(repository).eval()


def _exported(name: str, folder: Path) -> Path:
    if not (path := folder / f"{name}.onnx").exists():
        import torch

        given = (torch.rand(2, *_SHAPE),)
        free = {"input_names": ["pixels"], "dynamic_shapes": [{0: "photos"}]}
        torch.onnx.export(_network(name), given, path, verbose=False, **free)
    return path
