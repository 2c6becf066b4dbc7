"""Copies of a stock photo as a phone might have taken it, which stand in for missing photos."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFilter

from ca_keras.data import images
from ca_keras.data.decoding import Shape
from ca_keras.data.examples import Examples
from ca_keras.recognition.gallery import needs_copies

MOST = 400
"""A catalogue keeps about this many copies at most."""
_OF_EACH, _FEWEST_PHOTOS = 2, 12
_SAME_COLOUR, _PLAIN_SHARE = 14, 0.6
_LARGEST_TURN, _LARGEST_SLANT, _LARGEST_SHIFT = 25, 0.15, 0.15
_SMALLEST, _LARGEST, _NEIGHBOURS = 0.55, 1.3, 6
_DIMMEST, _LARGEST_TINT, _LARGEST_BLUR, _NOISE = 0.55, 0.1, 0.008, 5


def copies_of(photos: Examples, shape: Shape, seed: int) -> Examples | None:
    """Copies of a sample of the products' only photos, if the others are too few to fit on."""
    counts = np.bincount(photos.labels)
    rows = np.flatnonzero(counts[photos.labels] == 1)
    if not needs_copies(counts) or len(rows) < _FEWEST_PHOTOS or shape[2] != 3:
        return None
    rng = np.random.default_rng(seed)
    chosen = photos.take(np.sort(rng.permutation(rows)[: MOST // _OF_EACH])).as_pictures(shape)
    if chosen.is_encoded:
        pixels = list(images.decode_each(chosen.files, shape))
    else:
        pixels = list(np.round(255 * chosen.inputs()).clip(0, 255).astype(np.uint8))
    pairs = zip(chosen.labels, pixels, strict=True)
    cut = {chosen.class_names[n]: cut_out(own) for n, own in pairs if isinstance(own, np.ndarray)}
    made = [
        (copy_of(own, [other for other in cut.values() if other is not own], rng), label)
        for label, own in cut.items()
        for _ in range(_OF_EACH)
    ]
    return (
        Examples.from_arrays(np.array([x for x, _ in made]), [y for _, y in made]) if made else None
    )


def cut_out(pixels: np.ndarray) -> Image.Image:
    """A `uint8` photo in which a plain background, if it has one, is transparent."""
    from scipy import ndimage  # Only now, since it is slow to import.

    is_edge = np.ones(pixels.shape[:2], bool)
    is_edge[1:-1, 1:-1] = False
    is_like = np.abs(pixels - np.median(pixels[is_edge], axis=0)).max(axis=2) < _SAME_COLOUR
    is_plain = is_like[is_edge].mean() > _PLAIN_SHARE
    behind = ndimage.binary_propagation(is_edge & is_like & is_plain, mask=is_like)
    shown = np.ones_like(behind)
    if behind.mean() < 0.97:
        # A white pack has the background's colour, so what lies between its edges is kept.
        between = (np.maximum.accumulate(~behind[:, ::step], 1)[:, ::step] for step in (1, -1))
        shown = ndimage.binary_erosion(np.logical_and(*between), border_value=1)
    return Image.fromarray(np.dstack([pixels, 255 * shown.astype(np.uint8)]))


def copy_of(
    product: Image.Image, others: Sequence[Image.Image], rng: np.random.Generator
) -> np.ndarray:
    """`uint8` pixels of a `cut_out` product, among others or, as on a shelf, among its like."""
    scene = Image.new(
        "RGBA", product.size, (*rng.integers(30, 150) + rng.integers(40, size=3), 255)
    )
    is_piled = rng.random() < 0.5 or not others
    for _ in range(_NEIGHBOURS):
        neighbour = product if is_piled else others[int(rng.integers(len(others)))]
        side = rng.uniform(0, 2 * np.pi)
        shift = rng.uniform(0.4, 0.7) * np.array([np.cos(side), np.sin(side)])
        scene.alpha_composite(_moved(neighbour, rng.uniform(0.5, 0.8), shift, rng))
    shift = rng.uniform(-_LARGEST_SHIFT, _LARGEST_SHIFT, 2)
    scene.alpha_composite(_moved(product, rng.uniform(_SMALLEST, _LARGEST), shift, rng))
    return _photographed(scene, rng)


def _moved(
    picture: Image.Image, scale: float, shift: np.ndarray, rng: np.random.Generator
) -> Image.Image:
    turn = np.radians(rng.uniform(-_LARGEST_TURN, _LARGEST_TURN))
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    back = (rotation + rng.uniform(-_LARGEST_SLANT, _LARGEST_SLANT, (2, 2))) / scale
    size = np.array(picture.size)
    rows = np.column_stack([back, size / 2 - back @ (size * (0.5 + shift))])
    return picture.transform(
        picture.size, Image.Transform.AFFINE, rows.ravel().tolist(), Image.Resampling.BILINEAR
    )


def _photographed(scene: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """Under tinted and uneven light, out of focus, and with a sensor's noise."""
    blur = ImageFilter.GaussianBlur(rng.uniform(0, _LARGEST_BLUR) * scene.width)
    pixels = np.asarray(scene.convert("RGB").filter(blur), np.float32)
    corners = Image.fromarray(rng.uniform(_DIMMEST, 1.1, (2, 2)).astype(np.float32))
    light = np.asarray(corners.resize(scene.size, Image.Resampling.BILINEAR))[..., None]
    tint = 1 + rng.uniform(-_LARGEST_TINT, _LARGEST_TINT, 3)
    noise = rng.normal(0, rng.uniform(0, _NOISE), pixels.shape)
    return (pixels * light * tint + noise).clip(0, 255).astype(np.uint8)
