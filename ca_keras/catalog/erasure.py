"""Erasing photos for good: from the catalogue, its history, its fit, its pages and the cache."""

from collections.abc import Sequence
from pathlib import Path

from ca_keras.catalog import database, refitting
from ca_keras.data import encoded
from ca_keras.errors import InputError
from ca_keras.networks import cache

PAGES = {"audit": "audit.html", "evaluation": "evaluation.html"}
"""Where the commands write their pages in a catalogue's folder. These show photos."""


def erase(folder: Path, products: Sequence[str], paths: Sequence[str]) -> int:
    """Erases all photos of some products, and single photos, removed or not. Counts them."""
    with database.erasing(folder) as stored:
        traces = {path: stored.photos.traces_of_photo(path, encoded.digest(path)) for path in paths}
        whole = [stored.products.spelling(label) for label in products]
        traces |= {label: stored.photos.traces_of_product(label) for label in whole}
        if absent := [name for name, digests in traces.items() if not digests]:
            raise InputError(
                f"The catalogue holds no trace of {absent[0]}, so nothing was erased. "
                "See catalog list --photos."
            )
        digests, before = set().union(*traces.values()), stored.products.ids()
        # These go first, so that the same command finishes the job after a kill.
        cache.erase(digests)
        for page in PAGES.values():
            (folder / page).unlink(missing_ok=True)
        stored.photos.delete_everywhere(digests)
        for label in before.keys() - stored.products.ids().keys():
            stored.products.delete(before[label])
        if found := stored.state.calibration():
            gone = {digest.hex() for digest in digests}
            kept = {key: value for key, value in found.mistakes.items() if key not in gone}
            stored.state.set_calibration(found._replace(mistakes=kept))
        if stored.products.ids():
            refitting.refit(stored)  # The metric and the contexts' means are sums of features.
        else:
            stored.state.set_fit({}, 0)
    return len(digests)
