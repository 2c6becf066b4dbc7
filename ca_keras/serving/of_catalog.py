"""Serving a catalogue, whose caller may know more: a list of products, or several views."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ca_keras.catalog.catalog import Catalog
from ca_keras.data.examples import Examples
from ca_keras.networks import embedding, pretrained
from ca_keras.recognition.hints import Hints
from ca_keras.recognition.recogniser import Recogniser
from ca_keras.recognition.scenes import MOST_ITEMS
from ca_keras.serving import decoders, of_scenes, outputs
from ca_keras.serving.outputs import Lookup, Outputs
from ca_keras.serving.signatures import Endpoint, Servable, Varying, never_empty

MOST_VIEWS = 32
_SEPARATOR = "\n"


@dataclasses.dataclass(frozen=True)
class ServableCatalog(Servable):
    """A catalogue's recogniser, with the signatures that only a catalogue has."""

    model: Recogniser
    catalog: Catalog = dataclasses.field(compare=False)
    with_finder: bool = True

    @property
    def scored_places(self) -> int:
        """The length of the shortlist."""
        return self.model.length

    def facts(self) -> dict[str, Any]:
        """Its revision, its calibration, and whose weights it holds."""
        weights = pretrained.held_by(self.model.backbone)
        weights += pretrained.held_by(self.model.finder.network) if self._reads_scenes else []
        return {**self._edited_facts(), "pretrained": weights}

    def varying(self, top_k: int) -> Varying | None:
        """All that follows the encoder."""
        model = self.model

        def answers(features: tf.Tensor, bits: tf.Tensor, among: tf.Tensor) -> list[Outputs]:
            hints = Hints(tf.range(tf.shape(among)[0]), _listed(among, self._products)[0])
            found = [model.of_embedded(features, bits, top_k, hints)]
            return found + ([model.of_item(features, bits, top_k)] if self._reads_scenes else [])

        if not model.networks.digest:
            return None
        graph = tf.function(answers, autograph=False).get_concrete_function(
            *_embedded_specs(model), tf.TensorSpec([None], tf.string)
        )
        facts = {"classes": list(model.class_names), **self._edited_facts()}
        tables = [*self.columns.tables, *self._products.tables]
        return Varying(graph, tables, model.networks.digest, "serve_among", facts)

    def through_cache(self, top_k: int) -> Callable[[np.ndarray], Outputs]:
        """`serving_default` for files as they were named, whose features the cache may have."""
        model = self.model

        @tf.function(
            input_signature=[*_embedded_specs(model), tf.TensorSpec([None], tf.bool)],
            autograph=False,
        )
        def answer(features: tf.Tensor, bits: tf.Tensor, valid: tf.Tensor) -> Outputs:
            return outputs.finished(model.of_embedded(features, bits, top_k), valid, None)

        def of_files(files: np.ndarray) -> Outputs:
            rows = np.arange(len(files))
            found = embedding.embed_all(model.backbone, Examples(files, rows, 0 * rows, ("",)))
            bits = np.unpackbits(found.patches, axis=-1).astype(bool)
            return answer(found.features, bits, ~np.isin(rows, list(found.problems)))

        return of_files

    def holds(self, digests: Iterable[bytes]) -> set[bytes]:
        """Those of these photos that are enrolled."""
        return self.catalog.holds(digests)

    def seen_scenes(self, files: Iterable[str]) -> set[str]:
        """Those of these photos that are enrolled, whole or by a box."""
        return self.catalog.seen_scenes(files)

    def labelled(self, examples: Examples) -> Examples:
        """Their folders as the catalogue's own products."""
        return self.catalog.labelled(examples)

    def own_endpoints(self, top_k: int, default: Endpoint) -> dict[str, Endpoint]:
        """The signatures that take a list of products, several views of an item, or scenes."""
        answer, shape = _answerer(self.model, self._products, top_k), self.model.example_shape
        photos, among = default.sample["image_bytes"], np.array([b""], object)

        def serve_views(files: tf.Tensor, among: tf.Tensor) -> Outputs:
            return answer(*decoders.of_groups(files, shape, MOST_VIEWS), among)

        return {
            "serve_among": Endpoint(
                lambda files, among: serve_views(files[:, None], among),
                {"image_bytes": photos, "among": among},
            ),
            "serve_views": Endpoint(
                serve_views,
                {"image_bytes": photos[:, None], "among": among},
                {"image_bytes": [None, None]},
            ),
        } | (
            {of_scenes.SIGNATURE: of_scenes.endpoint(self.model, top_k, photos)}
            if self._reads_scenes
            else {}
        )

    @property
    def _reads_scenes(self) -> bool:
        return self.with_finder and self.model.networks.finder is not None

    @functools.cached_property
    def _products(self) -> Lookup:
        return Lookup(list(map(_on_one_line, self.model.class_names)), "product")

    def _edited_facts(self) -> dict[str, Any]:
        scenes = {"most_items": MOST_ITEMS, "calibration": self.model.scene_calibration}
        facts = {"source": self.model.source, "calibration": self.model.calibration}
        return facts | ({"scenes": scenes} if self._reads_scenes else {})


def as_list(names: Sequence[str]) -> str:
    """Products as `among` takes them: one text, so that lists of any length share a batch."""
    return _SEPARATOR.join(map(_on_one_line, names))


def _embedded_specs(model: Recogniser) -> list[tf.TensorSpec]:
    return [tf.TensorSpec([None, None]), tf.TensorSpec([None, *model.networks.sketch], tf.bool)]


def _answerer(model: Recogniser, products: Lookup, top_k: int) -> Callable[..., Outputs]:
    """A graph from decoded `[items, views, ...]`, their `valid` flags and each item's `among`."""

    def answer(inputs: tf.Tensor, valid: tf.Tensor, among: tf.Tensor) -> Outputs:
        places = tf.cast(tf.where(valid), tf.int32)
        # One spare item takes the filler that a backbone needs where no view can be read.
        count, filler = tf.shape(inputs)[0], tf.maximum(1 - tf.shape(places)[0], 0)
        listed, is_complete = _listed(tf.concat([among, [""]], axis=0), products)
        hints = Hints(tf.concat([places[:, 0], tf.fill([filler], count)], axis=0), listed)
        found = model.answer(never_empty(tf.gather_nd(inputs, places)), top_k, hints)
        views = tf.reduce_sum(tf.cast(valid, tf.float32), axis=1)
        found = outputs.finished(found, views > 0, model.class_names)
        return {**found, "views": views, "among_enrolled": is_complete[:count]}

    specs = [
        tf.TensorSpec([None, None, *model.example_shape]),
        tf.TensorSpec([None, None], tf.bool),
        tf.TensorSpec([None], tf.string),
    ]
    return tf.function(answer, input_signature=specs, autograph=False)


def _listed(among: tf.Tensor, products: Lookup) -> tuple[tf.Tensor, tf.Tensor]:
    """`bool [items, products]`, and whether each item's list names only enrolled products."""
    with tf.device("/CPU:0"):
        places, names, _ = tf.raw_ops.StringSplitV2(input=among, sep=_SEPARATOR)
        is_named, is_open = tf.not_equal(names, ""), tf.equal(among, "")
    # The last column counts the names that are no product's.
    cells = tf.stack([tf.cast(places[:, 0], tf.int32), products.places(names)], axis=1)
    shape = [tf.size(among), products.size() + 1]
    counts = tf.scatter_nd(cells, tf.cast(is_named, tf.float32), shape)
    return (counts[:, :-1] > 0) | is_open[:, None], tf.equal(counts[:, -1], 0)


def _on_one_line(name: str) -> str:
    return name.replace(_SEPARATOR, " ")
