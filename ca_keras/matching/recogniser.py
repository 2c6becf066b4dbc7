"""Both stages, the judge and the backbone as one function of pixels, for `predict` and `export`."""

import json
from collections.abc import Callable, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from ca_keras import progress
from ca_keras.matching import calibration, fitting, judging, patch_evidence
from ca_keras.matching.acceptance import UNCALIBRATED_BAR, Calibration
from ca_keras.matching.gallery import Enrolled, Fit
from ca_keras.matching.hints import FAR, Hints, chance_of_best_listed
from ca_keras.matching.metric import Metric
from ca_keras.matching.network import MatchingNetwork
from ca_keras.matching.shortlists import Queries, Shortlist, Shortlister, variable
from ca_keras.networks import parts

Found = dict[str, tf.Tensor]
_BATCH, _EXPLAINED_LABELS = 64, 2
_ANSWERED = "indices", "scores", "known", "confidence", "accept", "calibrated"


class Recogniser:
    """A catalogue as it stood at one moment, ready to answer.

    It calls `read` for the names and the photos, so that it can let each array go once copied.
    """

    takes_images = True
    columns: tuple[str, ...] = ()

    def __init__(
        self,
        backbone: keras.Model,
        read: Callable[[], tuple[Sequence[str], Enrolled]],
        fit: Fit,
        recipe: fitting.Recipe,
        source: str = "",
        calibrated: Calibration | None = None,
        details: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        names, enrolled = read()
        self.backbone, self.class_names, self.source = backbone, tuple(names), source
        self.example_shape = tuple(backbone.input_shape[1:])
        self.length, self.calibrated = min(recipe.shortlist, len(names)), calibrated
        self.calibration = calibrated and calibrated.summary()
        self._is_calibrated = calibrated is not None and not calibrated.outdated
        self.rehearsed_judge = fitting.judge_of(fit)
        self._judge, self._bar = self.rehearsed_judge, UNCALIBRATED_BAR
        if calibrated:
            self._judge = judging.Judge.of(calibrated.judge)
            self._bar = calibrated.bar
        self._details = _texts(_as_json(names, details or {}), "details")
        self._photo_names = _texts(list(enrolled.names), "photo_names")
        shift, width = fitting.shift_of(fit), len(fit["centre"])
        gallery, patches = enrolled.sided(shift), variable(enrolled.patches, "patches")
        del enrolled
        self.metric = Metric.of(fit, gallery.widths)
        self._matrix = variable(fit["matrix"], "matrix")
        self._reader = shift.reader if shift else np.zeros(width + 1, np.float32)
        self._mix = fit["mix"]
        gallery = gallery.mapped(self.metric)
        self._shortlister = Shortlister(gallery, self.metric, recipe.head, fit["terms"], patches)
        self._network = MatchingNetwork(width, patches.shape[1], recipe.full_context)
        self._network.assign(fit)
        # Traced once, however many signatures call it.
        self._describe = tf.function(
            lambda pixels: parts.describe_in_halves(backbone, pixels),
            input_signature=[tf.TensorSpec([None, *self.example_shape])],
            autograph=False,
        )

    def answer(self, inputs: tf.Tensor, top_k: int, hints: Hints | None = None) -> Found:
        """For each photo, or each item of the `hints`: what `predict` gives, with `indices`."""
        features, bits = self._describe(inputs)
        found = self.match(features, 2 * tf.cast(bits, tf.float32) - 1, top_k, hints)
        answer = {name: found[name] for name in _ANSWERED}
        with tf.device("/CPU:0"):
            # A column, since TFX's BulkInferrer fails on an output of one bare text for each row.
            answer["details"] = _looked_up(self._details, found["indices"][:, :1])
            if hints is not None:
                answer["neighbours"] = _looked_up(self._photo_names, found["origins"])
                answer["similarities"] = found["similarities"]
        return answer

    def match(
        self,
        features: tf.Tensor,
        patches: tf.Tensor,
        top_k: int,
        hints: Hints | None = None,
        hidden: np.ndarray | None = None,
    ) -> Found:
        """`answer` from what the backbone gave, as if each photo's `hidden` product were absent.

        Scores are probabilities over the shortlist, and further products follow with a score of
        zero. An index of -1 is no product. Without hints, there is also what each stage would say
        by itself: stage one's `ranking`, and the product that the Matching Network `matched`.
        """
        side = tf.reduce_sum(features * self._reader[:-1], axis=1) + self._reader[-1] > 0
        vectors = self.metric.in_graph(features, self._matrix)
        queries = Queries(vectors, patches, tf.cast(side, tf.int32), hidden)
        scores = self._shortlister.scores(queries)
        if hidden is not None:
            scores -= FAR * tf.one_hot(hidden, len(self.class_names))
        wanted = min(max(top_k, self.length), len(self.class_names))
        found = (
            self._plainly(queries, scores, wanted)
            if hints is None
            else self._hinted(queries, scores, wanted, hints)
        )
        return found | {
            "indices": found["indices"][:, :top_k],
            "scores": found["scores"][:, :top_k],
            "known": found["familiarity"] >= self._judge.cut,
            "accept": (found["confidence"] >= self._bar) & self._is_calibrated,
            "calibrated": tf.fill(tf.shape(found["confidence"]), self._is_calibrated),
        }

    def match_all(
        self, features: np.ndarray, patches: np.ndarray, hidden: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """The best `match` for any number of photos, whose patches are packed."""
        found = []
        with progress.bar("Matching", len(features), "photo") as bar:
            for rows in (slice(at, at + _BATCH) for at in range(0, len(features), _BATCH)):
                given = tf.constant(features[rows]), patch_evidence.unpacked(patches[rows])
                found.append(self.match(*given, 1, None, None if hidden is None else hidden[rows]))
                bar.update(len(features[rows]))
        return {name: np.concatenate([part[name] for part in found]) for name in found[0]}

    def _plainly(self, queries: Queries, scores: tf.Tensor, wanted: int) -> Found:
        length, ranking = self.length, tf.math.top_k(scores, wanted).indices
        shortlist = self._shortlister.gather(queries, scores, ranking[:, :length])
        terms = calibration.terms(self._network, shortlist)
        logits = tf.reduce_sum(terms * self._mix, -1)
        shares, order = tf.math.top_k(tf.nn.softmax(logits), length)
        signs = judging.signs(shortlist, terms[..., -1], logits)
        member, right = self._judge.logits(signs)
        alone = tf.math.top_k(terms[..., -1 if self._network.patches else -2]).indices
        return {
            "indices": tf.concat([tf.gather(ranking, order, batch_dims=1), ranking[:, length:]], 1),
            "scores": tf.pad(shares, [[0, 0], [0, wanted - length]]),
            "familiarity": member,
            "confidence": tf.sigmoid(member) * tf.sigmoid(right),
            "signs": signs,
            "ranking": ranking,
            "matched": tf.gather(ranking, alone, batch_dims=1)[:, 0],
        }

    def _hinted(self, queries: Queries, scores: tf.Tensor, wanted: int, hints: Hints) -> Found:
        """An item's views share one shortlist, and their evidence is averaged."""
        length, joined = min(max(self.length, 2), len(self.class_names)), hints.joined(scores)
        candidates = hints.candidates(joined, length)
        shortlist = self._shortlister.gather(queries, scores, tf.gather(candidates, hints.items))
        terms = calibration.terms(self._network, shortlist)
        logits = hints.joined(tf.reduce_sum(terms * self._mix, -1))
        signs = judging.signs(shortlist, terms[..., -1], tf.gather(logits, hints.items))
        member, right = self._judge.logits(hints.joined(signs))
        is_listed = tf.gather(hints.listed, candidates, batch_dims=1)
        shares = tf.where(is_listed, tf.nn.softmax(tf.where(is_listed, logits, -1e9)), -1.0)
        # Listed products that missed the shortlist come after it, and all others never.
        values, further = tf.math.top_k(tf.where(hints.listed, joined, -FAR), wanted)
        is_new = tf.reduce_all(tf.not_equal(further[..., None], candidates[:, None]), axis=2)
        places = tf.concat([shares, tf.where(is_new & (values > -FAR), -0.5, -1.0)], axis=1)
        places, order = tf.math.top_k(places, wanted)
        indices = tf.gather(tf.concat([candidates, further], axis=1), order, batch_dims=1)
        chance = chance_of_best_listed(logits, tf.sigmoid(right), is_listed)
        return {
            "indices": tf.where(places > -1, indices, -1),
            "scores": tf.nn.relu(places),
            "familiarity": member,
            "confidence": tf.sigmoid(member) * chance,
            **_neighbours(shortlist, hints, shares, min(_EXPLAINED_LABELS, wanted)),
        }


def _neighbours(shortlist: Shortlist, hints: Hints, shares: tf.Tensor, labels: int) -> Found:
    """`[items, labels, shots]` support photos, for the view that is most like the first label."""
    shares, best = tf.math.top_k(shares, labels)
    shots = shortlist.origins.shape[2]
    cosines = shortlist.cosines()[..., :shots]
    first = tf.gather(cosines[..., 0], tf.gather(best[:, 0], hints.items), batch_dims=1)
    view = tf.math.top_k(hints.views() * (first + 2)).indices[:, 0]
    origins, cosines, counts = (
        tf.gather(tf.gather(values, view), best, batch_dims=1)
        for values in (shortlist.origins, cosines, shortlist.counts)
    )
    is_real = (tf.range(shots, dtype=tf.float32) < counts[..., None]) & (shares >= 0)[..., None]
    return {
        "origins": tf.where(is_real, tf.cast(origins, tf.int32), -1),
        "similarities": tf.where(is_real, cosines, 0.0),
    }


def _as_json(names: Sequence[str], details: Mapping[str, Mapping[str, str]]) -> list[str]:
    """Each product's details, with every column that any product has."""
    blank = {column: "" for entries in details.values() for column in entries}
    return [json.dumps({**blank, **details.get(name, {})}, ensure_ascii=False) for name in names]


def _texts(values: list[str], name: str) -> tf.Variable:
    with tf.init_scope(), tf.device("/CPU:0"):
        return variable(np.array(["", *values], object), name)


def _looked_up(texts: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    """Row -1 is empty."""
    return tf.gather(texts, rows + 1)
