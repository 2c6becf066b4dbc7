"""How a catalogue's recogniser is made."""

import dataclasses
from collections.abc import Sequence

from ca_keras.errors import InputError, require_at_least, require_choice
from ca_keras.recognition.photo_evidence import HEADS
from ca_keras.recognition.shortlist import SOURCES

_LONGEST_SHORTLIST = 50
_OPTIONAL_PARTS = "copies", "domain_shift", "metric", "matching_network", "confidence"


@dataclasses.dataclass(frozen=True)
class Options:
    """See `Catalog.build`."""

    head: str = "auto"
    shortlist: int | None = None
    full_context: bool = False
    seed: int = 0
    nocontext: bool = False
    without: Sequence[str] = ()

    def __post_init__(self) -> None:
        require_choice("head", self.head, ["auto", *HEADS])
        require_at_least(1, shortlist=1 if self.shortlist is None else self.shortlist)
        require_at_least(0, seed=self.seed)
        if (self.shortlist or 0) > _LONGEST_SHORTLIST:
            raise InputError(f"A shortlist holds at most {_LONGEST_SHORTLIST} products.")
        for part in self.without:
            require_choice("part", part, [*_OPTIONAL_PARTS, *SOURCES])
