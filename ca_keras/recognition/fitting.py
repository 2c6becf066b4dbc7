"""Fitting a recogniser's parts to a catalogue's photos, one after the other."""

import numpy as np

from ca_keras.errors import log
from ca_keras.recognition import (
    confidence,
    cross_validation,
    fusion,
    matching_network,
    network_training,
    photo_evidence,
    regression,
    shortlist_fitting,
    tuned_metric,
)
from ca_keras.recognition.confidence import Confidence, Outcomes
from ca_keras.recognition.cross_validation import HeldOut
from ca_keras.recognition.domain_shift import FEWEST_PRODUCTS, DomainShift, in_domains
from ca_keras.recognition.evidence import SHARPNESS
from ca_keras.recognition.gallery import Enrolled, needs_copies
from ca_keras.recognition.matching_network import MatchingNetwork
from ca_keras.recognition.metric import MOST_FITTED, Metric
from ca_keras.recognition.options import Options
from ca_keras.recognition.weights import Fit, as_part

LARGE = 10_000
"""From so many photos on, the head is solved when it is fitted, and no longer at each opening."""
_FEWEST_SHORTLISTS = 60
_UNFITTED_LEAST_SCORE, _LEAST_SCORE_OF_A_NAME = 0.9, 0.2
# Folds repeat their photos, and only resemble real use. So they count as no more than this.
_MOST_BELIEVED = 300


def fit(enrolled: Enrolled, options: Options) -> Fit:
    """Everything that a catalogue learns from its embeddings. It takes over the arrays."""
    if not len(enrolled.gallery.counts):
        return of_names_alone(enrolled.gallery.widths)
    rng = np.random.default_rng(options.seed)
    enrolled = enrolled._replace(gallery=enrolled.gallery.with_scenes(enrolled.paths))
    if not needs_copies(enrolled.gallery.counts):
        enrolled = enrolled._replace(copies=None)
    shift = None if "domain_shift" in options.without else DomainShift.find(enrolled)
    found, enrolled = (
        as_part("domain_shift", shift._asdict() if shift else {}),
        in_domains(enrolled, shift),
    )
    gallery = enrolled.gallery
    if gallery.domains is not None and gallery.counts_by_domain.all(axis=0).sum() < FEWEST_PRODUCTS:
        log.info(
            "Few products have photos from both kinds of context. Give some both, with "
            "--same_classes or a manifest, so that the catalogue can learn to compare them fairly."
        )
    found |= shortlist_fitting.fit(enrolled, found, options, rng)
    network = matching_network.untrained(sum(gallery.widths), enrolled.patches.shape[1], options)
    if "matching_network" in options.without:
        network, enrolled = {}, enrolled._replace(patches=enrolled.patches[:, :0])
    held_out = cross_validation.held_out(enrolled, found, options, rng)
    fused = {name: fusion.PRIORS[name].start for name in ("shortlist", *network)}
    if held_out is not None and np.sum(held_out.places >= 0) >= _FEWEST_SHORTLISTS:
        fused = _stage_two(network, held_out, options, rng)
        if network:
            network, fused = _or_a_baseline(network, fused, held_out, options)
    network = {name: similarity for name, similarity in network.items() if fused.get(name)}
    model = Confidence.starting(_UNFITTED_LEAST_SCORE)
    if held_out is not None:
        model = _confidence(held_out, network, fused, options)
    if enrolled.tuned:
        # They have seen the folds' photos, so no weight can be fitted for them. They take the
        # place of the frozen block that they are copies of, with its share.
        found |= tuned_metric.fit(enrolled, enrolled.tuned, shift)
        weight = (
            max(fused["shortlist"], SHARPNESS / 2) * found["metric/shares"][enrolled.tuned.part]
        )
        fused |= {"tuned": weight, "untuned": -weight}
    metric = cross_validation.fitted_metric(gallery, found, enrolled.copies)
    if len(gallery.products) >= LARGE:
        sample = gallery.mapped(metric, gallery.sample_mask(MOST_FITTED))
        found |= as_part("head", photo_evidence.solved_head(sample, str(found["shortlist/head"])))
    return {
        **found,
        **metric.weights(),
        **matching_network.weights_of(network),
        **as_part("fusion", fused),
        **as_part("confidence", model.weights),
    }


def of_names_alone(widths: tuple[int, ...]) -> Fit:
    """What holds until a product has a photo."""
    shares = shortlist_fitting.starting_shares(len(widths))
    metric = Metric(
        np.zeros(sum(widths), "f4"), [np.eye(own, dtype="f4") for own in widths], shares
    )
    known = as_part("confidence", Confidence.starting(_LEAST_SCORE_OF_A_NAME).weights)
    return metric.weights() | known | as_part("fusion", {"shortlist": SHARPNESS})


def _stage_two(
    network: MatchingNetwork, held_out: HeldOut, options: Options, rng: np.random.Generator
) -> dict[str, float]:
    """Trains the network on two thirds of the products, and gives the fusion's weights.

    Attention by vectors reads what stage one has read. So f and g are trained only if it clearly
    helps without them, or for a full context, and are then judged on the third that they never saw.
    """
    rows = np.flatnonzero(held_out.places >= 0)
    unseen = rng.permutation(np.unique(held_out.truth[rows]))[::3]

    def examples(rows: np.ndarray) -> tuple[fusion.Terms, np.ndarray, np.ndarray]:
        parts = [fusion.terms(network, some) for _, some in held_out.batches(rows)]
        terms = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return terms, held_out.places[rows], held_out.truth[rows]

    if "patches" in network:
        network_training.train(network["patches"], held_out, unseen, rng)
    terms, *answers = examples(rows)
    helps = "vectors" in network and fusion.clearly_helps("vectors", terms, *answers)
    if helps or ("vectors" in network and options.full_context):
        network_training.train(network["vectors"], held_out, unseen, rng)
        own = examples(rows[np.isin(held_out.truth[rows], unseen)])
        if helps or fusion.clearly_helps("vectors", *own):
            return fusion.fitted(*own)
    return fusion.fitted({name: terms[name] for name in terms if name != "vectors"}, *answers)


def _or_a_baseline(
    network: MatchingNetwork, fused: dict[str, float], held_out: HeldOut, options: Options
) -> tuple[MatchingNetwork, dict[str, float]]:
    """Stage one alone or plain matching on its features, if either is right more often."""
    plain = matching_network.untrained(held_out.candidates.query.shape[1], 0, options)
    plain["vectors"].log_scale.assign(np.log(SHARPNESS))
    alone, rows = {"shortlist": fused["shortlist"]}, np.flatnonzero(held_out.places >= 0)
    matching = {"shortlist": 0.0, "vectors": 1.0, "lead_by_name": SHARPNESS}
    methods = [(network, fused), ({}, alone), (plain, matching)]

    def accuracy(method: tuple[MatchingNetwork, dict[str, float]]) -> float:
        used = {name: own for name, own in method[0].items() if method[1].get(name)}
        terms = (fusion.terms(used, some) for _, some in held_out.batches(rows))
        picks = np.concatenate([np.argmax(fusion.logits(own, method[1]), axis=1) for own in terms])
        return regression.means_by(held_out.truth[rows], picks == held_out.places[rows]).mean()

    return max(methods, key=accuracy)


def _confidence(
    held_out: HeldOut, network: MatchingNetwork, fused: dict[str, float], options: Options
) -> Confidence:
    best_scores, is_known = held_out.candidates.leading[:, 0], held_out.is_known
    start = Confidence.starting(confidence.equal_error_threshold(best_scores, is_known))
    if is_known.sum() < _FEWEST_SHORTLISTS or "confidence" in options.without:
        return start
    features, picks = [], []
    for _, candidates in held_out.batches(np.arange(len(is_known))):
        terms = fusion.terms(network, candidates)
        logits = fusion.logits(terms, fused)
        features.append(confidence.features(candidates, terms, logits))
        picks.append(np.argmax(logits, axis=1))
    is_right = np.concatenate(picks) == held_out.places
    importance = np.full(len(is_known), min(_MOST_BELIEVED / len(is_known), 1))
    return start.fitted(Outcomes(np.concatenate(features), is_known, is_right, importance))
