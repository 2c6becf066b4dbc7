"""A photo with boxes drawn on it."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ca_keras.data import images
from ca_keras.data.encoded import Encoded

_SIDE, _LETTERS, _LINE = 1400, 14, 2


class Mark(NamedTuple):
    """A box's edges in the photo's pixels, its caption and its colour."""

    box: Sequence[float] | np.ndarray
    text: str
    colour: str


def drawn(file: Encoded, size: Sequence[float] | np.ndarray, marks: Iterable[Mark]) -> Image.Image:
    """The upright photo of this width and height, scaled so that captions can be read."""
    scale = _SIDE / max(size)
    width, height = (max(round(scale * own), 1) for own in size)
    (pixels,) = images.decode_each([file], (height, width, 3))
    picture = (
        Image.fromarray(pixels)
        if isinstance(pixels, np.ndarray)
        else Image.new("RGB", (width, height))
    )
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(_LETTERS)
    marks = [mark._replace(box=scale * np.array(mark.box)) for mark in marks][::-1]
    for box, _, colour in marks:
        pen.rectangle(list(box), outline=colour, width=_LINE)
    for box, text, colour in (mark for mark in marks if mark.text):
        corner, text = (box[0] + _LINE, box[1] + _LINE), _wrapped(text, box[2] - box[0])
        pen.rectangle(pen.textbbox(corner, text, font), colour)
        pen.text(corner, text, "white", font)
    return picture


def _wrapped(text: str, width: float) -> str:
    return textwrap.fill(text, max(int(1.8 * width / _LETTERS), 6), max_lines=4, placeholder="…")
