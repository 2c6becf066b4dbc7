"""`Catalog`: products on disk, and the recogniser that picks among them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from ca_keras import choices, files, progress
from ca_keras.catalog import (
    audit,
    augmenting,
    backbone_file,
    blanks,
    calibration,
    database,
    enrolment,
    erasure,
    evaluation,
    finding,
    fine_tuning,
    opening,
    refitting,
    review,
    scene_evaluation,
    scene_reading,
)
from ca_keras.catalog.editor import Editor, Paths, as_list
from ca_keras.catalog.enrolment import Details, Unlabelled
from ca_keras.catalog.photos import Photo
from ca_keras.catalog.scene_reading import Read
from ca_keras.catalog.store import Store
from ca_keras.data import encoded, held, notices
from ca_keras.data.examples import Examples
from ca_keras.data.folder_labels import as_products
from ca_keras.data.scenes import has_boxes
from ca_keras.errors import InputError, ShortageError, log, require_at_least, some
from ca_keras.networks import backbones, embedding, loading
from ca_keras.recognition import decision, fitting, weights
from ca_keras.recognition.decision import Asked
from ca_keras.recognition.finder import Finder
from ca_keras.recognition.gallery import needs_copies
from ca_keras.recognition.options import Options
from ca_keras.recognition.recogniser import Networks, Recogniser, Texts


class Catalog(Editor):
    """Opens the folder that `Catalog.build` wrote. `predict` and `export` take a catalogue.

    It keeps each photo's embedding and never the photo. An edit is on disk when it returns, whole
    or not at all, and several processes may edit at once.

    Attributes:
        path: The folder.
    """

    def __init__(self, path: files.PathLike) -> None:
        super().__init__(path)
        self._snapshot: opening.Snapshot | None = None
        self._recognisers: dict[bool, Recogniser] = {}
        self._backbones: Callable[[], keras.Model] = functools.cache(
            functools.partial(backbone_file.load, self.path)
        )
        self._finders = functools.lru_cache(1)(functools.partial(finding.network_of, self.path))
        with database.opened(self.path) as stored:
            self._options = Options(**stored.state.settings())

    def __repr__(self) -> str:
        return f"Catalog({str(self.path)!r})"

    @classmethod
    def build(
        cls,
        examples: Examples | None,
        path: files.PathLike,
        *,
        backbone: files.PathLike | keras.Model = choices.CATALOGUE_BACKBONE,
        image_size: int = 224,
        fine_tune_epochs: int | None = None,
        head: str = "auto",
        shortlist: int | None = None,
        full_context: bool = False,
        seed: int = 0,
        skip_unreadable: bool = False,
        unlabelled: Unlabelled | None = None,
        nocontext: bool = False,
        details: Details | None = None,
        names: Mapping[str, str] | None = None,
        without: Sequence[str] = (),
        scenes: bool = False,
        origin: str = "",
    ) -> Catalog:
        """Trains a recogniser on labelled photos, and enrols them in a new folder.

        Args:
            examples: The photos, with their products as classes. Any number of each will do. Their
                first discrete context, such as stock or shop, is used. If they have a split, only
                its training part is enrolled. With None, the products have only their `names`.
            path: The folder.
            backbone: A name for `load_backbone`, or a model of pixels in [0, 1].
            image_size: The side to which photos are resized, unless the backbone fixes it.
            fine_tune_epochs: The most passes that tune a copy of the backbone's last block as the
                Matching Network's f and g. By default up to ten, if the backbone has SigLIP.
            head: Stage one: "linear", "cosine", or "auto" for the one that cross-validates better.
            shortlist: How many products stage one passes to the Matching Network. By default 5,
                10 or 20, by the size of the range and by cross-validation.
            full_context: Gives the Matching Network full context embeddings.
            seed: Picks the held-out photos and the initial weights.
            skip_unreadable: Leaves out photos that cannot be decoded, in place of naming them.
            unlabelled: Photos like those that will be recognised, of any products: files, folders
                or examples. They stand in for a context that no enrolled product has.
            nocontext: Ignores contexts, now and in every later `add`.
            details: For each product, texts that its answers return, such as a barcode.
            names: For each product, what it is called in words. Without one, its label serves.
                A product that has no photo is enrolled by its name alone.
            without: Parts to leave out, to see what they add: "copies", "domain_shift", "metric",
                "names", "matching_network" or "confidence".
            scenes: Gives it a finder, for whole photos. That is fitted to the examples' boxes, or
                else to scenes that are pasted together from them.
            origin: Where the photos came from, by which `take_back` finds them.
        """
        folder = Path(path)
        options = Options(head, shortlist, full_context, seed, nocontext, as_list(without))
        require_at_least(0, fine_tune_epochs=fine_tune_epochs or 0)
        require_at_least(4, image_size=image_size)
        _require_new(folder)
        if examples is None and not names:
            raise InputError("A catalogue needs photos or names. Give some.")
        given = examples and as_products(examples, nocontext=nocontext)
        examples, loose = given and enrolment.part_of(given, "train"), _loose(unlabelled, options)
        if isinstance(backbone, keras.Model):
            network = backbones.as_backbone(backbone, image_size)
        else:
            network = embedding.unchanging(backbones.load_backbone(backbone, image_size))
        finder = None
        if scenes:
            photos = examples.store[examples.rows] if examples else ()
            finder = finding.fitted([held.as_file(photo) for photo in photos], seed)
        copies = _copies(examples, network, options)
        if examples and examples.targets is None and "matching_network" not in options.without:
            network = fine_tuning.tuned(
                network, examples, copies, fine_tune_epochs, seed, skip_unreadable
            )
        else:
            notices.unused_flags(
                "a catalogue without stage two or photos", fine_tune_epochs=fine_tune_epochs
            )
        batch, copied, unnamed = (
            enrolment.embedded(network, own, skip_unreadable) if own else None
            for own in (examples, copies, loose)
        )
        nothing = blanks.embedded(network)
        with files.claimed(folder, wait=False):
            _require_new(folder)
            with files.atomic(folder / database.BACKBONE) as scratch:
                network.save(scratch)
                if isinstance(backbone, keras.Model) or fine_tune_epochs:
                    network = loading.load(scratch)  # A copy, and proof that it will open again.
            layout = backbone_file.layout_of(network, folder)
            with database.created(folder, dataclasses.asdict(options), layout) as stored:
                enrolment.keep(stored, batch, copied, unnamed, not nocontext, origin)
                del batch
                enrolment.describe(stored, names, details, given.class_names if given else ())
                stored.state.set_blanks(nothing)
                refitting.refit(stored)
                if finder:
                    finding.keep(stored, folder, *finder)
        catalog = cls(folder)
        catalog._backbones = lambda: embedding.unchanging(network)
        catalog._solve()
        return catalog

    def add(
        self,
        examples: Examples | None = None,
        *,
        skip_unreadable: bool = False,
        unlabelled: Unlabelled | None = None,
        details: Details | None = None,
        names: Mapping[str, str] | None = None,
        origin: str = "",
    ) -> None:
        """Enrols new products, or more photos of old ones. A photo is never enrolled twice.

        Nothing is trained unless, since the last fit, the products, a context or the names have
        doubled, or the `unlabelled` photos have changed. The arguments are those of `build`. New
        `names` and `details` replace those of the same product and column, and need no photos.
        A name enrols a product that is new.
        """
        if examples is None and unlabelled is None and not details and not names:
            raise InputError("Name the photos to add with --data, --dataset or --unlabelled.")
        given, copies = examples and self.labelled(examples), None
        if examples := given and enrolment.part_of(given, "train"):
            with database.opened(self.path) as stored:
                sizes, made = Counter(stored.products.counts()), stored.photos.copies_in_use()
            sizes.update(examples.class_names[label] for label in examples.labels)
            if needs_copies(list(sizes.values())) and made < augmenting.MOST:
                copies = _copies(examples, self._backbone, self._options)
        some_photos = examples, copies, _loose(unlabelled, self._options)
        batch, copied, loose = (
            enrolment.embedded(self._backbone, own, skip_unreadable) if own else None
            for own in some_photos
        )
        other = "unlabelled photos" if loose else "details" if details else "names"
        with self._changing(
            f"add {some(batch.photos.class_names, 3) if batch else other}"
        ) as stored:
            enrolment.keep(stored, batch, copied, loose, not self._options.nocontext, origin)
            enrolment.describe(stored, names, details, given.class_names if given else ())
            if (batch or loose or names) and (reason := refitting.reason_to_refit(stored)):
                log.info("%s, so the recogniser is trained again.", reason)
                refitting.refit(stored)
            else:
                refitting.embed_new_names(stored)

    def refit(self, *, scenes: bool = False) -> None:
        """Fits the recogniser again, from the embeddings.

        With `scenes` it also gets a finder, or a new one, for which the enrolled files are read.
        """
        with database.opened(self.path) as stored:
            photos = finding.intact(stored) if scenes else []
        finder = finding.fitted(photos, self._options.seed) if scenes else None
        with self._changing("refit") as stored:
            self._complete(stored)
            refitting.refit(stored)
            if finder:
                finding.keep(stored, self.path, *finder)
        self._solve()

    def erase(self, *products: str, photos: Paths = ()) -> int:
        """Removes products and single photos for good, also if they were removed before.

        The recogniser is fitted again without them, and no earlier edit can be undone afterwards.
        They also leave the feature cache. Exports that were published earlier still hold them.

        Returns:
            The number of photos.
        """
        if not products and not as_list(photos):
            raise InputError("Name the products to erase, or give --photo.")
        count = erasure.erase(self.path, products, as_list(photos))
        self._snapshot, self._recognisers = None, {}
        self.calibration()
        self._solve()
        return count

    def calibrate(
        self,
        examples: Examples | None = None,
        precision: float | None = None,
        *,
        recall: float | None = None,
        strangers: float | None = None,
        skip_unreadable: bool = False,
        scene: bool = False,
    ) -> dict[str, Any]:
        """Fits `confidence` and `known` to held-back photos, and sets the bars of the decisions.

        The catalogue keeps the photos' features, and calibrates itself again after every edit.

        Args:
            examples: Labelled photos like those that will be asked about, with their usual share
                of products that are not enrolled. Copies of enrolled ones are left out. If the
                examples have a split, its `val` part is used, or else its test part. By default
                the photos of the last calibration.
            precision: The share of accepted answers that must be right. If the photos cannot show
                it, the error says how many would. By default that of the last calibration, or 0.95.
            recall: The share of enrolled products' photos whose `choices` must hold the truth. By
                default as last time, or the highest up to 0.99 that takes three choices or fewer.
            strangers: The share of traffic that is not enrolled, or 0 for a complete range. By
                default as last time, or their share of the examples, or a tenth if those have none.
            skip_unreadable: Leaves out photos that cannot be decoded.
            scene: Calibrates the items that the finder finds in these whole photos, which have a
                calibration of their own. With boxes and a finder, that is done in any case.

        Returns:
            The `precision`, the `bar` of confidence, the `coverage`, which is the share of the
            photos that reach it, the numbers of `photos` and `strangers`, and `outdated`. Also
            the `recall` with its `mean_choices`, the share of enrolled products' photos that are
            `retaken`, the `stranger_share`, and the `curve` of `coverage` against `precision`.
            If scenes were calibrated too, `scenes` has the same for them.
        """
        with database.opened(self.path) as stored:
            kinds = stored.state.calibration(), stored.of_scenes().state.calibration()
        own, other = kinds[::-1] if scene else kinds
        earlier = (own or other).asked if own or other else Asked()  # type: ignore[union-attr]
        given = zip((precision, recall, strangers), earlier, strict=True)
        asked = Asked(*(old if new is None else new for new, old in given)).checked()  # type: ignore[arg-type]
        if examples is None:
            found = self._calibrated(None, asked, scene)
            if other and other.asked != asked:
                whose, flag = ("Framed photos", "Drop") if scene else ("Scenes", "Add")
                log.warning("%s keep their own precision. %s --scene to change it.", whose, flag)
            return found
        examples = enrolment.part_of(self.labelled(examples), "val", "test")
        decision.require_enough(len(examples), asked.precision)
        with database.opened(self.path) as stored:
            is_both = not scene and stored.state.finder() is not None and has_boxes(examples)
        if scene:
            read = self._scenes(self.recogniser(), examples, skip_unreadable)
            return self._calibrated(
                [photo for own in read for photo in own.held_back()], asked, True
            )
        batch = enrolment.embedded(self._backbone, examples, skip_unreadable).distinct()
        with database.opened(self.path) as stored:
            photos = list(batch.entries(stored))
        found = self._calibrated(photos, asked, False)
        if is_both:
            try:
                options = {"skip_unreadable": skip_unreadable, "scene": True, **asked._asdict()}
                found["scenes"] = self.calibrate(examples, **options)
            except InputError as error:
                log.warning("The items of scenes were not calibrated. %s", error)
        return found

    def _calibrated(self, new: list[Photo] | None, asked: Asked, scene: bool) -> dict[str, Any]:
        with database.editing(self.path, "calibrate" + " scenes" * scene) as whole:
            stored = whole.of_scenes() if scene else whole
            if not (photos := stored.photos.held_back() if new is None else new) and new is None:
                raise InputError("The catalogue keeps no held-back photos. Name some with --data.")
            if not scene:
                evaluation.require_enrolled(stored, [photo.label for photo in photos])
            stored.photos.set_held_back(list({photo.digest: photo for photo in photos}.values()))
            self._complete(stored)
            now, new_names = opening.as_stored(stored, self.path)
            stored.products.set_name_embeddings(new_names)
            found = calibration.calibrate(stored, now.pipeline, asked, new is not None)
            if found.outdated:
                raise ShortageError(found.failure)
            stored.state.set_calibration(found)
        return found.summary()

    def calibration(self, *, scene: bool = False) -> dict[str, Any] | None:
        """What `calibrate` returns, for the catalogue as it stands. `outdated` if none holds."""
        found = super().calibration(scene=scene)
        if found and found["outdated"] and self.products():
            renewed = self._current().scene_calibration if scene else self._current().calibration
            return renewed and renewed.summary()
        return found

    def audit(self, *, report: files.PathLike | None = None) -> dict[str, Any]:
        """Finds what to mend, from the embeddings alone, and writes any `report` as an HTML page.

        Returns:
            Lists, each worst first, whose entries have the `command` that mends them.
            `suspect_photos` have a `photo`, its `product`, the one that it `looks_like`, and by
            what `margin`. `shared_photos` have a `photo` and the `products` that all have it.
            `look_alikes` have two `products`, their `likeness`, and whether they seem a
            `duplicate`. `weak_products` have a `product`, its `photos` and the `reason`.
        """
        return audit.audit(self.path, report)

    def evaluate(
        self,
        examples: Examples,
        *,
        report: files.PathLike | None = None,
        skip_unreadable: bool = False,
        scene: bool = False,
    ) -> dict[str, Any]:
        """Scores labelled photos. Those of products that are not enrolled are strangers.

        Args:
            examples: Photos that the catalogue has not seen. Copies of enrolled ones are left
                out. If the examples have a split, its test part is used, or else its `val`.
            report: Where to write an HTML page of the most confused products.
            skip_unreadable: Leaves out photos that cannot be decoded.
            scene: Scores the finder too, on the whole photos in which the examples are boxes.

        Returns:
            The `accuracy` with its `ci95`, the number of `photos`, `first_stage`, `second_stage`
            (the Matching Network alone, on the shortlist), `shortlist_recall`, `baseline_matching`
            (on stage one's features), `baseline_classifier` and `baseline_embeddings` (on the
            backbone's), the share called `known`, and all these `by_product` and `by_context`.
            `recall_by_length` is for shorter shortlists, and `copies` counts the photos left out.
            `coverage` is the share of the photos that are accepted, `precision` the share of those
            that are right, and `calibration_error` the expected one of `confidence`. For enrolled
            products' photos there are the `recall` of the choices, their `mean_choices`, and the
            share that are `retaken`. These six leave out the `calibration_photos`, unless there are
            no others. With photos of other products, `strangers` has their number of `photos`, the
            share called `known`, and the `auroc`. With `scene` it gives `box_ap50`, the `precision`
            and `recall` of rightly named items, the numbers of `missed`, `false` and `misnamed`
            boxes, `coverage` and `accepted_precision`.
        """
        if report is not None:
            inputs = [self.path, *(examples.files if examples.is_encoded else ())]
            files.require_no_input(report, "--report", inputs, kind=".html")
        examples = enrolment.part_of(self.labelled(examples), "test", "val")
        if scene:
            recogniser = self.recogniser()
            read = self._scenes(recogniser, examples, skip_unreadable)
            with database.opened(self.path) as stored:
                calibrating = {photo.digest for photo in stored.of_scenes().photos.held_back()}
            return scene_evaluation.evaluate(read, recogniser.class_names, calibrating, report)
        batch = enrolment.embedded(self._backbone, examples, skip_unreadable).distinct()
        with self._at_one_revision() as (stored, snapshot):
            return evaluation.evaluate(stored, snapshot, batch, report)

    def review(
        self, photos: Unlabelled, *, report: files.PathLike | None = None, scene: bool = False
    ) -> dict[str, Any]:
        """Turns unlabelled photos from service into work for a person. It changes nothing.

        Args:
            photos: Up to 20,000 files, as folders, manifests or a list. Any that cannot be read
                is named and left out.
            report: Where to write an HTML page, which saves its answers as a manifest for `add`.
            scene: Reviews the items that the finder finds in these photos.

        Returns:
            The number of `photos`, and of each of the `decisions`. `missing` has groups of `photos`
            that seem to show one product that is not enrolled, each with the `nearest` that is.
            `uncertain` has each `photo` whose label would teach much, with its `choices`. Both have
            the best first. In `drift`, `drifted` says whether the photos differ from the held-back
            ones in `look`, in their `likeness` to the enrolled ones, or for some `products`. It is
            None, with a `reason`, where that cannot be checked.
        """
        examples = enrolment.without_labels(photos)
        if not examples.is_encoded or not all(isinstance(own, str) for own in examples.files):
            raise InputError("A review needs files, so that its answers can name them. Give paths.")
        review.require_few(len(examples))
        if report is not None:
            files.require_no_input(report, "--report", [self.path, *examples.files], kind=".html")
        if scene:
            wholes = dict.fromkeys(str(encoded.file_of(own)) for own in examples.files)
            found = scene_reading.items_in(self.recogniser(), wholes)
            items = list({own.digest: own for own in found}.values())
        else:
            batch = enrolment.embedded(self._backbone, examples, True).distinct()
        with self._at_one_revision() as (stored, snapshot):
            given = (stored.of_scenes(), items) if scene else (stored, list(batch.entries(stored)))
            return review.review(given[0], snapshot, given[1], report)

    # For the library's own use.

    def labelled(self, examples: Examples) -> Examples:
        """Examples whose folders are read as the catalogue's own products and contexts."""
        with database.opened(self.path) as stored:
            known = stored.products.ids(), stored.photos.context_sizes()
        return as_products(examples, *known, nocontext=self._options.nocontext)

    def holds(self, digests: Iterable[bytes]) -> set[bytes]:
        """Those of these photos that are enrolled."""
        with database.opened(self.path) as stored:
            return set(stored.photos.owners(digests))

    def seen_scenes(self, files: Iterable[str]) -> set[str]:
        """Those of these photos that are enrolled, whole or by a box."""
        with database.opened(self.path) as stored:
            return stored.photos.seen_scenes(files)

    def recogniser(self, paths: bool = True) -> Recogniser:
        """The catalogue as it stands now. Without `paths` it knows its photos only by number."""
        now = self._current()
        if paths not in self._recognisers:
            photos = now.paths.tolist() if paths else [f"photo {n}" for n in now.photo_ids.tolist()]
            texts = Texts(now.labels, now.details, photos)
            calibrations = now.calibration, now.scene_calibration
            source = f"catalogue, revision {now.revision}"
            networks = self._networks(now.finder)
            self._recognisers[paths] = Recogniser(
                networks, now.pipeline, calibrations, texts, source
            )
        return self._recognisers[paths]

    def _networks(self, finder: tuple[str, weights.Fit] | None) -> Networks:
        with database.opened(self.path) as stored:
            layout = stored.state.layout()
        file, fit = finder or ("", {})
        digest = hashlib.sha256(f"{layout.backbone} {file}".encode() + weights.as_bytes(fit))
        backbone, finders = self._backbones, self._finders
        return Networks(
            backbone,
            (lambda: Finder(finders(file), fit)) if finder else None,
            (layout.patches[0], 8 * layout.patches[1]),
            layout.backbone and digest.hexdigest(),
        )

    def _scenes(self, recogniser: Recogniser, examples: Examples, skip: bool) -> list[Read]:
        with database.opened(self.path) as stored:
            labels = tuple(map(stored.products.spelling, examples.class_names))
            evaluation.require_enrolled(stored, labels)
        examples = dataclasses.replace(examples, class_names=labels)
        return scene_reading.read(recogniser, examples, self.seen_scenes, skip)

    @property
    def _backbone(self) -> keras.Model:
        return self._backbones()

    def _complete(self, stored: Store) -> None:
        if not stored.state.blanks():  # An earlier release built it.
            stored.state.set_blanks(blanks.embedded(self._backbone))

    def _solve(self) -> None:
        """A large catalogue stores its index when it is first opened, and that is best now."""
        if sum(self.products().values()) >= fitting.LARGE:
            self._current()

    def _current(self) -> opening.Snapshot:
        with database.opened(self.path) as stored:
            revision = stored.state.revision()
        if self._snapshot is None or self._snapshot.revision != revision:
            self._snapshot, self._recognisers = None, {}
            with progress.doing("Opening the catalogue"):
                self._snapshot = opening.current(self.path)
            if (found := self._snapshot.calibration) and found.outdated:
                log.warning(found.notice)
            if (found := self._snapshot.scene_calibration) and found.outdated:
                log.warning("For scenes: %s", found.notice)
        return self._snapshot

    @contextlib.contextmanager
    def _at_one_revision(self) -> Iterator[tuple[Store, opening.Snapshot]]:
        while True:
            snapshot = self._current()
            with database.opened(self.path) as stored:
                if stored.state.revision() == snapshot.revision:  # Else it was edited just now.
                    yield stored, snapshot
                    return

    @contextlib.contextmanager
    def _changing(self, name: str) -> Iterator[Store]:
        """An edit, after which the calibration is renewed at once, to say how it stands."""
        with database.editing(self.path, name) as stored:
            yield stored
        self.calibration()
        self.calibration(scene=True)


def _require_new(folder: Path) -> None:
    if (folder / database.FILE).exists():
        raise InputError(f"{folder} is a catalogue already. Use catalog add, or a new folder.")
    files.require_unused(folder, "--catalog", [database.BACKBONE, database.FINDER])


def _copies(photos: Examples | None, backbone: keras.Model, options: Options) -> Examples | None:
    if photos is None or "copies" in options.without:
        return None
    return augmenting.copies_of(photos, backbone.input_shape[1:], options.seed)


def _loose(unlabelled: Unlabelled | None, options: Options) -> Examples | None:
    if unlabelled is not None and options.nocontext:
        raise InputError("A catalogue built with --nocontext has no use for --unlabelled. Drop it.")
    return None if unlabelled is None else enrolment.without_labels(unlabelled)
