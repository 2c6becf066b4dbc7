"""Augmenting over a backbone: a few changed copies of each training class, embedded once."""

import zlib

import keras
import numpy as np

from ca_keras import progress
from ca_keras.data import images
from ca_keras.data.contexts import group_rows
from ca_keras.data.examples import Examples
from ca_keras.episodes import augmentation
from ca_keras.networks import embedding
from ca_keras.training.settings import Settings

COPIES = 3


def with_originals(train: Examples) -> Examples:
    """The examples, and after them the original of each copy, spread evenly over its class."""
    spread = [rows[np.arange(COPIES) * len(rows) // COPIES] for rows in group_rows(train.labels)]
    return train.take(np.concatenate([np.arange(len(train)), *spread]))


def with_copies(train: Examples, photos: Examples, backbone: keras.Model, s: Settings) -> Examples:
    """The embedded training part, whose `rows` are places in `photos`, and the copies' features.

    A copy depends on its class and not on the seed, so that other runs find it in the cache.
    """
    both, shape = with_originals(train), backbone.input_shape[1:]
    originals = both.rows[len(train) :].reshape(-1, COPIES)
    pixels = images.allocate((originals.size, *shape), np.uint8)
    with progress.bar("Augmenting", len(originals), "class") as bar:
        for label, rows in enumerate(originals):
            inputs = photos.take(rows).as_pictures(shape).decoded(shape).inputs()
            rng = np.random.default_rng(
                zlib.crc32(train.class_names[label].encode(errors="replace"))
            )
            changed = augmentation.apply(s.augment, inputs[None], rng)[0]
            pixels[COPIES * label :][:COPIES] = np.round(255 * changed.clip(0, 1))
            bar.update()
    copies = Examples.from_arrays(pixels, both.labels[len(train) :])
    features = embedding.embed_all(backbone, copies, plain=True).features
    return both.with_inputs(np.concatenate([train.store[train.rows], features]))
