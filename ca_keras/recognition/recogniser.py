"""A catalogue as one function from pixels to answers, for `predict` and `export`."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from ca_keras.errors import InputError
from ca_keras.networks import parts
from ca_keras.recognition import confidence, scenes, tables
from ca_keras.recognition.decider import Decider
from ca_keras.recognition.decision import Calibration
from ca_keras.recognition.evidence import Queries
from ca_keras.recognition.finder import Finder
from ca_keras.recognition.hints import Hints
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


class Networks(NamedTuple):
    """What comes before the pipeline. Each network is loaded when it is first needed.

    Attributes:
        backbone: Loads the encoder.
        finder: Loads the finder, if there is one.
        sketch: How many patches the encoder describes, and in how many bits each.
        digest: Stands for both networks. It is empty if the catalogue has not recorded theirs.
    """

    backbone: Callable[[], keras.Model]
    finder: Callable[[], Finder] | None
    sketch: tuple[int, int]
    digest: str


class Recogniser:
    """A catalogue as it stood at one moment: the encoder, the pipeline and the decision."""

    takes_images = True
    columns: tuple[str, ...] = ()

    def __init__(
        self,
        networks: Networks,
        pipeline: Pipeline,
        calibrations: tuple[Calibration | None, Calibration | None],
        texts: Texts,
        source: str = "",
    ) -> None:
        self.networks, self.pipeline, self.source = networks, pipeline, source
        self.class_names, self.length = tuple(texts.labels), pipeline.length
        self.calibration, self.scene_calibration = (own and own.summary() for own in calibrations)
        self._decider = Decider(pipeline.confidence, calibrations[0], texts.labels)
        self._scene_decider = Decider(pipeline.confidence, calibrations[1], texts.labels, "scene_")
        self._labels = tables.texts(["", *texts.labels], "labels")
        self._details = tables.texts(["", *_as_json(texts.labels, texts.details)], "details")
        self._photos = tables.texts(["", *texts.photos], "photo_names")

    @functools.cached_property
    def backbone(self) -> keras.Model:
        """The encoder."""
        with tf.init_scope():
            return self.networks.backbone()

    @functools.cached_property
    def finder(self) -> Finder:
        """What draws boxes in a scene."""
        if self.networks.finder is None:
            raise InputError(NO_FINDER)
        return self.networks.finder()

    @property
    def example_shape(self) -> tuple[int, ...]:
        """The shape of one decoded photo."""
        return tuple(self.backbone.input_shape[1:])

    def answer(self, inputs: tf.Tensor, top_k: int, hints: Hints | None = None) -> Answer:
        """For each photo, or each item of the `hints`: what `predict` gives, with `indices`."""
        return self.of_embedded(*self._encode(inputs), top_k, hints)

    def of_embedded(
        self, features: tf.Tensor, bits: tf.Tensor, top_k: int, hints: Hints | None = None
    ) -> Answer:
        """`answer`, from what the encoder gave."""
        queries, scored = self._scored(features, bits, top_k, hints)
        answer = self._decided(scored, top_k, self._decider)
        return answer | (self._neighbours(queries, hints, answer["indices"]) if hints else {})

    def of_item(self, features: tf.Tensor, bits: tf.Tensor, top_k: int) -> Answer:
        """The same for the boxes of a scene, with the `familiarity` of each."""
        _, scored = self._scored(features, bits, top_k, None)
        familiarity = confidence.familiarity(scored.features)
        return self._decided(scored, top_k, self._scene_decider) | {"familiarity": familiarity}

    def scene_reader(self, top_k: int, embedded: bool = False) -> Callable[[tf.Tensor], Scene]:
        """A graph from a photo's file to its items, which if `embedded` have their features."""

        def answer(crops: tf.Tensor) -> Answer:
            features, bits = self._encode(crops)
            own = self.of_item(features, bits, top_k)
            return own | ({"features": features, "bits": bits} if embedded else {})

        return scenes.reader(self.finder, answer, self.example_shape)

    @functools.cached_property
    def _encode(self) -> Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]:
        """Traced once, however many signatures call it."""
        return tf.function(
            functools.partial(parts.describe_in_halves, self.backbone),
            input_signature=[tf.TensorSpec([None, *self.example_shape])],
            autograph=False,
        )

    def _scored(
        self, features: tf.Tensor, bits: tf.Tensor, top_k: int, hints: Hints | None
    ) -> tuple[Queries, Scored]:
        queries = self.pipeline.queries(features, 2 * tf.cast(bits, tf.float32) - 1)
        hints = hints or Hints.none(tf.shape(features)[0], self._size())
        return queries, self.pipeline.score(queries, hints, top_k)

    def _size(self) -> tf.Tensor:
        with tf.device("/CPU:0"):
            return tf.size(self._labels) - 1

    def _decided(self, scored: Scored, top_k: int, decider: Decider) -> Answer:
        decided, indices = decider(scored, self.length), scored.indices[:, :top_k]
        first = decided["choices"][:, :1]
        return decided | {
            "indices": indices,
            "labels": _looked_up(self._labels, indices),
            "scores": scored.scores[:, :top_k],
            # A column, since TFX's BulkInferrer fails on an output of one bare text for each row.
            "details": _looked_up(self._details, tf.where(first < 0, self._size(), first)),
            "choices": _looked_up(self._labels, decided["choices"]),
            "choice_details": _looked_up(self._details, decided["choices"]),
        }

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
    """Each product's details, with every column that any product has, and last empty ones."""
    blank = {column: "" for entries in details.values() for column in entries}
    own = {label: json.dumps({**blank, **details[label]}, ensure_ascii=False) for label in details}
    none = json.dumps(blank, ensure_ascii=False)
    return [own.get(label, none) for label in labels] + [none]


def _looked_up(texts: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    """Row -1 is empty."""
    with tf.device("/CPU:0"):
        return tables.rows_of(texts, rows + 1)
