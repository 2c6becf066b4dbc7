"""Both stages and the backbone as one function of pixels, for `predict` and `export`."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from ca_keras.matching.fitting import Fit, Recipe, familiarity
from ca_keras.matching.gallery import Gallery
from ca_keras.matching.heads import Whitening
from ca_keras.matching.network import MatchingNetwork
from ca_keras.matching.shortlists import Shortlister, variable


class Recogniser:
    """A catalogue as it stood at one moment, ready to answer."""

    takes_images = True
    columns: tuple[str, ...] = ()

    def __init__(
        self,
        backbone: keras.Model,
        gallery: Gallery,
        names: Sequence[str],
        fit: Fit,
        recipe: Recipe,
        source: str = "",
    ) -> None:
        self.backbone, self.class_names, self.source = backbone, tuple(names), source
        self.example_shape = tuple(backbone.input_shape[1:])
        self.length = min(recipe.shortlist, len(names))
        whitening = Whitening(fit["centre"], fit["matrix"])
        self._centre, self._matrix = (variable(fit[name], name) for name in ("centre", "matrix"))
        self._threshold = fit["threshold"]
        self._shortlister = Shortlister(gallery.mapped(whitening), recipe.head)
        self._network = MatchingNetwork(len(whitening.centre), recipe.full_context)
        for name, weight in self._network.named_variables().items():
            weight.assign(fit[name])

    def answer(self, inputs: tf.Tensor, top_k: int) -> dict[str, tf.Tensor]:
        """The `indices` and `scores` of the best `top_k` products, and `known`."""
        found = self.match(tf.cast(self.backbone(inputs, training=False), tf.float32), top_k)
        return {name: found[name] for name in ("indices", "scores", "known")}

    def match(self, features: tf.Tensor, top_k: int) -> dict[str, tf.Tensor]:
        """`answer` from a backbone's features, with stage one's `ranking` and the `familiarity`.

        Scores are probabilities over the shortlist. Further products follow with a score of zero.
        """
        query = tf.math.l2_normalize((features - self._centre) @ self._matrix, axis=-1)
        length, listed = self.length, min(max(top_k, self.length), len(self.class_names))
        first, ranking = tf.math.top_k(self._shortlister.scores(query), listed)
        shortlist = self._shortlister.gather(query, first[:, :length], ranking[:, :length])
        scores, order = tf.math.top_k(tf.nn.softmax(self._network(shortlist)), length)
        indices = tf.concat([tf.gather(ranking, order, batch_dims=1), ranking[:, length:]], axis=1)
        return {
            "indices": indices[:, :top_k],
            "scores": tf.pad(scores, [[0, 0], [0, listed - length]])[:, :top_k],
            "known": familiarity(shortlist) >= self._threshold,
            "ranking": ranking,
            "familiarity": familiarity(shortlist),
        }
