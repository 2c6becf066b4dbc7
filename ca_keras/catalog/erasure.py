"""Erasing photos for good: from the catalogue, its history, its fit, its pages and the cache."""

from collections.abc import Sequence
from pathlib import Path

from ca_keras.catalog import database, finding, refitting, solved
from ca_keras.catalog.store import Store
from ca_keras.data import encoded
from ca_keras.errors import InputError, log, some
from ca_keras.networks import cache


def erase(folder: Path, products: Sequence[str], paths: Sequence[str]) -> int:
    """Erases all photos of some products, and single photos, removed or not. Counts them."""
    with database.erasing(folder) as stored:
        before = stored.products.ids()
        singles = set().union(*(_of_photo(stored, path) for path in paths))
        whole = set().union(*(_of_product(stored, label, products) for label in products))
        if singles & whole:
            raise InputError(
                "It is unclear whether to erase a whole product or only its photo, so nothing was "
                "erased. Give just the name, or just --photo."
            )
        digests = singles | whole
        # These go first, so that the same command finishes the job after a kill.
        cache.erase([*digests, *stored.photos.copies()])
        cache.erase_all(finding.CACHE)  # It knows scenes by their whole files, which may be gone.
        solved.erase(folder)
        for page in database.PAGES:  # They show photos.
            (folder / page).unlink(missing_ok=True)
        stored.photos.delete_everywhere(digests)
        stored.photos.delete_copies()  # Any of them may have the photo in its clutter.
        layout = stored.state.layout()
        reads_names = layout.text_part is not None
        left = {label for label, count in stored.products.counts().items() if count or reads_names}
        for label in before.keys() - (left - {*map(stored.products.spelling, products)}):
            log.warning("The product %r is gone.", label)
            stored.products.delete(before[label])
        if layout.tuned[1]:
            log.warning("The tuned f and g hold no photo, and stay. Only a new build tunes anew.")
        gone = {digest.hex() for digest in digests}
        for state in (stored.state, stored.of_scenes().state):
            if found := state.calibration():
                mistakes, misses = (
                    {key: own[key] for key in own if key not in gone}
                    for own in (found.mistakes, found.misses)
                )
                state.set_calibration(found._replace(mistakes=mistakes, misses=misses, biases={}))
        if stored.products.ids():
            refitting.refit(stored)  # The metric and the contexts' means are sums of features.
        else:
            stored.state.set_fit({}, 0)
    solved.erase(folder)  # A reader may have written it again meanwhile.
    return len(digests)


def _of_photo(stored: Store, path: str) -> set[bytes]:
    """A file of which the database knows nothing may still be in the fit, a page or the cache."""
    digest = encoded.digest(path)
    if not (found := stored.photos.traces_of_photo(path, digest)):
        if not digest:
            raise _no_trace(path)
        log.warning("%s is not in the catalogue. Whatever is left of it goes all the same.", path)
    return found | {digest} - {b""}


def _of_product(stored: Store, label: str, erased: Sequence[str]) -> set[bytes]:
    """Its photos, but for those that have gone to another product since."""
    label, labels = stored.products.spelling(label), {*map(stored.products.spelling, erased)}
    found = stored.photos.traces_of_product(label)
    for digest, owners in stored.photos.owners(found).items():
        if label in owners and not labels.issuperset(owners):
            raise InputError(
                f"{some(owners)} share a photo, so nothing was erased. Erase that with --photo, or "
                f"remove it from {label} first. catalog audit names it."
            )
        if label not in owners:
            found.remove(digest)
    if not found and not stored.products.was_named(label):
        raise _no_trace(label)
    return found


def _no_trace(name: str) -> InputError:
    return InputError(
        f"The catalogue holds no trace of {name}, so nothing was erased. "
        "See catalog list --photos. For a photo that was removed long ago, give its file."
    )
