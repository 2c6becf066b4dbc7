"""Serving a catalogue, whose caller may know more: a list of products, or several views."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ca_keras.catalog.catalog import Catalog
from ca_keras.data.examples import Examples
from ca_keras.networks import pretrained
from ca_keras.recognition.hints import Hints
from ca_keras.recognition.recogniser import Recogniser
from ca_keras.recognition.scenes import MOST_ITEMS
from ca_keras.serving import decoders, of_scenes, outputs
from ca_keras.serving.outputs import Outputs
from ca_keras.serving.signatures import Endpoint, Servable, never_empty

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
        facts = {"source": self.model.source, "calibration": self.model.calibration}
        weights = pretrained.held_by(self.model.backbone)
        if self.model.finding and self.with_finder:
            finder, calibration = self.model.finding()
            weights += pretrained.held_by(finder.network)
            facts["scenes"] = {
                "most_items": MOST_ITEMS,
                "calibration": calibration and calibration.summary(),
            }
        return {**facts, "pretrained": weights}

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
        answer, shape = _answerer(self.model, top_k), self.model.example_shape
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
            if self.model.finding and self.with_finder
            else {}
        )


def as_list(names: Sequence[str]) -> str:
    """Products as `among` takes them: one text, so that lists of any length share a batch."""
    return _SEPARATOR.join(map(_on_one_line, names))


def _answerer(model: Recogniser, top_k: int) -> Callable[..., Outputs]:
    """A graph from decoded `[items, views, ...]`, their `valid` flags and each item's `among`."""

    def answer(inputs: tf.Tensor, valid: tf.Tensor, among: tf.Tensor) -> Outputs:
        places = tf.cast(tf.where(valid), tf.int32)
        # One spare item takes the filler that a backbone needs where no view can be read.
        count, filler = tf.shape(inputs)[0], tf.maximum(1 - tf.shape(places)[0], 0)
        listed, is_complete = _listed(tf.concat([among, [""]], axis=0), model.class_names)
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


def _listed(among: tf.Tensor, products: Sequence[str]) -> tuple[tf.Tensor, tf.Tensor]:
    """`bool [items, products]`, and whether each item's list names only enrolled products.

    Names are found by their hashes, since a lookup table would need initialising in the server.
    """
    with tf.init_scope():
        keys = outputs.hashed(list(map(_on_one_line, products))).numpy()
    order = np.argsort(keys).astype(np.int32)
    with tf.device("/CPU:0"):
        places, names, _ = tf.raw_ops.StringSplitV2(input=among, sep=_SEPARATOR)
        rows, wanted = tf.cast(places[:, 0], tf.int32), outputs.hashed(names)
        is_named, is_open = tf.not_equal(names, ""), tf.equal(among, "")
    nearest = tf.gather(order, tf.minimum(tf.searchsorted(keys[order], wanted), len(keys) - 1))
    is_found = tf.equal(tf.gather(keys, nearest), wanted)
    # The last column counts the names that are no product's.
    cells = tf.stack([rows, tf.where(is_found, nearest, len(keys))], axis=1)
    counts = tf.scatter_nd(cells, tf.cast(is_named, tf.float32), [tf.size(among), len(keys) + 1])
    return (counts[:, :-1] > 0) | is_open[:, None], tf.equal(counts[:, -1], 0)


def _on_one_line(name: str) -> str:
    return name.replace(_SEPARATOR, " ")
