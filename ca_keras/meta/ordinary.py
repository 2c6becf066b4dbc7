"""What one would do without meta-learning: train a network plainly, and fine-tune it."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ca_keras.data.examples import Examples
from ca_keras.engine import survey
from ca_keras.engine.pure_body import Weights
from ca_keras.episodes.drawing import Batch
from ca_keras.meta import adapting
from ca_keras.meta.head import BIAS, KERNEL, Head
from ca_keras.meta.objective import moments_of, support_targets
from ca_keras.meta.predictor import Predictor
from ca_keras.networks import copying

STEPS = 5
_LONGEST_GRADIENT = 10.0


class Ordinary:
    """A body with one head over all the training classes, or over the targets.

    Until it is trained it is the nearest mean: a class's output is the cosine to the mean of its
    support's features, and a regressor's is the support's mean. New classes start there too.

    Args:
        body: From inputs to features. It is trained in place.
        train: The examples that give the classes, or the targets' scale.
        learns: Whether it is going to be trained. If not, the head needs no room for classes.

    Attributes:
        variables: All that training changes.
        rate: The rate of fine-tuning's `STEPS` steps of SGD. 0 leaves them out.
        is_trained: Whether the head holds the training classes or targets.
    """

    def __init__(self, body: keras.Model, train: Examples, learns: bool = True) -> None:
        self.body, self._shape, self.rate, self.is_trained = body, train.input_shape, 0.0, False
        self._places = {name: place for place, name in enumerate(train.class_names) if learns}
        self._regressed = None if train.targets is None else train.targets.shape[1]
        self._moments: Any = (0.0, 1.0) if train.targets is None else moments_of(train.targets)
        survey.build(body, self._shape)
        width = int(np.prod(body(tf.zeros([1, *self._shape])).shape))
        self._head = Head(width, self._regressed, "float32")
        self._own = self._head.named_variables()
        if self._regressed:
            self._own[KERNEL].assign(tf.zeros_like(self._own[KERNEL]))
        else:
            start = np.random.default_rng(0).normal(0, width**-0.5, (width, len(self._places)))
            self._own[KERNEL] = keras.Variable(start, dtype="float32", name="kernel")
            self._own[BIAS] = keras.Variable(0 * start[:1], dtype="float32", name="bias")
        self.variables = [*body.weights, *self._own.values()]
        self._traced = tf.function(self._answered, autograph=False)

    def trainer(self, optimiser: keras.Optimizer) -> Callable[[np.ndarray, np.ndarray], None]:
        """One step of plain training, on inputs and their labels' indices or their targets."""
        learned = [*self.body.trainable_weights, *self._own.values()]
        optimiser.build(learned)
        self.is_trained = True

        @tf.function(autograph=False)
        def step(inputs: tf.Tensor, answers: tf.Tensor) -> None:
            targets = answers if self._regressed else tf.one_hot(answers, len(self._places))
            with tf.GradientTape() as tape:
                features = self.body(inputs, training=True)
                head = {name: variable.value[None] for name, variable in self._own.items()}
                added = sum(tf.cast(loss, tf.float32) for loss in self.body.losses)
                loss = self._loss(targets, self._outputs(head, features)) + added
            sources = [variable.value for variable in learned]
            optimiser.apply(tape.gradient(loss, sources, unconnected_gradients="zero"), learned)

        return step

    def answerer(self, examples: Examples) -> Callable[[Batch], np.ndarray]:
        """From a batch of episodes of these examples to its queries' logits or values."""

        def answer(batch: Batch) -> np.ndarray:
            keys = "support_inputs", "support_targets", "query_inputs"
            found = []
            for classes, *task in zip(batch["classes"], *(batch[k] for k in keys), strict=True):
                columns = self._columns([examples.class_names[label] for label in classes])
                rate = tf.constant(self.rate) if self.rate else None
                found.append(self._traced(*task, columns, rate))
            return np.stack(found) * self._moments[1] + self._moments[0]

        return answer

    def adapt(self, support: Examples) -> Predictor:
        """Fine-tunes a copy on a few examples."""
        targets = support_targets(support, self._regressed)
        columns, rate = self._columns(support.class_names), self.rate or None
        values, head = self._fine_tuned(support.inputs(), targets, columns, rate)
        adapting.require_finite([*values, *head.values()])
        body = copying.copy_of(self.body, self._shape)
        tuned = dict(zip(map(id, self.body.trainable_variables), values, strict=True))
        body.set_weights([tuned.get(id(v), v.value).numpy() for v in self.body.weights])
        layers = self._head.as_layers(head, np.reshape(self._moments, (2, -1)), f"{body.name}_head")  # type: ignore[arg-type]
        names = None if self._regressed else support.class_names
        return Predictor(adapting.joined(body, self._shape, layers), names)

    def _columns(self, names: Sequence[str]) -> np.ndarray | None:
        """The head's columns for these classes, if it was trained on them all."""
        if not self.is_trained or not (self._regressed or set(names) <= self._places.keys()):
            return None
        return (
            np.arange(self._regressed)
            if self._regressed
            else np.array([self._places[n] for n in names])
        )

    def _answered(self, x: Any, y: Any, queries: Any, columns: Any, rate: Any) -> tf.Tensor:
        values, head = self._fine_tuned(x, y, columns, rate)
        return self._outputs(head, self._features(values, queries))

    def _fine_tuned(self, x: Any, y: Any, columns: Any, rate: Any) -> tuple[list[Any], Weights]:
        """The body's trainable values and the head. Batch norms keep training's statistics."""
        values = [tf.identity(variable.value) for variable in self.body.trainable_variables]
        head = {name: variable.value[None] for name, variable in self._own.items()}
        if columns is not None:
            head |= {name: tf.gather(head[name], columns, axis=-1) for name in (KERNEL, BIAS)}
        elif self._regressed:
            head[BIAS] = tf.reduce_mean(self._standardised(y), 0)[None, None]
        else:
            head |= self._head.start(_rows(self._features(values, x)), y[None])

        def step(*weights: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(weights)
                loss = self._loss(y, self._outputs(weights[1], self._features(weights[0], x)))
            flat = tf.nest.flatten(weights)
            slopes = tape.gradient(loss, flat, unconnected_gradients="zero")
            slopes = [tf.cast(tf.convert_to_tensor(slope), tf.float32) for slope in slopes]
            slopes, _ = tf.clip_by_global_norm(slopes, _LONGEST_GRADIENT)
            moved = [w - tf.cast(rate * s, w.dtype) for w, s in zip(flat, slopes, strict=True)]
            return tf.nest.pack_sequence_as(weights, moved)

        if rate is None:
            return values, head
        return tf.while_loop(lambda *_: True, step, (values, head), maximum_iterations=STEPS)

    def _features(self, values: list[tf.Tensor], inputs: Any) -> tf.Tensor:
        with keras.StatelessScope(list(zip(self.body.trainable_variables, values, strict=True))):
            return self.body(inputs, training=False)

    def _outputs(self, head: Weights, features: tf.Tensor) -> tf.Tensor:
        return self._head.outputs(head, _rows(features))[0]

    def _loss(self, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        if self._regressed:
            return tf.reduce_mean(tf.square(outputs - self._standardised(targets)))
        return tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(targets, outputs))

    def _standardised(self, targets: tf.Tensor) -> tf.Tensor:
        return (targets - self._moments[0]) / self._moments[1]


def _rows(features: tf.Tensor) -> tf.Tensor:
    """`[1, examples, features]`, as a head takes them."""
    return tf.reshape(tf.cast(features, tf.float32), [1, features.shape[0], -1])
