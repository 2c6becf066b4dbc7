"""The tables on context labels with real photos."""

import numpy as np

from benchmarks.contexts.gains import Gain, sibling
from benchmarks.tabling import Rows, records, signed, table

SETS = {"covers": "DVD covers", "office": "Office-31", "grozi": "GroZi", "grocery": "Grocery"}


def _run(regime: str, name: str, variant: str, seed: int) -> str:
    """The key of the run behind a variant, which may be the baseline's."""
    key = f"dinov2-small/{regime}/{name}/{variant}/{seed}"
    if variant == "baseline" or "same_as" in records("real_contexts").get(key, {}):
        # Without labels, shuffling them changes nothing.
        return f"dinov2-small/{regime.replace('shuffled', 'confounded')}/{name}/baseline/{seed}"
    return key


def gain(regime: str, variant: str, names: list[str], against: str = "baseline") -> Gain:
    """The mean gain over some sets, on the splits where all are recorded. One run gains nothing."""
    found, runs = Gain([], []), records("real_contexts")
    for seed in sorted({int(key.rpartition("/")[2]) for key in runs}):
        keys = [[_run(regime, name, each, seed) for each in (variant, against)] for name in names]
        differing = [pair for pair in keys if pair[0] != pair[1]]
        if all(key in runs for pair in differing for key in pair):
            pairs = [(runs[own], runs[rival]) for own, rival in differing]
            points = 100 * sum(own["accuracy"] - rival["accuracy"] for own, rival in pairs)
            found.by_split.append(points / len(names))
            found.pairs.extend(pairs)
    return found


def _row(regime: str, variant: str, against: str = "baseline") -> list[object]:
    """Each set's gain and their mean, or nothing unless all have run on several splits."""
    if len((mean := gain(regime, variant, _sets(regime), against)).by_split) < 2:
        return []
    gains = {name: gain(regime, variant, [name], against).mean() for name in _sets(regime)}
    return [*(gains.get(name, "") for name in SETS), mean]


def _sets(regime: str) -> list[str]:
    """The other sets have two contexts, so training would be left with one."""
    return ["covers", "office"] if regime == "unseen" else list(SETS)


def _levels(regime: str) -> list[str]:
    """The baseline's accuracy on each set, and their mean."""
    runs = records("real_contexts").items()
    levels = [
        100 * np.mean([run["accuracy"] for key, run in runs if f"/{regime}/{n}/baseline/" in key])
        for n in SETS
    ]
    return [f"{level:.1f}" for level in [*levels, np.mean(levels)]]


@table
def real_gains() -> Rows:
    yield "Training (`--regimes`)", *SETS.values(), "Mean gain"
    for (regime, variant), title in {
        ("confounded", "default"): "Each class in one context",
        ("crossed", "erase_and_within"): "Each class in all contexts, with the plan forced on",
        ("unseen", "default"): "Confounded, and tested with a context that training never saw",
        ("shuffled", "default"): "Confounded, with the context labels shuffled",
    }.items():
        yield f"{title} (`{regime}`)", *_row(regime, variant)


@table
def real_parts() -> Rows:
    yield "Confounded training (`--variants`)", *SETS.values(), "Mean"
    yield "Accuracy of the baseline", *_levels("confounded")
    yield "The same, had training been crossed", *_levels("crossed")
    for variant, title in {
        "erase": "Erasing",
        "within": "Episodes within contexts",
        "swap": "Swapping",
        "adversary": "The adversary at λ = 1",
        "narrow_whitening": "No labels, and whitening within classes only",
    }.items():
        if cells := _row("confounded", variant):
            yield f"{title} (`{variant}`)", *cells
    yield "The default, over that last one", *_row("confounded", "default", "narrow_whitening")


@table
def real_unlabelled() -> Rows:
    yield "Without labels (`--variants`)", "Training", *SETS.values(), "Mean gain"
    found = records("real_contexts")
    for variant, title in {"copies": "Copies", "many_ways": "12 classes in an episode"}.items():
        for regime in ("confounded", "crossed"):
            leads = {
                name: [
                    100 * (run["validation"] - found[sibling(key, "baseline")]["validation"])
                    for key, run in sorted(found.items())
                    if f"/{regime}/{name}/{variant}/" in key
                ]
                for name in SETS
            }
            if measured := [own for own in leads.values() if own]:
                cells = (signed(np.mean(own)) if own else "" for own in leads.values())
                mean = Gain(np.mean(measured, axis=0).tolist(), [])
                yield f"{title} (`{variant}`)", regime.capitalize(), *cells, mean
