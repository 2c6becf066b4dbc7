"""The recorded context runs as paired gains.

A key is `part/setting/learner/iterations/variant/seed`. An entry holds a run's figures, or names
the variant that it is the `same_as`.
"""

import collections
from typing import Any

import numpy as np

from benchmarks.context_data import PLANTED
from ca_keras.meta.scoring import interval, spell

Entry = dict[str, Any]


def sibling(key: str, variant: str) -> str:
    """The key of another variant on the same split."""
    *group, _, seed = key.split("/")
    return "/".join([*group, variant, seed])


def pair_of(key: str, entry: Entry) -> list[str]:
    """The keys of the two runs whose difference is an entry's gain. Empty if they are one run."""
    variant = key.split("/")[-2]
    own = entry.get("same_as", variant)
    baseline = "paper_baseline" if variant.startswith("paper") else "baseline"
    return [] if own == baseline else [sibling(key, own), sibling(key, baseline)]


def print_table(results: dict[str, Entry], against: str) -> None:
    """Each variant against its baseline, or against the variant `against` in settings that have it.

    "Differ" counts the pairs that are two runs, and the last three columns describe only those.
    The setting "planted" is the mean of the three kinds, split by split.
    """
    groups: dict[str, dict[str, list[list[Entry]]]] = collections.defaultdict(dict)
    begun = {key.rpartition("/")[0] for key in results}
    for key, entry in sorted(results.items()):
        part, setting, *rest, seed = key.split("/")
        pair, rival = pair_of(key, entry), sibling(key, against)
        if pair and "paper" not in key and rival.rpartition("/")[0] in begun:
            pair[1] = rival
        if "baseline" in key or not results.keys() >= set(pair):
            continue
        for name in [setting, "planted"] if setting in PLANTED else [setting]:
            splits = groups["/".join([part, name, *rest])]
            splits.setdefault(seed, []).append([results[run] for run in pair])
    print("| Variant | Splits | Differ | Gain | Worst | Without | With | Time |")
    for name, splits in sorted(groups.items()):
        size = len(PLANTED) if "/planted/" in name else 1
        if whole := [pairs for pairs in splits.values() if len(pairs) == size]:
            print("", name, *_cells(whole), "", sep=" | ")


def _cells(splits: list[list[list[Entry]]]) -> list[Any]:
    gains = [
        np.mean([pair[0]["accuracy"] - pair[1]["accuracy"] if pair else 0 for pair in pairs])
        for pairs in splits
    ]
    differ = [pair for pairs in splits for pair in pairs if pair]
    cells = [len(splits), len(differ), spell("accuracy", float(np.mean(gains)), interval(gains))]
    if not differ:
        return cells
    levels = [f"{np.mean([pair[side]['accuracy'] for pair in differ]):.1%}" for side in (1, 0)]
    costs = [a["seconds"] / b["seconds"] for a, b in differ if a["machine"] == b["machine"]]
    return [*cells, f"{min(gains):.1%}", *levels, f"{np.median(costs):.2f}×" if costs else ""]
