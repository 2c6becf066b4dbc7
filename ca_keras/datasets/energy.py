"""Energy expenditure from a thigh gyroscope (OpenMetabolics, Harvard Slade Lab), by stride."""

import dataclasses
from pathlib import Path

from ca_keras.data.examples import Examples
from ca_keras.data.reading import read_examples
from ca_keras.datasets.source import Preset, locate

PRESET = Preset({"shots": 20, "queries": 40, "iterations": 600, "validate_every": 100})
_KCAL_PER_MINUTE_PER_WATT = 60 / 4184


def load(path: Path) -> Examples:
    """Reads `strides.csv`. A task is a person, and the targets are in kcal/min."""
    table = (
        locate(path, "strides.csv", "the energy table") / "strides.csv" if path.is_dir() else path
    )
    examples = read_examples(table, target="watts", context="person", condition="condition")
    assert examples.targets is not None
    targets = examples.targets * _KCAL_PER_MINUTE_PER_WATT
    return dataclasses.replace(examples, targets=targets, target_names=("kcal_per_min",))
