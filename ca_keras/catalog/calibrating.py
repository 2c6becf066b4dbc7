"""From a recogniser's answers for held-back photos to its judge and the bar for `accept`."""

import numpy as np

from ca_keras.errors import log
from ca_keras.matching import acceptance
from ca_keras.matching.acceptance import Calibration
from ca_keras.matching.judging import Judge, Trials
from ca_keras.matching.recogniser import Recogniser

_FOLDS = 5
# Where the photos show no strangers, one is made up for every so many of them.
_MEMBERS_PER_STRANGER = 9


def calibrate(
    recogniser: Recogniser,
    features: np.ndarray,
    patches: np.ndarray,
    products: np.ndarray,
    precision: float,
) -> Calibration:
    """Fits the judge to photos of these products, of which the negative ones are strangers."""
    real, made_up = trials(recogniser, features, patches, products)
    return from_trials(recogniser.rehearsed_judge, real, made_up, products, precision)


def trials(
    recogniser: Recogniser, features: np.ndarray, patches: np.ndarray, products: np.ndarray
) -> tuple[Trials, np.ndarray]:
    """The photos' answers, and the signs of made-up strangers.

    A few strangers say little about the next ones. So every photo of an enrolled product is asked
    again with that product hidden, which makes a stranger of it.
    """
    is_member = products >= 0
    found = recogniser.match_all(features, patches)
    real = Trials(
        found["signs"], is_member, found["indices"][:, 0] == products, np.ones(len(products))
    )
    hidden = np.flatnonzero(is_member & (len(recogniser.class_names) > 1))
    made_up = real.signs[:0]
    if len(hidden):
        made_up = recogniser.match_all(features[hidden], patches[hidden], products[hidden])["signs"]
    return real, made_up


def from_trials(
    start: Judge, real: Trials, made_up: np.ndarray, products: np.ndarray, precision: float
) -> Calibration:
    """`calibrate`, once the photos are answered. `made_up` has the hidden members' signs."""
    strangers, photos = int((~real.is_member).sum()), len(products)
    share = strangers / 2 if strangers else photos / _MEMBERS_PER_STRANGER
    none = np.zeros(len(made_up), bool)
    both = Trials(
        np.concatenate([real.signs, made_up]),
        np.append(real.is_member, none),
        np.append(real.is_right, none),
        np.append(np.where(real.is_member, 1, 0.5), ~none * share / max(len(made_up), 1)),
    )
    owners = np.append(products, products[real.is_member][: len(made_up)])
    # The bar is set on confidences from judges that have not seen the photo's product.
    folds, confidence = np.unique(owners, return_inverse=True)[1] % _FOLDS, np.zeros(len(owners))
    for fold in np.unique(folds):
        judge = start.fitted(both.take(folds != fold))
        confidence[folds == fold] = judge.confidence(both.signs[folds == fold])
    counted = np.arange(photos)
    if not strangers and len(made_up):
        log.warning(
            "All these photos are of enrolled products, so a tenth of the traffic is taken to be "
            "strangers. To set their share yourself, add photos of other products."
        )
        counted = np.append(counted, range(photos, len(owners), _MEMBERS_PER_STRANGER))
    bar = acceptance.bar_for(confidence[counted], both.is_right[counted], precision)
    fields = {name: value.tolist() for name, value in start.fitted(both)._asdict().items()}
    coverage = float(np.mean(confidence[:photos] >= bar))
    return Calibration(precision, bar, coverage, photos, strangers, fields)
