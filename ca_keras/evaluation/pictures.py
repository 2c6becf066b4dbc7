"""Figures, drawn without touching matplotlib's global state."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ca_keras import files
from ca_keras.data.contexts import group_rows
from ca_keras.data.examples import Examples

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #6a3d9a #8c564b #bcbd22 #000000".split()  # noqa: SIM905
OTHER_COLOUR = "#cccccc"
_RIGHT, _WRONG = "#00795c", "#c23b00"


def draw_episode(
    support: Examples,
    queries: Examples,
    path: files.PathLike,
    answers: Sequence[Mapping[str, Any]] = (),
) -> None:
    """One row per class: its support images, then its queries with any predictions."""
    left, right = group_rows(support.labels), group_rows(queries.labels)
    shots, asked = max(map(len, left)), max(map(len, right))
    figure = _figure(1.5 + 0.95 * (shots + asked), 0.4 + 1.05 * len(left))
    grid = figure.subplots(len(left), shots + asked, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[])
    for cells, name, known, unknown in zip(grid, support.class_names, left, right, strict=True):
        cells[0].set_ylabel(name[-24:], rotation=0, ha="right", va="center", parse_math=False)
        for examples, rows, places in ((support, known, cells), (queries, unknown, cells[shots:])):
            for axes, pixels in zip(places, examples.inputs(rows), strict=False):
                axes.imshow(pixels, cmap="gray", vmin=0, vmax=1)
        for axes, row in zip(cells[shots:], unknown if answers else (), strict=False):
            label, score = answers[row]["labels"][0], answers[row]["scores"][0]
            text, colour = (
                f"{label.split('/')[-1][-9:]} {score:.0%}",
                _RIGHT if label == name else _WRONG,
            )
            axes.set_xlabel(text, color=colour, fontsize=8, parse_math=False)
        for axes in cells[:shots]:
            axes.spines[:].set(color=COLOURS[0], linewidth=2)
    grid[0, 0].set_title("Support", loc="left", color=COLOURS[0])
    grid[0, shots].set_title("Queries", loc="left")
    with files.atomic(path) as scratch:
        scratch.write_bytes(_png(figure))


def curves(histories: Mapping[str, Sequence[Sequence[Mapping[str, float]]]]) -> bytes:
    """One panel per logged quantity. Each name has one colour, and any number of runs."""
    entries = [entry for runs in histories.values() for history in runs for entry in history]
    keys = list(dict.fromkeys(key for entry in entries for key in entry if key != "step"))
    rows = -(-len(keys) // 3)
    figure = _figure(9.6, 2.7 * rows)
    for position, key in enumerate(keys, 1):
        axes = figure.add_subplot(rows, 3, position, xlabel="iteration")
        axes.set_title(key.replace("_", " ") + ("" if key == "validation" else ", training"))
        for colour, runs in zip(COLOURS, histories.values(), strict=False):
            for history in runs:
                points = [(entry["step"], entry[key]) for entry in history if key in entry]
                axes.plot(*np.reshape(points, (-1, 2)).T, ".-", color=colour, alpha=0.8)
    return _png(figure)


def differences(values: Sequence[float], mean: float, ci95: float | None, label: str) -> bytes:
    """Each split's difference, with their mean and its interval."""
    figure = _figure(7, 1.8)
    axes = figure.add_subplot(ylim=(-0.6, 1.6))
    axes.set_xlabel(label, parse_math=False)
    axes.axvline(0, color="#888888", linewidth=1)
    axes.plot(values, np.ones(len(values)), "o", color=COLOURS[0], alpha=0.6)
    axes.errorbar([mean], [0], xerr=ci95, fmt="s", color=COLOURS[1], capsize=4)
    axes.set_yticks([0, 1], ["mean, 95% interval", "each split"])
    return _png(figure)


def feature_maps(features: Mapping[str, np.ndarray], colours: Any) -> bytes:
    """Each set of `[examples, features]` on its first two principal components."""
    figure = _figure(4.6 * len(features), 4)
    for position, (name, values) in enumerate(features.items(), 1):
        centred = np.pad(values - values.mean(axis=0), [(0, 0), (0, 1)])
        points = centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T
        axes = figure.add_subplot(1, len(features), position, title=name, xticks=[], yticks=[])
        axes.scatter(points[:, 0], points[:, 1], s=8, c=colours, alpha=0.7, linewidths=0)
    return _png(figure)


def _figure(width: float, height: float) -> Figure:
    from matplotlib.figure import Figure  # Only now, since it is slow to import.

    return Figure((width, height), dpi=100, layout="constrained")


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()
