"""From a user's examples to the photos that a catalogue keeps, or is scored on."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import keras
import numpy as np

from ca_keras import files
from ca_keras.catalog.photos import Photo
from ca_keras.catalog.products import storable
from ca_keras.catalog.store import Store
from ca_keras.data import identifiers, notices
from ca_keras.data.examples import Examples
from ca_keras.data.reading import image_paths
from ca_keras.errors import InputError, log, some
from ca_keras.networks import embedding, text

Unlabelled = files.PathLike | Sequence[files.PathLike] | Examples
Details = Mapping[str, Mapping[str, object]]
_Value = TypeVar("_Value")


class Batch(NamedTuple):
    """Readable photos with what the backbone made of them."""

    photos: Examples
    features: np.ndarray
    patches: np.ndarray
    digests: list[bytes]

    def take(self, mask: np.ndarray) -> "Batch":
        """Some of the photos."""
        digests = [self.digests[row] for row in np.flatnonzero(mask)]
        return Batch(self.photos.take(mask), self.features[mask], self.patches[mask], digests)

    def distinct(self) -> "Batch":
        """Each photo once, since a repeat is no new evidence."""
        is_first = np.zeros(len(self.digests), bool)
        is_first[np.unique(self.digests, return_index=True)[1]] = True
        if not is_first.all():
            log.warning("Left out %d photos that repeat others.", (~is_first).sum())
        return self.take(is_first)

    def entries(self, stored: Store, uses_contexts: bool = False) -> Iterator[Photo]:
        """The photos as the store takes them."""
        photos, labels = self.photos, list(map(stored.products.spelling, self.photos.class_names))
        context = photos.main_context if uses_contexts else None
        levels = [*map(storable, context.levels), ""] if context else [""]
        codes = context.codes if context else np.zeros(len(photos), int)
        for row, digest in enumerate(self.digests):
            source = photos.store[photos.rows[row]]
            path = storable(source) if isinstance(source, str) else digest.hex()
            label, arrays = labels[photos.labels[row]], (self.features[row], self.patches[row])
            yield Photo(label, path, digest, levels[codes[row]], *arrays)


def embedded(backbone: keras.Model, examples: Examples, skip_unreadable: bool) -> Batch:
    """The photos that can be read, through the backbone."""
    if examples.targets is not None:
        raise InputError("A catalogue needs photos with product names, not numeric targets.")
    found = embedding.embed_all(backbone, examples)
    features, patches, problems = found.features, found.patches, found.problems
    photos = examples.without(problems, examples.files if problems else [], skip_unreadable)
    if problems:
        features, patches = (
            np.delete(some, list(problems), axis=0) for some in (features, patches)
        )
    return Batch(
        photos, features, patches, [d for r, d in enumerate(found.digests) if r not in problems]
    )


def part_of(examples: Examples, *wanted: str) -> Examples:
    """Where the data has a split of its own, the first of these parts that it has."""
    present = set() if examples.parts is None else set(examples.parts)
    if len(present) < 2 or not (part := next((name for name in wanted if name in present), None)):
        return examples
    inside = np.asarray(examples.parts == part)
    log.info(
        "The data has a split, so only its %d %s photos are used, and not the %d of %s.",
        *(inside.sum(), part, (~inside).sum(), some(sorted(present - {part}))),
    )
    return examples.take(inside)


def without_labels(source: Unlabelled) -> Examples:
    """Image files, or all those below some folders or in some manifests, as one class."""
    if isinstance(source, Examples):
        return source
    given = [source] if not isinstance(source, Sequence) or isinstance(source, str) else source
    places = (files.existing(path, "The unlabelled photo or folder") for path in given)
    paths = [path for place in places for path in image_paths(place)]
    if not paths:
        raise InputError(f"There are no images in {source}. Check the path.")
    return Examples.from_arrays(paths, ["unlabelled"] * len(paths))


def keep(
    stored: Store,
    batch: Batch | None,
    copies: Batch | None,
    loose: Batch | None,
    contexts: bool,
    origin: str,
) -> None:
    """Stores labelled photos, with `contexts` or without, their copies, and unlabelled photos."""
    if batch:
        enrol(stored, batch, contexts, origin)
    if batch and copies:
        sources = {photo.label: photo.digest for photo in batch.entries(stored)}
        stored.photos.insert_copies((sources[own.label], own) for own in copies.entries(stored))
    if loose:
        stored.photos.insert_unlabelled(loose.entries(stored))


def enrol(stored: Store, batch: Batch, uses_contexts: bool, origin: str = "") -> None:
    """Adds the photos, and says which were there already or now stand for two products."""
    photos = batch.photos
    unused = [c.name for c in photos.contexts if c is not photos.main_context or not uses_contexts]
    if unused:
        why = (
            "uses only the first discrete context"
            if uses_contexts
            else "was built with --nocontext"
        )
        log.warning("The catalogue %s, so these are not used: %s.", why, some(unused))
    entries = list(batch.entries(stored, uses_contexts))
    ids = {label: stored.products.ensure(label) for label in {photo.label: 0 for photo in entries}}
    owned = [(ids[photo.label], photo) for photo in entries]
    if repeats := len(photos) - stored.photos.insert(owned, origin):
        log.warning("%d of these photos were enrolled already, and are kept once.", repeats)
        if moved := stored.photos.set_contexts(owned):
            log.warning("%d of them now have another context.", moved)
    owners = stored.photos.owners(batch.digests)
    shared = {photo.digest: photo.path for photo in entries if len(owners[photo.digest]) > 1}
    if shared:
        log.warning(
            "%d photos are enrolled for more than one product: %s. Take one away with "
            "catalog remove --photo=FILE --product=NAME.",
            *(len(shared), some((f"{path} ({some(owners[d])})" for d, path in shared.items()), 3)),
        )


def describe(
    stored: Store,
    names: Mapping[str, str] | None,
    details: Details | None,
    not_enrolled: Container[str] = (),
) -> None:
    """Gives products their names and details, as text. A name enrols a product that is new.

    That is unless its label is `not_enrolled`, having had photos that were left out.
    """
    names = {str(label): storable(str(name)) for label, name in (names or {}).items()}
    named = (label for label, name in names.items() if name.strip() and label.strip())
    new = [own for own in named if own not in not_enrolled and stored.products.find(own) is None]
    if new and stored.state.layout().text_part is None:
        cause = f"Only a backbone with {text.MODEL} can enrol by name alone, unlike {some(new)}."
        if len(new) == len(names):
            raise InputError(f"{cause} Check the labels, or give each a photo.")
        log.warning(cause)
        new = []
    for old, what in identifiers.lost_zeros(new, list(stored.products.ids())) if new else ():
        raise InputError(f"The label {old!r} seems to be the enrolled {what}. Restore the zeros.")
    if new:
        log.warning("Enrolled by name alone until a photo comes: %s.", some(new))
    for label in new:
        stored.products.set_name(stored.products.ensure(label), names[label])
        stored.state.outdate()
    for product, name in _by_id(stored, names, "names").items():
        if name.strip() and stored.products.set_name(product, name):
            stored.state.outdate()
    for product, own in _by_id(stored, details or {}, "details").items():
        texts = {storable(str(key)): storable(str(value)) for key, value in own.items()}
        stored.products.set_details(product, texts)


def _by_id(stored: Store, by_label: Mapping[str, _Value], what: str) -> dict[int, _Value]:
    """It names the products that are not enrolled."""
    ids = {label: stored.products.find(str(label)) for label in by_label}
    absent = [label for label, product in ids.items() if product is None]
    if absent and len(absent) == len(ids):
        raise InputError(
            f"The {what} are of no enrolled product: {some(absent)}. Check the labels."
        )
    notices.passed_over(absent, f"product(s) with {what} but no enrolled photo")
    return {product: by_label[label] for label, product in ids.items() if product is not None}
