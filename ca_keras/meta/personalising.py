"""Keeping the training classes for a new person, who gives examples of some of them, or of none."""

from collections.abc import Callable, Sequence

import keras
import numpy as np

from ca_keras.data.contexts import group_rows
from ca_keras.data.examples import Examples
from ca_keras.episodes.drawing import Batch
from ca_keras.errors import InputError, some
from ca_keras.meta import adapting, initialisation, profilers
from ca_keras.meta.learner import Learner
from ca_keras.meta.predictor import Predictor

# Each variance grows by this share, which weakens the correlations that few people cannot show.
_SHRINKAGE = 0.3
# That much of the growth follows the mean variance, for features that hardly vary in training.
_EVEN = 0.1
# The most axes that are fitted, that tell classes apart, and that only tell people apart.
_FITTED_AXES, _CLASS_AXES, _PERSONAL_AXES = 768, 96, 13
_MOST_EXAMPLES, _NORMED_EXAMPLES = 20_000, 256


class Personaliser:
    """A learner's body, frozen, with a `KnownClasses` head that is fitted to training examples.

    Args:
        learner: Gives the body.
        train: The examples that it was trained on.
        others: Examples of other people, which show how far a new person really differs.

    Attributes:
        class_names: The classes that it keeps.
    """

    def __init__(self, learner: Learner, train: Examples, others: Examples | None = None) -> None:
        if train.targets is not None:
            raise InputError("This run regresses, so it has no classes. Drop --keep_classes.")
        self.class_names, self._shape = train.class_names, learner.example_shape
        order = np.random.default_rng(0).permutation(len(train))
        self._body = initialisation.frozen_body(learner, train.inputs(order[:_NORMED_EXAMPLES]))
        train = train.at_most(_MOST_EXAMPLES)
        self._axes, means, between = _fitted(self._features(train), train.labels, _cells(train))
        if others is not None:  # The body and the axes make the training people look too alike.
            others = others.at_most(_MOST_EXAMPLES)
            own = means[self._columns(others.class_names)[others.labels]]
            gaps = self._projected(others) - own
            between *= max(np.mean([gaps[r].mean(0) ** 2 / between for r in _cells(others)]), 1)
        self._known = profilers.KnownClasses(len(between), len(means))
        self._known.set_weights([means, between])

    def adapt(self, support: Examples | None, keep_classes: bool = True) -> Predictor:
        """A predictor of all the classes, or else of those that the support has."""
        profile, columns = np.zeros((1, self._known.size), np.float32), self._columns(())
        if support is not None:
            columns = self._columns(support.class_names)
            targets = self._one_hot(columns[support.labels][None])
            profile = self._profiles(self._projected(support)[None], targets)
        if keep_classes:
            columns = np.arange(len(self.class_names))
        name, head = self._body.name, self._known.heads(profile)[0].numpy()[:, columns]
        layers = [
            keras.layers.Flatten(name=f"{name}_features", dtype="float32"),
            profilers.as_layer(self._axes, f"{name}_axes"),
            profilers.as_layer(head, f"{name}_head"),
        ]
        return Predictor(
            adapting.joined(self._body, self._shape, layers),
            [self.class_names[column] for column in columns],
            profiler=self._known if keep_classes else None,
        )

    def answerer(self, examples: Examples, adapts: bool = True) -> Callable[[Batch], np.ndarray]:
        """From a batch of episodes of these examples to its queries' logits over their classes."""
        features, known = self._projected(examples), self._columns(examples.class_names)

        def answer(batch: Batch) -> np.ndarray:
            rows = batch["support_rows"]
            found = self._profiles(features[rows], self._one_hot(known[examples.labels[rows]]))
            heads = self._known.heads(found if adapts else 0 * found)
            logits = profilers.outputs_of(heads, features[batch["query_rows"]]).numpy()
            return np.take_along_axis(logits, known[batch["classes"]][:, None], -1)

        return answer

    def _columns(self, names: Sequence[str]) -> np.ndarray:
        places = {name: place for place, name in enumerate(self.class_names)}
        if new := [repr(name) for name in names if name not in places]:
            raise InputError(
                f"This run was not trained on the class(es) {some(new)}. It has "
                f"{some(self.class_names, 20)}. Spell them alike, or drop --keep_classes."
            )
        return np.array([places[name] for name in names], int)

    def _one_hot(self, columns: np.ndarray) -> np.ndarray:
        return (columns[..., None] == np.arange(len(self.class_names))).astype(np.float32)

    def _profiles(self, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self._known.profiles(features, targets, targets.sum(-1)).numpy()

    def _projected(self, examples: Examples) -> np.ndarray:
        return self._features(examples) @ self._axes[:-1] + self._axes[-1]

    def _features(self, examples: Examples) -> np.ndarray:
        values = len(examples) * int(np.prod(self._shape))
        count = min(1 + values // initialisation.VALUES_AT_ONCE, len(examples))
        batches = np.array_split(np.arange(len(examples)), count)
        found = [self._body(examples.inputs(rows), training=False) for rows in batches]
        return np.concatenate(found).reshape(len(examples), -1).astype(np.float32)


def _cells(examples: Examples) -> list[np.ndarray]:
    """The rows of each person's each class."""
    context = examples.main_context
    people = np.zeros(len(examples), int) if context is None else context.codes + 1
    return group_rows(examples.labels * (people.max() + 1) + people)


def _fitted(
    features: np.ndarray, labels: np.ndarray, cells: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An affine map to `KnownClasses`'s axes, and along them its means and its variances.

    This is probabilistic linear discriminant analysis (Ioffe, 2006), with a person's way of
    performing a class in the place of an identity.
    """
    from scipy import linalg

    centre, variance = features.mean(0, np.float64), features.var(0, np.float64)
    scale = (variance + (0.01 * variance.mean() or 1)) ** -0.5
    x, axes = (features - centre) * scale, None
    if x.shape[1] > _FITTED_AXES:
        from sklearn.utils.extmath import randomized_svd

        axes = randomized_svd(x, _FITTED_AXES, n_iter=2, random_state=0)[2].T
        x = x @ axes
    own, classes = np.stack([x[rows].mean(0) for rows in cells]), labels[[r[0] for r in cells]]
    means = np.stack([own[rows].mean(0) for rows in group_rows(classes)])
    noise = _covariance(np.concatenate([x[rows] - m for rows, m in zip(cells, own, strict=True)]))
    personal = _covariance(own - means[classes])
    # With one example for each person, or one person, the one spread must stand for the other.
    known = next((c for c in (noise, personal) if c is not None), np.eye(x.shape[1]))
    between, turn = linalg.eigh(*(known if c is None else c for c in (personal, noise)))
    # A profile stays small, since only the axes that tell classes or people apart are kept.
    telling = np.linalg.svd((means - means.mean(0)) @ turn / (1 + between), False)[2]
    wanted = [telling[: min(len(means) - 1, _CLASS_AXES)], np.eye(len(turn))[-_PERSONAL_AXES:]]
    kept = linalg.orth(np.concatenate(wanted).T)
    between, within = np.linalg.eigh(kept.T * between @ kept)
    turn = turn @ kept @ within
    kernel = scale[:, None] * (turn if axes is None else axes @ turn)
    return np.vstack([kernel, -centre @ kernel]).astype(np.float32), means @ turn, between


def _covariance(gaps: np.ndarray) -> np.ndarray | None:
    """Shrunk towards its diagonal. None if there is no spread to measure."""
    found = gaps.T @ gaps / len(gaps)
    mean = found.diagonal().mean()
    added = (1 - _EVEN) * found.diagonal() + _EVEN * mean
    return found + _SHRINKAGE * np.diag(added) if mean > 1e-12 else None
