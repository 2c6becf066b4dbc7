"""What a source of evidence for the shortlist is given, and what it gives."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.recognition.gallery import Gallery, Names
from ca_keras.recognition.metric import Metric

SHARPNESS = 30.0
"""The shortlist's scores are on the scale of cosines. Times this, they behave like logits."""


class Index(NamedTuple):
    """The products that a photo is compared with.

    Attributes:
        gallery: Their photos, through the metric.
        metric: That metric.
        names: Their embedded names, if there are any.
        unpictured: How many products without a photo follow those of the gallery.
        class_vectors: If they are solved already, the panels of `photo_evidence`, and each
            product's place in them.
    """

    gallery: Gallery
    metric: Metric
    names: Names | None
    unpictured: int = 0
    class_vectors: tuple[np.ndarray, np.ndarray] | None = None


class Queries(NamedTuple):
    """A batch of photos to recognise.

    Attributes:
        features: `[photos, features]`, as the backbone gave them.
        vectors: The same through the metric.
        patches: `[photos, patches, bits]`, each -1 or 1.
        domains: `int [photos]`, the domain that each is from.
        hidden: `int [photos]`, a product that each is to be answered without.
        tuned: `[photos, features]`, what a tuned f gave, at length one.
    """

    features: tf.Tensor
    vectors: tf.Tensor
    patches: tf.Tensor
    domains: tf.Tensor
    hidden: np.ndarray | None = None
    tuned: tf.Tensor | None = None


class Source:
    """Scores every product for a photo. Cross-validation finds out how much that is worth.

    A subclass is made from an `Index` whenever a catalogue is opened, and for each fold. It keeps
    large arrays in `tables`, and uses only TensorFlow's ops when it is called.
    """

    def __init__(self, index: Index) -> None:
        self.products = len(index.gallery.counts)

    def __call__(self, queries: Queries) -> tf.Tensor:
        """`[photos, products]`, higher for likelier products, and of the size of cosines."""
        raise NotImplementedError

    def starting_weight(self, enrolled: Queries, products: np.ndarray) -> float:
        """Its weight where no photo can be held out, given some enrolled photos of `products`."""
        return 0.0
