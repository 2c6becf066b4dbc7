"""`Catalog`: products on disk, and the recogniser that picks among them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ca_keras import choices, files
from ca_keras.catalog import (
    assessing,
    auditing,
    backbone_file,
    calibrating,
    database,
    enrolling,
    fine_tuning,
)
from ca_keras.catalog.enrolling import Batch, Details, Unlabelled
from ca_keras.catalog.store import Store
from ca_keras.catalog.upkeep import Upkeep
from ca_keras.data import encoded
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log, require_at_least, some
from ca_keras.matching import acceptance, fitting, suspicion
from ca_keras.matching.fitting import Recipe
from ca_keras.matching.gallery import Enrolled, Fit
from ca_keras.matching.recogniser import Recogniser
from ca_keras.networks import backbones, loading


class Catalog(Upkeep):
    """Opens the folder that `Catalog.build` wrote. `predict` and `export` take a catalogue.

    It keeps each photo's embedding and never the photo. An edit is on disk when it returns, whole
    or not at all, and several processes may edit at once.

    Attributes:
        path: The folder.
    """

    def __init__(self, path: files.PathLike) -> None:
        super().__init__(path)
        self._loaded: tuple[tuple[int, bool], Recogniser] | None = None
        with database.opened(self.path) as stored:
            self._recipe = Recipe(**stored.state()[1])

    def __repr__(self) -> str:
        return f"Catalog({str(self.path)!r})"

    @classmethod
    def build(
        cls,
        examples: Examples,
        path: files.PathLike,
        *,
        backbone: files.PathLike | keras.Model = choices.CATALOGUE_BACKBONE,
        image_size: int = 224,
        fine_tune_epochs: int = 0,
        head: str = "linear",
        shortlist: int = 5,
        full_context: bool = False,
        seed: int = 0,
        skip_unreadable: bool = False,
        unlabelled: Unlabelled | None = None,
        nocontext: bool = False,
        details: Details | None = None,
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
            details: For each product, texts that its answers return, such as a barcode.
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
            with files.atomic(folder / database.BACKBONE) as scratch:
                network.save(scratch)
                network = loading.load(scratch)  # A copy, and proof that it will open again.
                if fine_tune_epochs:
                    fine_tuning.fine_tune(network, batch.photos, fine_tune_epochs, seed)
                    network.save(scratch)
                    batch = enrolling.embedded(network, batch.photos, False)
            layout = backbone_file.layout_of(network, folder)
            with database.created(folder, dataclasses.asdict(recipe), layout) as stored:
                enrolling.enrol(stored, batch, not nocontext)
                del batch
                enrolling.keep_details(stored, details or {})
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
        details: Details | None = None,
    ) -> None:
        """Enrols new products, or more photos of old ones. A photo is never enrolled twice.

        Nothing is trained unless, since the last fit, the products have doubled, a context has
        come or doubled, or there are new `unlabelled` photos. The arguments are those of `build`.
        New `details` replace those of the same product and column, and need no photos.
        """
        if examples is None and unlabelled is None and not details:
            raise InputError("Name the photos to add with --data, --dataset or --unlabelled.")
        given = examples and enrolling.part_of(examples, "train"), _loose(unlabelled, self._recipe)
        batch, loose = (
            None if some is None else enrolling.embedded(self._backbone, some, skip_unreadable)
            for some in given
        )
        added = batch.photos.class_names if batch else ["unlabelled photos" if loose else "details"]
        with database.editing(self.path, f"add {some(added, 3)}") as stored:
            revision = stored.state()[0] + 1
            if batch is not None:
                enrolling.enrol(stored, batch, not self._recipe.nocontext)
            enrolling.keep_details(stored, details or {})
            if loose is not None and _keep_unlabelled(stored, loose):
                reason = "There are new unlabelled photos"
            elif len(stored.counts()) >= 2 * stored.state()[2]:
                reason = "The catalogue has doubled"
            elif batch and batch.photos.contexts and (grown := _outgrown(stored)):
                reason = f"The context {some(grown)} is new, or has doubled"
            else:
                return
        log.info("%s, so the recogniser is trained again.", reason)
        self._refit(revision)

    def refit(self) -> None:
        """Trains the metric, the Matching Network and the judge again, from the embeddings."""
        self._refit(None)

    def calibrate(
        self, examples: Examples, precision: float = 0.95, *, skip_unreadable: bool = False
    ) -> dict[str, Any]:
        """Fits `confidence` and `known` to held-back photos, and sets the bar for `accept`.

        Args:
            examples: Labelled photos like those that will be asked about, with their usual share
                of products that are not enrolled. Copies of enrolled ones are left out. If the
                examples have a split, its `val` part is used, or else its test part.
            precision: The share of accepted answers that must be right. If the photos cannot show
                it, the error says how many would.
            skip_unreadable: Leaves out photos that cannot be decoded.

        Returns:
            The `precision`, the `bar` of confidence, the `coverage`, which is the share of the
            photos that reach it, the numbers of `photos` and `strangers`, and `outdated`.
        """
        if not 0 < precision < 1:
            raise InputError(f"--precision is a share below 1, such as 0.95, but is {precision:g}.")
        examples = enrolling.part_of(examples, "val", "test")
        acceptance.require_enough(len(examples), precision)
        batch = enrolling.embedded(self._backbone, examples, skip_unreadable)
        with database.opened(self.path) as stored:
            recogniser, revision = self._recogniser_of(stored), stored.state()[0]
            batch, names = _unseen(stored, batch.distinct())
        acceptance.require_enough(len(batch.photos), precision)
        truth = assessing.numbered(recogniser, names)[batch.photos.labels]
        found = calibrating.calibrate(recogniser, batch.features, batch.patches, truth, precision)
        with database.editing(self.path, "calibrate") as stored:
            found = found._replace(outdated=stored.state()[0] != revision)
            stored.set_calibration(found)
        return found.summary()

    def audit(self, *, report: files.PathLike | None = None) -> dict[str, Any]:
        """Finds what to mend, from the embeddings alone, and writes any `report` as an HTML page.

        Returns:
            Three lists, each worst first, whose entries have the `command` that mends them.
            `suspect_photos` have a `photo`, its `product`, the one that it `looks_like`, and by
            what `margin`. `look_alikes` have two `products`, their `likeness`, and whether they
            seem a `duplicate`. `weak_products` have a `product`, its `photos` and the `reason`.
        """
        with database.opened(self.path) as stored:
            fit, (names, enrolled) = self._fit_of(stored), stored.enrolled(with_patches=False)
        if report is not None:
            photos = map(encoded.file_of, enrolled.names)
            files.require_no_input(report, "--report", [self.path, *photos], kind=".html")
        mapped = suspicion.comparable(enrolled, fitting.shift_of(fit))
        audited = auditing.Audited(names, mapped, np.asarray(enrolled.names)[mapped.origins])
        del enrolled
        found = auditing.audit(audited, self.path)
        if report is not None:
            auditing.write_page(report, found, audited)
        return found

    def evaluate(
        self,
        examples: Examples,
        *,
        report: files.PathLike | None = None,
        skip_unreadable: bool = False,
    ) -> dict[str, Any]:
        """Scores labelled photos. Those of products that are not enrolled are strangers.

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
            `coverage` is the share of all photos that are accepted, `precision` the share of those
            that are right, and `calibration_error` the expected one of `confidence`.
            With photos of other products, `strangers` has their number of `photos`, the share
            called `known`, and the `auroc`.
        """
        if report is not None:
            inputs = [self.path, *(examples.files if examples.is_encoded else ())]
            files.require_no_input(report, "--report", inputs, kind=".html")
        examples = enrolling.part_of(examples, "test", "val")
        batch = enrolling.embedded(self._backbone, examples, skip_unreadable)
        with database.opened(self.path) as stored:
            recogniser = self._recogniser_of(stored)
            enrolled, (unseen, names) = (
                stored.enrolled(with_patches=False)[1],
                _unseen(stored, batch),
            )
        found, answers = assessing.assess(recogniser, enrolled.gallery, unseen, names)
        found["copies"] = len(batch.photos) - len(unseen.photos)
        if report is not None:
            assessing.write_page(report, found, unseen.photos, names, answers)
        return found

    # For the library's own use.

    def holds(self, digests: Iterable[bytes]) -> set[bytes]:
        """Those of these photos that are enrolled."""
        with database.opened(self.path) as stored:
            return set(stored.owners(digests))

    def spelled(self, labels: Iterable[str]) -> list[str]:
        """The labels as the catalogue spells them."""
        with database.opened(self.path) as stored:
            return list(map(stored.spelling, labels))

    def recogniser(self, paths: bool = True) -> Recogniser:
        """The catalogue as it stands now. Without `paths` it knows its photos only by number."""
        self._backbone  # noqa: B018 - before the transaction, since loading opens one of its own.
        with database.opened(self.path) as stored:
            return self._recogniser_of(stored, paths)

    @functools.cached_property
    def _backbone(self) -> keras.Model:
        return backbone_file.load(self.path)

    def _recogniser_of(self, stored: Store, paths: bool = True) -> Recogniser:
        def read() -> tuple[list[str], Enrolled]:
            labels, photos = stored.enrolled()
            numbers = [f"photo {row}" for row in range(len(photos.names))]
            return labels, photos if paths else photos._replace(names=numbers)

        revision = stored.state()[0]
        if self._loaded is None or self._loaded[0] != (revision, paths):
            self._loaded = None
            source = f"catalogue, revision {revision}"
            given = (
                self._fit_of(stored),
                self._recipe,
                source,
                stored.calibration(),
                stored.details(),
            )
            self._loaded = (revision, paths), Recogniser(self._backbone, read, *given)
        return self._loaded[1]

    def _fit_of(self, stored: Store) -> Fit:
        if not (fit := stored.fit()):
            raise InputError(
                f"The trained recogniser in {self.path / database.FILE} is damaged. Run "
                f"ca-keras catalog refit --catalog={self.path} to train it again."
            )
        return fitting.current(fit)

    def _refit(self, continues: int | None) -> None:
        with database.opened(self.path) as stored:
            names, enrolled = stored.enrolled()
        fit = fitting.fit(enrolled, self._recipe)
        with database.editing(self.path, "refit", continues) as stored:
            stored.set_fit(fit, len(names))


def _unseen(stored: Store, batch: Batch) -> tuple[Batch, list[str]]:
    """The photos that are not enrolled, and their classes as the catalogue spells them."""
    unseen = assessing.without_copies(batch, stored.owners(batch.digests))
    return unseen, [stored.spelling(name) for name in unseen.photos.class_names]


def _require_new(folder: Path) -> None:
    if (folder / database.FILE).exists():
        raise InputError(f"{folder} is a catalogue already. Use catalog add, or a new folder.")
    files.require_unused(folder, "--catalog", [database.BACKBONE])


def _loose(unlabelled: Unlabelled | None, recipe: Recipe) -> Examples | None:
    if unlabelled is not None and recipe.nocontext:
        raise InputError("A catalogue built with --nocontext has no use for --unlabelled. Drop it.")
    return None if unlabelled is None else enrolling.without_labels(unlabelled)


def _outgrown(stored: Store) -> list[str]:
    return fitting.outgrown(stored.fit(), stored.context_sizes())


def _keep_unlabelled(stored: Store, batch: Batch) -> int:
    return stored.insert_unlabelled(enrolling.entries(batch, batch.photos.class_names))
