"""Any image classification data set of TensorFlow Datasets."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ca_keras.data import notices, spooling
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log, some

# For data sets whose other splits only repeat examples of these.
_DISTINCT_SPLITS = {"omniglot": ["train", "test"]}


def load(name: str, folder: Path | None, contexts: Sequence[str] = ()) -> Examples:
    """Merges the labelled splits, which share their classes. `folder` is TFDS's `data_dir`.

    The images go to a temporary file as they are read.
    """
    import tensorflow_datasets as tfds  # Only now, since it is slow to import.

    try:
        builder = tfds.builder(name, data_dir=folder)
        builder.download_and_prepare()
    except Exception as error:  # Unknown names, downloads and builders each raise their own.
        raise InputError(
            f"TFDS cannot provide {name} ({str(error).strip().splitlines()[0][:200]}). "
            "Check the name, or pass a local copy with --data."
        ) from error
    features = builder.info.features
    # A third key would be a weight, and each may be a nest of several.
    keys: Any = (builder.info.supervised_keys or ())[:2]
    is_pair = len(keys) == 2 and all(isinstance(key, str) for key in keys)
    image, label = keys if is_pair else ("image", "label")
    if missing := [key for key in (image, label, *contexts) if key not in features]:
        raise InputError(f"{name} has no feature {some(missing)}, only {some(features, 12)}.")
    if several := [key for key in (label, *contexts) if features[key].shape != ()]:
        raise InputError(f"The feature {some(several)} of {name} is not one value per example.")
    kind = features[image].np_dtype  # A nest of features has a nest of types.
    if isinstance(kind, dict) or np.dtype(kind).kind not in "biuf":
        raise InputError(f"The feature {image} of {name} is neither an image nor an array.")
    # An image of floats is stored as a PNG of their bytes, which only TFDS can decode.
    encoded = isinstance(features[image], tfds.features.Image) and kind != np.float32
    used = {image, label, *contexts}
    notices.passed_over(sorted(features.keys() - used), f"feature(s) of {name}")
    splits = _DISTINCT_SPLITS.get(builder.name) or list(builder.info.splits)
    log.info("Reading the split(s) %s of %s as one set of examples.", some(splits), name)
    if builder.info.file_format not in (None, tfds.core.FileFormat.TFRECORD):
        raise InputError(f"{name} is not stored as TFRecords. Prepare it again in that format.")
    dataset = builder.as_dataset(
        split="+".join(splits),
        # Other features may be masks or videos, which are slow to decode.
        decoders=tfds.decode.PartialDecoding(
            used, {image: tfds.decode.SkipDecoding()} if encoded else None
        ),
        # By default TFDS keeps a data set of up to 250 MiB in memory, and 8 MiB of each shard.
        read_config=tfds.ReadConfig(
            try_autocache=False, skip_prefetch=True, override_buffer_size=2**18
        ),
    )
    columns: dict[str, list[Any]] = {key: [] for key in (label, *contexts)}
    names = {key: getattr(features[key], "names", None) for key in columns}

    def each_input() -> Iterator[Any]:
        for row in dataset.as_numpy_iterator():
            if row[label] != -1:  # That stands for no class, as in a test split without labels.
                for key, column in columns.items():
                    column.append(_named(row[key], names[key]))
                yield row[image]
        if not columns[label]:
            raise InputError(f"{name} has no example with a label.")

    inputs = spooling.as_column(each_input())
    if unlabelled := builder.info.splits["+".join(splits)].num_examples - len(inputs):
        log.warning("Passed over %d example(s) of %s that have no label.", unlabelled, name)
    return Examples.from_arrays(
        inputs, columns[label], contexts={key: columns[key] for key in contexts}
    )


def _named(value: Any, names: Sequence[str] | None) -> Any:
    """A class by its name, where it has one. The class -1 is unknown."""
    if not names:
        return value
    return names[value] if value >= 0 else None
