"""Catalogues in memory, for benchmarks in which saving a backbone would take most of the time."""

from typing import NamedTuple

import keras
import numpy as np

from benchmarks.catalogue import protocols
from ca_keras.networks import embedding, parts
from ca_keras.recognition.gallery import Enrolled, Gallery


class Photos(NamedTuple):
    """Embedded photos."""

    features: np.ndarray
    patches: np.ndarray
    products: np.ndarray
    contexts: np.ndarray

    @classmethod
    def of(cls, backbone: keras.Model, photos: protocols.Photos) -> "Photos":
        found = embedding.embed_all(backbone, protocols.examples(photos))
        _, products, contexts = map(np.array, zip(*photos, strict=True))
        return cls(found.features.astype(np.float16), found.patches, products, contexts)

    def take(self, rows: np.ndarray | list[int]) -> "Photos":
        return Photos(*(field[rows] for field in self))

    def enrolled(self, backbone: keras.Model, unlabelled: np.ndarray | None = None) -> Enrolled:
        own = self.take(np.argsort(self.products, kind="stable"))
        products, widths = np.unique_inverse(own.products)[1], tuple(parts.widths_of(backbone))
        loose = own.features[:0] if unlabelled is None else unlabelled
        return Enrolled(
            Gallery.of(own.features, products, widths), own.patches, own.contexts, loose
        )
