"""What the named sources share: a preset, and finding their files in an unpacked archive."""

import dataclasses
from pathlib import Path
from typing import Any

from ca_keras.errors import InputError

Values = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Preset:
    """The fields of `Settings` that suit a source.

    Attributes:
        always: For any run.
        by_learner: Further ones for some learners.
        many_ways: Further ones where training can have more classes at a time than the test.
        paper: Further ones under `--preset=paper`.
        are_photos: Whether that preset follows Mini-ImageNet's protocol, and not Omniglot's.
        reason: What the log says when a user's own files get the preset.
    """

    always: Values = dataclasses.field(default_factory=dict)
    by_learner: dict[str, Values] = dataclasses.field(default_factory=dict)
    many_ways: Values = dataclasses.field(default_factory=dict)
    paper: Values = dataclasses.field(default_factory=dict)
    are_photos: bool = False
    reason: str = ""


DRAWINGS = Preset(
    {"image_size": 28, "channels": 1, "augment": ("turns", "shift")}
    | {"iterations": 4000, "validate_every": 1000},
    by_learner={"maml": {"iterations": 8000}},  # Its steps cost less.
    many_ways={"network": "strokes", "train_ways": 30, "queries": 2, "meta_batch": 2}
    | {"iterations": 5000, "inner_steps": 1, "first_order": True},
    reason="The pictures are line drawings, so the settings that you left out are those that suit "
    "such: small, grey and turned, with up to 30 classes in a training episode.",
)
PHOTOS = Preset(
    {"network": "conv4_pool", "filters": 32, "augment": ("shift",), "first_order": True}
    | {"iterations": 5000, "validate_every": 1000},
    paper={"network": "conv4_pool", "filters": 48, "image_size": 84, "context_steps": 2},
    are_photos=True,
    reason="The pictures are not line drawings, so the settings that you left out are those for "
    "photos. Most photos are learned far better with --backbone=dinov2-small.",
)


def locate(folder: Path, marker: str, dataset: str) -> Path:
    """The folder that holds `marker`: this one, or one up to two levels below it."""
    for pattern in (marker, f"*/{marker}", f"*/*/{marker}"):
        for found in sorted(folder.glob(pattern)):
            return found.parent
    raise InputError(f"{folder} is not a copy of {dataset}: it has no {marker}. Check --data.")
