"""Serving a predictor. With a profiler, one export serves all people."""

import dataclasses
import re
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from ca_keras.data.arrays import LARGEST
from ca_keras.data.limits import Limits, are_within
from ca_keras.meta.predictor import Predictor
from ca_keras.meta.profilers import Profiler, outputs_of
from ca_keras.networks import pretrained
from ca_keras.serving import decoders
from ca_keras.serving.outputs import Outputs, finished, is_finite, where_valid
from ca_keras.serving.signatures import Endpoint, Servable, never_empty

MOST_PHOTOS = 1024


@dataclasses.dataclass(frozen=True)
class ServablePredictor(Servable):
    """A classifier or a regressor.

    Attributes:
        with_paths: Whether its metadata may name the folder of its run.
    """

    model: Predictor
    with_paths: bool = True

    @property
    def scored_places(self) -> int:
        """Every class has a score."""
        return len(self.model.class_names or ())

    @property
    def limits(self) -> Limits | None:
        """Those of its run."""
        return self.model.limits

    def facts(self) -> dict[str, Any]:
        """The checkpoint that it was adapted from, its limits, and whose weights it holds."""
        source = self.model.source
        unnamed = re.sub(r"(?s)^run .*(?=, \w+ checkpoint)", "run", source)
        return {
            "source": source if self.with_paths else unnamed,
            "limits": self.limits and dataclasses.asdict(self.limits),
            "pretrained": pretrained.held_by(self.model),
        }

    def holds(self, digests: Iterable[bytes]) -> set[bytes]:
        """Those of these examples that it was adapted to."""
        return {*digests} & {*map(bytes.fromhex, self.model.support_digests)}

    def own_endpoints(self, top_k: int, default: Endpoint) -> dict[str, Endpoint]:
        """One signature makes a profile, and one takes it with each row."""
        profiler = self.model.profiler
        return {} if profiler is None else _of_profiles(self.model, profiler, top_k, default)


def _of_profiles(
    model: Predictor, profiler: Profiler, top_k: int, default: Endpoint
) -> dict[str, Endpoint]:
    """`make_profile` and `serve_profile`. A profile replaces the model's last layer."""
    shape, names = model.example_shape, model.class_names
    # A profile ends with this number, since it means nothing to a model of other weights.
    stamp = float(1 + zlib.crc32(b"".join(w.tobytes() for w in profiler.get_weights())) % 99_999)

    def features_of(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """From `[people, examples, ...]` to their features and `valid` flags."""
        sizes = tf.unstack(tf.shape(rows)[:2])
        x, valid = rows, tf.ones(sizes, tf.bool)
        if model.takes_images:
            x, valid = decoders.of_groups(rows, shape, MOST_PHOTOS)
        x = tf.reshape(x, [sizes[0] * sizes[1], *shape])
        valid = tf.reshape(valid, [-1]) & are_within(model.limits, x)
        found = model.features(never_empty(where_valid(valid, x)))[: tf.shape(x)[0]]
        valid &= is_finite(found)
        found = tf.reshape(where_valid(valid, found), [*sizes, profiler.features])
        return found, tf.reshape(valid, sizes)

    def profile_of(rows: tf.Tensor, targets: tf.Tensor, given: tf.Tensor, known: tf.Tensor) -> Any:
        features, readable = features_of(rows)
        valid = tf.reduce_all(~given | known & readable, 1)
        used = given & valid[:, None]
        targets = tf.where(used[..., None], targets, 0.0)
        profile = profiler.profiles(features, targets, tf.cast(used, tf.float32))
        profile = tf.pad(profile, [[0, 0], [0, 1]]) + np.array([0] * profiler.size + [stamp], "f4")
        return finished({"profile": profile}, valid, None)

    def from_labels(rows: tf.Tensor, labels: tf.Tensor) -> Outputs:
        with tf.device("/CPU:0"):
            matches, given = tf.equal(labels[..., None], names), tf.not_equal(labels, "")
        return profile_of(rows, tf.cast(matches, tf.float32), given, tf.reduce_any(matches, -1))

    def from_targets(rows: tf.Tensor, targets: tf.Tensor, used: tf.Tensor) -> Outputs:
        return profile_of(rows, targets, used > 0, tf.reduce_all(tf.abs(targets) <= LARGEST, -1))

    def serve_profile(rows: tf.Tensor, profile: tf.Tensor) -> Outputs:
        features, readable = features_of(rows[:, None])
        outputs = outputs_of(profiler.heads(profile[:, :-1]), features)[:, 0]
        is_own = tf.equal(profile[:, -1], stamp) | tf.reduce_all(tf.equal(profile, 0), 1)
        valid = readable[:, 0] & is_own & is_finite(outputs)
        if names is None:
            return finished({"value": outputs}, valid, None)
        best = tf.math.top_k(tf.nn.softmax(where_valid(valid, outputs)), min(top_k, len(names)))
        return finished({"indices": best.indices, "scores": best.values}, valid, names)

    support = {name: row[None] for name, row in default.sample.items()}
    if names is None:
        support["targets"] = np.zeros((1, 1, profiler.outputs), np.float32)
        support["used"] = np.ones((1, 1), np.float32)
    else:
        support["labels"] = np.array([[names[0].encode()]], object)
    free = {name: [None, None, *value.shape[2:]] for name, value in support.items()}
    query = {**default.sample, "profile": np.zeros((1, profiler.size + 1), np.float32)}
    return {
        "make_profile": Endpoint(from_targets if names is None else from_labels, support, free),
        "serve_profile": Endpoint(serve_profile, query),
    }
