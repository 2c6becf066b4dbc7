"""Decoded examples on disk, so that a run can be evaluated without its original data."""

from pathlib import Path

import numpy as np

from ca_keras import files
from ca_keras.data.contexts import Context
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError


def save_examples(examples: Examples, stem: Path) -> None:
    """Writes the inputs to `stem.npy`, and all else to `stem.npz`."""
    # Plain writes, since on a full disk a memory map would kill the process.
    with files.atomic(stem.with_suffix(".npy")) as scratch, scratch.open("wb") as file:
        shape = (len(examples), *examples.input_shape)
        header = {"descr": examples.store.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(examples), 256):
            file.write(examples.store[examples.rows[start : start + 256]].tobytes())
    columns = "labels", "targets", "conditions", "order"
    arrays = {name: getattr(examples, name) for name in columns}
    arrays |= {f"context_{i}": context.values for i, context in enumerate(examples.contexts)}
    notes = {
        "class_names": examples.class_names,
        "contexts": [(context.name, context.levels) for context in examples.contexts],
        "columns": examples.columns,
        "digest": files.digest(stem.with_suffix(".npy")),
    }
    present = {name: array for name, array in arrays.items() if array is not None}
    files.write_arrays(stem.with_suffix(".npz"), present, notes)


def load_examples(stem: Path) -> Examples:
    """Reads what `save_examples` wrote. The inputs are paged in as they are used."""
    path = stem.with_suffix(".npz")
    try:
        arrays, notes = files.read_arrays(path)
        path = stem.with_suffix(".npy")
        store = np.lib.format.open_memmap(path, "r")
        digest = files.digest(path)
        if len(store) != len(arrays["labels"]) or notes.get("digest", digest) != digest:
            raise ValueError("It has other inputs than were stored.")
    except PermissionError:
        raise
    except Exception as error:  # NumPy raises several kinds for a damaged header.
        raise InputError(
            f"{path} is missing or damaged. Run the same train command again to rewrite it."
        ) from error
    return Examples(
        store=store,
        rows=np.arange(len(arrays["labels"])),
        labels=arrays["labels"],
        class_names=tuple(notes["class_names"]),
        targets=arrays.get("targets"),
        contexts=tuple(
            Context(name, arrays[f"context_{index}"], tuple(levels))
            for index, (name, levels) in enumerate(notes["contexts"])
        ),
        conditions=arrays.get("conditions"),
        columns=tuple(notes["columns"]),
        order=arrays.get("order"),
    )
