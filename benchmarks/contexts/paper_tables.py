"""The tables that set the paper beside us. Run as a program, this draws one cell's curves."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contexts import paper_figures
from benchmarks.contexts.gains import Gain, acts, chosen_weight
from benchmarks.tabling import LEARNERS, Rows, half_interval, records, table

_CELL = "reptile/40000"
_PICTURE = Path(__file__).parents[2] / "docs" / "results" / "paper_cell.png"
_TASKS = {f"{ways}-way {shots}-shot": (ways, shots) for ways in (20, 5) for shots in (1, 5)}
_SETS, _NOT_RUN = {"mini_imagenet": "Mini-ImageNet", "cub": "CUB"}, "Not run"


def _by_seed(benchmark: str, group: str) -> dict[str, Any]:
    found = records(benchmark).items()
    return {key.rpartition("/")[2]: run for key, run in found if key.startswith(f"{group}/")}


def _level(runs: dict[str, Any], task: str) -> str:
    values = [100 * run["accuracy"][task] for run in runs.values()]
    if len(values) < 2:
        return f"{values[0]:.1f}" if values else _NOT_RUN
    return f"{np.mean(values):.1f} ± {half_interval(values):.1f}"


def _gain(own: dict[str, Any], plain: dict[str, Any], task: str) -> object:
    gains = [
        100 * (own[n]["accuracy"][task] - plain[n]["accuracy"][task]) for n in own if n in plain
    ]
    return Gain(gains, []) if gains else _NOT_RUN


@table
def table_1() -> Rows:
    yield "Task", "Method", *(f"{count} alphabets" for count in paper_figures.ALPHABETS)
    plain, opposed = (
        [_by_seed("alphabet_grid", f"final/{count}/{name}") for count in paper_figures.ALPHABETS]
        for name in ("default", "adversary_10")
    )
    for task, (ways, shots) in _TASKS.items():
        yield task, "**Our default**", *(_level(runs, task) for runs in plain)
        more = (_gain(runs, plain[0], task) for runs in plain[1:])
        yield "", "Its gain over five alphabets", "", *more
        gains = (_gain(*pair, task) for pair in zip(opposed, plain, strict=True))
        yield "", "Its gain from the adversary", *gains
        for learner, name in LEARNERS.items():
            cells = paper_figures.TABLE_1[learner, ways, shots].split()
            yield "", f"The paper's {name}", *(cell.replace("/", " → ") for cell in cells)
    yield "Splits", "Our default", *map(len, plain)
    yield "", "With the adversary", *map(len, opposed)


@table
def table_1_weights() -> Rows:
    yield "Variant (`--variants`)", "Validation", "20-way 1-shot", "Probe", "Chance"
    for name in ("default", "adversary_10", "adversary_100"):
        run = records("alphabet_grid")[f"reserved/5/{name}/0"]
        figures = run["validation"], run["accuracy"]["20-way 1-shot"], run["probe"], run["chance"]
        yield f"`{name}`", *(f"{100 * figure:.1f}" for figure in figures)


@table
def table_1_variants() -> Rows:
    yield "Variant (`--variants`)", *_TASKS, "Splits"
    plain = _by_seed("alphabet_grid", "reserved/10/default")
    yield "The accuracy of `default`", *(_level(plain, task) for task in _TASKS), len(plain)
    for name in ("warp", "within", "longer", "larger", "wider"):
        own = _by_seed("alphabet_grid", f"reserved/10/{name}")
        yield f"The gain of `{name}`", *(_gain(own, plain, task) for task in _TASKS), len(own)


def _tried(name: str, learner: str) -> dict[str, Any]:
    """The first seed's runs, by λ."""
    found = ((key.split("/"), run) for key, run in records("context_splits").items())
    return {key[2]: run for key, run in found if key[:2] == [name, learner] and key[3] == "0"}


@table
def table_3() -> Rows:
    yield "Data", "Learner", "Shots", "The paper", "Ours", "With the adversary", "Gain", "Pairs"
    for (name, title), learner in itertools.product(_SETS.items(), ("maml", "maml++")):
        tried = _tried(name, learner)
        weight = chosen_weight(tried) if len(tried) > 1 else "none"
        plain, opposed = (
            _by_seed("context_splits", f"{name}/{learner}/{w}") for w in ("0", weight)
        )
        for shots in (1, 5):
            paper, task = paper_figures.TABLE_3[name][learner, "context", shots], f"{shots}-shot"
            cells = _level(plain, task), _level(opposed, task), _gain(opposed, plain, task)
            yield title, LEARNERS[learner], shots, paper.replace("/", " → "), *cells, len(opposed)


@table
def table_3_weights() -> Rows:
    yield "Data", "Learner", "λ", "Validation", "Probe", "Chance", "The adversary acts"
    for (name, title), learner in itertools.product(_SETS.items(), ("maml", "maml++")):
        tried = _tried(name, learner)
        for weight in sorted(tried, key=float):
            figures = (
                f"{100 * tried[weight][key]:.1f}" for key in ("validation", "probe", "chance")
            )
            verdict = "" if weight == "0" else "Yes" if acts(tried[weight], tried["0"]) else "No"
            yield title, LEARNERS[learner], weight, *figures, verdict


@table
def table_3_original() -> Rows:
    yield "Original split", "Learner", "The paper, 1 shot", "5 shots", "Ours"
    for (name, title), learner in itertools.product(_SETS.items(), ("maml", "maml++")):
        cells = (paper_figures.TABLE_3[name][learner, "class", shots] for shots in (1, 5))
        yield title, LEARNERS[learner], *(own.replace("/", " → ") for own in cells), _NOT_RUN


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
        "one_task": "Each test task scored at the best of 20 checkpoints",
        "width+tasks+shift+one_task": "Four of those together",
        "width+tasks+shift+own_statistics+one_task": "The same, and transductive",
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
