"""`compare`: paired runs with and without context labels."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ca_keras import files
from ca_keras.context import plan
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log, require_at_least
from ca_keras.evaluation.probe import probe
from ca_keras.evaluation.scores import evaluate
from ca_keras.files import Number
from ca_keras.meta.scoring import interval, spell
from ca_keras.training import preparing, presets, unused
from ca_keras.training import run as runs
from ca_keras.training.trainer import carry_out

FORMAT_VERSION = 1
RESULT = "comparison.json"
ARMS = {"context_agnostic": "with context labels", "baseline": "without context labels"}
_ARM = {
    "score": Number,
    "by_context": {str: Number},
    "probe": [{"context": str, "metric": str, "score": Number, "chance": Number}],
}
_ENTRIES = {
    "metric": str,
    "verdict": str,
    "difference": Number,
    "ci95": Number | None,
    "splits": [{"seed": int, **dict.fromkeys(ARMS, _ARM)}],
}


def compare(
    examples: Examples,
    path: files.PathLike,
    *,
    seeds: int = 3,
    episodes: int = 600,
    body: keras.Model | None = None,
    skip_unreadable: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Trains pairs of runs that share their split, initial weights and test episodes.

    The run with context labels draws its episodes within contexts, unless the settings say
    otherwise. The same call again resumes, and more `seeds` add to what is there.

    Args:
        examples: What to learn from. They need contexts.
        path: The folder for all runs.
        seeds: How many pairs. Each draws a new split, unless the data fixes one.
        episodes: Test episodes for each run.
        body: As for `train`.
        skip_unreadable: As for `train`.
        **settings: Any fields of `Settings`. `seed` is the first pair's.

    Returns:
        The `metric`; the mean scores `baseline` and `context_agnostic`; their `difference`; half
        its 95% interval over pairs, `ci95`, which is None for one pair; a `verdict` in words; and
        each pair's details under `splits`.
    """
    folder = Path(path)
    require_at_least(1, seeds=seeds, episodes=episodes)
    chosen = presets.resolve(examples, settings)
    if not examples.contexts or chosen.nocontext:
        raise InputError(
            "compare needs context labels: a folder context/class/image, a context column or "
            "--context, and no --nocontext."
        )
    if (folder / runs.DESCRIPTION).exists():
        raise InputError(f"{folder} holds a single run. Choose a new folder for --run.")
    files.require_unused(folder, "--run", ["*"] if has_begun(folder) else [])
    unused.announce(settings, chosen, examples, body)
    prepared = examples
    if not chosen.backbone:  # Once for all runs. A backbone's features have their own cache.
        prepared = preparing.prepare(examples, chosen, body, None, skip_unreadable)
    with files.claimed(folder, wait=False, writes=_is_chief()):
        splits: list[dict[str, Any]] = []
        for seed in range(chosen.seed, chosen.seed + seeds):
            splits.append({"seed": seed})
            given = {**settings, "seed": seed}
            # Both runs must have the same split, which depends on the number of queries.
            given["queries"] = presets.resolve(prepared, given).queries
            for (arm, words), own in zip(ARMS.items(), plan.paired_settings(chosen), strict=True):
                log.info("Pair %d of %d, %s.", len(splits), seeds, words)
                place = folder / f"seed-{seed}" / arm
                resolved = presets.resolve(prepared, given | own)
                run = carry_out(resolved, prepared, place, body, skip_unreadable)
                score = evaluate(run, episodes=episodes)
                splits[-1][arm] = {
                    "score": score.mean,
                    "by_context": score.by_context,
                    "probe": probe(run),
                    "seconds": run.summary()["seconds"],
                }
        result = {**summarise(splits, score.metric), "episodes": episodes}
        if _is_chief():
            files.write_json(folder / RESULT, {"format_version": FORMAT_VERSION, **result})
    return result


def has_begun(folder: Path) -> bool:
    """Whether a folder holds a comparison, finished or not."""
    return (folder / RESULT).exists() or any(folder.glob("seed-*/context_agnostic"))


def read_result(folder: Path) -> dict[str, Any]:
    """What `compare` stored."""
    path, remedy = folder / RESULT, "Run the same compare command again, which keeps its runs."
    if not path.exists():
        raise InputError(f"The comparison {folder} is not finished. {remedy}")
    found = files.read_json(path, remedy)
    files.require_form(found, {"format_version": int}, path, remedy)
    files.require_format(f"The comparison {folder}", found["format_version"], FORMAT_VERSION)
    files.require_form(found, _ENTRIES, path, remedy)
    if not found["splits"]:
        raise InputError(f"{path} is damaged: it has no splits. {remedy}")
    return found


def summarise(splits: list[dict[str, Any]], metric: str) -> dict[str, Any]:
    """The paired statistics, and what they mean."""
    aware, plain = (np.array([pair[arm]["score"] for pair in splits]) for arm in ARMS)
    difference, ci95 = float(np.mean(aware - plain)), interval(aware - plain)
    if ci95 is None:
        finding = "One split cannot tell whether context labels help; raise --seeds"
    elif abs(difference) <= ci95:
        finding = "Context labels made no clear difference"
    else:
        is_gain = (difference > 0) == (metric == "accuracy")
        finding = "Context labels helped" if is_gain else "Context labels hurt"
    verdict = (
        f"{finding}: {metric} {spell(metric, aware.mean())} with them and "
        f"{spell(metric, plain.mean())} without, a difference of {spell(metric, difference, ci95)}"
        + f" (95% interval over {len(splits)} pairs of runs)"
        * (ci95 is not None)
    )
    return {
        "metric": metric,
        "baseline": float(plain.mean()),
        "context_agnostic": float(aware.mean()),
        "difference": difference,
        "ci95": ci95,
        "verdict": f"{verdict}.",
        "splits": splits,
    }


def _is_chief() -> bool:
    return tf.distribute.get_strategy().extended.should_checkpoint
