"""`report`: one self-contained HTML page about a run or a comparison."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ca_keras import files, pages
from ca_keras.evaluation import comparing, pictures, probe
from ca_keras.evaluation.scores import evaluate
from ca_keras.meta.scoring import spell
from ca_keras.pages import Markup, tag
from ca_keras.training import run as runs
from ca_keras.training.run import Run

Results = Mapping[str, Sequence[Mapping[str, Any]]]
"""For each kind of run, the `by_context` and `probe` of each split."""


def report(path: files.PathLike, out: files.PathLike | None = None) -> Path:
    """Writes the page, by default as `report.html` in the folder of `train` or `compare`."""
    folder = files.existing(path, "The run")
    is_comparison = (folder / comparing.RESULT).exists()
    sections = list(_comparison(folder) if is_comparison else _single(Run(folder)))
    page = Path(out or folder / "report.html")
    pages.write(
        page, f"{'Comparison' if is_comparison else 'Run'} {folder.resolve().name}", sections
    )
    return page


def _single(run: Run) -> Iterator[Markup]:
    score = evaluate(run)
    yield tag("p", f"On the test split: {score}.")
    results = {"this run": [{"by_context": score.by_context, "probe": probe.probe(run)}]}
    yield from _details({"this run": [run]}, results, score.metric)


def _comparison(folder: Path) -> Iterator[Markup]:
    found = files.read_json(folder / comparing.RESULT)
    files.require_format(
        f"The comparison {folder}", found["format_version"], comparing.FORMAT_VERSION
    )
    metric, splits, arms = found["metric"], found["splits"], comparing.ARMS
    yield tag("p", tag("strong", found["verdict"]))
    yield tag("h2", "Paired differences")
    scores = np.array([[pair[arm]["score"] for arm in arms] for pair in splits])
    scale, unit = (100, "points") if metric == "accuracy" else (1, "squared error")
    ci95 = found["ci95"] and scale * found["ci95"]
    gaps = scores[:, 0] - scores[:, 1]
    chart = pictures.differences(list(scale * gaps), scale * found["difference"], ci95, unit)
    yield pages.image(chart, "The difference on each split")
    rows = zip(splits, np.column_stack([scores, gaps]), strict=True)
    yield pages.table(
        ["seed", *arms.values(), "difference"],
        ([pair["seed"], *(spell(metric, value) for value in values)] for pair, values in rows),
    )
    yield from _details(
        {arms[a]: [Run(folder / f"seed-{pair['seed']}" / a) for pair in splits] for a in arms},
        {arms[a]: [pair[a] for pair in splits] for a in arms},
        metric,
    )


def _details(trained: Mapping[str, list[Run]], results: Results, metric: str) -> Iterator[Markup]:
    yield tag("h2", "Learning curves")
    yield _key(list(trained))
    histories = {name: [run.history for run in some] for name, some in trained.items()}
    yield pages.image(pictures.curves(histories), "Learning curves")
    yield from _by_context(results, metric)
    yield from _probes(results)
    yield from _feature_maps({name: some[0] for name, some in trained.items()})
    settings = dataclasses.asdict(next(iter(trained.values()))[0].settings)
    yield tag("h2", "Settings")
    yield tag("p", ", ".join(f"{name}={value}" for name, value in settings.items()))


def _by_context(results: Results, metric: str) -> Iterator[Markup]:
    found = [[split["by_context"] for split in splits] for splits in results.values()]
    if levels := sorted({level for scores in found[0] for level in scores}):
        yield tag("h2", f"Test {metric} by context")
        means = ([np.mean([s[n] for s in splits if n in s]) for splits in found] for n in levels)
        rows = ([n, *(spell(metric, v) for v in row)] for n, row in zip(levels, means, strict=True))
        yield pages.table(["context", *results], rows)


def _probes(results: Results) -> Iterator[Markup]:
    found = [[p for split in splits for p in split["probe"]] for splits in results.values()]
    rows = []
    for name, metric in dict.fromkeys((p["context"], p["metric"]) for p in found[0]):
        own = [[p for p in probes if p["context"] == name] for probes in found]
        values = [[p["chance"] for p in own[0]], *([p["score"] for p in some] for some in own)]
        rows.append([name, metric, *(spell(metric, float(np.mean(v))) for v in values)])
    if rows:
        yield tag("h2", "Context probe")
        yield tag("p", "How well a fresh linear model reads a training context from the features.")
        yield pages.table(["context", "measure", "chance", *results], rows)


def _feature_maps(trained: Mapping[str, Run]) -> Iterator[Markup]:
    sample = next(iter(trained.values()))._examples(runs.SAMPLE)
    if not sample.contexts:
        return
    context = sample.main_context or sample.contexts[0]
    yield tag("h2", f"Training features, coloured by {context.name}")
    colours: Any = context.values
    if context.levels:
        largest = np.argsort(-np.bincount(context.codes + 1)[1:])[: len(pictures.COLOURS)]
        chosen = dict(zip(largest, pictures.COLOURS, strict=False))
        colours = [chosen.get(code, pictures.OTHER_COLOUR) for code in context.codes]
        yield _key([context.levels[code] for code in largest])
    features = {name: probe.training_features(run) for name, run in trained.items()}
    yield pages.image(
        pictures.feature_maps(features, colours), "The first two principal components"
    )


def _key(names: Sequence[str]) -> Markup:
    dots = (tag("span", "● ", style=f"color: {colour}") for colour in pictures.COLOURS)
    return tag("p", *(tag("span", d, n, class_="key") for d, n in zip(dots, names, strict=False)))
