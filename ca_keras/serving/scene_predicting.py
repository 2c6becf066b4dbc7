"""`predict --scene`: every product in each photo, and the photos with their boxes drawn."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ca_keras import files, progress
from ca_keras.data import drawing, encoded, held, images
from ca_keras.errors import InputError, log
from ca_keras.recognition.recogniser import NO_FINDER
from ca_keras.serving import of_scenes
from ca_keras.serving.inputs import Values
from ca_keras.serving.rows import Row
from ca_keras.serving.served import Served

_ACCEPTED, _UNSURE, _UNKNOWN = "#1a9641", "#c77700", "#666666"


def stream(
    served: Served,
    names: Sequence[str | int],
    values: Values,
    top_k: int,
    draw: files.PathLike | None,
) -> Iterator[Row]:
    """A row for each photo. Boxes that are given in a photo stand for that photo, once."""
    if of_scenes.SIGNATURE not in served.signatures:
        raise InputError(NO_FINDER)
    given = list(held.as_files(values) if isinstance(values, np.ndarray) else values)
    pairs: list[tuple[Any, Any]] = list(zip(names, given, strict=True))
    if any(map(encoded.box_of, given)):
        log.warning("Passed over the given boxes, since --scene finds its own.")
        pairs = list({encoded.file_of(name): encoded.file_of(own) for name, own in pairs}.items())
    targets = _targets([name for name, _ in pairs], draw)
    with progress.bar("Reading scenes", len(pairs), "photo") as bar:
        for (name, photo), target in zip(pairs, targets, strict=False):
            ((batch, (error,)),) = images.batches([photo])
            (row,) = of_scenes.rows([name], served(of_scenes.SIGNATURE, image_bytes=batch), top_k)
            if not row["valid"]:
                (found,) = images.decode_each(batch, (8, 8, 3))
                row["error"] = error or getattr(found, "reason", "it is damaged or cut short")
            elif target:
                with files.atomic(target) as scratch:
                    drawing.drawn(batch[0], row["size"], map(_mark, row["items"])).save(
                        scratch, "JPEG", quality=90
                    )
                row["drawn"] = str(target)
            yield row
            bar.update()


def _targets(names: list[str | int], folder: files.PathLike | None) -> Iterator[Path | None]:
    """A file for each drawing, by its photo's name. None is another's, or an input."""
    if folder is None:
        return itertools.repeat(None)
    if Path(folder).exists() and not Path(folder).is_dir():
        raise InputError(f"{folder} is a file. Give --draw a folder.")
    targets: dict[str, Path] = {}
    for name in names:
        stems = (Path(str(name)).stem + f"-{count}" * (count > 1) for count in itertools.count(1))
        stem = next(own for own in stems if own.casefold() not in targets)
        targets[stem.casefold()] = Path(folder, f"{stem}.boxes.jpg")
    inputs = {Path(name).resolve() for name in names if isinstance(name, str)}
    for target in (own for own in targets.values() if own.resolve() in inputs):
        raise InputError(f"--draw would overwrite the input {target}. Choose another folder.")
    return iter(targets.values())


def _mark(item: Row) -> drawing.Mark:
    is_unknown = not item["known" if item["calibrated"] else "choices"]
    colour = _ACCEPTED if item["accept"] else _UNKNOWN if is_unknown else _UNSURE
    return drawing.Mark(item["box"], "unknown" if is_unknown else item["labels"][0], colour)
