"""The tables on a new person, and on the class token."""

from collections.abc import Sequence

import numpy as np

from benchmarks.tabling import Rows, half_interval, records, table

_CHANNELS = {"all": "All 18 channels", "arm": "The arm's 6"}
_PEOPLE = [f"p{number}" for number in range(1, 9)]
_FOLDS, _UNTUNED_FOLDS = range(6), (1, 3, 5)


def _mean(values: Sequence[float] | np.ndarray, form: str = ".1f") -> str:
    half = half_interval(values)
    return f"{np.mean(values):{form}} ± {half:{form.lstrip('+')}}".replace("-", "−")


def _wearers(channels: str, method: str, given: str, arm: str = "default") -> np.ndarray:
    entries = (records("activities")[f"{channels}/{arm}/{person}"] for person in _PEOPLE)
    return 100 * np.array([entry[method][given] for entry in entries])


@table
def activities() -> Rows:
    yield "Examples", "Method", *(n for name in _CHANNELS.values() for n in (name, "Difference"))
    methods = {
        "**The default**": ("chosen", "default"),
        "`--nocontext`": ("chosen", "nocontext"),
        "Always the untrained start": ("start", "default"),
        "Always the trained learner": ("trained", "default"),
        "Its prototypes of the support alone": ("support_only", "default"),
        "Plain training, then fine-tuning if there are examples": ("fine_tuned", "default"),
        "Nearest mean of the statistics": ("nearest_mean", "default"),
    }
    for given, label in {"every": "Of every class", "some": "Of seven", "none": "None"}.items():
        for position, (name, (method, arm)) in enumerate(methods.items()):
            if given not in records("activities")[f"arm/{arm}/p1"][method]:
                continue
            cells = []
            for channels in _CHANNELS:
                if f"{channels}/{arm}/{_PEOPLE[-1]}" not in records("activities"):
                    cells += ["Not run", ""]
                    continue
                found = _wearers(channels, method, given, arm)
                gap = found - _wearers(channels, "chosen", given)
                cells += [_mean(found), _mean(gap, "+.1f") if position else ""]
            yield "" if position else label, name, *cells


@table
def seven_classes() -> Rows:
    yield "Gain from examples of seven classes", *_CHANNELS.values()
    for name, pair in {
        "On all 19": ("some", "none"),
        "On the other 12": ("others", "others_before"),
    }.items():
        scores = ([_wearers(channels, "chosen", key) for key in pair] for channels in _CHANNELS)
        yield name, *(_mean(after - before, "+.1f") for after, before in scores)


@table
def wearers() -> Rows:
    yield "Channels", "Examples", *_PEOPLE, "Mean of p5 to p8"
    for channels, name in _CHANNELS.items():
        for given, label in {"every": "Of every class", "none": "None"}.items():
            found = _wearers(channels, "chosen", given)
            yield name, label, *(f"{value:.1f}" for value in (*found, found[4:].mean()))


def _errors(arm: str, method: str, folds: Sequence[int] = _FOLDS) -> np.ndarray:
    return np.concatenate([records("energy")[f"{arm}/{fold}"][method] for fold in folds])


@table
def energy() -> Rows:
    yield "Inputs", "Method", "Error", "Median", "Difference from fine-tuning", "The same, on 18"
    plain = {"Pre-training": "pre_trained", "Fine-tuning": "fine_tuned"}
    groups = {
        "Table": {
            "Lookup of the true activity, which the others are not told": ("table", "lookup"),
            "Ridge regression": ("table", "ridge"),
            **{name: ("table", method) for name, method in plain.items()},
            "MAML": ("table", "learner"),
        },
        "Sequences": {
            **{name: ("prototypes", method) for name, method in plain.items()},
            "Prototypes": ("prototypes", "learner"),
            "**The default**, which is the one of those two that validation chose": (
                "prototypes",
                "chosen",
            ),
            "MAML": ("maml", "learner"),
            "Reptile": ("reptile", "learner"),
            "Prototypes with the adversary": ("adversary", "learner"),
            "Prototypes with the activity as a target too": ("activity", "learner"),
        },
    }
    for label, methods in groups.items():
        rival = methods["Fine-tuning"]
        for position, (name, own) in enumerate(methods.items()):
            gaps = (
                _errors(*own, folds) - _errors(*rival, folds) for folds in (_FOLDS, _UNTUNED_FOLDS)
            )
            cells = ("" if own == rival else _mean(gap, "+.2f") for gap in gaps)
            level = _mean(_errors(*own), ".2f"), f"{np.median(_errors(*own)):.2f}"
            yield "" if position else label, name, *level, *cells


@table
def class_token() -> Rows:
    yield (
        "Photos",
        "All features",
        "Class token",
        "All, from the start",
        "Class token, from the start",
        "Difference",
    )
    for name, entry in records("class_token").items():
        keys = "whole/plain", "token/plain", "whole/start", "token/start"
        found = 100 * np.array([[split[key] for split in entry["splits"]] for key in keys])
        yield (
            f"`{name}`",
            *(f"{row.mean():.1f}" for row in found),
            _mean(found[3] - found[2], "+.1f"),
        )
