"""Fitting a recogniser to a catalogue's photos: both stages, their mix, and the judge."""

import collections
import dataclasses
from collections.abc import Mapping

import numpy as np

from ca_keras.context.shift import FEWEST_PRODUCTS, UNKNOWN, Shift
from ca_keras.errors import InputError, log, require_at_least, require_choice
from ca_keras.matching import calibration, judging, training, weighing
from ca_keras.matching.gallery import Enrolled, Fit
from ca_keras.matching.heads import HEADS
from ca_keras.matching.judging import Judge
from ca_keras.matching.metric import Metric
from ca_keras.matching.network import MatchingNetwork
from ca_keras.matching.rehearsal import STRANGER, Rehearsal, StageOne, rehearse

_LONGEST_SHORTLIST = 50
_UNCALIBRATED_THRESHOLD = 0.9
# Rehearsals repeat their photos, and only resemble real use. So they count as no more than this.
_MOST_BELIEVED = 300
_SHIFT, _JUDGE = "shift/", "judge/"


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


def fit(enrolled: Enrolled, recipe: Recipe) -> Fit:
    """Everything that a catalogue learns from its embeddings."""
    rng, (plain, patches, contexts, unlabelled, _) = np.random.default_rng(recipe.seed), enrolled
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
    mix, judge = calibration.Mix(), Judge.starting(_UNCALIBRATED_THRESHOLD)
    if (rehearsal := rehearse(gallery, stage, rng)) is not None:
        untaught = training.train(network, rehearsal, rng)
        values = np.concatenate([calibration.terms(network, s) for _, s in rehearsal.batches()])
        mix = calibration.calibrate(values, rehearsal, untaught)
        judge = _judge(values, rehearsal, mix)
    metric = Metric.fit(gallery, dials.shares, means)
    sizes = collections.Counter(name for name, _ in set(zip(contexts, plain.labels, strict=True)))
    return {
        "centre": metric.centre,
        "matrix": metric.matrix,
        **dials._asdict(),
        **{name: weight.numpy() for name, weight in network.named_variables().items()},
        "mix": np.array(mix, np.float32),
        **{_JUDGE + name: value for name, value in judge._asdict().items()},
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


def judge_of(fit: Fit) -> Judge:
    """The judge that the rehearsals gave. Versions 1 and 2 stored only its threshold."""
    if f"{_JUDGE}cut" not in fit:
        return Judge.starting(fit["threshold"][0])
    return Judge(*(fit[_JUDGE + name] for name in Judge._fields))


def current(fit: Fit) -> Fit:
    """A fit of any version under today's names. It gives the answers that it always gave."""
    if "attention" not in fit:
        return fit
    log_scale, few, many = fit.pop("calibration")
    weight, log_sharpness = fit.pop("attention")
    mix = calibration.Mix(np.exp(log_scale), few, many, vectors=weight, patches=0)
    return {
        **fit,
        **weighing.starting_dials(1)._asdict(),
        "mix": np.array(mix, np.float32),
        "log_sharpness": log_sharpness,
    }


def _judge(values: np.ndarray, rehearsal: Rehearsal, mix: calibration.Mix) -> Judge:
    """Fitted to the rehearsed shortlists, whose `terms` have these values."""
    logits, is_member = values @ np.array(mix, np.float32), rehearsal.places != STRANGER
    signs = np.concatenate(
        [
            judging.signs(some, values[rows, :, -1], logits[rows])
            for rows, some in rehearsal.batches()
        ]
    )
    start = Judge.starting(judging.balance(rehearsal.shortlists.leading[:, 0], is_member))
    if is_member.sum() < training.FEWEST_SHORTLISTS:
        return start
    is_right = (logits.argmax(axis=1) == rehearsal.places) & ~rehearsal.missed
    weights = np.full(len(logits), min(_MOST_BELIEVED / len(logits), 1))
    return start.fitted(judging.Trials(signs, is_member, is_right, weights))
