"""Trying the erasure of contexts on validation classes, where the inputs are vectors.

A shortcut and a context that is part of the class look alike in training data. They differ for a
class that occurs in two contexts: there the first misleads, and the second does not change.
"""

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
    """Fits both maps to the training examples, and scores them on the validation examples."""
    sample, erasure = probing.sample_of(train), eraser_layers.of_inputs(train)
    inputs, asked = sample.inputs().astype(float), validation.inputs().astype(float)
    scale = np.where(inputs.std(axis=0) > 1e-9, inputs.std(axis=0), 1) if train.columns else 1
    whitening = algebra.whitening(algebra.within_classes(inputs / scale, sample.labels), 10)
    plain, erased = (
        _scores((each - inputs.mean(axis=0)) / scale @ whitening, validation)
        for each in (asked, erasure(asked))
    )
    return Trial(plain.mean(), erased.mean(), np.std(erased - plain, ddof=1) / len(plain) ** 0.5)


def sample_of(validation: Examples) -> Examples:
    """Whole classes, few enough for all their pairs to be compared."""
    return validation.take(validation.labels % -(-len(validation) // _MOST_EXAMPLES) == 0)


def _pairs(examples: Examples) -> np.ndarray:
    """`[examples, examples]`, true where two are of one class and differ in a known context."""
    differ = np.zeros((len(examples),) * 2, bool)
    for context in examples.contexts:
        differ |= np.abs(context.values[:, None] - context.values) > 0
    return differ & (examples.labels[:, None] == examples.labels)


def _scores(vectors: np.ndarray, examples: Examples) -> np.ndarray:
    """For each class, how often a partner from another context beats one of another class."""
    vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    labels, pairs = examples.labels, _pairs(examples)
    rows, shares = np.flatnonzero(pairs.any(axis=1)), []
    for row in rows:
        alike = vectors @ vectors[row]
        rivals = np.sort(alike[labels != labels[row]])
        shares.append(np.mean(np.searchsorted(rivals, alike[pairs[row]])) / len(rivals))
    classes = np.unique(labels[rows], return_inverse=True)[1]
    return np.bincount(classes, shares) / np.bincount(classes)
