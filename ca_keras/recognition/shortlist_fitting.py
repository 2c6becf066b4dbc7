"""Fitting stage one: each backbone's share, the domains' balance, the sources and the length."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.recognition import cross_validation, folds, method_choice, regression, weights
from ca_keras.recognition.domain_balance import Balance, DomainScores, balanced
from ca_keras.recognition.evidence import SHARPNESS, Index, Queries, Source
from ca_keras.recognition.gallery import Copies, Enrolled, Gallery, blocks
from ca_keras.recognition.options import Options
from ca_keras.recognition.photo_evidence import PhotoEvidence
from ca_keras.recognition.regression import Prior
from ca_keras.recognition.shortlist import SHORTEST, SOURCES

_MOST_PHOTOS, _FEWEST_PRODUCTS = 4000, 3
# Each length of the shortlist, with the largest range for which it is trusted. Folds see only a
# sample of a large one, and flatter any. At the longest, stage two is 2% of the backbone's work.
_LENGTHS, _RECALL_LOST = {SHORTEST: 150, 10: 500, 20: np.inf}, 0.01
_Round = tuple[Index, Queries, np.ndarray]
_PULL = 2e-3
# A fold has only this share of the photos, so other sources count for more there than they should.
_KEPT_IN_A_FOLD = 0.5
# The share of right answers that a handicap may cost where nothing shows what it gains.
_BLIND_COST = 0.02


class _Evidence(NamedTuple):
    """For held-out photos: the photos' evidence by each backbone, and each other source's."""

    by_backbone: list[DomainScores]
    others: dict[str, np.ndarray]
    domains: np.ndarray
    truth: np.ndarray

    def by_domain(self, shares: tf.Tensor) -> DomainScores:
        """The backbones' scores under these shares."""
        pairs = list(zip(tf.unstack(shares), self.by_backbone, strict=True))
        near = sum(share * own.near for share, own in pairs)
        far = sum(share * own.far for share, own in pairs)
        return self.by_backbone[0]._replace(near=near, far=far)

    def of_photos(self, shares: tf.Tensor, balance: Balance | None) -> tf.Tensor:
        """What `PhotoEvidence` would give."""
        scores = self.by_domain(shares)
        return scores.near if balance is None else balanced(scores, balance, self.domains)

    def own(self, values: np.ndarray) -> np.ndarray:
        """From `[photos, products]`, each photo's value for its own product."""
        return np.asarray(values)[np.arange(len(self.truth)), self.truth]


def starting_shares(backbones: int) -> np.ndarray:
    """What holds until photos say otherwise: each backbone counts a third of the one before."""
    shares = 3.0 ** -np.arange(backbones)
    return (shares / shares.sum()).astype(np.float32)


def fit(
    enrolled: Enrolled, so_far: weights.Fit, options: Options, rng: np.random.Generator
) -> weights.Fit:
    """The weights under which stage one gives held-out photos' products the highest probability."""
    sample = _sample(enrolled)
    gallery, shares = sample.gallery, starting_shares(len(sample.gallery.widths))
    balance = None if gallery.domains is None else Balance()
    sources = {name: source for name, source in SOURCES.items() if name not in options.without}
    so_far = so_far | {"metric/shares": shares}
    head, shrinkage = method_choice.best(sample, so_far, options, rng)
    so_far |= {"metric/shrinkage": np.array(shrinkage)}
    source_weights, recall = _starting_weights(sample, sources, so_far), np.ones(len(_LENGTHS))
    unshared = so_far | {"metric/shares": np.ones_like(shares)}
    asked = _copies_asked(sample, unshared) if sample.copies else _asked(sample, unshared, rng)
    rounds = [_evidence(*own, sources, head) for own in asked]
    if sum(len(own.truth) for own in rounds) >= method_choice.FEWEST_QUERIES:
        evidence = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *rounds)
        if len(shares) > 1 or balance is not None:
            shares, balance = _shares_and_balance(evidence, shares, balance)
        if sample.copies:
            # A copy has its photo's very print, which flatters the later, lower-level backbones.
            lowered = np.minimum(shares, starting_shares(len(shares)))
            shares = np.append(1 - lowered[1:].sum(), lowered[1:]).astype(np.float32)
        terms = {"photos": np.asarray(evidence.of_photos(shares, balance)), **evidence.others}
        if not sample.copies:  # Beside a copy of the very photo, no other source seems to count.
            source_weights = _source_weights(terms, evidence.truth, source_weights)
        scores = terms["photos"] + sum(own * terms[name] for name, own in source_weights.items())
        ranks = np.sum(scores > evidence.own(scores)[:, None], axis=1)
        recall = np.mean(ranks[:, None] < list(_LENGTHS), axis=0)
    length = options.shortlist or _length(recall, len(enrolled.labels or enrolled.gallery.counts))
    return {
        "metric/shares": shares,
        "metric/shrinkage": so_far["metric/shrinkage"],
        **weights.as_part("domain_balance", balance._asdict() if balance else {}),
        **weights.as_part("shortlist", {"head": head, "length": length, **source_weights}),
    }


def _length(recall: np.ndarray, products: int) -> int:
    """The shortest list that the range allows, and whose recall is nearly that of the longest."""
    is_enough = (recall >= recall[-1] - _RECALL_LOST) & (products <= np.array([*_LENGTHS.values()]))
    return list(_LENGTHS)[is_enough.argmax()]


def _asked(sample: Enrolled, fit: weights.Fit, rng: np.random.Generator) -> Iterator[_Round]:
    gallery = sample.gallery
    for kept, rows in folds.draw(gallery, Gallery.dissimilar_half, cross_validation.ROUNDS, 0, rng):
        index = cross_validation.index_of(sample, kept, fit)
        yield index, cross_validation.queries_of(sample, rows, index.metric), gallery.products[rows]


def _copies_asked(sample: Enrolled, fit: weights.Fit) -> Iterator[_Round]:
    """Half of the copies are asked about, and the metric is fitted to the others."""
    gallery = sample.gallery
    halves = [Copies(*(field[first::2] for field in sample.copies or ())) for first in (0, 1)]
    for asked, kept in (halves, halves[::-1]):
        index = cross_validation.index_of(sample._replace(copies=kept), gallery.origins >= 0, fit)
        features, rows = asked.of(gallery)
        own = cross_validation.queries_of(sample, rows, index.metric)
        yield index, own._replace(vectors=index.metric(features)), gallery.products[rows]


def _sample(enrolled: Enrolled) -> Enrolled:
    mask, names = enrolled.gallery.sample_mask(_MOST_PHOTOS), enrolled.names
    mask |= np.isin(enrolled.gallery.origins, enrolled.copies.origins if enrolled.copies else ())
    present = np.unique(enrolled.gallery.products[mask])
    return enrolled._replace(
        gallery=enrolled.gallery.take(mask),
        patches=enrolled.patches[:, :0],
        names=names and names._replace(vectors=names.vectors[present]),
    )


def _starting_weights(
    sample: Enrolled, sources: dict[str, type[Source]], fit: weights.Fit
) -> dict[str, float]:
    rows = np.arange(len(sample.gallery.products))
    index = cross_validation.index_of(sample, rows >= 0, fit)
    given = cross_validation.queries_of(sample, rows, index.metric), sample.gallery.products
    return {name: source(index).starting_weight(*given) for name, source in sources.items()}


def _evidence(
    index: Index, queries: Queries, truth: np.ndarray, sources: dict[str, type[Source]], head: str
) -> _Evidence:
    photos, by_backbone = PhotoEvidence(index, head, Balance()), []
    for block in blocks(index.gallery.widths):
        alone = np.zeros(queries.vectors.shape, np.float32)
        alone[:, block] = queries.vectors[:, block]
        by_backbone.append(photos.by_domain(queries._replace(vectors=alone)))
    others = {name: source(index)(queries) for name, source in sources.items()}
    return _Evidence(by_backbone, others, queries.domains, truth)


def _source_weights(
    terms: dict[str, np.ndarray], truth: np.ndarray, start: dict[str, float]
) -> dict[str, float]:
    """Each source's weight beside that of the photos."""
    priors = {
        name: Prior(SHARPNESS * start[name], SHARPNESS) for name in start if terms[name].any()
    }
    if not priors:
        return start
    priors["photos"] = Prior(SHARPNESS, SHARPNESS, least=1)
    found = regression.conditional_logit(terms, truth, regression.evenly(truth), priors)
    return {name: _KEPT_IN_A_FOLD * found.get(name, 0) / found["photos"] for name in start}


def _shares_and_balance(
    evidence: _Evidence, shares: np.ndarray, balance: Balance | None
) -> tuple[np.ndarray, Balance | None]:
    """A domain's trust and handicap are fitted if products with and without near photos show."""
    near, far, has_near, has_far = map(evidence.own, evidence.by_domain(shares))
    lead, is_shown = np.zeros(2, np.float32), np.zeros(2, bool)
    for domain in (0, 1) if balance else ():
        asked = evidence.domains == domain
        if (both := asked & has_near & has_far).any():
            lead[domain] = (near - far)[both].mean()
        counts = (len(set(evidence.truth[asked & kind])) for kind in (has_near, ~has_near))
        is_shown[domain] = min(counts) >= _FEWEST_PRODUCTS
    groups = np.unique([evidence.truth, evidence.domains, has_near], axis=1, return_inverse=True)[1]
    start = balance and balance._replace(lead=lead)
    shares, balance = _descend(evidence, regression.evenly(groups), shares, start, is_shown)
    for domain in (0, 1):
        if balance and not is_shown[domain]:
            asked = (evidence.domains == domain) & has_near
            scores = np.asarray(evidence.of_photos(shares, balance))
            balance.handicap[domain] = _blind_handicap(evidence, scores, asked)
    return shares, balance


def _descend(
    evidence: _Evidence,
    importance: np.ndarray,
    shares: np.ndarray,
    balance: Balance | None,
    is_free: np.ndarray,
) -> tuple[np.ndarray, Balance | None]:
    """Moves the shares, and the balance of the domains in `is_free`."""
    from scipy import optimize  # Only now, since it is slow to import.

    # For each move, its size and bounds. Their units make the loss about equally steep in each.
    moves = {
        "sharpness": (1, (-2, 1)),
        "trust": (2, (-2, 2)),
        "handicap": (2, (-3, SHARPNESS)),
        "shares": (len(shares), (-4, 4)),
    }
    importance, free = (importance / importance.sum()).astype("f4"), is_free.astype(np.float32)

    def at(point: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor, Balance | None]:
        own = dict(zip(moves, tf.split(point, [size for size, _ in moves.values()]), strict=True))
        moved = balance and balance._replace(
            trust=balance.trust + free * own["trust"] / 4,
            handicap=balance.handicap + free * own["handicap"] / SHARPNESS,
        )
        return own, tf.nn.softmax(np.log(shares) + own["shares"]), moved

    def loss_and_slope(values: np.ndarray) -> tuple[float, np.ndarray]:
        point = tf.constant(values, tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(point)
            own, *weighing = at(point)
            logits = SHARPNESS * tf.exp(own["sharpness"]) * evidence.of_photos(*weighing)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(evidence.truth, logits)
            loss = tf.reduce_sum(importance * losses) + _PULL * tf.reduce_sum(own["shares"] ** 2)
        return float(loss), tape.gradient(loss, point).numpy().astype(float)

    bounds = [bound for size, bound in moves.values() for _ in range(size)]
    found = optimize.minimize(
        loss_and_slope, np.zeros(len(bounds)), jac=True, bounds=bounds, options={"maxiter": 40}
    )
    _, best_shares, best = at(tf.constant(found.x, tf.float32))
    return best_shares.numpy(), best and Balance(*map(np.array, best))


def _blind_handicap(evidence: _Evidence, scores: np.ndarray, asked: np.ndarray) -> float:
    """The largest handicap that the products with near photos hardly notice."""
    is_right = asked & (scores.argmax(axis=1) == evidence.truth)
    if is_right.sum() < method_choice.FEWEST_QUERIES:
        return 0.0
    own = evidence.own(scores)[is_right]
    rivals = np.where(evidence.by_backbone[0].has_near, 0, scores).max(axis=1)[is_right]
    return float(np.clip(np.quantile(own - rivals, _BLIND_COST), 0, own.mean() / 2))
