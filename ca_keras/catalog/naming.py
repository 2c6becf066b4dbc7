"""The embeddings of products' names. A product that was given no name goes by its label."""

import re

import numpy as np

from ca_keras.catalog.store import Store
from ca_keras.errors import InputError, log, some
from ca_keras.networks import text
from ca_keras.recognition.gallery import Names
from ca_keras.recognition.weights import Fit


def are_read(stored: Store, fit: Fit) -> bool:
    """Whether the recogniser needs the names."""
    return bool(fit.get("shortlist/names")) or stored.products.has_unpictured()


def embedded(stored: Store) -> tuple[Names | None, dict[int, np.ndarray]]:
    """All products' names as vectors, and by id those of them that are not stored yet."""
    part, rows = stored.state.layout().text_part, stored.products.name_embeddings()
    if part is None:
        return None, {}
    known = {product: vector for product, (_, vector) in rows.items() if vector is not None}
    missing, new = {product: rows[product][0] for product in rows if product not in known}, {}
    # Labels that differ only in their numbers, such as sku_0417, say nothing of the product.
    has_words = len({re.sub(r"[\W\d_]", "", name.lower()) for name, _ in rows.values()}) > 1
    if missing and (has_words or known or stored.products.has_unpictured()):
        try:
            vectors = text.embed(list(missing.values())).astype(np.float16)
            new = dict(zip(missing, vectors, strict=True))
        except InputError as error:
            log.warning("These names do not count yet: %s. %s", some(missing.values()), error)
    if not (known := known | new):
        return None, {}
    blank = np.zeros_like(next(iter(known.values())))
    return Names(
        np.array([known.get(own, blank) for own in stored.products.ids().values()]), part
    ), new
