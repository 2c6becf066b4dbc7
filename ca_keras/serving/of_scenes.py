"""`serve_scene`, and its outputs as the rows of `predict`."""

import collections
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import tensorflow as tf

from ca_keras.recognition.recogniser import Recogniser
from ca_keras.recognition.scenes import MOST_ITEMS
from ca_keras.serving import outputs
from ca_keras.serving.outputs import Outputs
from ca_keras.serving.rows import Row, as_rows
from ca_keras.serving.signatures import Endpoint

SIGNATURE = "serve_scene"
_OF_THE_PHOTO = "valid", "items", "truncated", "size"


def endpoint(model: Recogniser, top_k: int, photos: np.ndarray) -> Endpoint:
    """Each output of an item has `MOST_ITEMS` rows for every photo, of which the last are empty."""
    read = model.scene_reader(top_k)

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
    def of_one(file: tf.Tensor) -> Outputs:
        items, size, truncated, valid = read(file)
        count = tf.shape(items["boxes"])[0]
        rows = tf.minimum(tf.range(MOST_ITEMS), count)
        filled = {
            name: tf.gather(tf.concat([own, tf.zeros([1, *own.shape[1:]], own.dtype)], 0), rows)
            for name, own in items.items()
        }
        found = outputs.finished(filled, rows < count, model.class_names)
        own = valid, tf.cast(count, tf.float32), truncated, size
        return found | dict(zip(_OF_THE_PHOTO, own, strict=True))

    def serve(files: tf.Tensor) -> Outputs:
        shown = of_one.get_concrete_function().structured_outputs
        specs = {name: tf.TensorSpec(own.shape, own.dtype) for name, own in shown.items()}
        # One photo at a time, so that memory does not grow with the batch.
        return tf.map_fn(of_one, files, fn_output_signature=specs, parallel_iterations=1)

    return Endpoint(serve, {"image_bytes": photos})


def rows(names: Iterable[str | int], found: Mapping[str, np.ndarray], top_k: int) -> Iterator[Row]:
    """For each photo its `items`, usual answers with a `box`, and their `counts` by label."""
    for index, name in enumerate(names):
        count = int(found["items"][index])
        own = {key: values[index] for key, values in found.items() if key not in _OF_THE_PHOTO}
        items = list(as_rows(range(count), own | {"valid": np.ones(count, bool)}, top_k))
        for item in items:
            del item["input"], item["valid"]
            item |= {"box": list(map(int, item.pop("boxes"))), "box_score": item.pop("box_scores")}
        counted = (item for item in items if item["known" if item["calibrated"] else "choices"])
        yield {
            "input": name,
            "valid": bool(found["valid"][index]),
            "size": found["size"][index].astype(int).tolist(),
            "items": items,
            "counts": dict(collections.Counter(item["labels"][0] for item in counted)),
            "truncated": bool(found["truncated"][index]),
        }
