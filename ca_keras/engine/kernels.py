"""Convolution, pooling and normalisation in forms whose second derivatives are exact and fast.

Activations are `[tasks * examples, ..., channels]`, task by task. Weights are `[tasks, ...]`.
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

Map = Callable[[tf.Tensor], tf.Tensor]
Convolution = Callable[..., tf.Tensor]

_NATIVE_FROM_POSITIONS = 900


def by_task(x: tf.Tensor, tasks: int) -> tf.Tensor:
    """Reshapes activations to `[tasks, rows, channels]`."""
    return tf.reshape(x, [tasks, -1, x.shape[-1]])


def dense(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Multiplies the last axis by each task's own `[tasks, inputs, outputs]` kernel."""
    return tf.reshape(tf.matmul(by_task(x, kernel.shape[0]), kernel), [*x.shape[:-1], -1])


def moments(rows: tf.Tensor, mask: tf.Tensor | None = None) -> tuple[tf.Tensor, tf.Tensor]:
    """The mean and variance of `[tasks, rows, channels]`, each `[tasks, channels]`.

    `tf.nn.moments` stops the gradient at the mean, which makes its second derivative wrong.
    """
    if mask is not None:
        kept = tf.reshape(tf.cast(mask, rows.dtype), [rows.shape[0], -1, 1])
        shares = kept / tf.maximum(tf.reduce_sum(kept, axis=1, keepdims=True), 1)
        mean = tf.reduce_sum(shares * rows, axis=1)
        return mean, tf.reduce_sum(shares * tf.square(rows - mean[:, None]), axis=1)
    mean = tf.reduce_mean(rows, axis=1)
    return mean, tf.reduce_mean(tf.square(rows - mean[:, None]), axis=1)


def matmul_conv(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int], same: bool) -> tf.Tensor:
    """A convolution as one gather and one matmul, so that all its derivatives are those too."""
    tasks, height, width, _, filters = kernel.shape
    return dense(
        _patches(x, (height, width), strides, same), tf.reshape(kernel, [tasks, -1, filters])
    )


def grouped_conv(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int], same: bool) -> tf.Tensor:
    """One native convolution for all tasks, each task being a group of channels."""
    tasks, height, width, channels, filters = kernel.shape
    padding = "SAME" if same else "VALID"
    if tasks == 1:
        return tf.nn.conv2d(x, tf.squeeze(kernel, 0), strides, padding)
    image = x.shape[1:3]
    x = tf.transpose(tf.reshape(x, [tasks, -1, *image, channels]), [1, 2, 3, 0, 4])
    y = tf.nn.conv2d(
        tf.reshape(x, [-1, *image, tasks * channels]),
        tf.reshape(tf.transpose(kernel, [1, 2, 3, 0, 4]), [height, width, channels, -1]),
        strides,
        padding,
    )
    image = y.shape[1:3]
    y = tf.transpose(tf.reshape(y, [-1, *image, tasks, filters]), [3, 0, 1, 2, 4])
    return tf.reshape(y, [-1, *image, filters])


def cpu_conv(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int], same: bool) -> tf.Tensor:
    """The faster form under XLA on a CPU: native for many positions, and a matmul for few."""
    count, height, width, channels = x.shape
    stride = strides[0] * strides[1]
    positions = count * height * width / stride
    is_large = positions >= _NATIVE_FROM_POSITIONS and (stride == 1 or channels >= 8)
    return (grouped_conv if is_large else matmul_conv)(x, kernel, strides, same)


def max_pool(x: tf.Tensor, same: bool) -> tf.Tensor:
    """2x2 max-pooling. Once the winners are known it is linear, and so are all its derivatives."""
    count, height, width, channels = x.shape
    if same and (height % 2 or width % 2):
        x = tf.pad(x, [[0, 0], [0, height % 2], [0, width % 2], [0, 0]], "SYMMETRIC")
    height, width = x.shape[1] // 2, x.shape[2] // 2
    x = tf.reshape(x[:, : 2 * height, : 2 * width], [count * height, 2, width, 2, channels])

    def corners(blocks: tf.Tensor) -> list[tf.Tensor]:
        return [blocks[:, i : i + 1, :, j : j + 1] for i in (0, 1) for j in (0, 1)]

    a, b, c, d = corners(tf.stop_gradient(x))
    lower = tf.maximum(c, d) > tf.maximum(a, b)
    right = tf.where(lower, d > c, b > a)

    def pick(blocks: tf.Tensor) -> tf.Tensor:
        a, b, c, d = corners(blocks)
        return tf.where(lower, tf.where(right, d, c), tf.where(right, b, a))

    def spread(values: tf.Tensor) -> tf.Tensor:
        sides = np.array([False, True])
        won = tf.equal(lower, sides[:, None, None, None]) & tf.equal(right, sides[:, None])
        return tf.where(won, values, tf.zeros([], values.dtype))

    return tf.reshape(_linear(pick, spread)(x), [count, height, width, channels])


def _linear(forward: Map, adjoint: Map) -> Map:
    """A linear map whose derivatives of every order are itself or its adjoint."""

    @tf.custom_gradient
    def apply(x: tf.Tensor) -> tuple[tf.Tensor, Map]:
        return forward(x), _linear(adjoint, forward)

    return apply


def _patches(x: tf.Tensor, window: Sequence[int], strides: Sequence[int], same: bool) -> tf.Tensor:
    """`[examples, rows, columns, window * channels]`: the pixels under each kernel position."""
    count, height, width, channels = x.shape
    down, across = (
        _taps(*axis, same) for axis in zip((height, width), window, strides, strict=True)
    )
    down, across = down[:, None, :, None], across[None, :, None, :]
    source = np.where((down < 0) | (across < 0), -1, down * width + across).ravel()
    # The adjoint would be a scatter. Listing each pixel's readers makes it a gather as well.
    order = np.argsort(source, kind="stable")[(source < 0).sum() :]
    rank = np.arange(len(order)) - np.searchsorted(source[order], source[order])
    readers = np.full((rank.max() + 1, height * width), -1)
    readers[rank, source[order]] = order

    def collect(rows: tf.Tensor) -> tf.Tensor:
        return tf.add_n([_rows_at(rows, reader) for reader in readers])

    pixels = tf.reshape(x, [count, -1, channels])
    patches = _linear(lambda rows: _rows_at(rows, source), collect)(pixels)
    return tf.reshape(patches, [count, down.shape[0], across.shape[1], -1])


def _taps(length: int, extent: int, stride: int, same: bool) -> np.ndarray:
    """Along one axis, `[positions, extent]` input indices, with -1 for padding."""
    size = -(-length // stride) if same else (length - extent) // stride + 1
    before = max((size - 1) * stride + extent - length, 0) // 2
    taps = np.arange(size)[:, None] * stride + np.arange(extent) - before
    return np.where((taps >= 0) & (taps < length), taps, -1)


def _rows_at(rows: tf.Tensor, indices: np.ndarray) -> tf.Tensor:
    """Gathers along axis 1, with zeros for -1."""
    padded = tf.pad(rows, [[0, 0], [1, 0], [0, 0]])
    return tf.gather(padded, (indices + 1).astype(np.int32), axis=1)
