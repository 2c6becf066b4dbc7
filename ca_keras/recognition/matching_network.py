"""Stage two: a Matching Network (Vinyals et al., 2016) that picks among a shortlist."""

import tensorflow as tf

from ca_keras.recognition import weights
from ca_keras.recognition.options import Options
from ca_keras.recognition.similarities import PatchSimilarity, Similarity, VectorSimilarity
from ca_keras.recognition.support import Candidates

MatchingNetwork = dict[str, Similarity]
"""Its similarities between a query and a support photo, by the names of their terms in `fusion`."""
_SOFTNESS = 10.0


def attend(similarity: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """The Matching Network's equation, as logits: P(y | x) ∝ the mean of exp(s(x, xᵢ)) over y's xᵢ.

    The paper sums, and has the same number of photos for every class.

    Args:
        similarity: `[photos, candidates, shots]`, s between a query and each support photo.
        counts: `[photos, candidates]`. Shots beyond these are filler.
    """
    shots = similarity.shape[2]
    is_real = tf.range(shots, dtype=tf.float32) < counts[..., None]
    total = tf.reduce_logsumexp(tf.where(is_real, similarity, -1e9), axis=2)
    return total - tf.math.log(tf.clip_by_value(counts, 1, shots))


def logits(network: MatchingNetwork, candidates: Candidates) -> dict[str, tf.Tensor]:
    """`[photos, candidates]` by each similarity."""
    return {name: attend(own(candidates), candidates.counts) for name, own in network.items()}


def tuned_logits(candidates: Candidates) -> dict[str, tf.Tensor]:
    """By tuned f and g and by their frozen original, on the scale of cosines. None if untuned."""
    if not candidates.tuned.shape[2]:
        return {}
    pairs = zip(("tuned", "untuned"), tf.unstack(candidates.tuned, axis=-1), strict=True)
    return {name: attend(_SOFTNESS * own, candidates.counts) / _SOFTNESS for name, own in pairs}


def untrained(features: int, patches: int, options: Options) -> MatchingNetwork:
    """Attention by whole photos, and by patches if there are any."""
    network: MatchingNetwork = {
        "vectors": VectorSimilarity(features, options.full_context, options.seed)
    }
    return network | ({"patches": PatchSimilarity(patches, options.seed)} if patches else {})


def trained(
    fit: weights.Fit, used: set[str], features: int, patches: int, options: Options
) -> MatchingNetwork:
    """The similarities that are `used`, with their stored weights."""
    network = {n: own for n, own in untrained(features, patches, options).items() if n in used}
    stored = weights.of_part(fit, "matching_network")
    for similarity in network.values():
        for name, variable in similarity.named_variables().items():
            variable.assign(stored.get(name, variable))
    return network


def weights_of(network: MatchingNetwork) -> weights.Fit:
    """What `trained` reads."""
    named = (item for own in network.values() for item in own.named_variables().items())
    return weights.as_part("matching_network", {name: value.numpy() for name, value in named})
