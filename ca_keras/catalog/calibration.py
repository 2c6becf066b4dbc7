"""From a catalogue's answers for held-back photos to its confidence and the bar for `accept`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ca_keras.catalog.store import Store
from ca_keras.data import encoded
from ca_keras.errors import ShortageError, log
from ca_keras.recognition import decision
from ca_keras.recognition.confidence import Confidence, Outcomes
from ca_keras.recognition.decision import Calibration
from ca_keras.recognition.pipeline import Pipeline

_FOLDS = 5
# Where the photos show no strangers, one is made up for every so many of them.
_KNOWN_PER_STRANGER = 9


class Answered(NamedTuple):
    """Held-back photos and how they fared.

    Attributes:
        products: `int [photos]`, negative for strangers.
        features: Those of `confidence`.
        is_right: Whether each first label was.
        as_strangers: The features had each photo's product not been enrolled. A few real strangers
            say little about the next ones, and this makes one of every photo.
    """

    products: np.ndarray
    features: np.ndarray
    is_right: np.ndarray
    as_strangers: np.ndarray

    def take(self, rows: np.ndarray) -> "Answered":
        """Some of them."""
        return Answered(*(field[rows] for field in self))


def calibrate(
    stored: Store, pipeline: Pipeline, precision: float, is_new: bool = False
) -> Calibration:
    """The calibration on the held-back photos, or an outdated one that says why there is none.

    Photos that are enrolled are left out. But teams enrol just the photos that were answered
    wrongly, so each such mistake still counts as it did. Unless the photos are new, strangers
    that were assumed before are assumed again, also once a removed product has made real ones.
    """
    photos = stored.photos.held_back()
    before, enrolled = stored.state.calibration(), {*stored.photos.owners(p.digest for p in photos)}
    if stored.is_of_scenes:  # An enrolled box would flatter its neighbours too.
        seen = {encoded.file_of(photo.path) for photo in photos if photo.digest in enrolled}
        enrolled = {photo.digest for photo in photos if encoded.file_of(photo.path) in seen}
    earlier = before.mistakes if before else {}
    mistakes = {key.hex(): earlier[key.hex()] for key in sorted(enrolled) if key.hex() in earlier}
    if enrolled:
        log.warning("Left out %d photos that are copies of enrolled ones.", len(enrolled))
    photos = [photo for photo in photos if photo.digest not in enrolled]
    assumes = bool(before and before.assumes_strangers and not is_new)
    found = Calibration(precision, 1.0, 0.0, len(photos), 0, pipeline.confidence.weights, assumes)
    try:
        decision.require_enough(len(photos), precision)
    except ShortageError as error:
        return found._replace(outdated=True, failure=str(error), mistakes=mistakes)
    products = numbered(list(stored.products.ids()), [photo.label for photo in photos])
    features, patches = (
        np.array([p.features for p in photos]),
        np.array([p.patches for p in photos]),
    )
    answers = answered(pipeline, features, patches, products)
    earlier_mistakes = list(mistakes.values())
    # A found box that holds no product has no label, and says nothing of strangers.
    lacks = not any(photo.label and own < 0 for photo, own in zip(photos, products, strict=True))
    given = answers, precision, earlier_mistakes, assumes or lacks
    found, confidence = fitted(pipeline.confidence, *given)
    if found.assumes_strangers and not assumes:
        log.warning(
            "All these photos are of enrolled products, so a tenth of the traffic is taken to be "
            "strangers. To set their share yourself, add photos of other products."
        )
    wrong = np.flatnonzero(~answers.is_right)
    mistakes |= {photos[row].digest.hex(): float(confidence[row]) for row in wrong}
    return found._replace(mistakes=mistakes)


def numbered(enrolled: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    """Each label's place among the enrolled ones. Every other label gets a negative number."""
    places = {label: place for place, label in enumerate(enrolled)}
    places |= {label: -1 - place for place, label in enumerate(sorted({*labels} - {*places}))}
    return np.array([places[label] for label in labels], int)


def answered(
    pipeline: Pipeline, features: np.ndarray, patches: np.ndarray, products: np.ndarray
) -> Answered:
    """Asks about each photo, and again with its own product hidden."""
    scored = pipeline.score_all(features, patches)
    as_strangers = np.full_like(scored.features, np.nan)
    if (rows := (products >= 0) & (pipeline.products > 1)).any():
        as_strangers[rows] = pipeline.score_all(
            features[rows], patches[rows], products[rows]
        ).features
    return Answered(products, scored.features, scored.indices[:, 0] == products, as_strangers)


def fitted(
    start: Confidence,
    answers: Answered,
    precision: float,
    mistakes: Sequence[float] = (),
    assumes_strangers: bool = False,
) -> tuple[Calibration, np.ndarray]:
    """The calibration, and the confidence that each answer counted with."""
    is_known, hidden = answers.products >= 0, ~np.isnan(answers.as_strangers[:, 0])
    photos, strangers, none = len(is_known), int((~is_known).sum()), np.zeros(hidden.sum(), bool)
    assumes_strangers = (assumes_strangers or not strangers) and len(none) > 0
    share = strangers / 2 + assumes_strangers * photos / _KNOWN_PER_STRANGER
    outcomes = Outcomes(
        np.concatenate([answers.features, answers.as_strangers[hidden]]),
        np.append(is_known, none),
        np.append(answers.is_right, none),
        np.append(np.where(is_known, 1, 0.5), ~none * share / max(len(none), 1)),
    )
    # The bar is set on confidences from models that have not seen the photo's product.
    owners = np.append(answers.products, answers.products[hidden])
    folds, confidence = np.unique(owners, return_inverse=True)[1] % _FOLDS, np.zeros(len(owners))
    for fold in np.unique(folds):
        model = start.fitted(outcomes.take(folds != fold))
        confidence[folds == fold] = model(outcomes.features[folds == fold])
    counted = np.arange(photos)
    if assumes_strangers:
        counted = np.append(counted, range(photos, len(owners), _KNOWN_PER_STRANGER))
    weights = start.fitted(outcomes).weights
    found = Calibration(precision, 1.0, 0.0, photos, strangers, weights, assumes_strangers)
    is_right = np.append(outcomes.is_right[counted], np.zeros(len(mistakes), bool))
    try:
        bar = decision.bar_for(
            np.append(confidence[counted], mistakes), is_right, precision, photos
        )
    except ShortageError as error:
        return found._replace(outdated=True, failure=str(error)), confidence[:photos]
    coverage = float(np.mean(confidence[:photos] >= bar))
    return found._replace(bar=bar, coverage=coverage), confidence[:photos]
