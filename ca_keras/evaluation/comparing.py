"""`compare`: paired runs with and without context labels, or with two values of a setting."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import keras
import numpy as np
import tensorflow as tf

from ca_keras import files
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log, quietly, require_at_least
from ca_keras.evaluation.probe import probe
from ca_keras.evaluation.scores import evaluate
from ca_keras.evaluation.verdicts import ARMS, summarise
from ca_keras.training import preparing, presets, unused
from ca_keras.training.changes import with_stored
from ca_keras.training.description import is_run
from ca_keras.training.settings import Settings
from ca_keras.training.trainer import carry_out

FORMAT_VERSION = 1
RESULT = "comparison.json"
_VARIED_ARMS = "candidate", "baseline"


class _Reading(TypedDict):
    context: str
    metric: str
    score: float
    chance: float


class _Arm(TypedDict):
    score: float
    by_context: dict[str, float]
    probe: list[_Reading]


class _Result(TypedDict):
    format_version: int
    metric: str
    verdict: str
    difference: float
    ci95: float | None
    splits: list[dict[str, Any]]


def compare(
    examples: Examples,
    path: files.PathLike,
    *,
    seeds: int = 3,
    episodes: int = 600,
    body: keras.Model | None = None,
    skip_unreadable: bool = False,
    vary: str | None = None,
    values: Sequence[Any] = (),
    **settings: Any,
) -> dict[str, Any]:
    """Trains pairs of runs that share their split, initial weights and test episodes.

    One run has the context plan that `train` would choose, and the other ignores the labels. If
    that plan does nothing, it is forced on, and the verdict says so.
    The same call again resumes, and more `seeds` add to what is there.

    Args:
        examples: What to learn from. They need contexts, unless a setting is varied.
        path: The folder for all runs.
        seeds: How many pairs. Each draws a new split, unless the data fixes one.
        episodes: Test episodes for each run.
        body: As for `train`.
        skip_unreadable: As for `train`.
        vary: The name of a setting to compare, in place of the context labels.
        values: Its two values. The first is the `baseline`, and the second the `candidate`.
        **settings: Any fields of `Settings`. `seed` is the first pair's.

    Returns:
        The `metric`; the mean scores `baseline` and `context_agnostic`, or `candidate`; their
        `difference`; half its 95% interval over pairs, `ci95`, which is None for one pair; a
        `verdict` in words; and each pair's details under `splits`. `pairs` counts those that are
        not one run twice. `by_plan` has the figures of the `default` and the `forced` plan apart.
    """
    folder = Path(path)
    require_at_least(1, seeds=seeds, episodes=episodes)
    chosen = presets.resolve(examples, settings)
    if vary or len(values):
        changes = _varied(vary, values, settings)
        arms = {arm: f"with --{vary}={_spelled(*own.values())}" for arm, own in changes.items()}
    else:
        _require_labels(examples, chosen)
        changes = dict(zip(ARMS, [{}, {"nocontext": True, "context_weight": None}], strict=True))
        arms = ARMS
    _require_own_folder(folder, arms)
    for own in changes.values() if vary else [{}]:
        unused.announce(settings | own, presets.resolve(examples, settings | own), examples, body)
    with quietly():
        sized = _as_begun(chosen, settings, folder / f"seed-{chosen.seed}" / "baseline")
    # Decoded once for all runs. A backbone's features have their own cache.
    if not sized.backbone and vary not in ("backbone", "image_size", "channels", "preset"):
        examples, _ = preparing.prepare(examples, sized, body, None, skip_unreadable)
    with files.claimed(folder, wait=False, writes=_is_chief()):
        splits: list[dict[str, Any]] = []
        for seed in range(chosen.seed, chosen.seed + seeds):
            pair, trained = dict[str, Any](seed=seed), []
            resolved = _paired(examples, settings | {"seed": seed}, changes, bool(vary))
            for arm, own_settings in resolved.items():
                log.info("Pair %d of %d, %s.", len(splits) + 1, seeds, arms[arm])
                place, must_act = folder / f"seed-{seed}" / arm, arm == "context_agnostic"
                own_settings = _as_begun(own_settings, settings | changes[arm], place)
                run = carry_out(own_settings, examples, place, body, skip_unreadable, must_act)
                if must_act:
                    pair["plan"] = "forced" if run.plan and run.plan.forced else "default"
                score = evaluate(run, episodes=episodes, baselines=False)
                pair[arm] = {
                    "score": score.mean,
                    "by_context": score.by_context,
                    "probe": probe(run),
                    "seconds": run.summary()["seconds"],
                }
                trained.append((run.history, score.mean))
            splits.append(pair | {"identical": trained[0] == trained[1]})
        result = {**summarise(splits, score.metric, arms), "episodes": episodes}
        if _is_chief():
            files.write_json(folder / RESULT, {"format_version": FORMAT_VERSION, **result})
    return result


def _require_labels(examples: Examples, settings: Settings) -> None:
    if not examples.contexts or settings.nocontext:
        raise InputError(
            "compare needs context labels: a folder context/class/image, a context column or "
            "--context, and no --nocontext. To compare a setting instead, give --vary and --values."
        )


def _varied(
    name: str | None, values: Sequence[Any], settings: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """What each arm changes in the settings."""
    if not name or len(values) != 2 or values[0] == values[1]:
        raise InputError("Name one setting and two different values: --vary=shots --values=1,5.")
    if name in ("seed", "split"):
        raise InputError(f"--{name} cannot be varied, since both runs of a pair share their split.")
    if settings.get(name) is not None:
        raise InputError(f"--{name} is both given and varied. Drop the flag --{name}.")
    return {arm: {name: value} for arm, value in zip(_VARIED_ARMS, values[::-1], strict=True)}


def _spelled(value: Any) -> str:
    return ",".join(value) if isinstance(value, list | tuple) else str(value)


def _require_own_folder(folder: Path, arms: Mapping[str, str]) -> None:
    if is_run(folder):
        raise InputError(f"{folder} holds a single run. Choose a new folder for --run.")
    if any(run.name not in arms for run in folder.glob("seed-*/*/")):
        raise InputError(f"{folder} holds a comparison of something else. Choose another --run.")
    files.require_unused(folder, "--run", ["*"] if has_begun(folder) else [])


def _paired(
    examples: Examples, given: dict[str, Any], changes: dict[str, dict[str, Any]], is_varied: bool
) -> dict[str, Settings]:
    """Both runs' settings, which must give one split. That depends on the size of an episode."""
    if not is_varied:
        given = given | {"queries": presets.resolve(examples, given).queries}
    found = {arm: presets.resolve(examples, given | own) for arm, own in changes.items()}
    if is_varied:
        with quietly():
            first, second = (preparing.checked_split(examples, own) for own in found.values())
        if not all(np.array_equal(a.rows, b.rows) for a, b in zip(first, second, strict=True)):
            raise InputError(
                "The two values lead to different splits, so their runs cannot be paired. Give "
                "--queries or --split=class, or fix the split in the data."
            )
    return found


def _as_begun(settings: Settings, given: Mapping[str, Any], place: Path) -> Settings:
    """A run resumes with its stored settings, and a new one follows its arm's earlier runs."""
    earlier = sorted(filter(is_run, place.parents[1].glob(f"seed-*/{place.name}")))
    if is_run(place) or not earlier:
        return with_stored(settings, given, place)
    by_split = dict.fromkeys(("seed", "queries", "train_ways"), True)
    return with_stored(settings, {**given, **by_split}, earlier[0])


def has_begun(folder: Path) -> bool:
    """Whether a folder holds a comparison, finished or not."""
    return (folder / RESULT).exists() or any(
        run.name in (*ARMS, *_VARIED_ARMS) for run in folder.glob("seed-*/*/")
    )


def read_result(folder: Path) -> dict[str, Any]:
    """What `compare` stored."""
    path, remedy = folder / RESULT, "Run the same compare command again, which keeps its runs."
    if not path.exists():
        raise InputError(f"The comparison {folder} is not finished. {remedy}")
    found = files.read_json(path, remedy)
    splits = files.as_record(found, _Result, path, remedy, FORMAT_VERSION)["splits"]
    arms = files.as_record(found.setdefault("arms", ARMS), dict[str, str], path, remedy)
    if not splits or tuple(arms) not in (tuple(ARMS), _VARIED_ARMS):
        raise InputError(f"{path} is damaged: it has no pairs of runs. {remedy}")
    files.as_record([pair.get("seed") for pair in splits], list[int], path, remedy)
    files.as_record([pair.get(arm) for pair in splits for arm in arms], list[_Arm], path, remedy)
    return found


def _is_chief() -> bool:
    return tf.distribute.get_strategy().extended.should_checkpoint
