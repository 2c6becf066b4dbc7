"""Which product each class of a folder is, since `stock/tea` and `fruit/apple` look alike."""

import dataclasses
import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from ca_keras.data import identifiers
from ca_keras.data.contexts import encode
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError, log, some

_PLACE = re.compile(
    r"(stock|shop|store|studio|shelf|web|packshot|reference)s?[\W_]*(photos?|images?|\d+|[a-z])?"
    r"|cam(era)?[\W_]*(\d+|[a-d])",
    re.IGNORECASE,
)


def as_products(
    examples: Examples,
    enrolled: Collection[str] = (),
    contexts: Collection[str] = (),
    *,
    nocontext: bool = False,
) -> Examples:
    """The examples with a catalogue's labels, and without contexts that are really categories.

    Args:
        examples: Photos to enrol or to score.
        enrolled: The labels that the catalogue has.
        contexts: The names of the contexts that it has.
        nocontext: Whether it ignores contexts. Upper folders in doubt are then categories.
    """
    names: Sequence[str] = examples.class_names
    known = set(enrolled)
    if examples.named_by_folders and all("/" in name for name in names):
        if _are_contexts(names, known, set(contexts), nocontext):
            log.info("The folders %s are taken as contexts.", some(_tops(names)))
            names = names if known & set(names) else [_leaf(name) for name in names]
        else:
            log.log(
                logging.INFO if nocontext else logging.WARNING,
                "The folders %s are taken as categories of products. If they say where the photos "
                "were taken, pass --same_classes.",
                some(_tops(names)),
            )
            examples = dataclasses.replace(examples, contexts=())
    new = [name for name in dict.fromkeys(names) if name not in known]
    for name, what in identifiers.lost_zeros(new, list(known.difference(names))):
        raise InputError(
            f"The label {name!r} seems to be the enrolled {what}, as a spreadsheet saves it. "
            "Restore the zeros or, if it is another product, give it another label."
        )
    same = _enrolled_as(new, known, examples.named_by_folders)
    pairs = some(f"{name} as {label}" for name, label in same.items())
    if same and not examples.named_by_folders:
        log.warning("To count a product as the enrolled one, use its label: %s.", pairs)
    elif same:
        log.warning("These folders count as enrolled products: %s.", pairs)
        names = [same.get(name, name) for name in names]
    if tuple(names) == examples.class_names:
        return examples
    codes, labels = encode(names)
    return dataclasses.replace(
        examples, labels=np.take(codes, examples.labels), class_names=labels, named_by_folders=False
    )


def _are_contexts(names: Sequence[str], known: set[str], places: set[str], nocontext: bool) -> bool:
    """Whether the upper folders say where photos were taken, and not what kind they show."""
    tops = _tops(names)
    repeated = [leaf for leaf, count in Counter(map(_leaf, names)).items() if count > 1]
    has_place = any(map(_PLACE.fullmatch, tops))
    if set(tops) & set(_tops([name for name in known if "/" in name])):
        return has_place and bool(places & set(tops))  # The catalogue's labels hold these folders.
    enrolled = set(map(_leaf, known))
    is_enrolled = not enrolled.isdisjoint(map(_leaf, names))
    if places & set(tops) or (has_place and (repeated or is_enrolled)):
        return True
    if repeated and known.issuperset(repeated):
        return True
    if (repeated or has_place) and not nocontext:
        raise InputError(
            f"The folders {some(tops)} may be contexts or categories. If they say where the photos "
            f"were taken, so that {(repeated or [_leaf(names[0])])[0]} is one product under all of "
            "them, pass --same_classes. If they say what the products are, build the catalogue "
            "with --nocontext. A manifest can say either."
        )
    return False


def _enrolled_as(new: Sequence[str], known: set[str], are_folders: bool) -> dict[str, str]:
    """The enrolled label of each new name that only adds its category to it, or lacks that."""
    by_leaf: dict[str, list[str]] = {}
    for label in sorted(known):
        by_leaf.setdefault(_leaf(label), []).append(label)
    same, uses = {}, Counter(map(_leaf, new))
    for name in new:
        leaf = _leaf(name)
        twins = by_leaf.get(leaf, []) if leaf == name else [leaf] * (leaf in known)
        if len(twins) == 1 and uses[leaf] == 1:
            same[name] = twins[0]
        elif twins and are_folders and leaf == name:
            raise InputError(
                f"The folder {name} may be any of the products {some(twins)}. Give its photos "
                "their full label in a manifest, or put them in a folder of their category."
            )
        elif twins:
            log.warning("%s is taken as another product than %s.", name, some(twins))
    return same


def _tops(names: Sequence[str]) -> list[str]:
    return sorted({name.rpartition("/")[0] for name in names})


def _leaf(name: str) -> str:
    return name.rpartition("/")[2]
