"""Giving a new catalogue's backbone a tuned copy of its last block, if that helps."""

import dataclasses

import keras
import numpy as np

from ca_keras.data import images, notices
from ca_keras.data.examples import Examples
from ca_keras.errors import log
from ca_keras.networks import embedding, parts, tails
from ca_keras.networks.embedding import Embedded
from ca_keras.recognition import tuning
from ca_keras.recognition.gallery import Gallery

# Copies are easier than real photos, and would ask for more passes than those can bear.
_PASSES, _PASSES_WITH_COPIES = 10, 4
_MOST_PHOTOS, _MOST_OF_A_PRODUCT, _RUN = 3000, 64, 10


def tuned(
    backbone: keras.Model,
    photos: Examples,
    copies: Examples | None,
    passes: int | None,
    seed: int,
    skip_unreadable: bool = False,
) -> keras.Model:
    """The backbone, with f and g if they help. What is embedded on the way stays in the cache.

    Args:
        backbone: It is left as it is.
        photos: All that are about to be enrolled.
        copies: Augmented copies of some.
        passes: The most passes to try. By default a few, and only over a pooling block.
        seed: Picks the held-out photos.
        skip_unreadable: Without it, nothing is tuned for a build that is about to fail.
    """
    if parts.widths_of(backbone, parts.TUNED):
        log.info("This backbone is a catalogue's, and keeps its tuned f and g.")
        notices.unused_flags("a tuned backbone", fine_tune_epochs=passes)
        return backbone
    if passes == 0 or (passes is None and tails.pooling_part(backbone) is None):
        return backbone
    tail, rng = tails.of(backbone), np.random.default_rng(seed)
    has_copies = np.isin(photos.class_names, copies.class_names if copies else ())[photos.labels]
    sets = [photos.take(_sample(photos.labels) | has_copies), *([copies] if copies else [])]
    labels = np.concatenate([np.array(own.class_names)[own.labels] for own in sets])
    if np.sum(np.unique_counts(labels).counts > 1) < tuning.FEWEST_PRODUCTS:
        return _untuned(backbone, passes)
    if tail.tokens is None:
        taps, tokens = [], [_pixels(own, backbone.input_shape[1:]) for own in sets]
    else:
        tapped, part = tails.tapped(backbone, tail), parts.parts_of(backbone)[tail.part]
        taps = [embedding.embed_all(embedding.unchanging(tapped), own) for own in sets]
        tokens = [own.tokens.reshape(-1, *tail.network.input_shape[1:]) for own in taps]
        for own in taps:
            embedding.remember(part, own)
    frozen = [embedding.embed_all(backbone, own) for own in sets]
    if frozen[0].problems and not skip_unreadable:
        return backbone
    lesson = _lesson(backbone, sets, frozen, labels, tokens, tail.part)
    split = lesson.gallery.products[lesson.gallery.dissimilar_half(rng)]
    if len(np.unique(split)) < tuning.FEWEST_PRODUCTS:
        return _untuned(backbone, passes)
    tuner = tuning.Tuner(tail.network, tail.rates, lesson)
    verdict = tuner.judged(passes or (_PASSES_WITH_COPIES if copies else _PASSES), rng)
    log.info(
        "Tuning f and g takes held-out %s from %.1f%% to %.1f%% right, and %s.",
        *("copies" if copies else "photos", 100 * verdict.before, 100 * verdict.after),
        f"is used with {verdict.passes} passes"
        if verdict.passes
        else "gains too little to be used",
    )
    if not verdict.passes:
        return backbone
    vectors = np.zeros((len(labels), tail.network.output_shape[-1]), np.float32)
    vectors[np.sort(lesson.gallery.origins)] = tuner.tune(verdict.passes, rng)
    backbone = embedding.unchanging(tails.attached(backbone, tail))
    for own, more in zip(taps, np.split(vectors, [len(sets[0])]), strict=False):
        left_out = dict.fromkeys(np.flatnonzero(~more.any(axis=1)).tolist(), "")
        found = dataclasses.replace(
            own, features=np.hstack([own.features, more]), problems=left_out
        )
        embedding.remember(parts.parts_of(backbone)[tail.part], found)
    return backbone


def _untuned(backbone: keras.Model, passes: int | None) -> keras.Model:
    (log.warning if passes else log.info)(
        "f and g are not tuned, since that needs %d products with photos from different scenes.",
        tuning.FEWEST_PRODUCTS,
    )
    return backbone


def _sample(labels: np.ndarray) -> np.ndarray:
    """A mask of the photos of runs of products, since near twins often have neighbouring labels."""
    order = np.argsort(labels, kind="stable")
    gallery = Gallery.of(order[:, None], labels[order])
    steps = -(-gallery.counts // _MOST_OF_A_PRODUCT)
    is_kept = gallery.ranks % steps[gallery.products] == 0
    is_kept &= gallery.products // _RUN % -(-is_kept.sum() // _MOST_PHOTOS) == 0
    return np.isin(np.arange(len(labels)), order[is_kept])


def _pixels(photos: Examples, shape: tuple[int, ...]) -> np.ndarray:
    """Those that cannot be read are black."""
    photos = photos.as_pictures(shape)
    pixels = images.decode_all(photos.files, shape)[0] if photos.is_encoded else None
    return (photos if pixels is None else photos.with_inputs(pixels)).inputs().astype(np.float16)


def _lesson(
    backbone: keras.Model,
    sets: list[Examples],
    frozen: list[Embedded],
    labels: np.ndarray,
    tokens: list[np.ndarray],
    part: int,
) -> tuning.Lesson:
    """Each readable photo once. The first set has the real ones."""
    is_read = np.concatenate(
        [~np.isin(range(len(own.digests)), list(own.problems)) for own in frozen]
    )
    digests = [digest.hex() for own in frozen for digest in own.digests]
    is_read &= np.isin(range(len(digests)), np.unique(digests, return_index=True)[1])
    is_copy = np.arange(len(labels)) >= len(sets[0])
    rows = np.flatnonzero(is_read & np.isin(labels, labels[is_read & ~is_copy]))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    features = np.concatenate([own.features for own in frozen])[rows]
    widths = tuple(parts.widths_of(backbone))
    gallery = Gallery(features, np.unique_inverse(labels[rows])[1], widths, rows)
    files = sets[0].files if sets[0].is_encoded else []
    paths = [f if isinstance(f, str) else key for f, key in zip(files, digests, strict=False)]
    gallery = gallery.with_scenes(paths + digests[len(paths) :]) if len(rows) else gallery
    return tuning.Lesson(
        gallery, np.concatenate(tokens) if tokens[1:] else tokens[0], is_copy, part
    )
