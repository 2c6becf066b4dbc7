"""The context plan: everything that context labels change in a run.

Each part of the plan is a field of `Plan`, with a line in `Plan.describe`. `resolve` decides the
parts that the settings leave open. Episodes and learners only carry the plan out.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Protocol

from ca_keras.context import diagnosing, erasing, probing, swapping, within
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log

# Perrett et al. draw episodes as usual, and leave the contexts to the adversary.
PAPER = {"within_context": 0.0, "context_weight": 1.0}
# The R² from which a context counts as a shortcut. Planted ones score 0.6 to 1, and most sets of
# Omniglot's alphabets, which differ only in style, 0.1 to 0.5.
_SHORTCUT_FROM = 0.5
# Swapping every episode gains no more against a shortcut, and costs a point where there is none.
_SHARE_SWAPPED = 0.5
_EXAMPLES_PROBED = 1000
_CANNOT_JUDGE = (
    "Validation cannot judge whether the context is a shortcut or part of the class. That takes "
    f"{diagnosing.FEWEST_CLASSES} validation classes with examples from two contexts each."
)


class Asked(Protocol):
    """The settings that bear on the plan. A share of None is left to `resolve`."""

    @property
    def nocontext(self) -> bool: ...
    @property
    def within_context(self) -> float | None: ...
    @property
    def swap_context(self) -> float | None: ...
    @property
    def erase_context(self) -> bool | None: ...
    @property
    def context_weight(self) -> float: ...
    @property
    def is_over_features(self) -> bool: ...
    @property
    def ways(self) -> int: ...
    @property
    def ways_in_training(self) -> int: ...
    @property
    def shots(self) -> int: ...
    @property
    def queries(self) -> int: ...


@dataclasses.dataclass(frozen=True)
class Plan:
    """What context labels change in training. The default changes nothing.

    Attributes:
        within_context: The share of episodes that are drawn within one context.
        swap_context: The share of episodes whose examples get the look of a random context.
        context_weight: The adversary's weight, λ.
        readability: The R² of the context, read from the inputs, if the choice rested on it.
        notes: Sentences on why the plan is as it is, and on parts that the data cannot serve.
        estimated: Whether a run without a stored plan may have been trained under another.
        erase_context: Whether the contexts are erased from the features.
        forced: Whether `train` would have done nothing, and a comparison needed something to test.
    """

    within_context: float = 0.0
    swap_context: float = 0.0
    context_weight: float = 0.0
    readability: float | None = None
    notes: tuple[str, ...] = ()
    estimated: bool = False
    erase_context: bool = False
    forced: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "notes", tuple(self.notes))

    @property
    def acts(self) -> bool:
        """Whether it changes anything."""
        return any(
            (self.within_context, self.swap_context, self.context_weight, self.erase_context)
        )

    def describe(self) -> str:
        """The plan and its reasons, for people."""
        parts = {
            "{:.0%} of training episodes are drawn within one context": self.within_context,
            "{:.0%} of training episodes swap the looks of contexts": self.swap_context,
            "the contexts are erased from the features": self.erase_context,
            "an adversary of weight {:g} keeps contexts out of the features": self.context_weight,
        }
        changes = "; ".join(text.format(value) for text, value in parts.items() if value)
        changes = changes or "context labels change nothing in training"
        return " ".join([f"{changes[0].upper()}{changes[1:]}.", *self.notes])

    def announce(self) -> None:
        """Prints the plan."""
        log.info("Context plan: %s", self.describe())


def resolve(
    asked: Asked, train: Examples, validation: Examples | None = None, must_act: bool = False
) -> Plan:
    """The plan for these examples. With `must_act`, one that would do nothing is forced on."""
    is_open = asked.within_context is None and asked.erase_context is None and bool(train.contexts)
    if is_open and validation is not None and train.targets is None:
        plan = _judged(asked, train, diagnosing.sample_of(validation))
    else:
        plan = _chosen(asked, train)
    if must_act and not plan.acts:
        note = (
            "train would therefore do nothing with them. To test them, this run forces their use."
        )
        plan = dataclasses.replace(
            plan,
            within_context=float(asked.within_context is None),
            erase_context=asked.erase_context is None and _is_erasable(train),
            notes=(*plan.notes, note),
            forced=True,
        )
    if plan.erase_context and not erasing.directions_for(train.contexts, _width(train)):
        raise InputError(
            "--erase_context needs two features, and training examples that differ in a context. "
            "Drop it, or add such examples."
        )
    return dataclasses.replace(plan, notes=(*plan.notes, *_idle_parts(plan, asked, train)))


def recover(asked: Asked, sample: Examples) -> Plan:
    """The plan of a run that stored none, from its `probing.sample_of` its training examples."""
    if not probing.may_be_partial(sample):
        return resolve(asked, sample)
    plan = _chosen(asked, sample)
    if plan.readability is None or len(sample) <= _EXAMPLES_PROBED:
        return plan
    note = (
        "This run stored no plan, so this one is an estimate. Training read the context from "
        f"another {_EXAMPLES_PROBED:,} of its examples, and chose otherwise if their R² fell on "
        f"the other side of {_SHORTCUT_FROM}."
    )
    return dataclasses.replace(plan, notes=(*plan.notes, note), estimated=True)


def forced_settings(given: Mapping[str, Any], examples: Examples) -> dict[str, Any]:
    """The settings that hold over any preset or flag, where context labels are not to be used."""
    if examples.contexts and not given.get("nocontext"):
        return {}
    if given.get("context_weight"):
        remedy = "Drop it or --nocontext" if examples.contexts else "Drop it, or add them"
        raise InputError(f"--context_weight needs context labels. {remedy}.")
    if given.get("erase_context") and not given.get("nocontext"):
        raise InputError("--erase_context needs context labels. Drop it, or add them.")
    episodes = (
        {"within_context": 0.0, "swap_context": None, "erase_context": None}
        if given.get("nocontext")
        else {}
    )
    return {"context_weight": 0.0, **episodes}


def _judged(asked: Asked, train: Examples, validation: Examples) -> Plan:
    """The better plan on validation classes or, where they cannot tell, the probe's."""
    if not diagnosing.can_judge(validation):
        if asked.is_over_features:  # They show nearly any context, so the probe would say nothing.
            notes = _CANNOT_JUDGE, "If you know that it is a shortcut, pass --erase_context."
            return Plan(0.0, asked.swap_context or 0.0, asked.context_weight, notes=notes)
        plan = _chosen(asked, train)
        return dataclasses.replace(plan, notes=(_CANNOT_JUDGE, *plan.notes))
    if not _is_erasable(train):
        return _against_confounding(asked, train) or _chosen(asked, train)
    found = diagnosing.trial(train, validation)
    note = (
        f"In validation, an example was nearer to its class in another context than to another "
        f"class {found.plain:.1%} of the time as it is, and {found.erased:.1%} with the contexts "
        f"erased. The standard error of the difference is {found.error:.1%}, so the context counts "
        f"as {'a' if found.favours_erasing else 'no'} shortcut. --erase_context and "
        "--within_context override what follows from that."
    )
    return Plan(
        float(found.favours_erasing),
        asked.swap_context or 0.0,
        asked.context_weight,
        notes=(note,),
        erase_context=found.favours_erasing,
    )


def _against_confounding(asked: Asked, train: Examples) -> Plan | None:
    """Candidates are dear here, but labels alone show a shortcut, even one that no probe reads."""
    if not diagnosing.is_confounded(train):
        return None
    note = (
        "Most training classes occur in one context, and validation classes in several, so the "
        "context counts as a shortcut. --within_context and --swap_context override what follows "
        "from that."
    )
    swapped = _SHARE_SWAPPED * (len(train.input_shape) == 3)
    swapped = swapped if asked.swap_context is None else asked.swap_context
    return Plan(1.0, swapped, asked.context_weight, notes=(note,))


def _is_erasable(train: Examples) -> bool:
    """Whether erasing is so cheap that it can be tried: the inputs are vectors already."""
    return len(train.input_shape) == 1 and erasing.directions_for(train.contexts, _width(train)) > 0


def _width(train: Examples) -> int:
    return math.prod(train.input_shape)


def _chosen(asked: Asked, train: Examples) -> Plan:
    share, swapped = asked.within_context, asked.swap_context
    # The mean of a context's features or table rows is mostly its content, not its look.
    chooses_swap = swapped is None and share != 0 and len(train.input_shape) == 3
    readability = _readability(train) if share is None or chooses_swap else None
    is_shortcut = readability is not None and readability > _SHORTCUT_FROM
    share = float(is_shortcut) if share is None else share
    swapped = share * _SHARE_SWAPPED if chooses_swap and is_shortcut else swapped or 0.0
    notes = []
    if asked.nocontext:
        notes.append("--nocontext leaves the labels out.")
    elif not train.contexts:
        notes.append("The data has no context labels.")
    elif readability is not None:
        is_overridden = asked.within_context is not None
        notes.append(
            f"A linear model reads the context from the inputs with an R² of {readability:.2f}, "
            f"so it counts as {'a' if is_shortcut else 'no'} shortcut, for which the bar is "
            f"{_SHORTCUT_FROM}. "
            + (
                "The share of episodes within contexts was set by --within_context."
                if is_overridden
                else "--within_context and --swap_context override what follows from that."
            )
        )
    erases = bool(asked.erase_context)
    return Plan(
        share, swapped, asked.context_weight, readability, tuple(notes), erase_context=erases
    )


def _readability(train: Examples) -> float | None:
    """How well the inputs show the context. If hardly, episodes within it only lose variety."""
    if train.targets is not None or train.main_context is None:
        return None
    sample = probing.sample_of(train, _EXAMPLES_PROBED)
    if sample.main_context is None or not probing.can_read(sample.main_context):
        return None
    inputs = sample.inputs().reshape(len(sample), -1)
    return probing.clearest_contrast(inputs, sample.main_context, sample.labels)


def _idle_parts(plan: Plan, asked: Asked, train: Examples) -> list[str]:
    """A sentence for each part of the plan that these examples cannot serve."""
    notes, needed = [], asked.shots + asked.queries
    pools = within.pools_by_context(train, needed) if plan.within_context else []
    asked_ways = asked.ways_in_training
    ways = asked_ways if train.targets is None else 1
    if plan.within_context and len({label for own in pools for label, _ in own}) < ways:
        notes.append(
            f"Drawing within contexts has no effect: it needs {ways} {train.unit} with {needed} "
            "examples in one discrete context each, and no --condition."
        )
    if plan.swap_context and not swapping.contexts_with_a_look(train, asked_ways):
        notes.append(
            f"Swapping has no effect: it needs two discrete contexts of {asked_ways} {train.unit}."
        )
    return notes
