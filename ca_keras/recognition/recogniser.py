"""A catalogue as one function from pixels to answers, for `predict` and `export`."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ca_keras.errors import InputError
from ca_keras.networks import parts
from ca_keras.recognition import confidence, scenes
from ca_keras.recognition.decision import Calibration
from ca_keras.recognition.evidence import Queries
from ca_keras.recognition.finder import Finder
from ca_keras.recognition.hints import Hints
from ca_keras.recognition.metric import variable
from ca_keras.recognition.pipeline import Pipeline, Scored
from ca_keras.recognition.scenes import Answer, Scene

NO_FINDER = (
    "Only a catalogue with a finder can read scenes. Give it one with catalog refit --scenes, and "
    "export it again."
)
_EXPLAINED_LABELS, _EXPLAINING_PHOTOS = 2, 3


class Texts(NamedTuple):
    """What answers call things: each product's label and details, and each photo's name."""

    labels: Sequence[str]
    details: Mapping[str, Mapping[str, str]]
    photos: Sequence[str]


class Finding(NamedTuple):
    """A catalogue's finder, and the calibration on the boxes that it finds."""

    finder: Finder
    calibration: Calibration | None


class Recogniser:
    """A catalogue as it stood at one moment: the encoder, the pipeline and the decision."""

    takes_images = True
    columns: tuple[str, ...] = ()

    def __init__(
        self,
        backbone: keras.Model,
        pipeline: Pipeline,
        calibration: Calibration | None,
        texts: Texts,
        source: str = "",
        finding: Callable[[], Finding] | None = None,
    ) -> None:
        self.backbone, self.pipeline, self.source = backbone, pipeline, source
        self.class_names, self.length = tuple(texts.labels), pipeline.length
        self.example_shape = tuple(backbone.input_shape[1:])
        self.calibration = calibration and calibration.summary()
        self._calibration, self.finding = calibration, finding and functools.cache(finding)
        self._details = _as_variable(_as_json(texts.labels, texts.details), "details")
        self._photos = _as_variable(texts.photos, "photo_names")
        # Traced once, however many signatures call it.
        self._encode = tf.function(
            lambda pixels: parts.describe_in_halves(backbone, pixels),
            input_signature=[tf.TensorSpec([None, *self.example_shape])],
            autograph=False,
        )

    def answer(self, inputs: tf.Tensor, top_k: int, hints: Hints | None = None) -> Answer:
        """For each photo, or each item of the `hints`: what `predict` gives, with `indices`."""
        features, bits = self._encode(inputs)
        queries, scored = self._scored(features, bits, top_k, hints)
        answer = self._decided(scored, self._calibration)
        return answer | (self._neighbours(queries, hints, scored.indices) if hints else {})

    def scene_reader(self, top_k: int, embedded: bool = False) -> Callable[[tf.Tensor], Scene]:
        """A graph from a photo's file to its items, which if `embedded` have their features."""
        if self.finding is None:
            raise InputError(NO_FINDER)
        finder, calibration = self.finding()

        def answer(crops: tf.Tensor) -> Answer:
            features, bits = self._encode(crops)
            _, scored = self._scored(features, bits, top_k, None)
            own = self._decided(scored, calibration)
            own["familiarity"] = confidence.familiarity(scored.features)
            return own | ({"features": features, "bits": bits} if embedded else {})

        return scenes.reader(finder, answer, self.example_shape)

    def _scored(
        self, features: tf.Tensor, bits: tf.Tensor, top_k: int, hints: Hints | None
    ) -> tuple[Queries, Scored]:
        queries = self.pipeline.queries(features, 2 * tf.cast(bits, tf.float32) - 1)
        none = Hints.none(tf.shape(features)[0], len(self.class_names))
        return queries, self.pipeline.score(queries, hints or none, top_k)

    def _decided(self, scored: Scored, calibration: Calibration | None) -> Answer:
        answer = {"indices": scored.indices, "scores": scored.scores}
        # A column, since TFX's BulkInferrer fails on an output of one bare text for each row.
        answer["details"] = _looked_up(self._details, scored.indices[:, :1])
        return answer | self.pipeline.decide(scored, calibration)

    def _neighbours(self, queries: Queries, hints: Hints, indices: tf.Tensor) -> Answer:
        """`[items, labels, photos]`, for the view that is most like the first label."""
        indices = indices[:, :_EXPLAINED_LABELS]
        found = self.pipeline.support.nearest(queries, hints.spread(tf.maximum(indices, 0)))
        is_view = tf.one_hot(hints.items, tf.shape(indices)[0], axis=0)
        view = tf.math.top_k(is_view * (found.cosines[:, 0, 0] + 2)).indices[:, 0]
        origins, cosines = (
            tf.gather(values[..., :_EXPLAINING_PHOTOS], view)
            for values in (found.origins, found.cosines)
        )
        is_real = (cosines > -2) & (indices >= 0)[..., None]
        return {
            "neighbours": _looked_up(self._photos, tf.where(is_real, origins, -1)),
            "similarities": tf.where(is_real, cosines, 0.0),
        }


def _as_json(labels: Sequence[str], details: Mapping[str, Mapping[str, str]]) -> list[str]:
    """Each product's details, with every column that any product has."""
    blank = {column: "" for entries in details.values() for column in entries}
    return [json.dumps({**blank, **details.get(own, {})}, ensure_ascii=False) for own in labels]


def _as_variable(texts: Sequence[str], name: str) -> tf.Variable:
    with tf.init_scope(), tf.device("/CPU:0"):
        return variable(np.array(["", *texts], object), name)


def _looked_up(texts: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    """Row -1 is empty."""
    with tf.device("/CPU:0"):
        return tf.gather(texts, rows + 1)
