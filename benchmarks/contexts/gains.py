"""The recorded context runs as paired gains.

A key is `part/setting/learner/iterations/variant/seed`, and a group is a key without its seed. An
entry holds a run's figures, or names the variant that it is the `same_as`.
"""

from typing import Any, NamedTuple

import numpy as np

from benchmarks.tabling import half_interval, signed

# Swapping was designed with these in view. It cannot undo the further ones.
FIRST_PLANTED = ("tint", "texture", "stroke")
PLANTED = (*FIRST_PLANTED, "slant", "stripes")
Entry = dict[str, Any]


class Gain(NamedTuple):
    """A variant against its rival.

    Attributes:
        by_split: The points of accuracy that it gains on each split.
        pairs: Its run and the rival's, wherever those are two runs. One run gains nothing.
    """

    by_split: list[float]
    pairs: list[tuple[Entry, Entry]]

    def mean(self) -> str:
        """The mean gain."""
        return signed(np.mean(self.by_split))

    def levels(self) -> tuple[float, float]:
        """The rival's accuracy and its own over `pairs`, in per cent."""
        own, rival = 100 * np.mean([[run["accuracy"] for run in pair] for pair in self.pairs], 0)
        return rival, own

    def cost(self) -> str:
        """The median ratio of training times, over the pairs that ran on one machine."""
        ratios = [
            a["seconds"] / b["seconds"] for a, b in self.pairs if a["machine"] == b["machine"]
        ]
        return f"{np.median(ratios):.2f}×" if ratios else ""

    def __str__(self) -> str:
        if len(self.by_split) < 2:
            return self.mean()
        return f"{self.mean()} ± {half_interval(self.by_split):.1f}"


def sibling(key: str, variant: str) -> str:
    """The key of another variant on the same split."""
    *group, _, seed = key.split("/")
    return "/".join([*group, variant, seed])


def pair_of(key: str, entry: Entry, against: str = "baseline") -> list[str]:
    """The keys of the two runs whose difference is an entry's gain. Empty if they are one run."""
    own, rival = _run_behind(key, entry), _rival(key, against)
    return [] if own == rival else [own, rival]


def gain(results: dict[str, Entry], group: str, against: str = "baseline") -> Gain:
    """A group's gain over the variant `against`, on the splits where both are recorded.

    The setting "planted" is the mean of the first three kinds, split by split.
    """
    kinds = [group.replace("/planted/", f"/{kind}/") for kind in FIRST_PLANTED]
    kinds = kinds if "/planted/" in group else [group]
    found = Gain([], [])
    for seed in sorted(key.rpartition("/")[2] for key in results if key.startswith(f"{kinds[0]}/")):
        keys = [(f"{kind}/{seed}", _rival(f"{kind}/{seed}", against)) for kind in kinds]
        runs = [[_run_behind(key, results.get(key, {})) for key in pair] for pair in keys]
        differing = [pair for pair in runs if pair[0] != pair[1]]
        if all(run in results for pair in differing for run in pair):
            pairs = [(results[own], results[rival]) for own, rival in differing]
            found.by_split.append(
                100 * sum(a["accuracy"] - b["accuracy"] for a, b in pairs) / len(kinds)
            )
            found.pairs.extend(pairs)
    return found


def print_table(results: dict[str, Entry], against: str) -> None:
    """Each variant against the variant `against`, wherever that was run.

    "Differ" counts the pairs that are two runs, and the last three columns describe only those.
    """
    rivals = ("baseline", "paper_baseline", against)
    groups = {key.rpartition("/")[0] for key in results if key.split("/")[-2] not in rivals}
    groups |= {group.replace(f"/{PLANTED[0]}/", "/planted/") for group in groups}
    print("| Variant | Splits | Differ | Gain | Worst | Without | With | Time |")
    for group in sorted(groups):
        found = gain(results, group, against)
        if found.by_split:
            cells = [len(found.by_split), len(found.pairs), found, signed(min(found.by_split))]
            if found.pairs:
                cells += [*(f"{level:.1f}" for level in found.levels()), found.cost()]
            print("", group, *cells, "", sep=" | ")


def _rival(key: str, against: str) -> str:
    is_paper = against == "baseline" and key.split("/")[-2].startswith("paper")
    return sibling(key, "paper_baseline" if is_paper else against)


def _run_behind(key: str, entry: Entry) -> str:
    return sibling(key, entry["same_as"]) if "same_as" in entry else key


def acts(run: Entry, plain: Entry) -> bool:
    """Whether the adversary took away a third of what the probe reads beyond chance."""
    return plain["probe"] - run["probe"] >= (plain["probe"] - plain["chance"]) / 3


def chosen_weight(tried: dict[str, Entry]) -> str:
    """The best-validated λ at which the adversary acts, or else the largest. "0" has none."""
    weights = sorted(tried.keys() - {"0"}, key=float)
    acting = [weight for weight in weights if acts(tried[weight], tried["0"])]
    return max(acting or weights[-1:], key=lambda weight: tried[weight]["validation"])
