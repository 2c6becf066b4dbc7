"""What a caller of `predict` may tell a catalogue, or ask of it, besides the photos."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ca_keras import files
from ca_keras.data import held
from ca_keras.data.contexts import as_name
from ca_keras.errors import InputError, log, some
from ca_keras.serving import of_catalog
from ca_keras.serving.rows import Row
from ca_keras.serving.served import Answers, Served


@dataclasses.dataclass(frozen=True)
class Question:
    """The arguments of `predict` that only a catalogue or its export takes."""

    among: str | Sequence[str] | None = None
    expect: str | None = None
    together: bool = False
    explain: bool = False
    scene: bool = False
    draw: files.PathLike | None = None

    @property
    def needs_items(self) -> bool:
        """Whether the plain signatures cannot answer it."""
        return self.among is not None or self.together or self.explain

    def put_to(self, model: Served) -> "Question":
        """The question with the model's own spelling of each name, if the model can answer it."""
        if self.draw is not None and not self.scene:
            raise InputError("--draw goes with --scene. Add it.")
        if not self.needs_items and self.expect is None:
            return self
        if self.scene:
            raise InputError("--among, --expect, --together and --explain do not go with --scene.")
        if "serve_views" not in model.signatures:
            given = [
                f"--{name}" for name, value in vars(self).items() if value not in (None, False)
            ]
            remedy = "Drop it, or if this is an older export of one, export it again."
            raise InputError(f"Only a catalogue can answer {some(given)}. {remedy}")
        names = {as_name(name): name for name in model.described["classes"]}
        among = [self.among] if isinstance(self.among, str) else self.among
        if among is not None and not len(among):
            raise InputError("--among names no product. Name some, or drop it.")
        asked = [*(() if among is None else among), *([] if self.expect is None else [self.expect])]
        own: dict[str, Any] = {name: names.get(as_name(str(name))) for name in asked}
        if absent := [repr(name) for name in asked if own[name] is None]:
            raise InputError(f"The catalogue has no product {some(absent)}. See catalog list.")
        among = None if among is None else [own[name] for name in among]
        expect = None if self.expect is None else own[self.expect]
        if expect and among and expect not in among:
            raise InputError(f"--expect names {expect!r}, which --among rules out. Add it there.")
        return dataclasses.replace(self, among=among, expect=expect)

    def asker(self, model: Served) -> Callable[[np.ndarray], Answers]:
        """Sends a batch of files or arrays to the signature that a client would choose."""

        def plainly(rows: np.ndarray) -> Answers:
            if rows.dtype == object:
                return model("serving_default", image_bytes=rows)
            return model("serve_tensor", inputs=rows)

        def as_items(rows: np.ndarray) -> Answers:
            photos = np.expand_dims(held.as_files(rows), 0 if self.together else 1)
            among = np.full(len(photos), of_catalog.as_list(self.among or ()), object)
            return model("serve_views", image_bytes=photos, among=among)

        return as_items if self.needs_items else plainly

    def finished(self, row: Row) -> Row:
        """A row with just what was asked for."""
        asked = {"neighbours": self.explain, "views": self.together, "among_enrolled": False}
        row = {key: value for key, value in row.items() if asked.get(key, True)}
        if self.expect is not None:
            row["matches"] = row["accept"] and row["labels"][:1] == [self.expect]
        return row


def of_views(row: Row, names: Sequence[str | int], errors: Sequence[str]) -> Row:
    """An item's row, which names the views that could be read."""
    pairs = list(zip(names, errors, strict=True))
    failed = some(f"{name} ({error})" for name, error in pairs if error)
    if failed and row["valid"]:
        log.warning("Left out the views that cannot be read: %s.", failed)
    row |= {"input": " + ".join(map(str, names)), "views": [n for n, error in pairs if not error]}
    return row if row["valid"] else row | {"error": failed}
