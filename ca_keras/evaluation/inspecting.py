"""What is in some data, what is wrong with it, and what training would make of it."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from ca_keras.data import encoded, images
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, ShortageError, log, some
from ca_keras.evaluation import pictures
from ca_keras.training import building, doubts, plan, preparing, presets, unused
from ca_keras.training.settings import Settings

_MOST_PIXELS_ACROSS = 64


def inspect(examples: Examples, picture: str, given: dict[str, Any]) -> dict[str, Any]:
    """Counts, problems and the split under the given settings. Draws an episode to `picture`.

    Whatever `train` would refuse is among the problems, unless the photos can only be meant for a
    catalogue.
    """
    found: dict[str, Any] = {
        "examples": len(examples),
        "classes": _counts(examples.class_names, examples.labels),
        "columns": list(examples.columns),
        "targets": list(examples.target_names),
        "contexts": {
            context.name: {
                "levels": _counts(context.levels, context.codes) if context.levels else {},
                "unknown": int(np.isnan(context.values).sum()),
            }
            for context in examples.contexts
        },
        "problems": [],
        "advice": None,
        "split": {},
        "picture": None,
    }
    try:
        settings = presets.resolve(examples, given)
        unused.announce(given, settings, examples, None)
    except InputError as error:
        found["problems"].append(str(error))
        settings = None
    if examples.is_encoded:
        examples = _readable(examples, settings or Settings(), found["problems"])
    if settings is None or not len(examples):
        return found
    try:
        parts = preparing.checked_split(examples, settings)
        doubts.announce(settings, examples)
        for name, part in parts._asdict().items():
            found["split"][name] = {
                "examples": len(part),
                "classes": list(part.class_names),
                "contexts": list(part.main_context.levels) if part.main_context else [],
            }
        chosen = plan.resolve(settings, parts.train, parts.val)
        log.info("Context plan: %s", chosen.describe())
        for note in plan.idle_parts(chosen, settings, parts.train):
            log.warning("%s", note)
        episode = building.training_episodes(settings, parts.train, chosen).batch(0)
    except InputError as error:
        if isinstance(error, ShortageError) and examples.are_images and examples.targets is None:
            least = dataclasses.replace(settings, ways=2, shots=1, queries=1)
            tried = (least, dataclasses.replace(least, split="class"))
            if not given and not any(preparing.fits(examples, one) for one in tried):
                found["advice"] = f"These photos suit catalog build, but not train. {error.cause}"
                return found  # No flags would help, so they were hardly meant for training.
        found["problems"].append(str(error))
        return found
    if picture and examples.are_images:
        roles = (parts.train.take(episode[f"{role}_rows"][0]) for role in ("support", "query"))
        pictures.draw_episode(next(roles), next(roles), picture)
        found["picture"] = picture
    return found


def _readable(examples: Examples, settings: Settings, problems: list[str]) -> Examples:
    """The images that can be read, decoded small. Adds the others, and repeats, to `problems`."""
    side, paths = min(settings.image_size, _MOST_PIXELS_ACROSS), examples.files
    pixels, unreadable = images.decode_all(paths, (side, side, settings.channels))
    for row, reason in unreadable.items():
        problems.append(f"{images.describe(paths[row], row)} cannot be read: {reason}.")
    rows = np.setdiff1d(np.arange(len(examples)), list(unreadable))
    problems += _repeats(pixels, rows, paths)
    return examples.with_inputs(pixels).take(rows)


def _counts(names: tuple[str, ...], codes: np.ndarray) -> dict[str, int]:
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    return dict(zip(names, counts.tolist(), strict=True))


def _repeats(pixels: np.ndarray, rows: np.ndarray, paths: list[encoded.Encoded]) -> list[str]:
    first: dict[bytes, int] = {}
    pairs = [
        f"{images.describe(paths[earlier], earlier)} = {images.describe(paths[row], row)}"
        for row in rows
        if (earlier := first.setdefault(hashlib.sha256(pixels[row]).digest(), row)) != row
    ]
    return [f"{len(pairs)} images repeat another, which flatters scores: {some(pairs, 3)}."] * bool(
        pairs
    )
