"""What all learners share: a body and a head, the outer step, and adapting to a new task."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from ca_keras.context.adversary import ContextAdversary
from ca_keras.context.algorithm import context_agnostic_step
from ca_keras.data.examples import Examples
from ca_keras.engine import keras_internals, layer_tools, survey
from ca_keras.engine.pure_body import Mode, PureBody, Weights
from ca_keras.engine.tasks import Task, TaskRunner, for_tasks
from ca_keras.engine.updates import AdamState, values_of
from ca_keras.episodes.drawing import Batch
from ca_keras.errors import InputError, log, require_at_least
from ca_keras.meta import adapting
from ca_keras.meta.head import Head
from ca_keras.meta.objective import Objective, support_targets
from ca_keras.meta.predictor import Predictor
from ca_keras.networks import copying, loading


class Update(NamedTuple):
    """What a group of tasks asks of the outer step. Every tensor has the task axis first.

    Attributes:
        gradients: For the outer optimiser, by the names of `named_variables`.
        loss: The loss to report.
        accuracy: The accuracy to report. Regression ignores it.
        state: New values of the non-trainable variables in `named_variables`.
    """

    gradients: Weights
    loss: tf.Tensor
    accuracy: tf.Tensor
    state: Weights


class Learner(keras_internals.BuiltModel):
    """The base of all learners. A subclass writes `fine_tune` and `task_update`.

    A learner comes compiled. Give `fit` the `dataset()` of some `Episodes`, or call `train_step`.

    Args:
        body: Any Keras model from inputs to features. Its frozen weights never change.
        ways: For a head of this many classes with meta-learned weights, as in the papers. By
            default the head starts from class prototypes, and adapts to any number of classes.
        outputs: For regression, the number of targets.
        target_moments: The targets' means and standard deviations. The head and the loss then
            work on standardised targets.
        task_loss: A Keras loss, or its name, from targets and logits or values to one loss per
            example. By default cross-entropy, or squared error for regression.
        adversary: Keeps contexts out of the initialisation.
        example_shape: The shape of one input, if the body does not declare it.
        execution: "concurrent" compiles one task and runs several at once, which suits CPUs.
            "batched" compiles a group of tasks with native convolutions, which suits GPUs.
            "graph" does without XLA. "auto" picks by the device and the body's layers.
    """

    # A subclass's own arguments, which it keeps as attributes, for `get_config`.
    ARGUMENTS: tuple[str, ...] = ()

    def __init__(
        self,
        body: keras.Model,
        *,
        ways: int | None = None,
        outputs: int | None = None,
        target_moments: Sequence[Sequence[float]] = ((0.0,), (1.0,)),
        task_loss: Any = None,
        adversary: ContextAdversary | None = None,
        example_shape: Sequence[int] | None = None,
        execution: str = "auto",
        **kwargs: Any,
    ) -> None:
        example_shape = _example_shape(body, example_shape)
        survey.build(body, example_shape)
        layer_tools.keep_input_precision(body)
        # Under a mixed policy, only the body's layers compute in 16 bits.
        policy = keras.dtype_policies.get(kwargs.pop("dtype", None) or survey.precision_of(body))
        super().__init__(dtype=policy.variable_dtype, **kwargs)
        self.objective = Objective(ways, outputs, target_moments, task_loss)
        self.ways, self.regressed = ways, outputs
        self.example_shape, self.body = example_shape, body
        self.pure = PureBody(body, example_shape, self.compute_dtype)
        self.runner = TaskRunner(self.pure, execution)
        self.head = Head(self.pure.width, ways or outputs, self.compute_dtype)
        self.adversary = adversary
        names = ["loss"] if outputs else ["loss", "accuracy"]
        if adversary is not None:
            adversary.attach(self.pure.width, self.compute_dtype)
            names += adversary.LOGS
        self.trackers = [keras.metrics.Mean(name=name) for name in names]
        self.built = True

    # What a subclass provides.

    def fine_tune(
        self, weights: Weights, inputs: tf.Tensor, targets: tf.Tensor, mode: Mode
    ) -> Weights:
        """The inner loop at test time: from initial weights and a support set to new weights."""
        raise NotImplementedError

    def task_update(self, weights: Weights, task: Task, mode: Mode, phase: int) -> Update:
        """One group of tasks' part in the outer step. It must be pure: XLA compiles it."""
        raise NotImplementedError

    def named_variables(self) -> dict[str, keras.Variable]:
        """The variables that become the `weights` of `fine_tune` and `task_update`."""
        return {**self.pure.trainable, **self.head.named_variables()}

    def task_constants(self) -> Weights:
        """Further entries of `weights` that are computed anew at each step."""
        return {}

    def phase_starts(self) -> list[int]:
        """The steps at which `task_update` changes its graph. `phase` is the latest one passed."""
        return [0]

    def adversarial_step(
        self, weights: Weights, slopes: Weights, state: AdamState, outer_rate: tf.Tensor
    ) -> tuple[Weights, AdamState]:
        """How the adversary's copy of the weights moves: by SGD at the outer rate."""
        return {name: weights[name] - outer_rate * slopes[name] for name in slopes}, state

    def outer_step_size(self) -> tf.Tensor:
        """The α of the context-agnostic update. It is 1, as `adversarial_step` has the schedule."""
        return tf.ones([])

    # What a subclass uses.

    def mean_loss(self, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """`[tasks]` losses, in which each class present counts the same whatever its shots."""
        return self.objective.mean_loss(targets, outputs)

    def accuracy(self, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """`[tasks]` shares of examples whose best class is right."""
        right = tf.equal(tf.argmax(targets, -1), tf.argmax(outputs, -1))
        return tf.reduce_mean(tf.cast(right, outputs.dtype), axis=1)

    def query_outputs(
        self, weights: Weights, inputs: tf.Tensor, mode: Mode, statistics: Weights | None
    ) -> tf.Tensor:
        """The outputs for queries that are normalised with a support set's statistics."""
        return self.head.outputs(weights, self.pure(weights, inputs, mode, statistics)[0])

    def training_loss(
        self,
        weights: Weights,
        inputs: tf.Tensor,
        targets: tf.Tensor,
        mode: Mode,
        statistics: Weights | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`mean_loss` plus the losses that the body's layers add, and the outputs."""
        features, _, added = self.pure.with_losses(weights, inputs, mode, statistics)
        outputs = self.head.outputs(weights, features)
        return self.mean_loss(targets, outputs) + added, outputs

    # The outer step.

    def train_step(self, data: Batch) -> dict[str, tf.Tensor]:
        """One outer step on a batch of `Episodes`. Returns running means of its logs."""
        if tf.executing_eagerly():
            return self.runner.in_graph(self.train_step, data)
        if self.adversary is None:
            gradients, state, logs = self.mean_update(data)
            self.outer_step(gradients, state)
        else:
            logs = context_agnostic_step(self, self.adversary, data)
        for tracker in self.trackers:
            tracker.update_state(logs[tracker.name])
        return {tracker.name: tracker.result() for tracker in self.trackers}

    def mean_update(self, data: Batch) -> tuple[Weights, Weights, Weights]:
        """The outer gradients, new state and logs, averaged over the tasks of all replicas."""
        self.pure.require_trainable()
        tasks, weights = self._tasks(data), self.current_weights()

        def total(phase: int) -> Any:
            update = functools.partial(self._logged_update, phase=phase)
            return self.runner.total(("update", phase), update, weights, tasks)

        starts = self.phase_starts()
        if len(starts) == 1:
            sums = total(0)
        else:
            passed = tf.reduce_sum(tf.cast(self.optimizer.iterations >= starts[1:], tf.int32))
            sums = tf.switch_case(passed, [functools.partial(total, start) for start in starts])
        count = tf.cast(tf.shape(tasks.seed)[0], self.compute_dtype)
        sums, count = tf.distribute.get_replica_context().all_reduce("SUM", (sums, count))
        return tf.nest.map_structure(lambda value: value / count, sums)

    def outer_step(self, gradients: Weights, state: Weights) -> None:
        """Applies the outer optimiser to `mean_update`'s gradients, and stores its new state."""
        variables = self.named_variables()
        # The optimiser sums over replicas, and each of them holds the whole mean already.
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        self.optimizer.apply_gradients((g / replicas, variables[n]) for n, g in gradients.items())
        for name, value in state.items():
            variables[name].assign(value)

    def _logged_update(self, weights: Weights, task: Task, mode: Mode, phase: int) -> Any:
        update = self.task_update(weights, task, mode, phase)
        if self.pure.has_unread_losses:
            log.warning(
                "%s ignores the losses that its body's layers add. Use training_loss in it.",
                type(self).__name__,
            )
        # A gradient that is not finite shows in the loss of the step that it spoils.
        nan_if_spoilt = sum(0 * tf.reduce_sum(gradient) for gradient in update.gradients.values())
        logs = {"loss": update.loss + nan_if_spoilt, "accuracy": update.accuracy}
        return update.gradients, update.state, logs

    # Testing and adapting.

    def predict_episodes(self, data: Batch, transductive: bool = False) -> tf.Tensor:
        """Adapts to each task of a batch, and gives `[tasks, queries, outputs]` for its queries.

        These are class probabilities, or values. With `transductive`, queries are normalised
        with their own statistics, so each one's result depends on the others.
        """
        if tf.executing_eagerly():
            return self.runner.in_graph(self.predict_episodes, data, transductive)

        def answer(weights: Weights, task: Task, mode: Mode) -> tf.Tensor:
            weights, statistics = self._adapted(
                weights, task.support_inputs, task.support_targets, mode
            )
            given = None if transductive else statistics
            return self.query_outputs(weights, task.query_inputs, mode, given)

        tasks, weights = self._tasks(data), self.current_weights()
        results = self.runner.each(("predict", transductive), answer, weights, tasks)
        return self.objective.answers(results)

    def test_step(self, data: Batch) -> dict[str, tf.Tensor]:
        """Scores a batch of episodes, for `evaluate` and for `fit`'s validation."""
        outputs = self.predict_episodes(data)
        targets = tf.cast(data["query_targets"], outputs.dtype)
        if self.regressed:
            logs = {"loss": tf.square(outputs - targets)}
        else:
            loss = keras.losses.categorical_crossentropy(targets, outputs)
            logs = {"loss": loss, "accuracy": self.accuracy(targets, outputs)}
        trackers = [tracker for tracker in self.trackers if tracker.name in logs]
        return {tracker.name: tracker(logs[tracker.name]) for tracker in trackers}

    def adapt(self, support: Examples) -> Predictor:
        """Fine-tunes a copy on a few examples, with any number per class. The learner stays."""
        decoded = support.decoded(self.example_shape)
        targets = support_targets(decoded, self.regressed)
        targets = self.objective.standardised(tf.cast(targets[None], self.compute_dtype))
        inputs = tf.cast(decoded.inputs()[None], self.compute_dtype)
        initial = for_tasks(self.current_weights(), 1)
        weights, statistics = self._adapted(initial, inputs, targets, Mode())
        body = adapting.body_with(self.body, self.pure, self.example_shape, weights | statistics)
        head = self.head.as_layers(weights, self.objective.moments, f"{self.body.name}_head")
        return Predictor(
            adapting.joined(body, self.example_shape, head),
            class_names=None if self.regressed else decoded.class_names,
            takes_images=support.are_images,
            columns=support.columns,
        )

    def as_head_reads(self, features: tf.Tensor) -> tf.Tensor:
        """The features without what the head ignores, for the adversary and the probe."""
        return self.head.relevant(features)

    def _adapted(
        self, weights: Weights, inputs: tf.Tensor, targets: tf.Tensor, mode: Mode
    ) -> tuple[Weights, Weights]:
        weights = self.fine_tune(weights, inputs, targets, mode)
        return weights, self.pure(weights, inputs, mode)[1]

    def _tasks(self, data: Batch) -> Task:
        task = Task(*(tf.convert_to_tensor(data[field]) for field in Task._fields))
        if tuple(task.support_inputs.shape[2:]) != self.example_shape:
            raise InputError(
                f"The body takes inputs of shape {self.example_shape}, but the episodes have "
                f"{tuple(task.support_inputs.shape[2:])}."
            )
        support, support_targets, query, query_targets = (
            tf.cast(field, self.compute_dtype) for field in task[:4]
        )
        scaled = self.objective.standardised
        return Task(support, scaled(support_targets), query, scaled(query_targets), task.seed)

    def current_weights(self) -> Weights:
        """The `weights` that every task starts from, without the task axis."""
        return values_of(self.named_variables() | self.pure.frozen) | self.task_constants()

    # Keras.

    def compile(self, optimizer: Any = "adam", **kwargs: Any) -> None:
        """Replaces the outer optimiser. XLA compiles the tasks, never the whole step."""
        super().compile(optimizer, **{**kwargs, "jit_compile": False, "auto_scale_loss": False})
        if not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)

    def get_compile_config(self) -> dict[str, Any]:
        """The outer optimiser's configuration."""
        return {"optimizer": keras.saving.serialize_keras_object(self.optimizer)}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Restores the outer optimiser."""
        self.compile(keras.saving.deserialize_keras_object(config["optimizer"]))

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Keras's `fit`, after a notice if `adapt` is going to refuse the body."""
        self.pure.require_trainable()
        try:
            layer_tools.reread_normalisations(self.body)
            copying.copy_of(self.body, self.example_shape)
        except InputError as error:
            log.warning("This learner can train, but not make a predictor. %s", error)
        return super().fit(*args, **kwargs)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """Refuses: a learner has no answers before it has seen a support set."""
        raise InputError("A learner cannot predict. Call adapt(support), and use what it returns.")

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        serialise = keras.saving.serialize_keras_object
        return {
            "name": self.name,
            "dtype": self.compute_dtype,
            "body": serialise(self.body),
            "ways": self.ways,
            "outputs": self.regressed,
            "target_moments": self.objective.moments,
            "task_loss": serialise(self.objective.loss),
            "adversary": serialise(self.adversary),
            "example_shape": self.example_shape,
            "execution": self.runner.execution,
            **{name: getattr(self, name) for name in self.ARGUMENTS},
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Learner:
        """Rebuilds a learner from `get_config`."""
        others = {name: value for name, value in config.items() if name != "body"}
        return cls(loading.built(config["body"]), **keras.saving.deserialize_keras_object(others))


def _example_shape(body: keras.Model, given: Sequence[int] | None) -> tuple[int, ...]:
    declared = survey.declared_shape(body)
    shape = given or declared
    if not shape or not all(isinstance(size, int) for size in shape):
        raise InputError(
            "The body does not declare one input of a fixed shape. Pass example_shape=(...)."
        )
    require_at_least(1, example_shape=min(shape))
    return tuple(shape)
