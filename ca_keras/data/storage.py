"""Decoded examples on disk, so that a run can be evaluated without its original data."""

from pathlib import Path

import numpy as np

from ca_keras import files
from ca_keras.data.contexts import Context
from ca_keras.data.examples import Examples


def save_examples(examples: Examples, stem: Path) -> None:
    """Writes the inputs to `stem.npy`, and all else to `stem.npz`."""
    with files.atomic(stem.with_suffix(".npy")) as scratch:
        shape = (len(examples), *examples.input_shape)
        inputs = np.lib.format.open_memmap(scratch, "w+", examples.store.dtype, shape)
        for start in range(0, len(examples), 256):
            inputs[start : start + 256] = examples.store[examples.rows[start : start + 256]]
        inputs.flush()
    arrays = {name: getattr(examples, name) for name in ("labels", "targets", "conditions")}
    arrays |= {f"context_{i}": context.values for i, context in enumerate(examples.contexts)}
    notes = {
        "class_names": examples.class_names,
        "contexts": [(context.name, context.levels) for context in examples.contexts],
        "columns": examples.columns,
    }
    present = {name: array for name, array in arrays.items() if array is not None}
    files.write_arrays(stem.with_suffix(".npz"), present, notes)


def load_examples(stem: Path) -> Examples:
    """Reads what `save_examples` wrote. The inputs are paged in as they are used."""
    arrays, notes = files.read_arrays(stem.with_suffix(".npz"))
    return Examples(
        store=np.load(stem.with_suffix(".npy"), mmap_mode="r"),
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
    )
