"""Scenes pasted together from enrolled photos, for a catalogue that has seen no box."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

# The rows of each scene. Those of one row have a few products lying about, and the others shelves.
ROWS = 1, 3, 1, 4, 2, 5, 1, 6
_MOST_LYING, _SHELF, _LARGEST_TURN = 4, 0.22, 20


def scenes(
    products: Sequence[Image.Image], side: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`uint8` pixels and boxes, as shares of the side, from `augmenting.cut_out` products."""
    for rows in ROWS:
        scene, boxes = _clutter(products, side, rng), []
        for picture, (left, top) in (_shelved if rows > 1 else _lying)(products, side, rows, rng):
            lit = ImageEnhance.Brightness(picture).enhance(rng.uniform(0.7, 1.1))
            scene.paste(lit, (left, top), picture)
            boxes.append([left, top, left + picture.width, top + picture.height])
        blurred = scene.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.2) * side / 1280))
        yield np.asarray(blurred), np.reshape(boxes, (-1, 4)).clip(0, side) / side


def _clutter(products: Sequence[Image.Image], side: int, rng: np.random.Generator) -> Image.Image:
    """Enlarged scraps of the products, which have their print but no outline."""
    scene = Image.new("RGB", (side, side), tuple(rng.integers(20, 160) + rng.integers(30, size=3)))
    for _ in range(rng.integers(4, 12)):
        own = _any(products, rng).convert("RGB")
        corner = rng.uniform(0.1, 0.7, 2) * own.size
        scrap = own.crop((*corner, *(corner + 0.2 * np.array(own.size) + 1)))
        scrap = scrap.resize(tuple((rng.uniform(0.1, 0.9, 2) * side).astype(int) + 1))
        scene.paste(scrap, tuple((rng.uniform(-0.2, 0.8, 2) * side).astype(int)))
    scene = scene.filter(ImageFilter.GaussianBlur(rng.uniform(0, side / 100)))
    return ImageEnhance.Brightness(scene).enhance(rng.uniform(0.4, 0.9))


def _shelved(
    products: Sequence[Image.Image], side: int, rows: int, rng: np.random.Generator
) -> Iterator[tuple[Image.Image, tuple[int, int]]]:
    """Side by side, often several of a kind."""
    for row in range(rows):
        floor, left = (row + 1 - _SHELF / 2) * side / rows, rng.uniform(0, 0.15) * side
        while left < 0.9 * side:
            own, room = _any(products, rng), (1 - _SHELF) * side / rows
            picture = _scaled(own, rng.uniform(0.6, 1) * room / max(own.size))
            for _ in range(rng.integers(1, 4)):
                if left + picture.width <= side:
                    yield picture, (int(left), int(floor - picture.height))
                left += picture.width * rng.uniform(0.92, 1.1)
            left += (rng.random() < 0.2) * room / 2


def _lying(
    products: Sequence[Image.Image], side: int, _: int, rng: np.random.Generator
) -> Iterator[tuple[Image.Image, tuple[int, int]]]:
    """Turned a little, and each in a strip of its own."""
    count = int(rng.integers(1, _MOST_LYING + 1))
    for strip in range(count):
        own = _any(products, rng).rotate(
            rng.uniform(-_LARGEST_TURN, _LARGEST_TURN), Image.Resampling.BILINEAR, expand=True
        )
        picture = _scaled(own, rng.uniform(0.6, 0.95) * side / max(count * own.width, own.height))
        left = (strip * side / count) + rng.uniform(0, side / count - picture.width)
        yield picture, (int(left), int(rng.uniform(0, side - picture.height)))


def _scaled(picture: Image.Image, factor: float) -> Image.Image:
    return picture.resize([max(int(factor * own), 2) for own in picture.size])


def _any(products: Sequence[Image.Image], rng: np.random.Generator) -> Image.Image:
    own = products[int(rng.integers(len(products)))]
    return own.crop(own.getbbox())
