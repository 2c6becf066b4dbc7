"""How much evidence the boxes of a few scenes are, since those of one scene tend to fail together.

A count is divided by the design effect of a cluster sample (Kish, "Survey Sampling", 1965).
"""

import numpy as np

# A few scenes can look alike by chance, so their boxes always count as at least this correlated.
_LEAST_CORRELATION = 0.1


def correlation(scenes: np.ndarray, errors: np.ndarray) -> float:
    """That of two answers' errors in one scene, by an analysis of variance."""
    codes, sizes = np.unique(scenes, return_inverse=True, return_counts=True)[1:]
    if len(sizes) in (0, 1, len(scenes)) or not np.var(errors):
        return _LEAST_CORRELATION
    means = np.bincount(codes, errors) / sizes
    between = sizes @ (means - np.mean(errors)) ** 2 / (len(sizes) - 1)
    within = np.sum((errors - means[codes]) ** 2) / (len(scenes) - len(sizes))
    size = (len(scenes) - sizes @ sizes / len(scenes)) / (len(sizes) - 1)
    return max(float((between - within) / (between + (size - 1) * within)), _LEAST_CORRELATION)


def design_effects(scenes: np.ndarray, correlation: float) -> np.ndarray:
    """For the answers up to each one, how many are worth one photo. Negative scenes are skipped."""
    order, earlier = np.argsort(scenes, kind="stable"), np.zeros(len(scenes))
    earlier[order] = np.arange(len(order)) - np.searchsorted(scenes[order], scenes[order])
    pairs, counts = np.cumsum(2 * earlier * (scenes >= 0)), np.cumsum(scenes >= 0)
    return 1 + correlation * pairs / np.maximum(counts, 1)


def design_effect(scenes: np.ndarray, is_wrong: np.ndarray) -> float:
    """That of all these answers."""
    return float(design_effects(scenes, correlation(scenes, is_wrong))[-1]) if len(scenes) else 1.0


def remark(scenes: np.ndarray, effect: float) -> str:
    """For an error about too few photos. Empty where each is a file of its own."""
    if effect == 1:
        return ""
    return (
        f" They are cut from {len(set(scenes))} scene(s), whose boxes tend to fail together, so "
        f"they count as {len(scenes) / effect:.0f}. Photos of other scenes add the most."
    )
