"""`report`: one self-contained HTML page about a run or a comparison."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ca_keras import files, pages
from ca_keras.evaluation import baseline_scores, comparing, pictures, probe
from ca_keras.evaluation.scores import evaluate
from ca_keras.meta.scoring import spell
from ca_keras.training.run import Run

Results = Mapping[str, Sequence[Mapping[str, Any]]]
"""For each kind of run, the `by_context` and `probe` of each split."""
Values = dict[str, Any]
"""What a template shows."""


def report(path: files.PathLike, out: files.PathLike | None = None) -> Path:
    """Writes the page, by default as `report.html` in the folder of `train` or `compare`."""
    folder = files.existing(path, "The run")
    page, name = Path(out or folder / "report.html"), folder.resolve().name
    files.require_no_input(page, "--out", [folder], kind=".html")
    if comparing.has_begun(folder):
        pages.render(page, "comparison.html", f"Comparison {name}", **_comparison(folder))
    else:
        pages.render(page, "run.html", f"Run {name}", **_single(Run(folder)))
    return page


def _single(run: Run) -> Values:
    score = evaluate(run)
    # The table of baselines has a row for each context.
    results = {"this run": [{"by_context": {}, "probe": probe.probe(run)}]}
    details = _details({"this run": [run]}, results, score.metric)
    return {"score": score, "beside": baseline_scores.table(score), **details}


def _comparison(folder: Path) -> Values:
    found = comparing.read_result(folder)
    metric, splits, arms = found["metric"], found["splits"], found["arms"]
    scores = np.array([[pair[arm]["score"] for arm in arms] for pair in splits])
    scale, unit = (100, "points") if metric == "accuracy" else (1, "squared error")
    ci95 = found["ci95"] and scale * found["ci95"]
    gaps, label = scores[:, 0] - scores[:, 1], f"{' minus '.join(arms.values())}, in {unit}"
    rows = zip(splits, np.column_stack([scores, gaps]), strict=True)
    trained = {arms[a]: [Run(folder / f"seed-{pair['seed']}" / a) for pair in splits] for a in arms}
    return {
        "verdict": found["verdict"],
        "chart": pictures.differences(list(scale * gaps), scale * found["difference"], ci95, label),
        "pairs": [[pair["seed"], *(spell(metric, v) for v in values)] for pair, values in rows],
        **_details(trained, {arms[a]: [pair[a] for pair in splits] for a in arms}, metric),
    }


def _details(trained: Mapping[str, list[Run]], results: Results, metric: str) -> Values:
    histories = {name: [run.history for run in some] for name, some in trained.items()}
    has_curves = any(history for some in histories.values() for history in some)
    return {
        "metric": metric,
        "kinds": dict(zip(trained, pictures.COLOURS, strict=False)),
        "plans": [
            [name, run.settings.seed, run.plan.describe() if run.plan else "It was not stored."]
            for name, some in trained.items()
            for run in some
        ],
        "curves": pictures.curves(histories) if has_curves else None,
        "by_context": _by_context(results, metric),
        "probes": _probes(results),
        "features": _feature_maps({name: some[0] for name, some in trained.items()}),
        "settings": dataclasses.asdict(next(iter(trained.values()))[0].settings),
    }


def _by_context(results: Results, metric: str) -> list[list[str]]:
    found = [[split["by_context"] for split in splits] for splits in results.values()]
    levels = sorted({level for scores in found[0] for level in scores})
    means = ([np.mean([s[n] for s in splits if n in s]) for splits in found] for n in levels)
    return [[n, *(spell(metric, v) for v in row)] for n, row in zip(levels, means, strict=True)]


def _probes(results: Results) -> list[list[str]]:
    found = [[p for split in splits for p in split["probe"]] for splits in results.values()]
    rows = []
    for name, metric in dict.fromkeys((p["context"], p["metric"]) for p in found[0]):
        own = [[p for p in probes if p["context"] == name] for probes in found]
        values = [[p["chance"] for p in own[0]], *([p["score"] for p in some] for some in own)]
        rows.append([name, metric, *(spell(metric, float(np.mean(v))) for v in values)])
    return rows


def _feature_maps(trained: Mapping[str, Run]) -> Values | None:
    sample = next(iter(trained.values())).training_sample
    if not sample.contexts:
        return None
    context = sample.main_context or sample.contexts[0]
    colours: Any = context.values
    key = {}
    if context.levels:
        largest = np.argsort(-np.bincount(context.codes + 1)[1:])[: len(pictures.COLOURS)]
        chosen = dict(zip(largest, pictures.COLOURS, strict=False))
        colours = [chosen.get(code, pictures.OTHER_COLOUR) for code in context.codes]
        key = {context.levels[code]: colour for code, colour in chosen.items()}
    features = {name: probe.training_features(run) for name, run in trained.items()}
    return {"context": context.name, "key": key, "chart": pictures.feature_maps(features, colours)}
