"""The tables on the paper's own cell. Run as a program, this module draws the cell's curves."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contexts.gains import Gain
from benchmarks.tabling import Rows, records, table

_CELL = "reptile/40000"
_PICTURE = Path(__file__).parents[2] / "docs" / "results" / "paper_cell.png"


def _splits() -> dict[int, list[dict[str, Any]]]:
    """The runs without and with the adversary, for each split that has both."""
    found = records("paper_cell")
    seeds = sorted(int(key.rpartition("/")[2]) for key in found if f"{_CELL}/adversary/" in key)
    return {s: [found[f"{_CELL}/{arm}/{s}"] for arm in ("baseline", "adversary")] for s in seeds}


@table
def paper_cell() -> Rows:
    yield "Split", "Best-validated checkpoint", "Last checkpoint", "Probe at the end"
    for seed, runs in _splits().items():
        figures = [[run["best"], run["last"], run["curve"][-1]["probe"]] for run in runs]
        yield seed, *(f"{100 * a:.1f} → {100 * b:.1f}" for a, b in zip(*figures, strict=True))
    if len(_splits()) > 1:
        gains = (
            [100 * (own[key] - rival[key]) for rival, own in _splits().values()]
            for key in ("best", "last")
        )
        yield "Mean gain", *(Gain(each, []) for each in gains), ""


@table
def paper_suspects() -> Rows:
    yield "Change (`--suspects`)", "On its training classes", "In an unseen alphabet", "Gain"
    found = records("paper_baseline")
    for name, title in {
        "start": "None",
        "lower_rate": "An inner rate of 0.1",
        "inner_rate": "An inner rate of 2, as if the loss were summed over classes",
        "width": "The paper's 64 filters",
        "tasks": "Eight tasks an iteration",
        "turns": "Classes turned by quarters",
        "shift": "Turned and shifted",
        "own_statistics": "Queries normalised by their own statistics, which is transductive",
        "prototype_head": "Our default head",
    }.items():
        seeds = [key.rpartition("/")[2] for key in sorted(found) if key.startswith(f"{name}/")]
        if seeds:
            runs = [found[f"{name}/{seed}"] for seed in seeds]
            levels = 100 * np.mean([[run["training"], run["accuracy"]] for run in runs], axis=0)
            gains = [
                100 * (run["accuracy"] - found[f"start/{seed}"]["accuracy"])
                for run, seed in zip(runs, seeds, strict=True)
            ]
            gain = "" if name == "start" else Gain(gains, [])
            yield f"{title} (`{name}`)", *(f"{level:.1f}" for level in levels), gain


def draw() -> None:
    """Validation accuracy and the probe during training, with one line for each split."""
    from matplotlib.figure import Figure

    figure = Figure((8, 3), layout="constrained")
    titles = {"validation": "Validation accuracy", "probe": "Accuracy of the probe"}
    for axes, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        axes.set(title=title, xlabel="iteration", ylabel="per cent")
        for runs in _splits().values():
            for run, colour in zip(runs, ("#0072b2", "#d55e00"), strict=True):
                steps, values = np.transpose([(at["step"], at[key]) for at in run["curve"]])
                axes.plot(steps, 100 * values, ".-", color=colour)
    chances = [100 * run["curve"][-1]["chance"] for run, _ in _splits().values()]
    axes.axhline(np.mean(chances), color="#888888", linestyle=":")
    lines = [*axes.lines[:2], axes.lines[-1]]
    figure.legend(lines, ["Reptile", "With the adversary", "Chance"], loc="outside right upper")
    figure.savefig(_PICTURE, dpi=100)


if __name__ == "__main__":
    draw()
