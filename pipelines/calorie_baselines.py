"""What meta-learning must beat on a new person: a lookup, ridge regression and a plain network."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import keras
import numpy as np

import ca_keras as ca

Method = Callable[[ca.Examples, ca.Examples], np.ndarray]
"""From a person's support and queries to the queries' values."""


def errors(method: Method, people: ca.Examples) -> list[float]:
    """Each person's mean squared error in the first target, adapted to their first condition."""
    assert people.conditions is not None
    found = []
    for label in range(len(people.class_names)):
        own = people.labels == label
        first = people.conditions == people.conditions[own][0]
        support, queries = people.take(own & first), people.take(own & ~first)
        found.append(float(np.mean((method(support, queries) - queries.targets)[:, 0] ** 2)))
    return found


def best(methods: Iterable[Method], validation: ca.Examples) -> Method:
    """The method with the least error on the validation people."""
    return min(
        methods,
        key=lambda method: float(np.nan_to_num(np.mean(errors(method, validation)), nan=np.inf)),
    )


def lookup(train: ca.Examples) -> Method:
    """The training people's mean for the true activity, per kilogram where weights are known."""

    def kilograms(examples: ca.Examples) -> np.ndarray:
        if "weight_kg" not in examples.columns:
            return np.ones((len(examples), 1))
        return examples.inputs()[:, [examples.columns.index("weight_kg")]]

    def method(_: ca.Examples, queries: ca.Examples) -> np.ndarray:
        same = np.equal.outer(np.asarray(queries.conditions), np.asarray(train.conditions)) + 1e-9
        return (
            same
            @ (train.targets / kilograms(train))
            / same.sum(1, keepdims=True)
            * kilograms(queries)
        )

    return method


def ridges(train: ca.Examples) -> Iterator[Method]:
    """Ridge regression with each penalty, shifted by each share of the support's mean error."""
    x, y = train.inputs().astype(float), np.asarray(train.targets)
    centre, scale = x.mean(axis=0), x.std(axis=0) + 1e-9
    x = (x - centre) / scale

    def fitted(penalty: float, share: float) -> Method:
        weights = np.linalg.solve(x.T @ x + penalty * len(x) * np.eye(x.shape[1]), x.T @ y)

        def plain(examples: ca.Examples) -> np.ndarray:
            return (examples.inputs() - centre) / scale @ weights + y.mean()

        return lambda support, queries: (
            plain(queries) + share * np.mean(support.targets - plain(support))
        )

    return itertools.starmap(fitted, itertools.product(10.0 ** np.arange(-4, 2), (0, 0.25, 0.5, 1)))


def networks(run: ca.Run, train: ca.Examples, validation: ca.Examples) -> dict[str, Method]:
    """The run's body trained plainly on as many examples, then as it is and fine-tuned."""
    s, targets = run.settings, np.asarray(train.targets)
    keras.utils.set_random_seed(s.seed)
    scaling = keras.layers.Rescaling(float(targets.std()), float(targets.mean()))
    body = keras.models.clone_model(run.learner.body)
    model = keras.Sequential([body, keras.layers.Flatten(), keras.layers.Dense(1), scaling])
    schedule = keras.optimizers.schedules.CosineDecay(3e-3, s.iterations)
    model.compile(keras.optimizers.Adam(schedule), "mse")
    rng, kept = np.random.default_rng(s.seed), []

    def tuned(weights: list[np.ndarray], steps: int) -> Method:
        def method(support: ca.Examples, queries: ca.Examples) -> np.ndarray:
            model.set_weights(weights)
            for _ in range(steps):
                model.train_on_batch(support.inputs()[:60], np.asarray(support.targets)[:60])
            return model.predict_on_batch(queries.inputs())

        return method

    for step in range(1, s.iterations + 1):
        rows = rng.choice(len(train), s.meta_batch * (s.shots + s.queries))
        model.train_on_batch(train.inputs(rows), targets[rows])
        if step % s.validate_every == 0 or step == s.iterations:
            kept.append(model.get_weights())
    weights = min(kept, key=lambda weights: float(np.mean(errors(tuned(weights, 0), validation))))
    model.compile(keras.optimizers.SGD(3e-4), "mse")
    fine_tuned = best((tuned(weights, steps) for steps in (1, 2, 5, 10, 20)), validation)
    return {"pre-training": tuned(weights, 0), "fine-tuning": fine_tuned}
