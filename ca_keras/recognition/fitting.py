"""Fitting a recogniser's parts to a catalogue's photos, one after the other."""

import dataclasses

import numpy as np

from ca_keras.data import encoded
from ca_keras.errors import log
from ca_keras.recognition import (
    confidence,
    cross_validation,
    fusion,
    matching_network,
    network_training,
    shortlist_fitting,
)
from ca_keras.recognition.confidence import Confidence, Outcomes
from ca_keras.recognition.cross_validation import HeldOut
from ca_keras.recognition.domain_shift import FEWEST_PRODUCTS, DomainShift, in_domains
from ca_keras.recognition.gallery import Enrolled
from ca_keras.recognition.matching_network import MatchingNetwork
from ca_keras.recognition.options import Options
from ca_keras.recognition.weights import Fit, as_part

_FEWEST_SHORTLISTS, _FEWEST_IN_SEVERAL_SCENES = 60, 20
_UNFITTED_LEAST_SCORE = 0.9
# Folds repeat their photos, and only resemble real use. So they count as no more than this.
_MOST_BELIEVED = 300


def fit(enrolled: Enrolled, options: Options) -> Fit:
    """Everything that a catalogue learns from its embeddings. It takes over the arrays."""
    rng, enrolled = np.random.default_rng(options.seed), _with_scenes(enrolled)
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
    network = {name: similarity for name, similarity in network.items() if fused.get(name)}
    model = Confidence.starting(_UNFITTED_LEAST_SCORE)
    if held_out is not None:
        model = _confidence(held_out, network, fused, options)
    return {
        **found,
        **cross_validation.fitted_metric(gallery, found, options).weights(),
        **matching_network.weights_of(network),
        **as_part("fusion", fused),
        **as_part("confidence", model.weights),
    }


def _with_scenes(enrolled: Enrolled) -> Enrolled:
    """Tells the gallery which boxes share a picture, if enough products are in several."""
    pictures, scenes = np.unique_inverse([encoded.file_of(path) for path in enrolled.paths])
    if len(pictures) == len(scenes):
        return enrolled
    seen = np.bincount(np.unique([enrolled.gallery.products, scenes], axis=1)[0])
    if np.sum(seen > 1) < min(_FEWEST_IN_SEVERAL_SCENES, len(seen) / 2):
        return enrolled
    return enrolled._replace(gallery=dataclasses.replace(enrolled.gallery, scenes=scenes))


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
