"""Trying linear maps against contexts on validation classes, where the inputs are vectors.

A shortcut and a context that is part of the class look alike in training data. They differ for a
class that occurs in two contexts: there the first misleads, and the second does not change.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ca_keras import algebra
from ca_keras.context import eraser_layers, probing
from ca_keras.data.examples import Examples

FEWEST_CLASSES = 3
_MOST_EXAMPLES = 2000


class Trial(NamedTuple):
    """How often a validation example is nearer to its own class than to another.

    Attributes:
        plain: That share as the inputs are.
        erased: That share with the contexts erased.
        error: The standard error of their difference, over classes.
    """

    plain: float
    erased: float
    error: float

    @property
    def favours_erasing(self) -> bool:
        """Whether the gain is larger than its error."""
        return bool(self.erased - self.plain > self.error)


def can_judge(validation: Examples) -> bool:
    """Whether enough of these classes occur with two values of a context."""
    return len(np.unique(validation.labels[_pairs(validation).any(axis=1)])) >= FEWEST_CLASSES


def is_confounded(train: Examples) -> bool:
    """Whether most of these classes occur in one context, which then gives them away."""
    if (context := train.main_context) is None:
        return False
    known = np.unique(np.stack([train.labels, context.codes])[:, context.codes >= 0], axis=1)
    return len(set(known[1])) > 1 and np.mean(np.bincount(known[0]) == 1) > 0.5


def trial(train: Examples, validation: Examples) -> Trial:
    """Scores the validation examples as they are and erased, each under its better whitening."""
    pairs = _pairs(validation)
    plain, erased = (
        max((_scores(each, validation.labels, pairs) for each in views), key=np.mean)
        for views in _whitened(train, validation, (False, True))
    )
    return Trial(plain.mean(), erased.mean(), np.std(erased - plain, ddof=1) / len(plain) ** 0.5)


def favours_overall_whitening(train: Examples, validation: Examples, erases: bool) -> bool:
    """Whether it helps to damp what dominates the training examples. No context label is needed."""
    labels = (validation := sample_of(validation)).labels
    pairs = (labels[:, None] == labels) & ~np.eye(len(labels), dtype=bool)
    if len(np.unique(labels[pairs.any(axis=1)])) < FEWEST_CLASSES:
        return False
    [views] = _whitened(train, validation, [erases])
    narrow, overall = (_scores(each, labels, pairs).mean() for each in views)
    return bool(overall > narrow)


def sample_of(validation: Examples) -> Examples:
    """Whole classes, few enough for all their pairs to be compared."""
    return validation.take(validation.labels % -(-len(validation) // _MOST_EXAMPLES) == 0)


def _whitened(
    train: Examples, validation: Examples, erased: Iterable[bool]
) -> Iterator[list[np.ndarray]]:
    """The validation inputs, erased or not, whitened within classes and then overall too."""
    sample = probing.sample_of(train)
    inputs, asked = (e.inputs().reshape(len(e), -1).astype(float) for e in (sample, validation))
    scale = np.where(inputs.std(axis=0) > 1e-9, inputs.std(axis=0), 1) if train.columns else 1
    maps = [algebra.class_whitening(inputs / scale, sample.labels, kind) for kind in (False, True)]
    for erases in erased:
        # An eraser of other inputs than vectors follows the body.
        own = (
            eraser_layers.of_inputs(train)(asked)
            if erases and len(train.input_shape) == 1
            else asked
        )
        yield [(own - inputs.mean(axis=0)) / scale @ each for each in maps]


def _pairs(examples: Examples) -> np.ndarray:
    """`[examples, examples]`, true where two are of one class and differ in a known context."""
    differ = np.zeros((len(examples),) * 2, bool)
    for context in examples.contexts:
        differ |= np.abs(context.values[:, None] - context.values) > 0
    return differ & (examples.labels[:, None] == examples.labels)


def _scores(vectors: np.ndarray, labels: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """For each class, how often an example's partner in `pairs` beats one of another class."""
    vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    rows, shares = np.flatnonzero(pairs.any(axis=1)), []
    for row in rows:
        alike = vectors @ vectors[row]
        rivals = np.sort(alike[labels != labels[row]])
        shares.append(np.mean(np.searchsorted(rivals, alike[pairs[row]])) / len(rivals))
    classes = np.unique(labels[rows], return_inverse=True)[1]
    return np.bincount(classes, shares) / np.bincount(classes)
