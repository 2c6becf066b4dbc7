"""What a caller of `predict` may tell a catalogue, or ask of it, besides the photos."""

import dataclasses
import functools
import unicodedata
from collections.abc import Sequence

import numpy as np

from ca_keras.errors import InputError, log, some
from ca_keras.matching.recogniser import Recogniser
from ca_keras.serving import items, models, signatures
from ca_keras.serving.outputs import Outputs, Row

MOST_VIEWS = 32
_answerer = functools.lru_cache(1)(items.answerer)


@dataclasses.dataclass(frozen=True)
class Question:
    """The arguments of `predict` that only a catalogue or its export takes."""

    among: str | Sequence[str] | None = None
    expect: str | None = None
    together: bool = False
    explain: bool = False

    @property
    def needs_items(self) -> bool:
        """Whether the plain signatures cannot answer it."""
        return self.among is not None or self.together or self.explain

    def put_to(self, model: signatures.Model | models.Exported) -> "Question":
        """The question with the model's own spelling of each name, if the model can answer it."""
        if not self.needs_items and self.expect is None:
            return self
        exported = model if isinstance(model, models.Exported) else None
        if not (exported.takes_items if exported else isinstance(model, Recogniser)):
            given = [
                f"--{name}" for name, value in vars(self).items() if value not in (None, False)
            ]
            remedy = (
                "If this is an older export of one, export it again." if exported else "Drop it."
            )
            raise InputError(f"Only a catalogue can answer {some(given)}. {remedy}")
        names = {plain(name): name for name in model.class_names or ()}
        among = [self.among] if isinstance(self.among, str) else self.among
        if among is not None and not len(among):
            raise InputError("--among names no product. Name some, or drop it.")
        asked = [*(() if among is None else among), *([] if self.expect is None else [self.expect])]
        if absent := [repr(name) for name in asked if plain(name) not in names]:
            raise InputError(f"The catalogue has no product {some(absent)}. See catalog list.")
        among = None if among is None else [names[plain(name)] for name in among]
        expect = None if self.expect is None else names[plain(self.expect)]
        if expect and among and expect not in among:
            raise InputError(f"--expect names {expect!r}, which --among rules out. Add it there.")
        return dataclasses.replace(self, among=among, expect=expect)

    def answer(
        self, model: Recogniser | models.Exported, top_k: int, inputs: np.ndarray, valid: np.ndarray
    ) -> Outputs:
        """The outputs for decoded photos: one row for each or, `together`, one for all."""
        inputs, valid = (np.expand_dims(x, 0 if self.together else 1) for x in (inputs, valid))
        among = np.full(len(valid), items.as_list(self.among or ()), object)
        graph = (
            model.answer_items if isinstance(model, models.Exported) else _answerer(model, top_k)
        )
        return graph(inputs, valid, among)

    def finished(self, row: Row) -> Row:
        """A row with just what was asked for."""
        if not self.explain:
            row.pop("neighbours", None)
        if self.expect is not None:
            row["matches"] = row["known"] and row["labels"][0] == self.expect
        return row


def of_views(row: Row, names: Sequence[str | int], errors: Sequence[str]) -> Row:
    """An item's row, which names the views that could be read."""
    pairs = list(zip(names, errors, strict=True))
    failed = some(f"{name} ({error})" for name, error in pairs if error)
    if failed and row["valid"]:
        log.warning("Left out the views that cannot be read: %s.", failed)
    row |= {"input": " + ".join(map(str, names)), "views": [n for n, error in pairs if not error]}
    return row if row["valid"] else row | {"error": failed}


def plain(name: object) -> str:
    """A name in one Unicode form, whichever a keyboard or a file system gave."""
    return unicodedata.normalize("NFC", str(name))
