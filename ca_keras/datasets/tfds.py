"""Any image classification data set of TensorFlow Datasets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log, some

# For data sets whose other splits only repeat examples of these.
_DISTINCT_SPLITS = {"omniglot": ["train", "test"]}


def load(name: str, folder: Path | None, contexts: Sequence[str] = ()) -> Examples:
    """Merges the labelled splits, which share their classes. `folder` is TFDS's `data_dir`."""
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
    image, label = builder.info.supervised_keys or ("image", "label")
    if missing := [key for key in (image, label, *contexts) if key not in features]:
        raise InputError(f"{name} has no feature {some(missing)}, only {some(features, 12)}.")
    encoded = isinstance(features[image], tfds.features.Image)
    splits = _DISTINCT_SPLITS.get(builder.name) or list(builder.info.splits)
    log.info("Reading the split(s) %s of %s as one set of examples.", some(splits), name)
    dataset = builder.as_dataset(
        split="+".join(splits),
        decoders={image: tfds.decode.SkipDecoding()} if encoded else None,
    )
    # Unlabelled test splits have the label -1.
    rows = [row for row in dataset.as_numpy_iterator() if row[label] != -1]
    if unlabelled := sum(builder.info.splits[split].num_examples for split in splits) - len(rows):
        log.warning("Passed over %d example(s) of %s that have no label.", unlabelled, name)

    def column(key: str) -> list[Any]:
        names = getattr(features[key], "names", None)
        return [names[row[key]] if names else row[key] for row in rows]

    return Examples.from_arrays(
        column(image), column(label), contexts={key: column(key) for key in contexts}
    )
