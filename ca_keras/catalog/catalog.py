"""`Catalog`: products on disk, and the recogniser that picks among them."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ca_keras import files
from ca_keras.catalog import assessing, fine_tuning, store
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log, require_at_least
from ca_keras.matching import fitting
from ca_keras.matching.fitting import Recipe
from ca_keras.matching.recogniser import Recogniser
from ca_keras.networks import backbones, embedding, loading


class Catalog:
    """Opens the folder that `Catalog.build` wrote. `predict` and `export` take a catalogue.

    It keeps each photo's embedding and never the photo. An edit is on disk when it returns, whole
    or not at all, and several processes may edit at once.

    Attributes:
        path: The folder.
    """

    def __init__(self, path: files.PathLike) -> None:
        self.path = Path(path)
        self._loaded: tuple[int, Recogniser] | None = None
        with store.opened(self.path) as stored:
            self._recipe = Recipe(**stored.state()[1])

    def __repr__(self) -> str:
        return f"Catalog({str(self.path)!r})"

    @classmethod
    def build(
        cls,
        examples: Examples,
        path: files.PathLike,
        *,
        backbone: files.PathLike | keras.Model = backbones.DEFAULT,
        image_size: int = 224,
        fine_tune_epochs: int = 0,
        head: str = "linear",
        shortlist: int = 5,
        full_context: bool = False,
        seed: int = 0,
        skip_unreadable: bool = False,
    ) -> Catalog:
        """Trains a recogniser on labelled photos, and enrols them in a new folder.

        Args:
            examples: The photos, with their products as classes. Any number of each will do.
            path: The folder.
            backbone: A name for `load_backbone`, or a model of pixels in [0, 1].
            image_size: The side to which photos are resized, unless the backbone fixes it.
            fine_tune_epochs: Passes over the products with ten or more photos that train a copy
                of the backbone. With none it stays frozen.
            head: Stage one: "linear" or "cosine".
            shortlist: How many products stage one passes to the Matching Network.
            full_context: Gives the Matching Network full context embeddings.
            seed: Picks the held-out photos and the initial weights.
            skip_unreadable: Leaves out photos that cannot be decoded, in place of naming them.
        """
        folder, recipe = Path(path), Recipe(head, shortlist, full_context, seed)
        require_at_least(0, fine_tune_epochs=fine_tune_epochs)
        require_at_least(4, image_size=image_size)
        _require_new(folder)
        if isinstance(backbone, keras.Model):
            network = backbones.as_backbone(backbone, image_size)
        else:
            network = backbones.load_backbone(backbone, image_size)
        photos, features = _embedded(network, examples, skip_unreadable)
        with files.claimed(folder, wait=False):
            _require_new(folder)
            with files.atomic(folder / store.BACKBONE) as scratch:
                network.save(scratch)
                network = loading.load(scratch)  # A copy, and proof that it will open again.
                if fine_tune_epochs:
                    fine_tuning.fine_tune(network, photos, fine_tune_epochs, seed)
                    network.save(scratch)
                    photos, features = _embedded(network, photos, False)
            with store.created(folder, dataclasses.asdict(recipe)) as stored:
                stored.insert(_entries(photos, features))
                del features
                names, gallery = stored.gallery()
                stored.set_fit(fitting.fit(gallery, recipe), len(names))
        catalog = cls(folder)
        catalog._backbone = network
        return catalog

    def add(self, examples: Examples, *, skip_unreadable: bool = False) -> None:
        """Enrols new products, or more photos of old ones. A photo is never enrolled twice.

        Nothing is trained, unless the products have doubled since the last fit.
        """
        photos, features = _embedded(self._backbone, examples, skip_unreadable)
        with store.opened(self.path, writes=True) as stored:
            stored.insert(_entries(photos, features))
            has_doubled = len(stored.counts()) >= 2 * stored.state()[2]
        if has_doubled:
            log.info("The catalogue has doubled, so its recogniser is trained again.")
            self.refit()

    def remove(self, *products: str, photos: Sequence[files.PathLike] = ()) -> None:
        """Removes products, and single photos by their file or by their name in `photos()`.

        If any of them is not in the catalogue, nothing is removed.
        """
        given = [photos] if isinstance(photos, str | os.PathLike) else photos
        with store.opened(self.path, writes=True) as stored:
            for photo in dict.fromkeys(map(str, given)):
                stored.delete_photo(_storable(photo), embedding.digest(photo))
            for product in dict.fromkeys(products):
                stored.delete_product(_storable(product))

    def refit(self) -> None:
        """Trains the whitening, the Matching Network and `known` again, from the embeddings."""
        with store.opened(self.path) as stored:
            names, gallery = stored.gallery()
        fit = fitting.fit(gallery, self._recipe)
        with store.opened(self.path, writes=True) as stored:
            stored.set_fit(fit, len(names))

    def products(self) -> dict[str, int]:
        """Each product's number of photos, in the order of their names."""
        with store.opened(self.path) as stored:
            return stored.counts()

    def photos(self, product: str) -> list[str]:
        """The names of one product's photos: the paths that they were enrolled from."""
        with store.opened(self.path) as stored:
            return stored.photo_names(_storable(product))

    def evaluate(
        self,
        examples: Examples,
        *,
        report: files.PathLike | None = None,
        skip_unreadable: bool = False,
    ) -> dict[str, Any]:
        """Scores labelled photos. Those of products that are not enrolled only test `known`.

        Args:
            examples: Photos that the catalogue has not seen.
            report: Where to write an HTML page of the most confused products.
            skip_unreadable: Leaves out photos that cannot be decoded.

        Returns:
            The `accuracy` with its `ci95`, the number of `photos`, `first_stage`,
            `shortlist_recall`, `baseline_classifier`, `baseline_embeddings`, the share called
            `known`, and all these `by_product`. `recall_by_length` is for shorter shortlists.
            With photos of other products, `strangers` has their number of `photos`, the share
            called `known`, and the `auroc`.
        """
        photos, features = _embedded(self._backbone, examples, skip_unreadable)
        with store.opened(self.path) as stored:
            recogniser, (_, gallery) = self._recogniser_of(stored), stored.gallery()
        found, answers = assessing.assess(recogniser, gallery, photos, features)
        if report is not None:
            assessing.write_page(report, found, photos, answers)
        return found

    # For the library's own use.

    @functools.cached_property
    def _backbone(self) -> keras.Model:
        return loading.load(self.path / store.BACKBONE)

    def recogniser(self) -> Recogniser:
        """The catalogue as it stands now, ready to answer."""
        with store.opened(self.path) as stored:
            return self._recogniser_of(stored)

    def _recogniser_of(self, stored: store.Store) -> Recogniser:
        revision = stored.state()[0]
        if self._loaded is None or self._loaded[0] != revision:
            self._loaded = None
            names, gallery = stored.gallery()
            source = f"catalogue {self.path.resolve().name}, revision {revision}"
            parts = self._backbone, gallery, names, stored.fit(), self._recipe, source
            self._loaded = revision, Recogniser(*parts)
        return self._loaded[1]


def _require_new(folder: Path) -> None:
    if (folder / store.DATABASE).exists():
        raise InputError(f"{folder} is a catalogue already. Use catalog add, or a new folder.")
    files.require_unused(folder, "--catalog")


def _embedded(backbone: keras.Model, examples: Examples, skip: bool) -> tuple[Examples, np.ndarray]:
    """The photos that can be read, and their features."""
    if examples.targets is not None:
        raise InputError("A catalogue needs photos with product names, not numeric targets.")
    features, problems = embedding.features_of(backbone, examples)
    photos = examples.without(problems, examples.files if problems else [], skip)
    return photos, np.delete(features, list(problems), axis=0) if problems else features


def _entries(photos: Examples, features: np.ndarray) -> Iterator[store.Photo]:
    for row, label, vector in zip(photos.rows, photos.labels, features, strict=True):
        digest = embedding.digest(photo := photos.store[row])
        name = photo if isinstance(photo, str) else digest.hex()
        yield _storable(photos.class_names[label]), _storable(name), digest, vector


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
