"""The layers of a vision transformer, as plain matrix products, which CPUs run fastest."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

_EPSILON = 1e-6
# TensorFlow's fused layer norm uses this epsilon, whichever the graph names.
_FUSED_EPSILON = 1e-3


def scale_for(epsilon: float) -> float:
    """Tokens that are this much longer make the fused layer norm's epsilon act as this one."""
    return (_FUSED_EPSILON / epsilon) ** 0.5


FOLDED_SCALE = scale_for(_EPSILON)

_Pair = tuple[np.ndarray, np.ndarray]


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
        swish: Uses x · sigmoid(x) in place of GELU.
    """

    def __init__(
        self, heads: int, hidden: int, tanh_gelu: bool = False, swish: bool = False, **kwargs: Any
    ) -> None:
        kwargs.pop("products", None)  # Some catalogues of version 3 name a dtype here.
        super().__init__(**kwargs)
        self.heads, self.hidden, self.tanh_gelu, self.swish = heads, hidden, tanh_gelu, swish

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
        return self.mix(self._read(queries, keys, values))

    def _read(self, queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        weights = tf.nn.softmax(tf.matmul(self._scaled(queries), keys, transpose_b=True))
        read = tf.transpose(tf.matmul(weights, values), [0, 2, 1, 3])
        return tf.reshape(read, [-1, self.heads * values.shape[-1]])

    def _scaled(self, queries: tf.Tensor) -> tf.Tensor:
        return queries * queries.shape[-1] ** -0.5

    def _refine(self, rows: tf.Tensor) -> tf.Tensor:
        normal = self.perceptron_norm(rows)
        # Calling the layer would keep GELU from being fused into the product.
        hidden = tf.nn.bias_add(tf.matmul(normal, self.widen.kernel), self.widen.bias)
        hidden = hidden * tf.sigmoid(hidden) if self.swish else tf.nn.gelu(hidden, self.tanh_gelu)
        return rows + self.narrow(hidden)

    def _by_head(self, rows: tf.Tensor, count: int) -> tf.Tensor:
        split = tf.reshape(rows, [-1, count, self.heads, rows.shape[-1] // self.heads])
        return tf.transpose(split, [0, 2, 1, 3])

    def _dense(self, inputs: int, outputs: int) -> keras.Layer:
        layer = layers.Dense(outputs, kernel_initializer="zeros", dtype=self.dtype_policy)
        layer.build((None, inputs))
        return layer

    def _norm(self, width: int) -> Callable[[tf.Tensor], tf.Tensor]:
        layer = layer_norm(dtype=self.dtype_policy)
        layer.build((None, width))
        return layer

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """See `call`."""
        return shape

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        own = "heads", "hidden", "tanh_gelu", *["swish"] * self.swish
        return {**super().get_config(), **{name: getattr(self, name) for name in own}}


@keras.saving.register_keras_serializable("ca_keras")
class FoldedBlock(Block):
    """A block with every scale folded into its matrices, for tokens times `FOLDED_SCALE`."""

    def _norm(self, width: int) -> Callable[[tf.Tensor], tf.Tensor]:
        return _standardised

    def _scaled(self, queries: tf.Tensor) -> tf.Tensor:
        return queries


@keras.saving.register_keras_serializable("ca_keras")
class AttentionPooling(Block):
    """A block in which one learned query reads all tokens, and so sums a photo up."""

    def _build_input(self, width: int) -> None:
        self.probe = self.add_weight(shape=(1, width), name="probe")

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        """`[photos, width]`. The query is fixed, so no token needs a key or a value of its own."""
        _, count, width = tokens.shape
        keys, values, query = (
            tf.reshape(weight, [-1, self.heads, width // self.heads])
            for weight in (self.key.kernel, self.value.kernel, self.probe)
        )
        scores = tf.reshape(tokens, [-1, width]) @ tf.reduce_sum(keys * self._scaled(query), 2)
        weights = tf.nn.softmax(tf.reshape(scores, [-1, count, self.heads]), axis=1)
        read = tf.einsum("bhd,dhe->bhe", tf.matmul(weights, tokens, transpose_a=True), values)
        return self._refine(self.mix(tf.reshape(read, [-1, width]) + self.value.bias))

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """See `call`."""
        return shape[0], shape[2]


def folded(
    weights: Sequence[np.ndarray], heads: int, scale: float = FOLDED_SCALE
) -> list[np.ndarray]:
    """A `Block`'s weights, as those of a `FoldedBlock` for tokens times `scale`."""
    first, query, key, value, mix, second, widen, narrow = zip(
        weights[::2], weights[1::2], strict=True
    )

    def after(norm: _Pair, dense: _Pair, factor: float = 1) -> _Pair:
        (gain, shift), (kernel, bias) = norm, dense
        return kernel * (gain[:, None] * factor), (shift @ kernel + bias) * factor

    return [
        *after(first, query, (len(query[1]) // heads) ** -0.5),
        *after(first, key),
        *after(first, value),
        *(weight * scale for weight in mix),
        *after(second, widen),
        *(weight * scale for weight in narrow),
    ]


def _standardised(rows: tf.Tensor) -> tf.Tensor:
    """A layer norm without weights, in the one spelling that TensorFlow hands to oneDNN whole.

    That needs a constant gain, and a constant shift that is not zero.
    """
    gain, shift = (np.full(rows.shape[1], value, np.float32) for value in (1, 1e-30))
    mean = tf.reduce_mean(rows, [1], keepdims=True)
    variance = tf.reduce_mean(tf.math.squared_difference(rows, mean), [1], keepdims=True)
    factor = tf.math.rsqrt(variance + _FUSED_EPSILON) * gain
    return rows * factor + (shift - mean * factor)


def layer_norm(**options: Any) -> keras.Layer:
    """The layer norm that vision transformers use."""
    return layers.LayerNormalization(epsilon=_EPSILON, **options)
