"""Finding a data set's files in the folder that its archive unpacks to."""

from pathlib import Path

from ca_keras.errors import InputError


def locate(folder: Path, marker: str, dataset: str) -> Path:
    """The folder that holds `marker`: this one, or one up to two levels below it."""
    for pattern in (marker, f"*/{marker}", f"*/*/{marker}"):
        for found in sorted(folder.glob(pattern)):
            return found.parent
    raise InputError(f"{folder} is not a copy of {dataset}: it has no {marker}. Check --data.")
