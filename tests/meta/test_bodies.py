"""The user's body means what it means in Keras, or is refused by the layer's name."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import constraints, layers, ops, regularizers

import ca_keras as ca
from ca_keras.engine import forms
from ca_keras.engine.keras_internals import layers_of
from ca_keras.engine.pure_body import Mode
from ca_keras.engine.tasks import for_tasks
from ca_keras.engine.updates import values_of
from tests import helpers

SHAPE = (6, 4)
SETTINGS = {"ways": 3, "iterations": 2, "validation_episodes": 2, "meta_batch": 2}
register = keras.saving.register_keras_serializable("tests")


def signals(offset=0.0):
    rng, labels = np.random.default_rng(0), np.repeat(range(9), 4)
    values = rng.normal(size=(9, *SHAPE))[labels] + rng.normal(0, 0.7, (36, *SHAPE))
    return ca.Examples.from_arrays((values + offset).astype("float32"), labels)


def chain(*steps, **options):
    return keras.Sequential([keras.Input(SHAPE), *steps], **options)


def graph(function):
    inputs = keras.Input(SHAPE)
    return keras.Model(inputs, function(inputs))


@register
class Block(keras.Layer):
    """Dropout and batch norm in one layer, either of which can be pinned to a mode."""

    def __init__(self, norm_mode=None, dropout_mode=None, **kwargs):
        super().__init__(**kwargs)
        self.modes = norm_mode, dropout_mode
        self.dense, self.norm = layers.Dense(5), layers.BatchNormalization(name="inner_norm")
        self.dropout = layers.Dropout(0.5, name="inner_dropout")

    def call(self, x, training=None):
        norm_mode, dropout_mode = (training if mode is None else mode for mode in self.modes)
        return self.dropout(self.norm(self.dense(x), training=norm_mode), training=dropout_mode)


@register
class Sparse(keras.Layer):
    def call(self, x):
        self.add_loss(0.3 * ops.mean(ops.abs(x)))
        return x


@register
class Tied(keras.Layer):
    """Reads the kernel of a layer that has a stand-in, on shapes that a graph does not know."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense, self.norm = layers.Dense(3), layers.BatchNormalization()

    def call(self, x):
        x = tf.boolean_mask(x, tf.math.is_finite(x[:, 0, 0]))
        return self.norm(self.dense(x)) @ tf.transpose(self.dense.kernel)


@register
class Centred(keras.Layer):
    def call(self, x):
        return x - ops.mean(x, axis=0)


@register
class Forgetful(keras.Layer):
    factor = 1.0

    def call(self, x):
        return x * self.factor


class Unregistered(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.block = Block()

    def call(self, x):
        return self.block(x)


def changed(layer, **attributes):
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer


def adapted(layer, values):
    layer.adapt(values)
    return layer


def normalisation():
    return adapted(layers.Normalization(dtype="float32"), signals(1000).inputs())


def with_statistics(body):
    """As after pretraining."""
    for weight in body.weights:
        if weight.name.startswith("moving"):
            weight.assign(weight + 0.5)
    return body


def penalised():
    return chain(
        layers.Conv1D(3, 2, kernel_regularizer=regularizers.L2(0.2)),
        layers.Dense(4, bias_regularizer="l1", activity_regularizer=regularizers.L2(0.05)),
        layers.BatchNormalization(gamma_regularizer=regularizers.L2(0.1)),
        Sparse(),
    )


def constrained():
    body = chain(
        layers.Dense(4, kernel_constraint=constraints.UnitNorm()),
        layers.BatchNormalization(gamma_constraint=constraints.UnitNorm()),
    )
    for weight in filter(lambda weight: weight.constraint, body.weights):
        weight.assign(weight.constraint(weight))
    return body


def twice(layer):
    return graph(lambda x: layer(ops.tanh(layer(x))))


def in_two_models(layer):
    return chain(chain(layer), chain(layers.ReLU(), layer))


def frozen_inside():
    body = chain(Block())
    body.layers[0].dense.trainable, body.layers[0].dense.name = False, "odd"
    return body


def mixed(policy):
    steps = layers.Dense(5, dtype=policy), layers.BatchNormalization(dtype=policy)
    return chain(normalisation(), *steps, layers.Conv1D(3, 2, dtype=policy))


def compiled():
    body = chain(layers.Dense(3))
    body.compile("sgd", lambda targets, outputs: outputs)
    return body


def two_inputs():
    inputs = [keras.Input(SHAPE, name="odd"), keras.Input(SHAPE)]
    return keras.Model(inputs, layers.Add()(inputs))


def lookup(layer):
    return chain(layer, layers.Embedding(9, 2))


# Each body, and the offset of its inputs.
HONOURED = {
    "adapted normalisation": (lambda: chain(normalisation(), layers.Dense(5)), 1000),
    "adapted bins": (
        lambda: lookup(adapted(layers.Discretization(num_bins=4), signals().inputs())),
        0,
    ),
    "a given vocabulary": (lambda: lookup(layers.IntegerLookup(vocabulary=[-1, 0, 1])), 0),
    "added losses": (penalised, 0),
    "constraints": (constrained, 0),
    "dropout beside batch norm": (lambda: chain(Block()), 0),
    "batch norm pinned to inference": (lambda: with_statistics(chain(Block(norm_mode=False))), 0),
    "frozen batch norm": (
        lambda: with_statistics(
            graph(lambda x: layers.Dense(3)(layers.BatchNormalization(trainable=False)(x)))
        ),
        0,
    ),
    "batch norm on another axis": (lambda: chain(layers.BatchNormalization(axis=1)), 0),
    "a shared layer": (lambda: twice(layers.Dense(4)), 0),
    "tied weights": (lambda: chain(Tied()), 0),
    "mixed_float16": (lambda: mixed("mixed_float16"), 1000),
    "mixed_bfloat16": (lambda: mixed("mixed_bfloat16"), 1000),
    "float64": (lambda: chain(layers.Dense(3, dtype="float64")), 0),
    "recurrent": (lambda: chain(layers.LSTM(3, dropout=0.2)), 0),
    "attention": (lambda: graph(lambda x: layers.MultiHeadAttention(1, 2, dropout=0.2)(x, x)), 0),
    "each step alike": (lambda: chain(layers.TimeDistributed(layers.Dense(2))), 0),
    "no input layer": (lambda: keras.Sequential([layers.Dense(3)]), 0),
    "a name that a head might have": (lambda: chain(layers.Dense(3), name="adapted_head"), 0),
    "compiled": (compiled, 0),
}
# Each body, and what the refusal says.
REFUSED = {
    "lambda": (lambda: chain(layers.Lambda(lambda x: x * 2, name="odd")), "'odd' .Lambda.*code"),
    "nested lambda": (lambda: graph(chain(layers.Lambda(lambda x: x, name="odd"))), "'odd'"),
    "an unregistered function": (
        lambda: chain(layers.Dense(2, activation=lambda x: x, name="odd")),
        "'odd'.*cannot be stored",
    ),
    "two inputs": (two_inputs, "2 inputs .odd"),
    "two outputs": (lambda: graph(lambda x: [ops.tanh(x), ops.sin(x)]), "one tensor"),
    "an adapted vocabulary": (
        lambda: lookup(adapted(layers.IntegerLookup(name="odd"), np.arange(3))),
        "'odd'.*vocabulary=",
    ),
    "state outside the config": (lambda: chain(changed(Forgetful(name="odd"), factor=3)), "'odd'"),
    "a layer that mixes examples": (lambda: chain(Centred(name="odd"), layers.Dense(2)), "'odd'"),
    "dropout that stays on": (lambda: chain(Block(dropout_mode=True)), "'inner_dropout'"),
    "batch norm that stays on": (lambda: chain(Block(norm_mode=True)), "'inner_norm'.*predicts"),
    "shared batch norm": (lambda: twice(layers.BatchNormalization(name="odd")), "'odd'.*once"),
    "a layer in two models": (lambda: in_two_models(layers.Dense(4, name="odd")), "'odd'.*shared"),
    "a layer listed twice": (lambda: chain(*[layers.Dense(4, name="odd")] * 2), "'odd'.*shared"),
    "renorm": (lambda: chain(layers.BatchNormalization(renorm=True, name="odd")), "'odd'"),
    "spectral norm": (
        lambda: chain(layers.SpectralNormalization(layers.Dense(2, name="odd"))),
        "'odd'.*as it trains",
    ),
    "stateful": (
        lambda: keras.Sequential(
            [keras.Input(SHAPE, batch_size=2), layers.GRU(2, stateful=True, name="odd")]
        ),
        "'odd'.*stateful=False",
    ),
    "16-bit weights": (lambda: chain(layers.Dense(2, dtype="float16", name="odd")), "'odd'.*mixed"),
    "frozen outside the config": (frozen_inside, "'odd'.*frozen"),
}


@pytest.fixture
def policy():
    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")


def one_answer(learner, examples, folder, tolerance, adapt=None):
    """Evaluation, the predictor and its file agree, and so does the export of a run's."""
    batch = ca.Episodes(examples, ways=3, shots=2, queries=2, meta_batch=1).batch(0)
    expected = learner.predict_episodes(batch)[0].numpy()
    predictor = (adapt or learner.adapt)(examples.take(batch["support_rows"][0]))
    predictor.save(folder / "model.keras")
    models = [predictor, folder / "model.keras"]
    if adapt:
        ca.export(predictor, folder / "export")
        models.append(folder / "export")
    names = [examples.class_names[label] for label in batch["classes"][0]]
    for model in models:
        rows = ca.predict(model, examples.take(batch["query_rows"][0]))
        scores = [dict(zip(row["labels"], row["scores"], strict=True)) for row in rows]
        found = [[row[name] for name in names] for row in scores]
        np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.parametrize("case", HONOURED)
def test_features_and_gradients_are_those_of_keras(case):
    keras.utils.set_random_seed(0)
    body, inputs = HONOURED[case][0](), signals(HONOURED[case][1]).inputs(slice(8))
    learner = ca.MAML(body, example_shape=SHAPE)
    learner.pure.require_trainable()
    weights = for_tasks(values_of(learner.pure.trainable | learner.pure.frozen), 1)
    with tf.GradientTape() as tape:
        tape.watch([weights[name] for name in learner.pure.trainable])
        features, _, added = learner.pure.with_losses(weights, tf.constant(inputs[None]), Mode())
        loss = tf.reduce_mean(tf.sin(features)) + added
    slopes = tape.gradient(loss, [weights[name] for name in learner.pure.trainable])
    # Keras has no mode with batch statistics but without dropout.
    for layer in layers_of(body):
        for rate in ("rate", "dropout", "_dropout"):
            if isinstance(vars(layer).get(rate), float):
                setattr(layer, rate, 0.0)
    with tf.GradientTape() as tape:
        expected = tf.cast(body(inputs, training=True), features.dtype)
        loss = tf.reduce_mean(tf.sin(expected)) + sum(body.losses)
    tolerance = 0.05 if "mixed" in case else 1e-4
    np.testing.assert_allclose(features[0], np.reshape(expected, (8, -1)), atol=tolerance)
    for found, slope in zip(slopes, tape.gradient(loss, body.trainable_weights), strict=True):
        np.testing.assert_allclose(found[0], tf.convert_to_tensor(slope), atol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("case", HONOURED)
def test_evaluation_the_predictor_and_its_file_give_one_answer(case, tmp_path):
    keras.utils.set_random_seed(0)
    learner = ca.MAML(HONOURED[case][0](), example_shape=SHAPE, execution="graph")
    one_answer(learner, signals(HONOURED[case][1]), tmp_path, 0.05 if "mixed" in case else 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "body", "offset"),
    [
        (
            "float32",
            lambda: chain(
                normalisation(), layers.Dense(4, activity_regularizer="l2"), Block(), layers.GRU(3)
            ),
            1000,
        ),
        ("float32", Unregistered, 0),
        ("mixed_float16", lambda: chain(normalisation(), Block()), 1000),
        ("mixed_bfloat16", lambda: None, 1000),
    ],
    ids=["state, losses, modes and a loop", "subclassed", "mixed_float16", "mixed_bfloat16"],
)
def test_a_reopened_run_and_its_export_give_that_answer(
    name, body, offset, policy, tmp_path, caplog, monkeypatch
):
    policy(name)
    examples, execution = signals(offset), "graph" if body is Unregistered else "auto"
    trained = helpers.train(
        examples, tmp_path / "run", body=body(), execution=execution, **SETTINGS
    )
    policy("float32")
    assert ("not registered" in caplog.text) == (body is Unregistered)
    monkeypatch.setitem(keras.saving.get_custom_objects(), "tests>Unregistered", Unregistered)
    tolerance = 0.05 if "mixed" in name else 1e-3
    one_answer(trained.learner, examples, tmp_path, tolerance, ca.Run(trained.path).adapt)


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_honoured_is_refused_before_training(case, tmp_path):
    with pytest.raises(ca.InputError, match=REFUSED[case][1]):
        helpers.train(signals(), tmp_path / "run", body=REFUSED[case][0](), **SETTINGS)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [ca.MAML, functools.partial(ca.MAMLPlusPlus, iterations=5), ca.Reptile]
)
def test_every_step_keeps_constraints_and_descends_added_losses(kind):
    def update(penalty):
        keras.utils.set_random_seed(0)
        body = chain(constrained(), layers.Dense(2, kernel_regularizer=regularizers.L2(penalty)))
        learner = kind(body, inner_steps=1, test_steps=1, inner_rate=0.05, execution="graph")
        return learner, learner.adapt(signals()).network.layers[0]

    (_, free), (learner, held) = update(0.0), update(5.0)
    assert np.linalg.norm(held.layers[1].kernel) < np.linalg.norm(free.layers[1].kernel)
    before = np.abs(learner.body.layers[1].kernel)
    learner.train_step(ca.Episodes(signals(), ways=3, meta_batch=1).batch(0))
    assert (np.abs(learner.body.layers[1].kernel) < before)[before > 0.2].all()
    for weight in filter(lambda weight: weight.constraint, held.weights + learner.weights):
        np.testing.assert_allclose(weight, weight.constraint(weight), atol=1e-5)


def test_a_learner_that_ignores_added_losses_is_told(caplog):
    class Still(ca.Learner):
        def task_update(self, weights, task, mode, phase):
            return ca.Update({"body/0": weights["body/0"]}, tf.zeros([1]), tf.zeros([1]), {})

    learner = Still(penalised(), execution="graph")
    learner.compile("sgd")
    learner.train_step(ca.Episodes(signals(), ways=3, meta_batch=1).batch(0))
    assert "Still ignores the losses" in caplog.text


@pytest.mark.parametrize(
    ("body", "is_compiled"),
    [
        (helpers.body, True),
        (HONOURED["attention"][0], True),
        (lambda: chain(Block()), True),
        (HONOURED["recurrent"][0], False),
        (lambda: chain(layers.Bidirectional(layers.SimpleRNN(2))), False),
        (lambda: chain(layers.Conv1D(2, 3)), False),
        (lambda: chain(layers.DepthwiseConv1D(3)), False),
        (lambda: chain(layers.Reshape((2, 3, 2, 2)), layers.Conv3D(2, 2)), False),
        (lambda: chain(layers.Reshape((3, 4, 2)), layers.Conv2DTranspose(2, 2)), False),
    ],
)
def test_the_default_form_leaves_to_a_plain_graph_what_xla_slows_on_a_cpu(
    body, is_compiled, monkeypatch
):
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: [])
    assert forms.choose("auto", 2, ca.MAML(body()).pure).compiled == is_compiled
