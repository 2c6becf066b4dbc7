"""Fitting a stored catalogue's recogniser, and telling from what is stored when that is due."""

import numpy as np

from ca_keras.catalog import naming
from ca_keras.catalog.store import Store
from ca_keras.errors import log, some
from ca_keras.recognition import fitting, weights
from ca_keras.recognition.domain_shift import FEWEST_PRODUCTS, UNKNOWN
from ca_keras.recognition.options import Options


def refit(stored: Store) -> None:
    """Replaces the fit, and notes in it what it was fitted to."""
    options, sizes = Options(**stored.state.settings()), stored.photos.context_sizes()
    names, new = (None, {}) if "names" in options.without else naming.embedded(stored)
    stored.products.set_name_embeddings(new)
    products = stored.products.pictured()
    log.info("Training the recogniser on the photos of %d products.", products)
    fit = fitting.fit(stored.enrolled()._replace(names=names), options)
    data = {
        "contexts": np.array(list(sizes)),
        "context_sizes": list(sizes.values()),
        "unlabelled": stored.photos.unlabelled_checksum(),
        "named": len(stored.products.names()),
        "last_photo": stored.photos.last_id(),
        "copies": stored.photos.copies_in_use(),
    }
    stored.state.set_fit(fit | weights.as_part("data", data), products)


def embed_new_names(stored: Store) -> None:
    """Embeds the names that have come since the last fit, if names count for anything."""
    if naming.are_read(stored, stored.state.fit()):
        stored.products.set_name_embeddings(naming.embedded(stored)[1])


def reason_to_refit(stored: Store) -> str | None:
    """How the catalogue has outgrown its fit, if it has."""
    data = weights.of_part(stored.state.fit(), "data")
    before = dict(zip(data.get("contexts", ()), data.get("context_sizes", ()), strict=True))
    grown = [
        name
        for name, size in stored.photos.context_sizes().items()
        if name != UNKNOWN and _has_grown(size, before.get(name, 0))
    ]
    named = 0 if stored.state.layout().text_part is None else len(stored.products.names())
    if stored.photos.unlabelled_checksum() != data.get("unlabelled", 0):
        return "The unlabelled photos have changed"
    if stored.products.pictured() >= max(2 * stored.state.fitted_products(), 1):
        return "The catalogue has doubled"
    if _has_grown(stored.photos.copies_in_use(), int(data.get("copies", 0))):
        return "The augmented copies are new, or have doubled"
    if _has_grown(named, int(data.get("named", 0))):
        return "The names are new, or have doubled"
    return f"The context {some(grown)} is new, or has doubled" if grown else None


def _has_grown(now: int, was: int) -> bool:
    return now >= (FEWEST_PRODUCTS if was < FEWEST_PRODUCTS else 2 * was)
