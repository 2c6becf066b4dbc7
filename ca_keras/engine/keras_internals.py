"""All that is done through Keras's private names, since Keras has no public way to do it."""

from typing import Any

import keras


class BuiltModel(keras.Model):
    """A model that `fit` never calls in order to build it, as it would under a strategy."""

    def _symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        pass


def layers_of(model: keras.Layer) -> list[keras.Layer]:
    """The model and every layer in it, also those inside custom layers."""
    return model._flatten_layers()
