"""The Matching Network's learned similarities between a query and each of its support photos."""

import math

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from ca_keras.recognition.patch_matches import MEASURES
from ca_keras.recognition.support import Candidates

_HIDDEN, _READS = 32, 3
_VOTE_HIDDEN, _VOTE_GAIN = 8, 120.0


class Similarity:
    """A map from a shortlist to `[photos, candidates, shots]`.

    Its layers start by adding nothing, so that it is sound where there is nothing to train on.

    Attributes:
        log_scale: The log of the similarity's scale.
        rate: The learning rate that suits its layers.
    """

    rate: float

    def __init__(self, scale_name: str, scale: float, seed: int) -> None:
        self._scale_name, self._seed, self._layers = scale_name, seed, dict[str, keras.Layer]()
        self.log_scale = keras.Variable(np.log(scale), dtype="float32")

    def __call__(self, candidates: Candidates) -> tf.Tensor:
        raise NotImplementedError

    @property
    def layer_weights(self) -> list[keras.Variable]:
        """All weights but the scale."""
        return [weight for layer in self._layers.values() for weight in layer.trainable_weights]

    def named_variables(self) -> dict[str, keras.Variable]:
        """All weights, by their stored names."""
        named = {f"{n}/{v.name}": v for n, part in self._layers.items() for v in part.weights}
        return {self._scale_name: self.log_scale, **named}

    def _add(
        self, name: str, kind: type, units: int, inputs: int, zero: bool = False, **options: object
    ) -> None:
        random = keras.initializers.GlorotUniform(self._seed + len(self._layers))
        start = "zeros" if zero else random
        options |= {"name": name.replace("/", "_"), "dtype": "float32"}
        self._layers[name] = kind(units, kernel_initializer=start, **options)
        self._layers[name].build((None, inputs))


class PatchSimilarity(Similarity):
    """The mean of the votes of a query's patches, in which those near the middle count most.

    A patch votes by how well it is matched. As in ELViS (Suma et al., 2026), what is learned is a
    function of similarities and not of descriptors, so it holds for products that come later.
    """

    rate = 0.01

    def __init__(self, patches: int, seed: int) -> None:
        super().__init__("log_vote_gain", _VOTE_GAIN, seed)
        across = np.exp(-2 * np.linspace(-1, 1, math.isqrt(patches), dtype=np.float32) ** 2)
        self._centrality = np.outer(across, across).ravel() / across.mean() ** 2
        self._add("vote/in", layers.Dense, _VOTE_HIDDEN, MEASURES + 1, activation="relu")
        self._add("vote/out", layers.Dense, 1, _VOTE_HIDDEN, zero=True)

    def __call__(self, candidates: Candidates) -> tf.Tensor:
        matches = candidates.matches
        mutual = matches[..., 1]
        place = tf.broadcast_to(np.log(self._centrality), tf.shape(mutual))[..., None] / 2
        inputs = tf.concat([(matches - [0.4, 0.3, 0]) * [5, 5, 10], place], axis=-1)
        hidden = self._layers["vote/in"](tf.reshape(inputs, [-1, MEASURES + 1]))
        learned = tf.reshape(self._layers["vote/out"](hidden), tf.shape(mutual)) / 10
        votes = self._centrality * (tf.square(tf.nn.relu(mutual)) + learned)
        return tf.exp(self.log_scale.value) * tf.reduce_mean(votes, axis=-1)


class VectorSimilarity(Similarity):
    """The paper's cos(f(query), g(photo)). Both f and g are the metric and a learned residual."""

    rate = 3e-4

    def __init__(self, features: int, full_context: bool, seed: int) -> None:
        super().__init__("log_sharpness", 10, seed)
        self._full_context = full_context
        for name in ("f", "g"):
            self._add(f"{name}/in", layers.Dense, _HIDDEN, features, activation="gelu")
            self._add(f"{name}/out", layers.Dense, features, _HIDDEN, zero=True)
        if full_context:
            recurrent = {"recurrent_initializer": keras.initializers.Orthogonal(seed=seed)}
            for name, width in (("forward", 1), ("backward", 1), ("reader", 2)):
                self._add(name, layers.LSTMCell, _HIDDEN, width * features, **recurrent)
            self._add("context/out", layers.Dense, features, 2 * _HIDDEN, zero=True)
            self._add("reader/out", layers.Dense, features, _HIDDEN, zero=True)

    def __call__(self, candidates: Candidates) -> tf.Tensor:
        query, support = self._embed("f", candidates.query), self._embed("g", candidates.support)
        if self._full_context:
            real = tf.range(support.shape[2], dtype=tf.float32) < candidates.counts[..., None]
            query, support = self._in_context(query, support, real)
        return tf.exp(self.log_scale.value) * tf.einsum("bd,bkpd->bkp", query, support)

    def _embed(self, name: str, x: tf.Tensor) -> tf.Tensor:
        hidden = self._layers[f"{name}/in"](x * np.sqrt(x.shape[-1], dtype=np.float32))
        return tf.math.l2_normalize(x + self._residual(name, hidden), axis=-1)

    def _residual(self, name: str, hidden: tf.Tensor) -> tf.Tensor:
        return self._layers[f"{name}/out"](hidden) / _HIDDEN

    def _in_context(
        self, query: tf.Tensor, support: tf.Tensor, real: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Full context embeddings: an LSTM each way over the support, and one that reads it."""
        _, candidates, shots, features = support.shape
        photos = tf.reshape(support, [-1, candidates * shots, features])
        real = tf.reshape(real, [-1, candidates * shots])
        sequence = tf.unstack(photos * tf.cast(real[..., None], tf.float32), axis=1)
        both = [self._scan("forward", sequence), self._scan("backward", sequence[::-1])[:, ::-1]]
        photos = tf.math.l2_normalize(photos + self._residual("context", tf.concat(both, -1)), -1)
        state, seen = [tf.zeros([tf.shape(query)[0], _HIDDEN])] * 2, query
        for _ in range(_READS):
            weights = tf.nn.softmax(
                tf.where(real, 10 * tf.einsum("bd,bnd->bn", seen, photos), -1e9)
            )
            read = tf.einsum("bn,bnd->bd", weights, photos)
            hidden, state = self._layers["reader"](tf.concat([query, read], axis=-1), state)
            seen = tf.math.l2_normalize(query + self._residual("reader", hidden), axis=-1)
        return seen, tf.reshape(photos, [-1, candidates, shots, features])

    def _scan(self, name: str, sequence: list[tf.Tensor]) -> tf.Tensor:
        state, outputs = [tf.zeros([tf.shape(sequence[0])[0], _HIDDEN])] * 2, []
        for photo in sequence:
            output, state = self._layers[name](photo, state)
            outputs.append(output)
        return tf.stack(outputs, axis=1)
