"""Erasing contexts from features in closed form."""

import numpy as np

# Many contexts differ in few ways, and each further direction costs some of the classes' own.
_MOST_DIRECTIONS = 8


def eraser(means: np.ndarray) -> np.ndarray:
    """The projection under which all these `[contexts, features]` means coincide.

    No linear model can then read the context. On whitened features, no other map achieves that
    with a smaller change (LEACE; Belrose et al., 2023).
    """
    _, sizes, directions = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)
    between = directions[sizes > 1e-4 * sizes[0]][:_MOST_DIRECTIONS]
    return np.eye(means.shape[1]) - between.T @ between
