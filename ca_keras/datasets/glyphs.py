"""The built-in data set: characters drawn from the fonts that matplotlib ships."""

import unicodedata
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ca_keras.data.examples import Examples
from ca_keras.datasets.source import Preset

SIZE = 28
PRESET = Preset({"image_size": SIZE, "channels": 1, "filters": 32, "iterations": 600})
_DRAWINGS = 16
_FONTS = ("Sans", "Sans-Bold", "Sans-Oblique", "Sans-BoldOblique")
# Letters that look alike in several scripts are left to one of them.
_SCRIPTS = {
    "Latin": "ABCDEFGHJKLMNPQRSTUVWXYZ",
    "Greek": "αβγδεζηθλμξπρστφχψω",
    "Cyrillic": "БДЖИЛФЦЧШЪЫЭЮЯ",
    "Armenian": "".join(map(chr, range(0x531, 0x54D))),
    "Georgian": "".join(map(chr, range(0x10D0, 0x10F1))),
    "Hebrew": "אבגדהזחטכלמנסעפצקשת",
    "Lao": "ກຂຄງຈຊຍດຕຖທນບປຜພມລວສຫອ",
    "Tifinagh": "ⴰⴱⴳⴴⴵⴶⴼⴽⴾⵀⵃⵄⵅⵇⵉⵍⵎⵐⵓⵖⵙⵚⵛⵞⵟⵡⵢⵣⵥ",
    "Syllabics": "ᐁᐃᐅᐊᐯᐱᐳᐸᑌᑎᑐᑕᑫᑭᑯᑲᒉᒋᒍᒐᒣᒥᒧᒪᓀᓂᓄᓇ",
    "Digits": "0123456789",
    "Currency": "$¢£¥€₦₩₪₫₭₮₱₲₴₹",
    "Zodiac": "♈♉♊♋♌♍♎♏♐♑♒♓",
}


def load() -> Examples:
    """About 250 characters of 12 scripts, which are the contexts, each in 16 shaky drawings."""
    import matplotlib  # Only now, since it is slow to import.

    folder = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    fonts = [ImageFont.truetype(folder / f"DejaVu{name}.ttf", 40) for name in _FONTS]
    rng = np.random.default_rng(0)
    pixels, labels, contexts = [], [], []
    for script, characters in _SCRIPTS.items():
        for character in characters:
            name = unicodedata.name(character).split(" LETTER ")[-1].split(" SYLLABICS ")[-1]
            shapes = [shape for font in fonts if (shape := _render(character, font)) is not None]
            pixels += [_shaken(shapes[index % len(shapes)], rng) for index in range(_DRAWINGS)]
            labels += [f"{script}/{name.lower()}"] * _DRAWINGS
            contexts += [script] * _DRAWINGS
    return Examples.from_arrays(np.stack(pixels)[..., None], labels, contexts={"script": contexts})


def _render(character: str, font: ImageFont.FreeTypeFont) -> Image.Image | None:
    """The character, centred on a square. None if the font shows its box for missing ones."""
    if bytes(font.getmask(character)) == bytes(font.getmask("\uffff")):
        return None
    left, top, right, bottom = font.getbbox(character)
    image = Image.new("L", (2 * SIZE, 2 * SIZE), 255)
    corner = (SIZE - (left + right) / 2, SIZE - (top + bottom) / 2)
    ImageDraw.Draw(image).text(corner, character, 0, font)
    return image


def _shaken(image: Image.Image, rng: np.random.Generator) -> np.ndarray:
    matrix = np.eye(2) * rng.uniform(0.8, 1.05) + rng.normal(0, 0.09, (2, 2))
    offset = SIZE - matrix @ [SIZE, SIZE] + rng.normal(0, 2, 2)
    coefficients = np.column_stack([matrix, offset]).ravel().tolist()
    moved = image.transform(
        image.size, Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR, fillcolor=255
    )
    return np.asarray(moved.reduce(2))
