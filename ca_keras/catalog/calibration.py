"""From a catalogue's answers for held-back photos to its confidence and its decisions' bars."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ca_keras.catalog.store import Store
from ca_keras.data import encoded
from ca_keras.data.contexts import group_rows
from ca_keras.errors import ShortageError, log
from ca_keras.recognition import confidence, conformal, decision, effective_size
from ca_keras.recognition.confidence import Confidence, Outcomes
from ca_keras.recognition.decision import Asked, Calibration, Trials
from ca_keras.recognition.pipeline import Pipeline

_FOLDS = 5
# Where neither the user nor the photos tell of strangers, they are taken to have this share.
_USUAL_STRANGERS = 0.1


class Answered(NamedTuple):
    """Held-back photos and how they fared.

    Attributes:
        products: `int [photos]`, negative unless it shows an enrolled product.
        is_stranger: Whether it shows another product. A box that a finder drew may show none.
        features: Those of `confidence`.
        as_strangers: The features had each photo's product not been enrolled. A few real strangers
            say little about the next ones, and this makes one of every photo.
        picks: `int [photos]`, the first label then.
        indices: `int [photos, candidates]`, the answer, best first.
        scores: `[photos, candidates]`.
        scenes: `int [photos]`, the picture that each is cut from.
    """

    products: np.ndarray
    is_stranger: np.ndarray
    features: np.ndarray
    as_strangers: np.ndarray
    picks: np.ndarray
    indices: np.ndarray
    scores: np.ndarray
    scenes: np.ndarray

    @property
    def is_right(self) -> np.ndarray:
        """Whether each first label was."""
        return self.indices[:, 0] == self.products

    @property
    def own_scores(self) -> np.ndarray:
        """See `conformal.Scores`."""
        own = np.sum(self.scores * (self.indices == self.products[:, None]), axis=1)
        return np.where(self.is_right, 1, own)

    def take(self, rows: np.ndarray) -> "Answered":
        """Some of them."""
        return Answered(*(field[rows] for field in self))


def calibrate(stored: Store, pipeline: Pipeline, asked: Asked, is_new: bool = False) -> Calibration:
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
    if enrolled:
        log.warning("Left out %d photos that are copies of enrolled ones.", len(enrolled))
    photos, labels = [p for p in photos if p.digest not in enrolled], list(stored.products.ids())
    if asked.strangers == 0:
        given, possible = len(photos), {"", *labels}
        if given > len(photos := [photo for photo in photos if photo.label in possible]):
            log.warning("Left out %d photos of strangers, as --strangers=0.", given - len(photos))
    assumed = bool(before and before.assumes_strangers and not is_new)
    found = blank(asked, pipeline.confidence)._replace(
        photos=len(photos), assumes_strangers=assumed
    )
    if before:
        keys = sorted(digest.hex() for digest in enrolled)
        found = found._replace(
            mistakes={key: before.mistakes[key] for key in keys if key in before.mistakes},
            misses={key: before.misses[key] for key in keys if key in before.misses},
        )
    try:
        decision.require_enough(len(photos), asked.precision)
    except ShortageError as error:
        return found._replace(outdated=True, failure=str(error))
    features, patches = (
        np.array([getattr(p, key) for p in photos]) for key in ("features", "patches")
    )
    answers = answered(pipeline, features, patches, numbered(labels, [p.label for p in photos]))
    is_product = np.array([bool(photo.label) for photo in photos])
    scenes = np.unique_inverse([encoded.file_of(photo.path) for photo in photos])[1]
    answers = answers._replace(is_stranger=answers.is_stranger & is_product, scenes=scenes)
    found, chances = fitted(found, answers, labels)
    if found.assumes_strangers and not assumed:
        log.warning(
            "All these photos are of enrolled products, so a tenth of the traffic is taken to be "
            "strangers. Give their true share with --strangers, which is 0 for a complete range."
        )
    wrong, scores = (
        {row: photos[row].digest.hex() for row in np.flatnonzero(~answers.is_right)},
        answers.own_scores,
    )
    mistakes = {key: float(chances[row]) for row, key in wrong.items()}
    misses = {key: float(scores[row]) for row, key in wrong.items() if answers.products[row] >= 0}
    return found._replace(
        mistakes={**found.mistakes, **mistakes}, misses={**found.misses, **misses}
    )


def blank(asked: Asked, start: Confidence) -> Calibration:
    """A calibration that has seen no photo yet."""
    found = Calibration(asked.precision, 1.0, 0.0, 0, 0, start.weights)
    return found._replace(asked_recall=asked.recall, asked_strangers=asked.strangers)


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
    as_strangers, picks = np.full_like(scored.features, np.nan), 0 * products
    if (rows := (products >= 0) & (pipeline.products > 1)).any():
        hidden = pipeline.score_all(features[rows], patches[rows], products[rows])
        as_strangers[rows], picks[rows] = hidden.features, hidden.indices[:, 0]
    own = scored.features, as_strangers, picks, scored.indices, scored.scores
    return Answered(products, products < 0, *own, np.arange(len(products)))


def fitted(
    found: Calibration, answers: Answered, labels: Sequence[str]
) -> tuple[Calibration, np.ndarray]:
    """A `blank` calibration filled in, and the confidence that each answer counted with."""
    is_known, hidden = answers.products >= 0, ~np.isnan(answers.as_strangers[:, 0])
    found, real, made_up = _weighed(found, answers, hidden.sum())
    try:
        found = found._replace(**_choices(found, answers.take(is_known)))
    except ShortageError as error:
        found = found._replace(outdated=True, failure=str(error))
    # The next strangers may be other ones. So in a second mix, half of them are made up.
    none, lent = np.zeros(hidden.sum(), bool), real / 2 * hidden.any()
    more = lent * answers.is_stranger.sum() / max(len(none), 1)
    weights = np.vstack(
        [
            np.where(answers.is_stranger[:, None], [real, real - lent], 1.0),
            np.tile([made_up, made_up + more], (len(none), 1)),
        ]
    )
    sources = np.append(np.arange(len(hidden)), np.flatnonzero(hidden))
    features = np.concatenate([answers.features, answers.as_strangers[hidden]])
    is_right = np.append(answers.is_right, none)
    outcomes = Outcomes(features, np.append(is_known, none), is_right, weights[:, 1])
    start = Confidence(found.confidence)
    start = start.without_strangers() if found.asked_strangers == 0 and is_known.all() else start
    model, chances = _regressions(start, outcomes, answers.products[sources])
    picks, folds = np.append(answers.indices[:, 0], answers.picks[hidden]), _folds(answers)[sources]
    # Made-up strangers go to products with an enrolled twin, and say nothing of those without.
    teaches = (np.arange(len(sources)) < len(hidden)) & (len(set(folds)) > 1)
    outcomes = outcomes._replace(importance=weights[:, 0] * teaches)
    biases, chances = _biases(chances, picks, outcomes, folds, len(labels))
    chances *= confidence.of_a_product(features, found.least_likeness).numpy()
    chances *= confidence.likeness(features) >= found.least_likeness
    earlier = np.array([*found.mistakes.values()])
    weights = np.vstack([weights, np.ones((len(earlier), 2))])
    is_right = np.append(is_right, np.zeros(len(earlier), bool))
    used, weights = weights.sum(axis=1) > 0, weights / weights.max()
    # A scene that is hard, and gets a low confidence for it, does the promise no harm.
    rows = np.flatnonzero(used[: len(hidden)])
    scenes, surprises = answers.scenes[rows], chances[rows] - is_right[rows]
    clusters = scenes, effective_size.correlation(scenes, surprises)
    trials = Trials(np.append(chances, earlier)[used], is_right[used], weights[used], *clusters)
    found = found._replace(
        confidence=model.weights,
        biases={label: own for label, own in zip(labels, biases.tolist(), strict=True) if own},
        curve=decision.curve(trials, found.precision),
    )
    try:
        bar = decision.bar_for(trials, found.precision)
        found = found._replace(bar=bar, coverage=trials.coverage(bar) or 0.0)
    except ShortageError as error:
        found = found._replace(outdated=True, failure=f"{error} {found.failure}".strip())
    return found, chances[: len(hidden)]


def _weighed(
    found: Calibration, answers: Answered, hidden: int
) -> tuple[Calibration, float, float]:
    """What each real and each made-up stranger must count, so that they have their share."""
    known, real = int(np.sum(answers.products >= 0)), int(answers.is_stranger.sum())
    assumes = found.asked_strangers is None and (found.assumes_strangers or not real) and hidden > 0
    share = found.asked_strangers or assumes * _USUAL_STRANGERS
    wanted = known * share / (1 - share) + real * (found.asked_strangers is None)
    made_up = max(wanted - real, 0) / hidden if hidden else 0.0
    share = wanted / max(known + wanted, 1)
    if not hidden and not real and found.asked_strangers != 0:
        log.warning("No stranger can be made up for one product. Add photos of other products.")
    found = found._replace(
        photos=len(answers.products),
        strangers=int(np.sum(answers.products < 0)),
        assumes_strangers=bool(assumes),
        stranger_share=round(share, 4) if hidden or real or found.asked_strangers == 0 else None,
    )
    return found, min(wanted / max(real, 1), 1) if known else 1.0, made_up


def _choices(found: Calibration, known: Answered) -> dict[str, Any]:
    """An earlier miss counts as a photo that is much like the catalogue, and has one choice."""
    earlier = np.array([*found.misses.values()])
    scores = conformal.Scores(
        np.pad(known.scores, [(0, len(earlier)), (0, 0)]),
        np.append(known.own_scores, earlier),
        np.append(confidence.likeness(known.features), np.inf + earlier),
        np.append(known.scenes, known.scenes.max(initial=0) + 1 + np.arange(len(earlier))),
    )
    bars = conformal.bars_for(scores, found.asked_recall)
    return bars._asdict() if bars else {}


def _regressions(
    start: Confidence, outcomes: Outcomes, owners: np.ndarray
) -> tuple[Confidence, np.ndarray]:
    """The model, and each outcome's confidence by one that has not seen its product."""
    counts = outcomes.importance > 0
    folds, chances = np.unique_inverse(owners)[1] % _FOLDS, np.zeros(len(owners))
    for fold in np.unique(folds):
        model = start.fitted(outcomes.take(counts & (folds != fold)))
        chances[folds == fold] = model(outcomes.features[folds == fold])
    return start.fitted(outcomes.take(counts)), chances


def _folds(answers: Answered) -> np.ndarray:
    """Neighbouring photos of a product are often one burst, so they share a fold, as boxes do."""
    if len(np.unique(answers.scenes)) < len(answers.scenes):
        return np.unique_inverse(answers.scenes)[1] % _FOLDS
    folds = np.zeros(len(answers.products), int)
    for number, rows in enumerate(group_rows(np.unique_inverse(answers.products)[1])):
        folds[rows] = (number + np.arange(len(rows)) * _FOLDS // len(rows)) % _FOLDS
    return folds


def _biases(
    chances: np.ndarray, picks: np.ndarray, outcomes: Outcomes, folds: np.ndarray, products: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each product's bias, and each chance under biases that have not seen its photo."""
    found = chances.copy()
    for own in (folds == fold for fold in np.unique(folds)):
        biases = confidence.product_biases(
            chances[~own], picks[~own], outcomes.take(~own), products
        )
        found[own] = confidence.biased(chances[own], biases[picks[own]])
    return confidence.product_biases(chances, picks, outcomes, products), found
