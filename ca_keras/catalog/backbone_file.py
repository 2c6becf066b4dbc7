"""The backbone in a catalogue's folder, which must be the one that embedded its photos."""

from pathlib import Path

import keras
import numpy as np

from ca_keras import files
from ca_keras.catalog import database
from ca_keras.catalog.state import Layout
from ca_keras.data import encoded
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError
from ca_keras.networks import embedding, loading, parts, text

_MOST_TRIED, _MOST_COMPARED = 50, 3


def layout_of(backbone: keras.Model, folder: Path) -> Layout:
    """How a new catalogue stores what this backbone, already saved in the folder, gives."""
    part = parts.patch_part(backbone)
    count, bits = part.outputs[1].shape[1:] if part else (0, 0)
    # Only our own backbones describe patches. Their features are of length one or so.
    precision = "<f2" if part else "<f4"
    digest = files.digest(folder / database.BACKBONE)
    widths = tuple(parts.widths_of(backbone, parts.FEATURES, parts.SURFACE))
    tuned = [sum(parts.widths_of(own, parts.TUNED)) for own in parts.parts_of(backbone)]
    sizes = widths, (count, bits // 8)
    return Layout(
        digest, precision, *sizes, text.part_for(backbone), (np.argmax(tuned).item(), max(tuned))
    )


def load(folder: Path) -> keras.Model:
    """The catalogue's backbone. Another one in its place is refused."""
    path = folder / database.BACKBONE
    with database.opened(folder) as stored:
        recorded, latest = stored.state.layout().backbone, stored.photos.latest(_MOST_TRIED)
    if path.is_file() and (not recorded or files.digest(path) == recorded):
        backbone = embedding.unchanging(loading.load(path))
        if recorded or _repeats(backbone, latest):
            return backbone
    raise InputError(
        f"{path} is missing, or is not the backbone that this catalogue was built with. "
        "Put that file back, or build a new catalogue."
    )


def _repeats(backbone: keras.Model, photos: list[tuple[str, bytes, np.ndarray]]) -> bool:
    """Without a recorded digest, photos that are still where they were are embedded again."""
    if any(len(features) != backbone.output_shape[-1] for *_, features in photos):
        return False
    intact = [photo for photo in photos if encoded.digest(photo[0]) == photo[1]][:_MOST_COMPARED]
    if not intact:
        return True
    names, _, kept = zip(*intact, strict=True)
    found = embedding.embed_all(backbone, Examples.from_arrays(names, names)).features
    errors = np.linalg.norm(found - kept, axis=1)
    return bool((errors <= 0.01 * np.linalg.norm(kept, axis=1)).any())
