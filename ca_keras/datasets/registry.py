"""The named sources."""

import dataclasses
from collections.abc import Sequence

from ca_keras import choices, files
from ca_keras.data import notices
from ca_keras.data.examples import Examples
from ca_keras.datasets import calories, cub, energy, glyphs, grocery, mini_imagenet, omniglot, tfds
from ca_keras.datasets.source import Preset
from ca_keras.errors import InputError, require_choice

_MODULES = calories, cub, energy, glyphs, grocery, mini_imagenet, omniglot
_SOURCES = {module.__name__.rpartition(".")[2]: module for module in _MODULES}


def preset_of(source: str) -> Preset:
    """The preset of `Examples.source`. Other data has an empty one."""
    return _SOURCES[source].PRESET if source in _SOURCES else Preset()


def load_dataset(
    name: str,
    path: files.PathLike | None = None,
    *,
    context: str | Sequence[str] = (),
    frame_size: int = 32,
) -> Examples:
    """Loads a known data set, with its contexts and its published splits.

    Args:
        name: glyphs, omniglot, mini_imagenet, cub, calories, energy, grocery or tfds:NAME.
        path: A local copy. `glyphs` needs none, and TFDS can download its own and `omniglot`.
        context: For `tfds:NAME`, the features that are contexts. For `cub`, an attribute group.
            For `calories`, a numeric column.
        frame_size: For `calories`, the side to which frames are resized.
    """
    contexts = [context] if isinstance(context, str) else list(context)
    first = next(iter(contexts), None)
    folder = None if path is None else files.existing(path, "The data")
    if name.startswith("tfds:"):
        return tfds.load(name.removeprefix("tfds:"), folder, contexts)
    require_choice("dataset", name, choices.DATASETS)
    if name in ("cub", "calories"):
        notices.passed_over(contexts[1:], f"context(s), since {name} takes one")
    else:
        notices.unused_flags(name, context=contexts, data=path if name == "glyphs" else None)
    if name == "glyphs":
        examples = glyphs.load()
    elif name == "omniglot":
        examples = omniglot.load(folder)
    elif folder is None:
        raise InputError(f"The data set {name} cannot be downloaded. Pass a copy with --data.")
    elif name == "cub":
        examples = cub.load(folder, first)
    elif name == "calories":
        examples = calories.load(folder, frame_size, first)
    else:
        examples = _SOURCES[name].load(folder)
    return dataclasses.replace(examples, source=name)
