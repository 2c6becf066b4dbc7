import keras
import numpy as np
import pytest
from keras import layers

import ca_keras as ca
from ca_keras.meta import initialisation


def residual(x):
    y = layers.BatchNormalization()(layers.Conv2D(3, 3, padding="same")(x))
    return layers.Dense(4)(layers.MaxPooling2D()(layers.ReLU()(x + y)))


def nested(x):
    inner = keras.Input(x.shape[1:])
    return layers.BatchNormalization()(keras.Model(inner, residual(inner))(x))


def masked(x):
    rows = layers.Masking()(layers.Reshape((16, 3))(x))
    return layers.BatchNormalization()(layers.Dense(4)(rows))


def depthwise(x):
    return layers.BatchNormalization()(layers.SeparableConv2D(4, 3)(x))


@pytest.mark.parametrize("network", [residual, nested, masked, depthwise])
def test_a_functional_body_gives_the_features_that_keras_gives(network):
    pixels = keras.Input((4, 4, 3))
    body = keras.Model(pixels, network(pixels))
    inputs = np.random.default_rng(0).normal(size=(6, 4, 4, 3)).astype("float32")
    inputs[:, 2:] = 0
    expected = body(inputs, training=True).numpy().reshape(6, -1)
    np.testing.assert_allclose(initialisation.features(ca.MAML(body), inputs), expected, atol=1e-4)
