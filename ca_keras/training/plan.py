"""The context plan: everything that context labels change in a run.

`resolve` decides the parts that the settings leave open. Episodes and learners only carry it out.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ca_keras.context import erasing, probing, swapping, within
from ca_keras.data.contexts import group_rows
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError
from ca_keras.training.settings import Settings

# The R² from which the inputs show their context. Planted shortcuts score 0.6 to 1, and most sets
# of Omniglot's alphabets, which differ only in style, 0.1 to 0.5.
_SHOWN_FROM = 0.5
# Swapping every episode gains no more against a shortcut, and costs a point where there is none.
_SHARE_SWAPPED = 0.5
_EXAMPLES_PROBED, _FEWEST_CROSSED = 1000, 3
_CONFOUNDING = (
    "most training classes occur in one context, and "
    f"{_FEWEST_CROSSED} or more validation classes in several"
)


@dataclasses.dataclass(frozen=True)
class Plan:
    """What context labels change in training. The default changes nothing.

    Attributes:
        within_context: The share of episodes that are drawn within one context.
        swap_context: The share of episodes whose examples get the look of a random context.
        context_weight: The adversary's weight, λ.
        erase_context: Whether the contexts are erased from the features.
        readability: The R² of the context, read from the inputs, if the choice rested on it.
        notes: Sentences on why the plan is as it is, and on parts that the data cannot serve.
        forced: Whether `train` would have done nothing, and a comparison needed something to test.
    """

    within_context: float = 0.0
    swap_context: float = 0.0
    context_weight: float = 0.0
    erase_context: bool = False
    readability: float | None = None
    notes: tuple[str, ...] = ()
    forced: bool = False

    @property
    def changes(self) -> list[str]:
        """What it changes, in words."""
        parts = {
            "{:.0%} of training episodes are drawn within one context": self.within_context,
            "{:.0%} of training episodes swap the looks of contexts": self.swap_context,
            "the contexts are erased from the features": self.erase_context,
            "an adversary of weight {:g} keeps contexts out of the features": self.context_weight,
        }
        return [text.format(value) for text, value in parts.items() if value]

    def describe(self) -> str:
        """The plan and its reasons, for people."""
        changes = "; ".join(self.changes) or "context labels change nothing in training"
        return " ".join([f"{changes[0].upper()}{changes[1:]}.", *self.notes])


def resolve(
    s: Settings, train: Examples, validation: Examples | None = None, must_act: bool = False
) -> Plan:
    """The plan for these examples. With `must_act`, one that would do nothing is forced on."""
    plan = _chosen(s, train, validation)
    if must_act and not plan.changes:
        note = (
            "train would therefore do nothing with them. To test them, this run forces their use."
        )
        plan = dataclasses.replace(
            plan,
            within_context=float(s.within_context is None),
            erase_context=s.erase_context is None and _has_erasable_inputs(train),
            notes=(*plan.notes, note),
            forced=True,
        )
    width = math.prod(train.input_shape)
    if plan.erase_context and not erasing.directions_for(train.contexts, width):
        raise InputError(
            "--erase_context needs two features, and training examples that differ in a context. "
            "Drop it, or add such examples."
        )
    return dataclasses.replace(plan, notes=(*plan.notes, *idle_parts(plan, s, train)))


def forced_settings(given: Mapping[str, Any], examples: Examples) -> dict[str, Any]:
    """The settings that hold over any preset or flag, where context labels are not to be used."""
    if examples.contexts and not given.get("nocontext"):
        return {}
    if given.get("context_weight"):
        remedy = "Drop it or --nocontext" if examples.contexts else "Drop it, or add them"
        raise InputError(f"--context_weight needs context labels. {remedy}.")
    if given.get("nocontext"):
        return {"context_weight": 0.0, "within_context": 0.0} | dict.fromkeys(
            ("swap_context", "erase_context")
        )
    if given.get("erase_context"):
        raise InputError("--erase_context needs context labels. Drop it, or add them.")
    return {"context_weight": 0.0}


def _chosen(s: Settings, train: Examples, validation: Examples | None) -> Plan:
    """Against a shortcut, episodes stay within contexts. Images also swap, and vectors erase."""
    # The mean of a context's features or table rows is mostly its content, not its look.
    may_swap = s.swap_context is None and s.within_context != 0 and len(train.input_shape) == 3
    readability = _readability(train) if s.within_context is None or may_swap else None
    is_shown = readability is not None and readability > _SHOWN_FROM
    is_open = s.within_context is None and s.erase_context is None and train.targets is None
    is_shortcut, erases, notes = is_shown, bool(s.erase_context), []
    if s.nocontext:
        notes = ["--nocontext leaves the labels out."]
    elif not train.contexts:
        notes = ["The data has no context labels."]
    elif is_open and validation is not None and _is_confounded(train, validation):
        is_shortcut, erases = True, is_shown and _has_erasable_inputs(train)
        notes = [f"The context counts as a shortcut, since {_CONFOUNDING}."]
    elif is_open and validation is not None and s.is_over_features:
        is_shortcut = False  # Features show nearly any context, so the probe says nothing.
        notes = [
            f"Over features, the context counts as a shortcut only if {_CONFOUNDING}. If you know "
            "that it is one, pass --within_context=1 --erase_context."
        ]
    elif readability is not None:
        notes = [
            f"A linear model reads the context from the inputs with an R² of {readability:.2f}, so "
            f"it counts as {'a' if is_shown else 'no'} shortcut, for which the bar is "
            f"{_SHOWN_FROM}. --within_context and --swap_context override what follows from that."
        ]
    share = float(is_shortcut) if s.within_context is None else s.within_context
    swapped = share * _SHARE_SWAPPED if may_swap and is_shortcut else s.swap_context or 0.0
    return Plan(share, swapped, s.context_weight, erases, readability, tuple(notes))


def _is_confounded(train: Examples, validation: Examples) -> bool:
    """Whether the context gives most training classes away, and yet is no part of a class."""
    if train.main_context is None or len(train.main_context.levels) < 2:
        return False
    in_training, crossed = _contexts_of_classes(train), _contexts_of_classes(validation) > 1
    return bool(np.mean(in_training == 1) > 0.5 and crossed.sum() >= _FEWEST_CROSSED)


def _contexts_of_classes(examples: Examples) -> np.ndarray:
    """For each class, in how many known contexts it occurs."""
    codes = examples.main_context.codes if examples.main_context else np.full(len(examples), -1)
    return np.array([len(set(codes[rows]) - {-1}) for rows in group_rows(examples.labels)])


def _has_erasable_inputs(train: Examples) -> bool:
    width, *others = train.input_shape
    return not others and erasing.directions_for(train.contexts, width) > 0


def _readability(train: Examples) -> float | None:
    """How well the inputs show the context. If hardly, episodes within it only lose variety."""
    sample = probing.sample_of(train, _EXAMPLES_PROBED)
    context = sample.main_context
    if train.targets is not None or context is None or not probing.can_read(context):
        return None
    inputs = sample.inputs().reshape(len(sample), -1)
    return probing.clearest_contrast(inputs, context, sample.labels)


def idle_parts(plan: Plan, s: Settings, train: Examples) -> list[str]:
    """A sentence for each part of the plan that these examples cannot serve."""
    notes, needed = [], s.shots + s.queries
    pools = within.pools_by_context(train, needed) if plan.within_context else []
    ways = s.ways_in_training if train.targets is None else 1
    if plan.within_context and len({label for own in pools for label, _ in own}) < ways:
        notes.append(
            f"Drawing within contexts has no effect: it needs {ways} {train.unit} with {needed} "
            "examples in one discrete context each, and no --condition."
        )
    if plan.swap_context and not swapping.contexts_with_a_look(train, s.ways_in_training):
        notes.append(
            "Swapping has no effect: it needs two discrete contexts of "
            f"{s.ways_in_training} {train.unit}."
        )
    return notes
