"""A model's answers as a signature gives them, and those as plain rows."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

Outputs = dict[str, tf.Tensor]
Row = dict[str, Any]


def finished(found: Outputs, valid: tf.Tensor, class_names: Sequence[str] | None) -> Outputs:
    """One row for each `valid` flag, empty where that is false, with labels for any `indices`."""
    count, indices = tf.shape(valid)[0], found.pop("indices", None)
    outputs = {name: where_valid(valid, value[:count]) for name, value in found.items()}
    if indices is not None and class_names is not None:
        indices = tf.where(valid[:, None], indices[:count] + 1, 0)
        with tf.device("/CPU:0"):
            outputs["labels"] = tf.gather(["", *class_names], indices)
    return {**outputs, "valid": valid}


def where_valid(valid: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """The rows, with zeros or empty text in place of those that are not valid."""
    flags = tf.reshape(valid, [-1] + [1] * (rows.shape.rank - 1))
    return tf.where(flags, rows, tf.zeros([], rows.dtype))


def hashed(names: tf.Tensor | list[str]) -> tf.Tensor:
    """A number for each name, by which a graph finds it without a lookup table."""
    return tf.strings.to_hash_bucket_fast(names, 2**63 - 1)


def as_rows(
    names: Iterable[str | int], outputs: Mapping[str, np.ndarray], top_k: int | None = None
) -> Iterator[Row]:
    """A signature's outputs as one plain dictionary per input."""
    for index, name in enumerate(names):
        row: Row = {"input": name, "valid": bool(outputs["valid"][index])}
        if "value" in outputs:
            row["value"] = outputs["value"][index].tolist() if row["valid"] else []
        else:
            labels = [label.decode() for label in outputs["labels"][index, :top_k]]
            # A list of few products leaves the last places empty.
            row["labels"] = list(filter(None, labels)) if "views" in outputs else labels
            row["labels"] = row["labels"] if row["valid"] else []
            row["scores"] = outputs["scores"][index, : len(row["labels"])].tolist()
        for key in ("known", "confidence", "accept"):
            if key in outputs:
                row[key] = outputs[key][index].item()
        if "details" in outputs:
            row["details"] = json.loads(outputs["details"][index, 0] or "{}")
        if "neighbours" in outputs:
            nearest = outputs["neighbours"][index], outputs["similarities"][index].tolist()
            row["neighbours"] = [
                {"photo": photo.decode(), "product": label, "similarity": similarity}
                for label, *own in zip(row["labels"], *nearest, strict=False)
                for photo, similarity in zip(*own, strict=True)
                if photo
            ]
        yield row
