"""What can be read and changed in a catalogue without its photos, its backbone or TensorFlow."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ca_keras import files
from ca_keras.catalog import database
from ca_keras.catalog.store import Store, storable
from ca_keras.data import encoded
from ca_keras.errors import InputError, log, some

Photos = files.PathLike | Sequence[files.PathLike]


class Upkeep:
    """The part of `Catalog` that needs only the database."""

    def __init__(self, path: files.PathLike) -> None:
        self.path = Path(path)

    def products(self) -> dict[str, int]:
        """Each product's number of photos, in the order of their names."""
        with database.opened(self.path) as stored:
            return stored.counts()

    def photos(self, product: str) -> list[str]:
        """The names of one product's photos: the paths that they were enrolled from."""
        with database.opened(self.path) as stored:
            return stored.photo_names(stored.existing(product))

    def details(self) -> dict[str, dict[str, str]]:
        """The details of each product that has any, by their columns."""
        with database.opened(self.path) as stored:
            return stored.details()

    def calibration(self) -> dict[str, Any] | None:
        """What `calibrate` last returned, with `outdated` true if an edit has outdated it since."""
        with database.opened(self.path) as stored:
            found = stored.calibration()
        return found and found.summary()

    def remove(self, *products: str, photos: Photos = (), product: str | None = None) -> None:
        """Removes products, and single photos by their file or by their name in `photos()`.

        `product` says whose photos are meant, where one file is enrolled for several. If anything
        is not in the catalogue, or a photo belongs to one of `products`, nothing is removed.
        """
        given = _names(photos)
        if product is not None and not given:
            raise InputError(
                "--product goes with --photo. To remove a product, give just its name."
            )
        with database.editing(self.path, f"remove {some([*products, *given], 3)}") as stored:
            whole = dict.fromkeys(map(stored.existing, products))
            for photo in given:
                if not (found := stored.find_photo(photo, encoded.digest(photo), product)):
                    if product or not stored.delete_unlabelled(photo, encoded.digest(photo)):
                        raise _no_photo(photo, product)
                elif found.product in whole:
                    raise InputError(
                        f"It is unclear whether to remove all of {found.product} or only its photo "
                        f"{photo}, so nothing was removed. Give just the name, or just --photo."
                    )
                else:
                    stored.delete_photo(found)
            for name in whole:
                stored.delete_product(name)

    def rename(self, old: str, new: str, *, merge: bool = False) -> None:
        """Gives a product another name or, with `merge`, joins it to the product of that name.

        The joined product keeps the details of `new`, and gains those that only `old` had.
        """
        with database.editing(self.path, f"rename {old} to {new}") as stored:
            old, new = stored.existing(old), _target(stored, new)
            if old == new:
                raise InputError(f"{old!r} has that name already. Give another.")
            if stored.photo_names(new) and not merge:
                raise InputError(f"There is a product {new!r} already. To join them, add --merge.")
            if merge:
                stored.existing(new)
            stored.rename(old, new)

    def move(self, photos: Photos, to: str, *, product: str | None = None) -> None:
        """Gives photos to the product `to`, which may be new. They are named as for `remove`."""
        if not (given := _names(photos)):
            raise InputError("Name the photos to move with --photo.")
        with database.editing(self.path, f"move {some(given, 3)} to {to}") as stored:
            target = _target(stored, to)
            is_new = not stored.photo_names(target)
            for photo in given:
                if not (found := stored.find_photo(photo, encoded.digest(photo), product)):
                    raise _no_photo(photo, product)
                if found.product == target:
                    raise InputError(f"{photo} is a photo of {target!r} already. Nothing moved.")
                stored.move_photo(found, target)
        if is_new:
            log.warning("%r is a new product. If that is a slip, run catalog undo.", target)

    def undo(self) -> str:
        """Takes the last edit back, whoever made it, and says what it was. It can be repeated."""
        return database.undo(self.path)


def _names(photos: Photos) -> list[str]:
    return list(
        dict.fromkeys(map(str, [photos] if isinstance(photos, str | os.PathLike) else photos))
    )


def _target(stored: Store, name: str) -> str:
    if not name.strip():
        raise InputError("A product's name cannot be empty. Give one.")
    return stored.spelling(name.strip())


def _no_photo(photo: str, product: str | None) -> InputError:
    holder = f"The product {product!r}" if product else "The catalogue"
    return InputError(f"{holder} has no photo {storable(photo)}. See catalog list --photos.")
