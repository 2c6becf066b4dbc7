"""Moving a finder's scores from its prompts towards the boxes of some scenes."""

from collections.abc import Iterable

import numpy as np

from ca_keras.recognition import overlap
from ca_keras.recognition.finder import STARTING, Proposals
from ca_keras.recognition.weights import Fit

# How far each weight is expected to move. Pasted scenes are less like real ones than those are.
_SPREAD, _SPREAD_IF_PASTED, _SPREADS = 0.06, 0.02, {"prompts": 0.3, "tile": 1.0, "bias": 1.0}
_LEAST_PROMPT, _DOUBTED = -6.0, 0.25
# A box is wrong below the first overlap, right above the second, and partly right between them.
_OVERLAPS = 0.4, 0.7


def fit(scenes: Iterable[tuple[Proposals, np.ndarray]], are_pasted: bool) -> Fit:
    """A `Finder`'s weights, from what it proposes in each scene and from the true boxes there."""
    from scipy import optimize, special  # Only now, since it is slow to import.

    rows, truth, best = [], [], []
    for found, boxes in scenes:
        pairs = overlap.iou(found.boxes, boxes)
        overlaps = pairs.max(axis=1)
        is_used = (np.asarray(found.prompts) > _LEAST_PROMPT) | (overlaps > overlap.SAME)
        columns = found.features, found.prompts, found.in_tile, np.ones(len(overlaps), "f4")
        rows.append(np.column_stack(columns)[is_used])
        best.append(np.column_stack(columns)[pairs.argmax(axis=0)])
        truth.append(np.interp(overlaps[is_used], _OVERLAPS, (0, 1)))
    x, y = np.concatenate(rows), np.concatenate(truth).astype(np.float32)
    width = x.shape[1] - len(_SPREADS)
    start = np.array([*[0] * width, *(STARTING[name] for name in _SPREADS)], np.float32)
    own = _SPREAD_IF_PASTED if are_pasted else _SPREAD
    spread = np.array([*[own] * width, *_SPREADS.values()], np.float32)
    offset, x = x @ start, x * spread

    def loss_and_slope(moves: np.ndarray) -> tuple[float, np.ndarray]:
        logits = offset + x @ moves.astype(np.float32)
        loss = np.sum(np.logaddexp(0, logits) - y * logits, dtype=float)
        return loss + moves @ moves / 2, (special.expit(logits) - y) @ x + moves

    moves = optimize.minimize(
        loss_and_slope, 0.0 * start, jac=True, method="L-BFGS-B", options={"maxiter": 100}
    ).x
    found = (start + moves * spread).astype(np.float32)
    # Where only some products have boxes, the others have taught it to doubt all of them.
    if not are_pasted:
        found[-1] -= min(np.quantile(np.concatenate(best) @ found, _DOUBTED), 0)
    return {"features": found[:width], **dict(zip(_SPREADS, found[width:], strict=True))}
