"""One export for all people: one signature makes a profile, and one takes it with each row."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ca_keras.meta.predictor import Predictor
from ca_keras.meta.profilers import Profiler, outputs_of
from ca_keras.serving.outputs import Outputs, where_valid

Reader = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
Signature = tuple[Callable[..., Outputs], Mapping[str, np.ndarray], Mapping[str, Sequence[Any]]]
"""A function, one row of each of its inputs, and the shapes of those that have free sizes."""


def signatures(
    model: Predictor, profiler: Profiler, top_k: int, key: str, row: np.ndarray, read: Reader | None
) -> dict[str, Signature]:
    """`make_profile` and `serve_profile`.

    Args:
        model: Its last layer is the head that a profile replaces.
        profiler: The model's.
        top_k: How many classes an answer lists.
        key: The name of the input that holds examples.
        row: One example as that input takes it.
        read: Decodes such examples, unless they are tensors already.
    """
    shape, names = model.example_shape, model.class_names
    # A profile ends with this number, since it means nothing to a model of other weights.
    stamp = float(1 + zlib.crc32(b"".join(w.tobytes() for w in profiler.get_weights())) % 99_999)

    def features_of(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        x, valid = read(rows) if read else (rows, tf.ones(tf.shape(rows)[:1], tf.bool))
        valid &= _is_finite(x)
        # Some backbones fail on an empty batch, so that gets one row, which is dropped.
        filler = tf.zeros([tf.maximum(1 - tf.shape(x)[0], 0), *shape])
        found = model.features(tf.concat([where_valid(valid, x), filler], 0))[: tf.shape(x)[0]]
        valid &= _is_finite(found)
        return where_valid(valid, found), valid

    def profile_of(rows: tf.Tensor, targets: tf.Tensor, given: tf.Tensor, known: tf.Tensor) -> Any:
        people, each = tf.unstack(tf.shape(given))
        features, readable = features_of(tf.reshape(rows, [people * each, *row.shape[1:]]))
        valid = tf.reduce_all(~given | known & tf.reshape(readable, [people, each]), 1)
        used = given & valid[:, None]
        features = tf.reshape(features, [people, each, profiler.features])
        targets = tf.where(used[..., None], targets, 0.0)
        profile = profiler.profiles(features, targets, tf.cast(used, tf.float32))
        profile = tf.pad(profile, [[0, 0], [0, 1]]) + np.array([0] * profiler.size + [stamp], "f4")
        return {"profile": where_valid(valid, profile), "valid": valid}

    def from_labels(rows: tf.Tensor, labels: tf.Tensor) -> Outputs:
        with tf.device("/CPU:0"):
            matches, given = tf.equal(labels[..., None], names), tf.not_equal(labels, "")
        return profile_of(rows, tf.cast(matches, tf.float32), given, tf.reduce_any(matches, -1))

    def from_targets(rows: tf.Tensor, targets: tf.Tensor, used: tf.Tensor) -> Outputs:
        return profile_of(rows, targets, used > 0, tf.reduce_all(tf.math.is_finite(targets), -1))

    def serve_profile(rows: tf.Tensor, profile: tf.Tensor) -> Outputs:
        features, valid = features_of(rows)
        outputs = outputs_of(profiler.heads(profile[:, :-1]), features[:, None])[:, 0]
        is_own = tf.equal(profile[:, -1], stamp) | tf.reduce_all(tf.equal(profile, 0), 1)
        valid &= is_own & _is_finite(outputs)
        if names is None:
            return {"value": where_valid(valid, outputs), "valid": valid}
        scores, indices = tf.math.top_k(
            tf.nn.softmax(where_valid(valid, outputs)), min(top_k, len(names))
        )
        with tf.device("/CPU:0"):
            labels = tf.gather(["", *names], where_valid(valid, indices + 1))
        return {"labels": labels, "scores": where_valid(valid, scores), "valid": valid}

    support = {key: row[None]}
    if names is None:
        support["targets"] = np.zeros((1, 1, profiler.outputs), np.float32)
        support["used"] = np.ones((1, 1), np.float32)
    else:
        support["labels"] = np.array([[names[0].encode()]], object)
    free = {name: [None, None, *value.shape[2:]] for name, value in support.items()}
    query = {key: row, "profile": np.zeros((1, profiler.size + 1), np.float32)}
    return {
        "make_profile": (from_targets if names is None else from_labels, support, free),
        "serve_profile": (serve_profile, query, {}),
    }


def _is_finite(rows: tf.Tensor) -> tf.Tensor:
    return tf.reduce_all(tf.math.is_finite(rows), axis=range(1, rows.shape.rank))
