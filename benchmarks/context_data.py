"""Splits of Omniglot by alphabet, as it is or with a nuisance planted in each alphabet."""

import colorsys

import numpy as np

import ca_keras as ca

PLANTED = ("tint", "texture", "stroke")
_RESERVED, _VALIDATION, _LEVELS = 15, 2, 10


def draw(
    omniglot: ca.Examples, setting: str, seed: int, tuning: bool, shuffled: bool
) -> ca.Examples:
    """One split. `setting` is a planted nuisance, or a number of alphabets as in the paper.

    Tuning sees only the 15 reserved alphabets. Final splits come from the other 35, and pick their
    checkpoints on two reserved ones.
    """
    alphabets = omniglot.contexts[0].codes
    order = np.random.default_rng(0).permutation(alphabets.max() + 1)
    rng = np.random.default_rng([1, seed])
    reserved, others = rng.permutation(order[:_RESERVED]), rng.permutation(order[_RESERVED:])
    pool = reserved[_VALIDATION:] if tuning else others
    trained = _LEVELS if setting in PLANTED else int(setting) - 1
    tested = pool[trained : trained + (3 if tuning or setting in PLANTED else 1)]
    groups = [np.isin(alphabets, some) for some in (pool[:trained], reserved[:_VALIDATION], tested)]
    parts = np.select(groups, ["train", "val", "test"], "")
    rows = np.flatnonzero(parts != "")
    pixels, contexts, parts = omniglot.store[rows], alphabets[rows], parts[rows]
    if setting in PLANTED:
        own = (contexts[:, None] == pool[:trained]).argmax(axis=1)
        levels = np.where(parts == "train", own, rng.integers(_LEVELS, size=len(rows)))
        pixels = _plant(setting, pixels / 255, levels)
    if shuffled:
        contexts[parts == "train"] = rng.permutation(contexts[parts == "train"])
    return ca.Examples.from_arrays(pixels, omniglot.labels[rows], contexts=contexts, parts=parts)


def _plant(kind: str, pages: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Black on white `[images, side, side, 1]` in [0, 1], as `uint8` with one of ten nuisances."""
    shares = np.arange(_LEVELS) / _LEVELS
    if kind == "tint":
        papers = np.array([colorsys.hsv_to_rgb(hue, 0.6, 1) for hue in shares])
        pages = pages * papers[levels, None, None]
    elif kind == "texture":
        tiles = np.random.default_rng(2).uniform(0.5, 1, (_LEVELS, 4, 4, 1))
        pages = pages * np.tile(tiles, (1, 7, 7, 1))[levels]
    else:
        for step in range(3):  # Each step widens strokes by up to one pixel.
            wider = np.minimum(pages, np.roll(pages, (-1) ** step, axis=1))
            wider = np.minimum(wider, np.roll(wider, (-1) ** step, axis=2))
            amount = np.clip(3 * shares[levels] - step, 0, 1)[:, None, None, None]
            pages = pages + amount * (wider - pages)
    return np.round(255 * pages).astype(np.uint8)
