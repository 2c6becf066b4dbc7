"""Each use of a private name of Keras still does what it is used for."""

import keras

from ca_keras.engine import keras_internals


def test_layers_inside_a_custom_layer_are_listed():
    outer = keras.Layer()
    outer.inner = keras.layers.Dense(1)
    assert keras_internals.layers_of(outer) == [outer, outer.inner]


def test_keras_builds_by_the_method_that_is_overridden():
    assert callable(keras.Model._symbolic_build)
    assert keras_internals.BuiltModel._symbolic_build is not keras.Model._symbolic_build
