"""Fitting a recogniser to a catalogue's photos: both stages, their mix, and `known`."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.context.shift import FEWEST_PRODUCTS, UNKNOWN, Shift
from ca_keras.errors import InputError, log, require_at_least, require_choice
from ca_keras.matching import calibration, training, weighing
from ca_keras.matching.gallery import Gallery
from ca_keras.matching.heads import HEADS
from ca_keras.matching.metric import Metric
from ca_keras.matching.network import MatchingNetwork
from ca_keras.matching.rehearsal import STRANGER, Rehearsal, StageOne, rehearse
from ca_keras.matching.shortlists import Shortlist

Fit = dict[str, np.ndarray]
"""The metric's `centre` and `matrix`, stage one's `shares` and `terms`, the network's weights,
the `mix`, the `threshold` of `known`, and any shift's fields under `shift/`."""

_LONGEST_SHORTLIST = 50
_UNCALIBRATED_THRESHOLD = 0.9
_SHIFT = "shift/"


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a catalogue's recogniser is made. See `Catalog.build`."""

    head: str = "linear"
    shortlist: int = 5
    full_context: bool = False
    seed: int = 0
    nocontext: bool = False

    def __post_init__(self) -> None:
        require_choice("head", self.head, HEADS)
        require_at_least(1, shortlist=self.shortlist)
        require_at_least(0, seed=self.seed)
        if self.shortlist > _LONGEST_SHORTLIST:
            raise InputError(f"A shortlist holds at most {_LONGEST_SHORTLIST} products.")


class Enrolled(NamedTuple):
    """All that a catalogue keeps of its photos.

    Attributes:
        gallery: Their features and products.
        patches: `uint8 [photos, patches, bytes]`. A backbone may give none.
        contexts: `str [photos]`, empty where unknown.
        unlabelled: `[others, features]`, of photos whose products are not known.
    """

    gallery: Gallery
    patches: np.ndarray
    contexts: np.ndarray
    unlabelled: np.ndarray

    def sided(self, shift: Shift | None) -> Gallery:
        """The gallery with the side of each photo. It takes over the vectors of `gallery`."""
        if shift is None:
            return self.gallery
        return self.gallery.with_sides(shift.sides_of(self.gallery.vectors, self.contexts))


def fit(enrolled: Enrolled, recipe: Recipe) -> Fit:
    """Everything that a catalogue learns from its embeddings."""
    rng, (plain, patches, contexts, unlabelled) = np.random.default_rng(recipe.seed), enrolled
    shift = Shift.find(plain.vectors, plain.labels, contexts, unlabelled)
    gallery, means = enrolled.sided(shift), shift.means if shift else None
    if gallery.sides is not None and gallery.counts_by_side.all(axis=0).sum() < FEWEST_PRODUCTS:
        log.info(
            "Few products have photos from both kinds of context. Give some both, with "
            "--same_classes or a manifest, so that the catalogue can learn to compare them fairly."
        )
    dials = weighing.weigh(gallery, means, recipe.head, rng)
    stage = StageOne(recipe.head, recipe.shortlist, dials, means, patches)
    width = gallery.vectors.shape[1]
    network = MatchingNetwork(width, patches.shape[1], recipe.full_context, recipe.seed)
    mix, threshold = calibration.Mix(), _UNCALIBRATED_THRESHOLD
    if (rehearsal := rehearse(gallery, stage, rng)) is not None:
        mix = calibration.calibrate(network, rehearsal, training.train(network, rehearsal, rng))
        threshold = _threshold(rehearsal)
    metric = Metric.fit(gallery, dials.shares, means)
    sizes = collections.Counter(name for name, _ in set(zip(contexts, plain.labels, strict=True)))
    return {
        "centre": metric.centre,
        "matrix": metric.matrix,
        **dials._asdict(),
        **{name: weight.numpy() for name, weight in network.named_variables().items()},
        "mix": np.array(mix, np.float32),
        "threshold": np.array([threshold], np.float32),
        "contexts": np.array(sorted(sizes)),
        "context_sizes": np.array([sizes[name] for name in sorted(sizes)]),
        **{_SHIFT + name: value for name, value in (vars(shift) if shift else {}).items()},
    }


def shift_of(fit: Fit) -> Shift | None:
    """The shift that a fit allows for."""
    fields = {n.removeprefix(_SHIFT): value for n, value in fit.items() if n.startswith(_SHIFT)}
    return Shift(**fields) if fields else None


def outgrown(fit: Fit, sizes: Mapping[str, int]) -> list[str]:
    """The contexts that have become large enough to use since a fit, or twice as large."""
    before = dict(zip(fit.get("contexts", ()), fit.get("context_sizes", ()), strict=True))

    def has_grown(name: str, was: int) -> bool:
        return sizes[name] >= (FEWEST_PRODUCTS if was < FEWEST_PRODUCTS else 2 * was)

    return [name for name in sizes if name != UNKNOWN and has_grown(name, before.get(name, 0))]


def familiarity(shortlist: Shortlist) -> tf.Tensor:
    """How much each photo is like its best candidate. `known` compares this with a threshold."""
    return tf.reduce_max(shortlist.scores, axis=1)


def _threshold(rehearsal: Rehearsal) -> float:
    """Where as large a share of members is turned away as of strangers is let in.

    With only one kind to go by, it errs on a twentieth of that kind.
    """
    values = familiarity(rehearsal.shortlists).numpy()
    is_stranger = rehearsal.places == STRANGER
    members, strangers = np.sort(values[~is_stranger]), np.sort(values[is_stranger])
    if not len(members) or not len(strangers):
        return float(np.quantile(values, 0.05 if len(members) else 0.95))
    shares = np.linspace(0, 0.5, 501)
    low, high = np.quantile(members, shares), np.quantile(strangers, 1 - shares)
    crossing = np.argmax(np.append(low[:-1] >= high[:-1], True))
    # In a gap it keeps near the strangers: new photos are less familiar than held-out ones.
    return float(low[crossing] + 3 * high[crossing]) / 4
