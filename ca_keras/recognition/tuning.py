"""Tuning f and g by the Matching Network's loss, and finding out whether that helps."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ca_keras import progress
from ca_keras.recognition import regression, shortlist_fitting, tuned_metric
from ca_keras.recognition.gallery import Gallery, blocks, unit
from ca_keras.recognition.metric import SHRINKAGE, Metric

FEWEST_PRODUCTS = 12
"""So many products must have photos that can be split, since a third of them judge the tuning."""
_SHORTLIST, _SHARPNESS, _PATIENCE = 10, 15.0, 3
_RICH_FROM, _SCALES = 6, (15, 22, 30, 45)
_TOKENS_AT_ONCE, _PHOTOS_AT_ONCE = 48, 16


class Lesson(NamedTuple):
    """What f and g learn from.

    Attributes:
        gallery: The frozen features of some photos, with any copies of them.
        tokens: `float16 [origins, ...]`, what f and g read.
        is_copy: `bool [origins]`.
        part: The joined backbone whose last block f and g are.
    """

    gallery: Gallery
    tokens: np.ndarray
    is_copy: np.ndarray
    part: int


class Verdict(NamedTuple):
    """The number of passes that did best, or 0, and the held-out accuracy without and with them."""

    passes: int
    before: float
    after: float


class Tuner:
    """Trains one network, which is both f and g, with one step of Adam for each pass."""

    def __init__(self, network: keras.Model, rates: Sequence[float], lesson: Lesson) -> None:
        self._network, self._rates, self._lesson = network, np.array(rates), lesson
        self._start, self._variables = network.get_weights(), network.trainable_weights
        spec = tf.TensorSpec(network.input_shape)
        # Never in training mode, since a few photos at a time would spoil batch norm's statistics.
        self._forward = tf.function(network, input_signature=[spec])
        self._backward = tf.function(self._slopes, input_signature=[spec, tf.TensorSpec(None)])
        self._mapped = _comparable(lesson.gallery, lesson.gallery.origins >= 0, SHRINKAGE)

    def judged(self, most_passes: int, rng: np.random.Generator) -> Verdict:
        """Tunes without some photos, and asks about those. It must gain by a standard error.

        They are of a third of the products, which stand for those that are added later, and of
        the products that can spare some photos, or a second copy. Copies are too easy to show what
        real photos gain, so with them it is enough that it does not lose by two standard errors.
        """
        gallery, is_copy = self._lesson.gallery, self._lesson.is_copy[self._lesson.gallery.origins]
        has_copies = np.isin(gallery.products, gallery.products[is_copy])
        half = np.where(has_copies, is_copy, gallery.dissimilar_half(rng))
        is_unseen = np.isin(
            gallery.products, rng.permutation(np.unique(gallery.products[half]))[::3]
        )
        can_spare = np.where(
            has_copies, gallery.ranks == 2, gallery.counts[gallery.products] >= _RICH_FROM
        )
        asked = half & (is_unseen | can_spare)
        truth, enrolled = gallery.products[asked], ~asked & ~is_copy

        def cosines(mapped: Gallery) -> np.ndarray:
            return unit(mapped.vectors[asked].astype("f4")) @ unit(mapped.take(enrolled).means()).T

        shrinkage = tuned_metric.SHRINKAGE if is_copy.any() else SHRINKAGE
        frozen, part = _comparable(gallery, ~asked, shrinkage), self._lesson.part
        own = dataclasses.replace(frozen, vectors=frozen.vectors[:, blocks(gallery.widths)[part]])
        share, first = shortlist_fitting.starting_shares(len(gallery.widths))[part], cosines(frozen)
        rest, found = first - share * cosines(own), []
        for vectors in self._passes(~is_unseen & ~asked, most_passes, "Trying f and g", rng):
            tuned = dataclasses.replace(gallery, vectors=vectors, widths=vectors.shape[1:])
            scores = rest + share * cosines(_comparable(tuned, ~asked, tuned_metric.SHRINKAGE))
            found.append(_outcome(scores, truth))
            best = len(found) - 1 if is_copy.any() else int(np.argmin([x.mean() for x, _ in found]))
            if len(found) - 1 - best >= _PATIENCE:
                break
        before, accuracy = _outcome(first, truth)
        gains = before - found[best][0]
        error = gains.std() / np.sqrt(len(gains))
        helps = gains.mean() > (-2 * error if is_copy.any() else error + 1e-3)
        return Verdict(best * int(helps), accuracy, found[best][1])

    def tune(self, passes: int, rng: np.random.Generator) -> np.ndarray:
        """Tunes the network on all photos, and gives its `[origins, features]` for them."""
        origins = self._lesson.gallery.origins
        *_, vectors = self._passes(origins >= 0, passes, "Tuning f and g", rng)
        return vectors[np.argsort(origins)]

    def _passes(
        self, taught: np.ndarray, count: int, title: str, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Every photo's vector, at the start and after each pass over the `taught` ones."""
        self._network.set_weights(self._start)
        optimisers = {
            rate: keras.optimizers.Adam(rate, beta_2=0.99) for rate in set(self._rates.tolist())
        }
        gallery, origins = self._lesson.gallery.take(taught), self._lesson.gallery.origins
        listed = _shortlists(self._mapped.take(taught))
        with progress.bar(title, count, "pass") as bar:
            for done in range(count + 1):
                vectors = np.concatenate([self._forward(x) for _, x in self._batches(origins)])
                yield vectors
                if done < count:
                    wanted = _slope_of_loss(vectors[taught], *_support(gallery, listed, rng))
                    self._step(optimisers, gallery.origins, wanted)
                    bar.update()

    def _step(self, optimisers: dict, origins: np.ndarray, wanted: np.ndarray) -> None:
        """Takes the loss's slope back through the network, a few photos at a time."""
        sums = [0.0] * len(self._variables)
        for rows, tokens in self._batches(origins):
            sums = tf.nest.map_structure(tf.add, sums, self._backward(tokens, wanted[rows]))
        for rate, optimiser in optimisers.items():
            own = np.flatnonzero(self._rates == rate)
            optimiser.apply([sums[i] for i in own], [self._variables[i] for i in own])

    def _slopes(self, tokens: tf.Tensor, wanted: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            vectors = self._network(tokens)
        weights = [variable.value for variable in self._variables]
        return tape.gradient(vectors, weights, wanted, unconnected_gradients="zero")

    def _batches(self, origins: np.ndarray) -> Iterator[tuple[slice, tf.Tensor]]:
        size = _TOKENS_AT_ONCE if self._lesson.tokens.ndim == 3 else _PHOTOS_AT_ONCE
        for rows in (slice(start, start + size) for start in range(0, len(origins), size)):
            yield rows, tf.cast(self._lesson.tokens[origins[rows]], tf.float32)


def _comparable(gallery: Gallery, seen: np.ndarray, shrinkage: float) -> Gallery:
    """All photos, through the metric of the `seen` ones."""
    shares = shortlist_fitting.starting_shares(len(gallery.widths))
    return gallery.mapped(Metric.fit(gallery.take(seen), shares, None, shrinkage))


def _shortlists(mapped: Gallery) -> np.ndarray:
    """`bool [photos, products]`: each photo's own product, and its nearest twins by stage one."""
    scores = mapped.vectors.astype(np.float32) @ unit(mapped.means()).T
    scores[np.arange(len(scores)), mapped.products] = np.inf
    return scores >= np.sort(scores, axis=1)[:, -_SHORTLIST:][:, :1]


def _support(
    gallery: Gallery, listed: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`[photos, photos]`: the log of each support photo's weight, and whether it is of the product.

    A query's support is its shortlist, without its own scene, and without the half of its own
    product's photos that look most like it.
    """
    half, is_own = gallery.dissimilar_half(rng), gallery.products[:, None] == gallery.products
    scenes = gallery.origins if gallery.scenes is None else gallery.scenes[gallery.origins]
    is_used = listed[:, gallery.products] & (scenes[:, None] != scenes)
    is_used &= ~(is_own & (half[:, None] == half))
    counts = np.add.reduceat(is_used, gallery.starts, axis=1, dtype=np.float32)
    return np.where(is_used, -np.log(counts.clip(1))[:, gallery.products], -1e4), is_own & is_used


def _slope_of_loss(vectors: np.ndarray, log_weights: np.ndarray, is_own: np.ndarray) -> np.ndarray:
    """The Matching Network's loss is minus the log of the attention on the query's own product."""
    given, is_asked = tf.constant(vectors), is_own.any(axis=1)
    with tf.GradientTape() as tape:
        tape.watch(given)
        centred = tf.math.l2_normalize(given - tf.reduce_mean(given, axis=0), axis=1)
        logits = _SHARPNESS * tf.matmul(centred, centred, transpose_b=True) + log_weights
        own = tf.reduce_logsumexp(tf.where(is_own, logits, -1e4), axis=1)
        losses = tf.where(is_asked, tf.reduce_logsumexp(logits, axis=1) - own, 0)
        loss = tf.reduce_sum(losses) / max(is_asked.sum(), 1)
    return tape.gradient(loss, given).numpy()


def _outcome(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, float]:
    """Each product's loss at the scale that suits these scores, and the products' mean accuracy."""
    each = (tf.nn.sparse_softmax_cross_entropy_with_logits(truth, own * scores) for own in _SCALES)
    losses = min((regression.means_by(truth, own.numpy()) for own in each), key=np.mean)
    return losses, float(regression.means_by(truth, scores.argmax(axis=1) == truth).mean())
