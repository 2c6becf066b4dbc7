"""Each use of a private name of Keras still does what it is used for."""

import keras

from ca_keras.engine import keras_internals


def test_layers_inside_a_custom_layer_are_listed():
    outer = keras.Layer()
    outer.inner = keras.layers.Dense(1)
    assert keras_internals.layers_of(outer) == [outer, outer.inner]


def test_a_schedule_is_told_from_a_constant_rate():
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 5)
    assert keras_internals.schedule_of(keras.optimizers.SGD(schedule)) is schedule
    assert keras_internals.schedule_of(keras.optimizers.SGD(0.1)) is None


def test_keras_builds_by_the_method_that_is_overridden():
    assert callable(keras.Model._symbolic_build)
    assert keras_internals.BuiltModel._symbolic_build is not keras.Model._symbolic_build
