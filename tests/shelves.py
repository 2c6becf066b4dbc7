"""Scenes of patterns in the cells of a black grid, and a finder that looks for lit cells."""

import keras
import numpy as np
from PIL import Image

from ca_keras.networks import transformer
from tests import helpers

CELLS, CELL = 4, (40, 32)
NAMES = ["tea", "jam", "coffee", "rice", "salt", "cocoa"]


def finder(cells=CELLS):
    pixels = keras.Input((12 * cells, 12 * cells, 3))
    colours = keras.layers.AveragePooling2D(12)(pixels)
    features = keras.layers.Reshape((-1, 3))(colours)
    logits = keras.layers.Rescaling(24, -7)(keras.ops.mean(features, axis=2))
    places = transformer.Tokens()
    boxes = places(keras.layers.Dense(4, kernel_initializer="zeros")(colours))
    corners = np.array([(x, y) for y in range(cells) for x in range(cells)])
    places.set_weights([np.hstack([corners, corners + 1]) / cells])
    return keras.Model(pixels, [boxes, logits, features])


def scene(products, seed=0):
    """The pixels and the boxes of products in some cells, which are numbered row by row."""
    pool = helpers.patterns(len(NAMES), 1, noise=0).store
    pixels, boxes = np.zeros((CELLS * CELL[1], CELLS * CELL[0], 3), np.uint8), []
    for cell, product in products.items():
        left, top = CELL[0] * (cell % CELLS), CELL[1] * (cell // CELLS)
        own = np.array(Image.fromarray(pool[product]).resize(CELL))
        own = own + np.random.default_rng([seed, cell]).normal(0, 20, own.shape)
        pixels[top : top + CELL[1], left : left + CELL[0]] = own.clip(0, 255)
        boxes.append([left, top, left + CELL[0], top + CELL[1]])
    return pixels, boxes


def write(manifest, scenes, seed):
    """A manifest of scenes with eight products each, which lie beside it."""
    rng, lines = np.random.default_rng(seed), ["path,label,xmin,ymin,xmax,ymax"]
    for number in range(scenes):
        products = dict(zip(rng.permutation(16)[:8], np.arange(8) % len(NAMES), strict=True))
        pixels, boxes = scene(products, rng.integers(2**30))
        Image.fromarray(pixels).save(manifest.with_name(name := f"{manifest.stem}{number}.png"))
        pairs = zip(products.values(), boxes, strict=True)
        lines += [",".join([name, NAMES[product], *map(str, box)]) for product, box in pairs]
    manifest.write_text("\n".join(lines))
    return manifest
