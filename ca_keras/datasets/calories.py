"""Calories from video: clips of silhouettes with calorimeter readings.

The layout is `<person>/<recording>/readings.csv` with the frames beside it. See docs/data.md.
"""

from pathlib import Path

import numpy as np

from ca_keras.data import images
from ca_keras.data.examples import Examples
from ca_keras.datasets.source import Preset
from ca_keras.errors import InputError

PRESET = Preset(
    {"filters": 4, "shots": 4, "queries": 4, "meta_batch": 2, "iterations": 200},
    paper={"filters": 64, "image_size": 224, "augment": ("shift", "tilt"), "iterations": 10_000}
    | {"shots": 2, "queries": 2, "inner_batch": 2, "context_batch": 2, "meta_batch": 1},
)
FRAMES = 30
"""A clip is this many consecutive rows of a recording, and takes the last one's reading."""


def load(folder: Path, size: int, context: str | None = None) -> Examples:
    """Reads every clip. A task is a person, and a condition is an activity.

    Args:
        folder: Holds the people's folders.
        size: The frames' side in pixels.
        context: A numeric column, such as `bmi`, to use as the context instead of the person.
    """
    from ca_keras.data import sheets, tables  # Only now, since pandas is slow to import.

    required = ["path", "kcal_per_min", "activity", *([context] if context else [])]
    recordings = [sheets.read_sheet(p, required) for p in sorted(folder.glob("*/*/readings.csv"))]
    if not recordings:
        raise InputError(f"{folder} has no <person>/<recording>/readings.csv. Check --data.")
    recordings[0].name_unused(required)
    paths: list[str] = []
    starts: list[int] = []
    people, activities, readings, values = [], [], [], []
    for sheet in recordings:
        count = len(sheet.lines) - FRAMES + 1
        if count < 1:
            raise InputError(f"{sheet.path} has {len(sheet.lines)} frames; a clip needs {FRAMES}.")
        starts += range(len(paths), len(paths) + count)
        paths += tables.listed_files(sheet)
        people += [sheet.path.parent.parent.name] * count
        activities += sheet.text("activity", required=True)[-count:]
        readings += list(sheet.numbers(["kcal_per_min"])[-count:])
        values += list(sheet.numbers([context])[-count:, 0]) if context else []
    frames, problems = images.decode_all(paths, (size, size, 1))
    if problems:
        raise images.unreadable_error(paths, problems, remedy="Replace them.")
    # Clips overlap, so they are views of the frames and take no memory of their own.
    clips = np.moveaxis(np.lib.stride_tricks.sliding_window_view(frames, FRAMES, axis=0), -1, 1)
    examples = Examples.from_arrays(
        np.zeros(len(starts)),
        people,
        targets=readings,
        contexts={context: values} if context else {"person": people},
        conditions=activities,
    )
    return examples.with_inputs(clips, np.array(starts))
