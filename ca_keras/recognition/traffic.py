"""What unlabelled photos show: products that are missing, and which labels would teach the most."""

import heapq

import numpy as np

from ca_keras.data.contexts import group_rows
from ca_keras.recognition.gallery import unit

# Within a group, photos have at least this mean cosine. At 0.6, groups on shelves were mixed.
_LEAST_COSINE = 0.7
# What counts for a group besides its low chance of being known, each in standard deviations.
_FOR_SIZE, _FOR_A_BETTER_CLAIM, _AGAINST_A_REPEAT = 0.4, 0.5, 1.5
_LEAST_RIVALRY = 0.001  # Where all answers are sure, all photos count alike.


def missing(
    vectors: np.ndarray, known: np.ndarray, picks: np.ndarray, nearest: np.ndarray, most: int
) -> list[np.ndarray]:
    """The rows of groups that seem to show one product that is not enrolled, likeliest first.

    Photos of an enrolled product from a new shelf form groups too. So a group counts for more if
    it is large, or if another has a better claim to its answer, and for less if it repeats one.

    Args:
        vectors: `[photos, features]`, through the metric.
        known: `[photos]`, the logit of being enrolled, less its threshold.
        picks: `int [photos]`, each one's first label.
        nearest: `[photos]`, the cosine with that product's nearest photo.
        most: How many groups to give at most.
    """
    groups = _clusters(vectors) if len(vectors) > 1 else []
    if not groups:
        return []
    logits, enrolled = (np.array([own[rows].mean() for rows in groups]) for own in (known, nearest))
    answers = np.array([np.bincount(picks[rows]).argmax() for rows in groups])
    claims = np.array([logits[answers == own].max() for own in answers])
    scores = _standard(-logits) + _FOR_SIZE * np.log([len(rows) for rows in groups])
    scores = _standard(scores + _FOR_A_BETTER_CLAIM * _standard(claims - logits))
    means = unit(np.array([vectors[rows].mean(axis=0) for rows in groups]))
    is_left, is_repeat, found = logits < 0, np.zeros(len(groups), bool), list[np.ndarray]()
    while is_left.any() and len(found) < most:
        best = np.argmax(np.where(is_left, scores - _AGAINST_A_REPEAT * is_repeat, -np.inf))
        is_repeat |= means @ means[best] > enrolled
        is_left[best] = False
        found.append(groups[best][np.argsort(-vectors[groups[best]] @ means[best])])
    return found


def rivalry(indices: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each photo, how much its likely products are mixed up with others, in all the photos.

    Its own doubt would not do. A sure photo of a twin counts too, since a product that gets no
    confirmed photo soon loses to a twin that does.

    Args:
        indices: `int [photos, places]`, each one's best products, and then -1.
        scores: `[photos, places]`, their probabilities, and then 0.
    """
    products = indices.clip(0)
    shared, whole = (
        np.bincount(products.ravel(), own.ravel()) for own in (scores * (1 - scores), scores)
    )
    return np.sum(scores * (shared / whole.clip(1e-6))[products], axis=1) + _LEAST_RIVALRY


def most_telling(
    vectors: np.ndarray, nearest: np.ndarray, needs: np.ndarray, most: int
) -> list[int]:
    """The rows whose labels would teach the most about the others, best first.

    A confirmed photo helps each photo to which it is nearer than any that is enrolled. This
    greedily adds the one that helps most, so it passes over repeats and over lone oddities.

    Args:
        vectors: `[photos, features]`, through the metric.
        nearest: `[photos]`, the cosine with the nearest enrolled photo.
        needs: `[photos]`, how much it counts to help each.
        most: How many to give at most.
    """
    cosines, covered = vectors @ vectors.T, nearest.copy()

    def gain(row: int) -> float:
        return float(np.maximum(cosines[row] - covered, 0) @ needs)

    # A gain can only fall, so only the best needs working out again.
    heap, found = sorted((-gain(row), row) for row in range(len(vectors))), list[int]()
    while heap and len(found) < most:
        entry = -gain(row := heapq.heappop(heap)[1]), row
        if heap and entry > heap[0]:
            heapq.heappush(heap, entry)
        else:
            found.append(row)
            covered = np.maximum(covered, cosines[row])
    return found


def _clusters(vectors: np.ndarray) -> list[np.ndarray]:
    """Those of two photos or more, by average linkage."""
    from scipy.cluster import hierarchy  # Only now, since it is slow to import.
    from scipy.spatial.distance import squareform

    distances = (1 - squareform(vectors @ vectors.T, checks=False)).clip(0)
    labels = hierarchy.fcluster(
        hierarchy.linkage(distances, "average"), 1 - _LEAST_COSINE, "distance"
    )
    return [rows for rows in group_rows(labels) if len(rows) > 1]


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1)
