import numpy as np
import pytest
import tensorflow as tf

from ca_keras.engine import kernels


def derivatives(function, x):
    """The value, the gradient, and the gradient of that gradient's length."""
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            value = function(x)
            loss = tf.reduce_sum(tf.sin(value))
        slope = inner.gradient(loss, x)
        length = tf.reduce_sum(slope**2)
    return value, slope, outer.gradient(length, x)


def assert_equivalent(ours, stock, shape, compiled=False):
    x = tf.constant(np.random.default_rng(0).normal(size=shape), tf.float32)
    derive = (
        tf.function(derivatives, jit_compile=True, autograph=False) if compiled else derivatives
    )
    for found, expected in zip(derive(ours, x), derivatives(stock, x), strict=True):
        np.testing.assert_allclose(found, expected, 1e-3, 1e-3)


@pytest.mark.parametrize("convolve", [kernels.matmul_conv, kernels.grouped_conv])
@pytest.mark.parametrize("same", [True, False])
@pytest.mark.parametrize(
    ("window", "strides"), [((3, 3), (1, 1)), ((3, 2), (2, 2)), ((1, 1), (3, 3))]
)
def test_convolutions_equal_tensorflows(convolve, same, window, strides):
    kernel = tf.constant(np.random.default_rng(1).normal(0, 0.2, (2, *window, 3, 4)), tf.float32)

    def stock(x):
        pairs = zip(tf.split(x, 2), kernel, strict=True)
        return tf.concat([tf.nn.conv2d(*p, strides, "SAME" if same else "VALID") for p in pairs], 0)

    # Without oneDNN, only XLA has a grouped convolution's gradient on a CPU.
    compiled = convolve is kernels.grouped_conv
    assert_equivalent(lambda x: convolve(x, kernel, strides, same), stock, (4, 7, 8, 3), compiled)


@pytest.mark.parametrize("same", [True, False])
def test_pooling_equals_tensorflows(same):
    assert_equivalent(
        lambda x: kernels.max_pool(x, same),
        lambda x: tf.nn.max_pool2d(x, 2, 2, "SAME" if same else "VALID"),
        (2, 7, 6, 3),
    )
