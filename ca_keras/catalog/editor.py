"""What can be read and changed in a catalogue without its photos, its backbone or TensorFlow."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ca_keras import files
from ca_keras.catalog import database
from ca_keras.catalog.photos import Row
from ca_keras.catalog.products import storable
from ca_keras.catalog.store import Store
from ca_keras.data import encoded
from ca_keras.errors import InputError, log, some
from ca_keras.recognition.weights import of_part

Paths = files.PathLike | Sequence[files.PathLike]
Labels = str | Sequence[str] | None


class Editor:
    """The part of `Catalog` that needs only the database."""

    def __init__(self, path: files.PathLike) -> None:
        self.path = Path(path)

    def products(self) -> dict[str, int]:
        """Each product's number of photos, in the order of their labels."""
        with database.opened(self.path) as stored:
            return stored.products.counts()

    def photos(self, product: str) -> list[str]:
        """The paths that one product's photos were enrolled from."""
        with database.opened(self.path) as stored:
            return stored.photos.paths(stored.products.existing(product))

    def all_photos(self) -> dict[str, list[str]]:
        """`photos` for every product."""
        with database.opened(self.path) as stored:
            return {label: [] for label in stored.products.counts()} | stored.photos.all_paths()

    def origins(self) -> list[dict[str, Any]]:
        """How many `photos` were enrolled on each `date` from each `origin`, oldest first."""
        with database.opened(self.path) as stored:
            rows = stored.photos.origins()
        return [dict(zip(("date", "origin", "photos"), row, strict=True)) for row in rows]

    def names(self) -> dict[str, str]:
        """The name in words of each product that was given one."""
        with database.opened(self.path) as stored:
            return stored.products.names()

    def details(self) -> dict[str, dict[str, str]]:
        """The details of each product that has any, by their columns."""
        with database.opened(self.path) as stored:
            return stored.products.details()

    def weights(self) -> dict[str, dict[str, Any]]:
        """The weight of each source in the `shortlist`, and of each term in the `fusion`."""
        with database.opened(self.path) as stored:
            fit = stored.state.fit()
        parts = {part: of_part(fit, part) for part in ("shortlist", "fusion")}
        return {part: {name: own[name].item() for name in own} for part, own in parts.items()}

    def calibration(self, *, scene: bool = False) -> dict[str, Any] | None:
        """The stored calibration. After an edit it is `outdated`, until it has been renewed."""
        with database.opened(self.path) as stored:
            found = (stored.of_scenes() if scene else stored).state.calibration()
        return found and found.summary()

    def remove(self, *products: str, photos: Paths = (), product: Labels = None) -> None:
        """Removes products, and single photos by their file or by their path in `photos()`.

        `product` says whose photos are meant, where one file is enrolled for several. If anything
        is not in the catalogue, or a photo belongs to one of `products`, nothing is removed.
        """
        given = as_list(photos)
        if product and not given:
            raise InputError(
                "--product goes with --photo. To remove a product, give just its name."
            )
        with self._editing(f"remove {some([*products, *given], 3)}") as stored:
            whole, rows = dict.fromkeys(map(stored.products.existing, products)), []
            for path in given:
                found = _rows(stored, path, product)
                if not found and not stored.photos.delete_unlabelled(path, encoded.digest(path)):
                    raise _no_photo(path)
                if labels := [row.label for row in found if row.product in whole]:
                    raise InputError(
                        f"It is unclear whether to remove all of {labels[0]} or only its photo "
                        f"{path}, so nothing was removed. Give just the name, or just --photo."
                    )
                rows += found
            for row in rows:
                stored.photos.delete(row)
            _drop_emptied(stored, rows)
            for number in whole:
                stored.products.delete(number)
                stored.state.outdate()  # Also if it had no photo.

    def take_back(self, *, origin: str | None = None, date: str | None = None) -> int:
        """Removes the photos from one origin, of one day such as "2026-03-31", or both.

        If the recogniser was fitted to any of them, it is fitted again.

        Returns:
            Their number.
        """
        if (origin is None and date is None) or "" in (origin, date):
            raise InputError("Give the origin or the date of the photos to take back.")
        given = [own if own is None else storable(str(own)) for own in (origin, date)]
        which = " ".join(
            f"{word} {own!r}"
            for word, own in zip(("from", "of"), given, strict=True)
            if own is not None
        )
        with self._editing(f"remove the photos {which}") as stored:
            if not (rows := stored.photos.of_origin(*given)):
                latest = (
                    f"{own!r} of {day}" for day, own, _ in stored.photos.origins()[::-1] if day
                )
                raise InputError(
                    f"The catalogue has no photos {which}. Its latest are from: "
                    f"{some(latest) or 'no known origin'}. See catalog list."
                )
            for row in rows:
                stored.photos.delete(row)
            _drop_emptied(stored, rows)
            last = stored.state.fit().get("data/last_photo", 0)
            if stored.products.ids() and min(row.id for row in rows) <= last:
                from ca_keras.catalog import refitting  # Only now, since it imports TensorFlow.

                refitting.refit(stored)
        return len(rows)

    def rename(self, old: str, new: str, *, merge: bool = False) -> None:
        """Gives a product another label or, with `merge`, joins it to the product of that label.

        The joined product keeps the details of `new`, and gains those that only `old` had.
        """
        with self._editing(f"rename {old} to {new}") as stored:
            product = stored.products.existing(old)
            old, new = stored.products.spelling(old), _target(stored, new)
            if old == new:
                raise InputError(f"{old!r} has that name already. Give another.")
            if merge:
                stored.products.merge(product, stored.products.existing(new))
                stored.state.outdate()
            elif stored.products.find(new):
                raise InputError(f"There is a product {new!r} already. To join them, add --merge.")
            elif stored.products.relabel(product, new):
                stored.state.outdate()
            stored.state.relabel_bias(old, new)
            if stored.photos.relabel_held_back(old, new):
                stored.state.outdate()

    def move(self, photos: Paths, to: str, *, product: Labels = None) -> None:
        """Gives photos to the product `to`, which may be new. They are named as for `remove`."""
        if not (given := as_list(photos)):
            raise InputError("Name the photos to move with --photo.")
        with self._editing(f"move {some(given, 3)} to {to}") as stored:
            label, rows = _target(stored, to), []
            is_new = stored.products.find(label) is None
            for path in given:
                if not (found := _rows(stored, path, product)):
                    raise _no_photo(path)
                if any(row.label == label for row in found):
                    raise InputError(f"{path} is a photo of {label!r} already. Nothing moved.")
                rows += found
            target = stored.products.ensure(label)
            for row in rows:
                stored.photos.move(row, target)
            _drop_emptied(stored, rows)
        if is_new:
            log.warning("%r is a new product. If that is a slip, run catalog undo.", label)

    def undo(self) -> str:
        """Takes the last edit back, whoever made it, and says what it was. It can be repeated."""
        return database.undo(self.path)

    @contextlib.contextmanager
    def _editing(self, name: str) -> Iterator[Store]:
        with database.editing(self.path, name) as stored:
            yield stored
        with database.opened(self.path) as stored:
            found = stored.state.calibration()
            if found and found.outdated and not stored.photos.has_held_back():
                log.warning(found.notice)
            elif found and found.outdated:
                log.info("The catalogue will calibrate itself again before it next answers.")


def as_list(given: Paths | None) -> list[str]:
    """One path or label, or several, each once."""
    several = [given] if isinstance(given, str | os.PathLike) else given or ()
    return list(dict.fromkeys(map(str, several)))


def _rows(stored: Store, path: str, owners: Labels) -> list[Row]:
    """The photo of each of these products or, if none is named, of the only one that has it."""
    digest, rows = encoded.digest(path), []
    for label in as_list(owners):
        if not (found := stored.photos.find(path, digest, stored.products.existing(label))):
            raise _no_photo(path, f"The product {label!r}")
        rows.append(found[0])
    if not rows:
        found = stored.photos.find(path, digest, None)
        if len(labels := dict.fromkeys(row.label for row in found)) > 1:
            raise InputError(f"{path} is a photo of {some(labels)}. Name one with --product.")
        rows = found[:1]
    return rows


def _drop_emptied(stored: Store, rows: Sequence[Row]) -> None:
    for product, label in {row.product: row.label for row in rows}.items():
        if stored.photos.paths(product):
            continue
        if stored.state.layout().text_part is not None and stored.products.find(label):
            log.warning("That was the last photo of %r, which stays enrolled by its name.", label)
        else:
            log.warning("That was the last photo of %r, so the product is gone.", label)
            stored.products.delete(product)


def _target(stored: Store, label: str) -> str:
    """An enrolled product's label exactly as typed, and a new one without spaces at its ends."""
    if stored.products.find(label) is None and not (label := label.strip()):
        raise InputError("A product's name cannot be empty. Give one.")
    return stored.products.spelling(label)


def _no_photo(path: str, holder: str = "The catalogue") -> InputError:
    return InputError(f"{holder} has no photo {storable(path)}. See catalog list --photos.")
