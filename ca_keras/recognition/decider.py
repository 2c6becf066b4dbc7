"""From an answer to a decision: accept it, choose among a few products, or take the photo again."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ca_keras.recognition import confidence, tables
from ca_keras.recognition.confidence import Confidence
from ca_keras.recognition.decision import LEAST_LIKENESS, LEAST_SHARE, Calibration
from ca_keras.recognition.pipeline import Scored

_DECISIONS = "retake", "choose", "accept"


class Decider:
    """Holds a calibration as tables, since every edit renews it.

    Attributes:
        confidence: That of the calibration, or else the one that cross-validation gave.
    """

    def __init__(
        self,
        fitted: Confidence,
        calibration: Calibration | None,
        labels: Sequence[str],
        name: str = "",
    ) -> None:
        self.confidence = Confidence(calibration.confidence) if calibration else fitted
        bars = [LEAST_SHARE, LEAST_LIKENESS, 1.0, False]
        if own := calibration:
            bars = [own.least_share, own.least_likeness, own.bar, not own.outdated]
        bars.append(self.confidence.threshold)
        self._bars = tables.table(np.array(bars, np.float32), f"{name}bars")
        self._weights = tables.table(self.confidence.matrix(), f"{name}confidence")
        given = calibration.biases if calibration else {}
        biases = np.array([given.get(label, 0) for label in labels], np.float32)
        self._biases = tables.table(biases, f"{name}biases")

    def __call__(self, scored: Scored, length: int) -> dict[str, tf.Tensor]:
        """For each item what `predict` gives, but with `length` indices or -1 as its `choices`."""
        least_share, least_likeness, bar, holds, threshold = tf.unstack(self._bars, 5)
        known, right = confidence.logits(self._weights, scored.features)
        indices, scores = scored.indices[:, :length], scored.scores[:, :length]
        bias, other = tf.gather(self._biases, tf.maximum(indices[:, 0], 0)), tf.sigmoid(-right)
        chance = tf.where(
            scored.is_first,
            confidence.biased(tf.sigmoid(known) * tf.sigmoid(right), bias),
            tf.sigmoid(known) * tf.minimum(scored.share, other),
        )
        chance *= confidence.of_a_product(scored.features, least_likeness)
        is_product = confidence.likeness(scored.features) >= least_likeness
        is_choice = (scores >= tf.minimum(least_share, scores[:, :1])) & is_product[:, None]
        is_choice &= indices >= 0
        calibrated = tf.fill(tf.shape(known), holds > 0)
        accept = calibrated & scored.is_first & is_product & (chance >= bar)
        steps = tf.cast(is_choice[:, 0], tf.int32) + tf.cast(accept, tf.int32)
        with tf.device("/CPU:0"):
            decision = tf.gather(_DECISIONS, steps)
        return {
            "known": accept | ((known >= threshold) & is_product),
            "confidence": chance,
            "accept": accept,
            "calibrated": calibrated,
            "decision": decision,
            "choices": tf.where(is_choice, indices, -1),
        }
