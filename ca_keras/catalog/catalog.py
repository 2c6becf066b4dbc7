"""`Catalog`: products on disk, and the recogniser that picks among them."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from ca_keras import files
from ca_keras.catalog import assessing, backbone_file, enrolling, fine_tuning, store
from ca_keras.catalog.enrolling import Batch, Unlabelled, storable
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log, require_at_least, some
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
        backbone: files.PathLike | keras.Model = backbones.FOR_CATALOGUES,
        image_size: int = 224,
        fine_tune_epochs: int = 0,
        head: str = "linear",
        shortlist: int = 5,
        full_context: bool = False,
        seed: int = 0,
        skip_unreadable: bool = False,
        unlabelled: Unlabelled | None = None,
        nocontext: bool = False,
    ) -> Catalog:
        """Trains a recogniser on labelled photos, and enrols them in a new folder.

        Args:
            examples: The photos, with their products as classes. Any number of each will do. Their
                first discrete context, such as stock or shop, is used. If they have a split, only
                its training part is enrolled.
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
            unlabelled: Photos like those that will be recognised, of any products: files, folders
                or examples. They stand in for a context that no enrolled product has.
            nocontext: Ignores contexts, now and in every later `add`.
        """
        folder, recipe = Path(path), Recipe(head, shortlist, full_context, seed, nocontext)
        require_at_least(0, fine_tune_epochs=fine_tune_epochs)
        require_at_least(4, image_size=image_size)
        _require_new(folder)
        loose = _loose(unlabelled, recipe)
        if isinstance(backbone, keras.Model):
            network = backbones.as_backbone(backbone, image_size)
        else:
            network = backbones.load_backbone(backbone, image_size)
        batch = enrolling.embedded(network, enrolling.part_of(examples, "train"), skip_unreadable)
        with files.claimed(folder, wait=False):
            _require_new(folder)
            with files.atomic(folder / store.BACKBONE) as scratch:
                network.save(scratch)
                network = loading.load(scratch)  # A copy, and proof that it will open again.
                if fine_tune_epochs:
                    fine_tuning.fine_tune(network, batch.photos, fine_tune_epochs, seed)
                    network.save(scratch)
                    batch = enrolling.embedded(network, batch.photos, False)
            layout = backbone_file.layout_of(network, folder)
            with store.created(folder, dataclasses.asdict(recipe), layout) as stored:
                enrolling.enrol(stored, batch, not nocontext)
                del batch
                if loose is not None:
                    _keep_unlabelled(stored, enrolling.embedded(network, loose, skip_unreadable))
                names, enrolled = stored.enrolled()
                log.info("Training the recogniser on %d products.", len(names))
                stored.set_fit(fitting.fit(enrolled, recipe), len(names))
        catalog = cls(folder)
        catalog._backbone = network
        return catalog

    def add(
        self,
        examples: Examples | None = None,
        *,
        skip_unreadable: bool = False,
        unlabelled: Unlabelled | None = None,
    ) -> None:
        """Enrols new products, or more photos of old ones. A photo is never enrolled twice.

        Nothing is trained unless, since the last fit, the products have doubled, a context has
        come or doubled, or there are new `unlabelled` photos. The arguments are those of `build`.
        """
        if examples is None and unlabelled is None:
            raise InputError("Name the photos to add with --data, --dataset or --unlabelled.")
        given = examples and enrolling.part_of(examples, "train"), _loose(unlabelled, self._recipe)
        batch, loose = (
            None if some is None else enrolling.embedded(self._backbone, some, skip_unreadable)
            for some in given
        )
        with store.opened(self.path, writes=True) as stored:
            if batch is not None:
                enrolling.enrol(stored, batch, not self._recipe.nocontext)
            if loose is not None and _keep_unlabelled(stored, loose):
                reason = "There are new unlabelled photos"
            elif len(stored.counts()) >= 2 * stored.state()[2]:
                reason = "The catalogue has doubled"
            elif batch and batch.photos.contexts and (grown := _outgrown(stored)):
                reason = f"The context {some(grown)} is new, or has doubled"
            else:
                return
        log.info("%s, so the recogniser is trained again.", reason)
        self.refit()

    def remove(
        self, *products: str, photos: Sequence[files.PathLike] = (), product: str | None = None
    ) -> None:
        """Removes products, and single photos by their file or by their name in `photos()`.

        `product` says whose photos are meant, where one file is enrolled for several. If anything
        is not in the catalogue, or a photo belongs to one of `products`, nothing is removed.
        """
        given = [photos] if isinstance(photos, str | os.PathLike) else photos
        if product is not None and not given:
            raise InputError(
                "--product goes with --photo. To remove a product, give just its name."
            )
        with store.opened(self.path, writes=True) as stored:
            whole = dict.fromkeys(stored.spelling(storable(name)) for name in products)
            for photo in dict.fromkeys(map(str, given)):
                named = storable(photo), embedding.digest(photo), product and storable(product)
                if (owner := stored.delete_photo(*named)) in whole:
                    raise InputError(
                        f"It is unclear whether to remove all of {owner} or only its photo "
                        f"{photo}, so nothing was removed. Give just the name, or just --photo."
                    )
            for name in whole:
                stored.delete_product(name)

    def refit(self) -> None:
        """Trains the metric, the Matching Network and `known` again, from the embeddings."""
        with store.opened(self.path) as stored:
            names, enrolled = stored.enrolled()
        fit = fitting.fit(enrolled, self._recipe)
        with store.opened(self.path, writes=True) as stored:
            stored.set_fit(fit, len(names))

    def products(self) -> dict[str, int]:
        """Each product's number of photos, in the order of their names."""
        with store.opened(self.path) as stored:
            return stored.counts()

    def photos(self, product: str) -> list[str]:
        """The names of one product's photos: the paths that they were enrolled from."""
        with store.opened(self.path) as stored:
            return stored.photo_names(storable(product))

    def evaluate(
        self,
        examples: Examples,
        *,
        report: files.PathLike | None = None,
        skip_unreadable: bool = False,
    ) -> dict[str, Any]:
        """Scores labelled photos. Those of products that are not enrolled only test `known`.

        Args:
            examples: Photos that the catalogue has not seen. Copies of enrolled ones are left
                out. If the examples have a split, its test part is used, or else its `val`.
            report: Where to write an HTML page of the most confused products.
            skip_unreadable: Leaves out photos that cannot be decoded.

        Returns:
            The `accuracy` with its `ci95`, the number of `photos`, `first_stage`, `second_stage`
            (the Matching Network alone, on the shortlist), `shortlist_recall`, `baseline_matching`
            (on stage one's features), `baseline_classifier` and `baseline_embeddings` (on the
            backbone's), the share called `known`, and all these `by_product` and `by_context`.
            `recall_by_length` is for shorter shortlists, and `copies` counts the photos left out.
            With photos of other products, `strangers` has their number of `photos`, the share
            called `known`, and the `auroc`.
        """
        if report is not None:
            inputs = [self.path, *(examples.files if examples.is_encoded else ())]
            files.require_no_input(report, "--report", inputs, kind=".html")
        examples = enrolling.part_of(examples, "test", "val")
        batch = enrolling.embedded(self._backbone, examples, skip_unreadable)
        with store.opened(self.path) as stored:
            recogniser, (_, enrolled) = (
                self._recogniser_of(stored, self._backbone),
                stored.enrolled(),
            )
            unseen = assessing.without_copies(batch, stored.owners(batch.digests))
            names = [stored.spelling(storable(name)) for name in unseen.photos.class_names]
        found, answers = assessing.assess(recogniser, enrolled.gallery, unseen, names)
        found["copies"] = len(batch.photos) - len(unseen.photos)
        if report is not None:
            assessing.write_page(report, found, unseen.photos, names, answers)
        return found

    # For the library's own use.

    def recogniser(self) -> Recogniser:
        """The catalogue as it stands now, ready to answer."""
        backbone = self._backbone  # Before the transaction, since loading opens one of its own.
        with store.opened(self.path) as stored:
            return self._recogniser_of(stored, backbone)

    @functools.cached_property
    def _backbone(self) -> keras.Model:
        return backbone_file.load(self.path)

    def _recogniser_of(self, stored: store.Store, backbone: keras.Model) -> Recogniser:
        revision = stored.state()[0]
        if self._loaded is None or self._loaded[0] != revision:
            self._loaded = None
            if not (fit := stored.fit()):
                raise InputError(
                    f"The trained recogniser in {self.path / store.DATABASE} is damaged. Run "
                    f"ca-keras catalog refit --catalog={self.path} to train it again."
                )
            source = f"catalogue {self.path.resolve().name}, revision {revision}"
            recogniser = Recogniser(backbone, stored.enrolled, fit, self._recipe, source)
            self._loaded = revision, recogniser
        return self._loaded[1]


def _require_new(folder: Path) -> None:
    if (folder / store.DATABASE).exists():
        raise InputError(f"{folder} is a catalogue already. Use catalog add, or a new folder.")
    files.require_unused(folder, "--catalog", [store.BACKBONE])


def _loose(unlabelled: Unlabelled | None, recipe: Recipe) -> Examples | None:
    if unlabelled is not None and recipe.nocontext:
        raise InputError("A catalogue built with --nocontext has no use for --unlabelled. Drop it.")
    return None if unlabelled is None else enrolling.without_labels(unlabelled)


def _outgrown(stored: store.Store) -> list[str]:
    return fitting.outgrown(stored.fit(), stored.context_sizes())


def _keep_unlabelled(stored: store.Store, batch: Batch) -> int:
    return stored.insert_unlabelled(enrolling.entries(batch, batch.photos.class_names))
