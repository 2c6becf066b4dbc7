"""Stage two: a Matching Network (Vinyals et al., 2016) that picks among a shortlist."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from ca_keras.matching.shortlists import MOST_SEARCHED, Shortlist

_HIDDEN, _READS = 32, 3


class MatchingNetwork:
    """A product's logit is its mean attention, beside stage one's score.

    Attention is `exp(sharpness * cos(f(query), g(photo)))`. Both f and g are the whitening
    followed by a learned residual. The nearest of many photos is nearer than the nearest of five,
    and a learned function of the count takes that advantage back.

    Attributes:
        calibration: The log of stage one's scale, and two weights for the function of the count.
        attention: The attention's weight, and the log of its sharpness. At the start that weight
            is zero, so the network repeats stage one.
        embeddings: The weights of f and g, and of the full context embeddings.
    """

    def __init__(self, features: int, full_context: bool, seed: int = 0) -> None:
        self._seed, self._layers = seed, dict[str, keras.Layer]()
        self.calibration = keras.Variable([np.log(30), 0, 0], dtype="float32")
        self.attention = keras.Variable([0, np.log(10)], dtype="float32")
        self._full_context = full_context
        for name in ("f", "g"):
            self._add(f"{name}/in", layers.Dense, _HIDDEN, (features,), activation="gelu")
            self._add(f"{name}/out", layers.Dense, features, (_HIDDEN,), zero=True)
        if full_context:
            recurrent = {"recurrent_initializer": keras.initializers.Orthogonal(seed=seed)}
            for name, width in (("forward", 1), ("backward", 1), ("reader", 2)):
                self._add(name, layers.LSTMCell, _HIDDEN, (width * features,), **recurrent)
            self._add("context/out", layers.Dense, features, (2 * _HIDDEN,), zero=True)
            self._add("reader/out", layers.Dense, features, (_HIDDEN,), zero=True)
        self.embeddings = [v for layer in self._layers.values() for v in layer.trainable_weights]

    def named_variables(self) -> dict[str, keras.Variable]:
        """All weights, by their stored names."""
        named = {f"{n}/{v.name}": v for n, part in self._layers.items() for v in part.weights}
        return {"calibration": self.calibration, "attention": self.attention, **named}

    def __call__(self, shortlist: Shortlist) -> tf.Tensor:
        """`[photos, candidates]` logits."""
        shots = shortlist.support.shape[2]
        real = tf.range(shots, dtype=tf.float32) < shortlist.counts[..., None]
        query, support = self._embed("f", shortlist.query), self._embed("g", shortlist.support)
        if self._full_context:
            query, support = self._in_context(query, support, real)
        log_scale, few, many = tf.unstack(self.calibration.value)
        weight, log_sharpness = tf.unstack(self.attention.value)
        cosines = tf.einsum("bd,bkpd->bkp", query, support)
        attention = tf.reduce_logsumexp(tf.where(real, tf.exp(log_sharpness) * cosines, -1e9), -1)
        attention -= tf.math.log(tf.minimum(shortlist.counts, shots))
        counts = tf.minimum(shortlist.counts, MOST_SEARCHED)
        fairness = few / counts + many * tf.math.log(counts)
        return tf.exp(log_scale) * shortlist.scores + weight * attention + fairness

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

    def _add(
        self, name: str, kind: type, units: int, shape: tuple, zero: bool = False, **options: object
    ) -> None:
        random = keras.initializers.GlorotUniform(self._seed + len(self._layers))
        layer = kind(units, kernel_initializer="zeros" if zero else random, **options)
        layer.build((None, *shape))
        self._layers[name] = layer
