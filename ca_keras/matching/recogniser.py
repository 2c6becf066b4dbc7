"""Both stages and the backbone as one function of pixels, for `predict` and `export`."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from ca_keras.matching import calibration, patch_evidence
from ca_keras.matching.fitting import Enrolled, Fit, Recipe, familiarity, shift_of
from ca_keras.matching.metric import Metric
from ca_keras.matching.network import MatchingNetwork
from ca_keras.matching.shortlists import Queries, Shortlister, variable
from ca_keras.networks import parts

_BATCH = 64


class Recogniser:
    """A catalogue as it stood at one moment, ready to answer.

    It calls `read` for the names and the photos, so that it can let each array go once copied.
    """

    takes_images = True
    columns: tuple[str, ...] = ()

    def __init__(
        self,
        backbone: keras.Model,
        read: Callable[[], tuple[Sequence[str], Enrolled]],
        fit: Fit,
        recipe: Recipe,
        source: str = "",
    ) -> None:
        names, enrolled = read()
        self.backbone, self.class_names, self.source = backbone, tuple(names), source
        self.example_shape = tuple(backbone.input_shape[1:])
        self.length = min(recipe.shortlist, len(names))
        shift, width = shift_of(fit), len(fit["centre"])
        gallery, patches = enrolled.sided(shift), variable(enrolled.patches, "patches")
        del enrolled
        self.metric = Metric(fit["centre"], fit["matrix"], np.array(gallery.widths), fit["shares"])
        self._matrix = variable(fit["matrix"], "matrix")
        self._reader = shift.reader if shift else np.zeros(width + 1, np.float32)
        self._mix, self._threshold = fit["mix"], fit["threshold"]
        gallery = gallery.mapped(self.metric)
        self._shortlister = Shortlister(gallery, self.metric, recipe.head, fit["terms"], patches)
        self._network = MatchingNetwork(width, patches.shape[1], recipe.full_context)
        self._network.assign(fit)

    def answer(self, inputs: tf.Tensor, top_k: int) -> dict[str, tf.Tensor]:
        """The `indices` and `scores` of the best `top_k` products, and `known`."""
        features, bits = parts.describe(self.backbone, inputs)
        found = self.match(features, 2 * tf.cast(bits, tf.float32) - 1, top_k)
        return {name: found[name] for name in ("indices", "scores", "known")}

    def match(self, features: tf.Tensor, patches: tf.Tensor, top_k: int) -> dict[str, tf.Tensor]:
        """`answer` from what the backbone gave, with what each stage would say by itself.

        That is stage one's `ranking` and `familiarity`, and the product that the Matching Network
        alone `matched`. Scores are probabilities over the shortlist. Further products follow with
        a score of zero.
        """
        side = tf.reduce_sum(features * self._reader[:-1], axis=1) + self._reader[-1] > 0
        vectors = self.metric.in_graph(features, self._matrix)
        queries = Queries(vectors, patches, tf.cast(side, tf.int32))
        length, listed = self.length, min(max(top_k, self.length), len(self.class_names))
        first, ranking = tf.math.top_k(self._shortlister.scores(queries), listed)
        shortlist = self._shortlister.gather(queries, first[:, :length], ranking[:, :length])
        terms = calibration.terms(self._network, shortlist)
        scores, order = tf.math.top_k(tf.nn.softmax(tf.reduce_sum(terms * self._mix, -1)), length)
        indices = tf.concat([tf.gather(ranking, order, batch_dims=1), ranking[:, length:]], axis=1)
        alone = tf.math.top_k(terms[..., -1 if self._network.patches else -2]).indices
        return {
            "indices": indices[:, :top_k],
            "scores": tf.pad(scores, [[0, 0], [0, listed - length]])[:, :top_k],
            "known": familiarity(shortlist) >= self._threshold,
            "ranking": ranking,
            "familiarity": familiarity(shortlist),
            "matched": tf.gather(ranking, alone, batch_dims=1)[:, 0],
        }

    def match_all(self, features: np.ndarray, patches: np.ndarray) -> dict[str, np.ndarray]:
        """The best `match` for any number of photos, whose patches are packed."""
        batches = (slice(start, start + _BATCH) for start in range(0, len(features), _BATCH))
        found = [
            self.match(tf.constant(features[rows]), patch_evidence.unpacked(patches[rows]), 1)
            for rows in batches
        ]
        return {name: np.concatenate([part[name] for part in found]) for name in found[0]}
