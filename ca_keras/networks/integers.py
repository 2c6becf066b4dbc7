"""A transformer block that multiplies in 8-bit integers, and needs no photos to be calibrated.

A few channels of a transformer's tokens are far larger than the rest, and would use up the whole
range. So the tokens are turned by a fixed `rotation` first, as in QuaRot (Ashkboos et al., 2024).
After a layer norm, every channel is then close to a standard normal variable.
"""

import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ca_keras.networks import transformer

# Without VNNI, TensorFlow's integer product overflows its 16-bit sums and says nothing.
HAS_KERNEL = platform.system() == "Linux" and "_vnni" in Path("/proc/cpuinfo").read_text()
_LARGEST = 127
_DEVIATIONS = 4.0
_LEAST_GELU = -0.17


class Product(keras.Layer):
    """A dense layer whose kernel is of integers, with a range for each of its columns."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(trainable=False, autocast=False)
        self.kernel = self.add_weight((inputs, outputs), "zeros", "int8", name="kernel")
        self.ranges = self.add_weight((outputs,), "zeros", name="ranges")
        self.bias = self.add_weight((outputs,), "zeros", name="bias")
        self.built = True

    def of_normal(self, rounded: tf.Tensor, gelu: str | None = None) -> tf.Tensor:
        """The outputs for rows that are `_rounded` to `_DEVIATIONS`."""
        return self._multiply(rounded, _DEVIATIONS, self.bias, gelu)

    def of_any(self, rows: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
        """The outputs for rows that each have a range of their own, `[rows, 1]`."""
        zeros = tf.zeros(self.bias.shape)
        outputs = self._multiply(_rounded(rows * (1 / sizes), 1.0), 1.0, zeros, None)
        return tf.nn.bias_add(outputs * sizes, self.bias)

    def _multiply(self, rounded: tf.Tensor, size: float, bias: Any, gelu: str | None) -> tf.Tensor:
        if tf.executing_eagerly() or not HAS_KERNEL:
            rows, kernel = (tf.cast(x, tf.float32) for x in (rounded, self.kernel))
            outputs = rows @ kernel * (self.ranges * size / _LARGEST**2) + bias
            return tf.nn.gelu(outputs, gelu == "GeluApproximate") if gelu else outputs
        with tf.device("/CPU:0"):
            factors = [tf.bitcast(x, tf.qint8) for x in (rounded, self.kernel)]
            ranges = tf.convert_to_tensor(self.ranges)
            inputs = [*factors, bias, -size, size, ranges, ranges]
            outputs = _on_onednn(inputs, ["BiasAdd", *filter(None, [gelu]), "Dequantize"])
        outputs.set_shape([rounded.shape[0], self.bias.shape[0]])
        return outputs


@keras.saving.register_keras_serializable("ca_keras")
class IntegerBlock(transformer.FoldedBlock):
    """A `FoldedBlock` for rotated tokens. Attention, norms and shortcuts stay in float32."""

    def _dense(self, inputs: int, outputs: int) -> keras.Layer:
        return Product(inputs, outputs)

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        """`[photos, tokens, width]`, as the input."""
        _, count, width = tokens.shape
        with tf.control_dependencies(_checks()):
            rows = tf.reshape(tokens, [-1, width])
        normal = _rounded(self.attention_norm(rows), _DEVIATIONS)
        parts = self.query, self.key, self.value
        read = self._read(*(self._by_head(part.of_normal(normal), count) for part in parts))
        rows += self.mix.of_any(read, tf.reduce_max(tf.abs(read), 1, keepdims=True) + 1e-20)
        normal = _rounded(self.perceptron_norm(rows), _DEVIATIONS)
        hidden = self.widen.of_normal(normal, "GeluApproximate" if self.tanh_gelu else "GeluExact")
        sizes = tf.maximum(tf.reduce_max(hidden, 1, keepdims=True), -_LEAST_GELU)
        return tf.reshape(rows + self.narrow.of_any(hidden, sizes), [-1, count, width])


def rotation(width: int) -> np.ndarray:
    """A random rotation that keeps each token's mean, so that a layer norm cannot tell."""
    # RandomState's numbers are the same in every NumPy release.
    squares = np.random.RandomState(0).normal(size=(2, width, width))
    squares[:, :, 0] = 1
    first, second = (q * np.sign(q[0, 0]) for q in np.linalg.qr(squares)[0])
    return first @ second.T


def quantised(weights: Sequence[np.ndarray], turn: np.ndarray) -> list[np.ndarray]:
    """A `FoldedBlock`'s weights, as those of an `IntegerBlock` for tokens times `turn`."""
    found = []
    shortcuts = False, False, False, True, False, True
    for kernel, bias, ends_a_half in zip(weights[::2], weights[1::2], shortcuts, strict=True):
        kernel, bias = (kernel @ turn, bias @ turn) if ends_a_half else (turn.T @ kernel, bias)
        ranges = np.abs(kernel).max(axis=0) + 1e-20
        found += [np.rint(kernel * (_LARGEST / ranges)).astype(np.int8), ranges, bias]
    return found


def _rounded(rows: tf.Tensor, size: float) -> tf.Tensor:
    """`int8`, from values that are cut off at `size` on either side."""
    options = {"mode": "SCALED", "round_mode": "HALF_TO_EVEN", "narrow_range": True}
    found = tf.raw_ops.QuantizeV2(
        input=rows, min_range=-size, max_range=size, T=tf.qint8, **options
    )
    return tf.bitcast(found.output, tf.int8)


def _checks() -> list[tf.Operation]:
    """Makes a graph fail on a processor whose sums overflow, since an export may be moved there."""
    if tf.executing_eagerly() or not HAS_KERNEL:
        return []
    with tf.device("/CPU:0"):
        largest = tf.bitcast(np.full((16, 16), _LARGEST, np.int8), tf.qint8)
        ones = np.ones(16, np.float32)
        sums = _on_onednn(
            [largest, largest, 0 * ones, -1.0, 1.0, ones, ones], ["BiasAdd", "Dequantize"]
        )
        remedy = "This model needs a processor with VNNI. Export it again on this machine."
        return [tf.Assert(tf.reduce_min(sums) > 15, [remedy])]


def _on_onednn(inputs: Sequence[Any], steps: Sequence[str]) -> tf.Tensor:
    """TensorFlow's fused integer product, for which it has no Python function."""
    value = tf.compat.v1.AttrValue
    tensors = [tf.convert_to_tensor(x) for x in inputs]
    real, whole = tf.float32.as_datatype_enum, tf.qint8.as_datatype_enum
    lists = {
        "Thost_inputs": {"type": [x.dtype.as_datatype_enum for x in tensors]},
        "Thost_outputs": {"type": [real]},
        "Tdevice_inputs": {"type": []},
        "Tdevice_outputs": {"type": []},
        "fused_ops": {"s": [step.encode() for step in steps]},
    }
    types = {"T1": whole, "T2": whole, "Tbias": real, "Tout": real}
    attributes = {name: value(list=value.ListValue(**items)) for name, items in lists.items()}
    attributes |= {name: value(type=kind) for name, kind in types.items()}
    graph = tf.compat.v1.get_default_graph()
    return graph.create_op("_QuantizedMatMul", tensors, attrs=attributes).outputs[0]
