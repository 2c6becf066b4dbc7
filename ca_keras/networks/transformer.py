"""The layers of a vision transformer, as plain matrix products, which CPUs run fastest."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers

_EPSILON = 1e-6


@keras.saving.register_keras_serializable("ca_keras")
class Tokens(keras.Layer):
    """From a map `[photos, rows, columns, width]` to tokens that know their places.

    Args:
        leading: How many learned tokens, such as a class token, go before the patches.
    """

    def __init__(self, leading: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.leading = leading

    def build(self, shape: tuple[int, ...]) -> None:
        """One vector per token, which is added to it."""
        self.places = self.add_weight(shape=self.compute_output_shape(shape)[1:], name="places")

    def call(self, patches: tf.Tensor) -> tf.Tensor:
        """`[photos, leading + rows * columns, width]`."""
        _, rows, columns, width = patches.shape
        tokens = tf.reshape(patches, [-1, rows * columns, width])
        return tf.pad(tokens, [[0, 0], [self.leading, 0], [0, 0]]) + self.places

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """See `call`."""
        return shape[0], self.leading + shape[1] * shape[2], shape[3]

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {**super().get_config(), "leading": self.leading}


@keras.saving.register_keras_serializable("ca_keras")
class Block(keras.Layer):
    """Self-attention and a two-layer perceptron, each after a layer norm and with a shortcut.

    Args:
        heads: Attention heads.
        hidden: The perceptron's width.
        tanh_gelu: Uses the tanh approximation of GELU.
    """

    def __init__(self, heads: int, hidden: int, tanh_gelu: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads, self.hidden, self.tanh_gelu = heads, hidden, tanh_gelu

    def build(self, shape: tuple[int, ...]) -> None:
        """The weights, in the order in which `call` uses them."""
        width = shape[-1]
        self._build_input(width)
        self.key, self.value, self.mix = (self._dense(width, width) for _ in range(3))
        self.perceptron_norm = self._norm(width)
        self.widen, self.narrow = self._dense(width, self.hidden), self._dense(self.hidden, width)

    def _build_input(self, width: int) -> None:
        self.attention_norm, self.query = self._norm(width), self._dense(width, width)

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        """`[photos, tokens, width]`, as the input."""
        _, count, width = tokens.shape
        rows = tf.reshape(tokens, [-1, width])
        normal = self.attention_norm(rows)
        rows += self._attend(self._by_head(self.query(normal), count), normal, count)
        return tf.reshape(self._refine(rows), [-1, count, width])

    def _attend(self, queries: tf.Tensor, rows: tf.Tensor, count: int) -> tf.Tensor:
        keys, values = (self._by_head(part(rows), count) for part in (self.key, self.value))
        weights = tf.nn.softmax(tf.matmul(queries * keys.shape[-1] ** -0.5, keys, transpose_b=True))
        read = tf.transpose(tf.matmul(weights, values), [0, 2, 1, 3])
        return self.mix(tf.reshape(read, [-1, rows.shape[-1]]))

    def _refine(self, rows: tf.Tensor) -> tf.Tensor:
        hidden = self.widen(self.perceptron_norm(rows))
        return rows + self.narrow(tf.nn.gelu(hidden, approximate=self.tanh_gelu))

    def _by_head(self, rows: tf.Tensor, count: int) -> tf.Tensor:
        split = tf.reshape(rows, [-1, count, self.heads, rows.shape[-1] // self.heads])
        return tf.transpose(split, [0, 2, 1, 3])

    def _dense(self, inputs: int, outputs: int) -> keras.Layer:
        layer = layers.Dense(outputs, kernel_initializer="zeros", dtype=self.dtype_policy)
        layer.build((None, inputs))
        return layer

    def _norm(self, width: int) -> keras.Layer:
        layer = layer_norm(dtype=self.dtype_policy)
        layer.build((None, width))
        return layer

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """See `call`."""
        return shape

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        own = {"heads": self.heads, "hidden": self.hidden, "tanh_gelu": self.tanh_gelu}
        return {**super().get_config(), **own}


@keras.saving.register_keras_serializable("ca_keras")
class AttentionPooling(Block):
    """A block in which one learned query reads all tokens, and so sums a photo up."""

    def _build_input(self, width: int) -> None:
        self.probe = self.add_weight(shape=(1, width), name="probe")

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        """`[photos, width]`."""
        _, count, width = tokens.shape
        query = self._by_head(tf.convert_to_tensor(self.probe), 1)
        return self._refine(self._attend(query, tf.reshape(tokens, [-1, width]), count))

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """See `call`."""
        return shape[0], shape[2]


def layer_norm(**options: Any) -> keras.Layer:
    """The layer norm that vision transformers use."""
    return layers.LayerNormalization(epsilon=_EPSILON, **options)
