"""`winner.json`: which of a run's models validation chose. `choosing` writes it."""

import dataclasses
from pathlib import Path
from typing import Literal

from ca_keras import files

FILE = "winner.json"
_REMEDY = "Delete it, and run the same train command again."
NAMES = {
    "trained": "the trained learner",
    "start": "the learner's untrained start",
    "fine_tuned": "plain training with fine-tuning",
    "nearest_mean": "the nearest mean",
}


@dataclasses.dataclass(frozen=True)
class Winner:
    """What `adapt` and `evaluate` use. The default is that of a run in which nothing was compared.

    Attributes:
        checkpoint: The learner's weights.
        baseline: What takes the learner's place, if anything does.
        validation: Each candidate's score.
        reason: Sentences for people.
    """

    checkpoint: Literal["trained", "start", "last"] = "trained"
    baseline: Literal["fine_tuned", "nearest_mean"] | None = None
    validation: dict[str, float] = dataclasses.field(default_factory=dict)
    reason: str = ""

    @property
    def name(self) -> str:
        """A key of `NAMES`, or "last"."""
        return self.baseline or self.checkpoint

    @classmethod
    def read(cls, folder: Path) -> "Winner":
        """That of the run in a folder."""
        if not (path := folder / FILE).is_file():
            return cls()
        return files.as_record(files.read_json(path, _REMEDY), cls, path, _REMEDY)

    def write(self, folder: Path) -> None:
        """Stores it, atomically."""
        files.write_json(folder / FILE, dataclasses.asdict(self))
