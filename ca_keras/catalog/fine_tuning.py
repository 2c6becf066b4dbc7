"""Training a backbone on the products that have many photos."""

import keras
import numpy as np
import tensorflow as tf

from ca_keras import progress
from ca_keras.data.examples import Examples
from ca_keras.errors import InputError
from ca_keras.networks import embedding, precision
from ca_keras.recognition.gallery import unit

_RICH_FROM, _BATCH, _RATE, _SCALE = 10, 16, 1e-5, 16.0


def fine_tune(backbone: keras.Model, photos: Examples, epochs: int, seed: int) -> None:
    """Trains the backbone in place, under a cosine head that starts from the products' means."""
    photos = photos.take(np.bincount(photos.labels)[photos.labels] >= _RICH_FROM)
    if len(photos.class_names) < 2:
        raise InputError(
            f"Fine-tuning needs two products with {_RICH_FROM} photos each. "
            "Add photos, or drop --fine_tune_epochs."
        )
    if precision.is_reduced(backbone):
        raise InputError("Integer weights cannot be fine-tuned. Drop :fast, or --fine_tune_epochs.")
    if not backbone.trainable_weights:
        raise InputError("The backbone has no trainable weights. Drop --fine_tune_epochs.")
    photos = photos.decoded(backbone.input_shape[1:])
    means = np.zeros((len(photos.class_names), backbone.output_shape[-1]), np.float32)
    np.add.at(means, photos.labels, unit(embedding.embed(backbone, photos).inputs()))
    head = keras.Variable(unit(means))
    variables = [*backbone.trainable_weights, head]
    batches = -(-len(photos) // _BATCH)
    optimiser = keras.optimizers.Adam(
        keras.optimizers.schedules.CosineDecay(_RATE, epochs * batches)
    )
    optimiser.build(variables)

    @tf.function(autograph=False, reduce_retracing=True)
    def step(pixels: tf.Tensor, labels: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            # Not in training mode, since batches this small would spoil batch norm's statistics.
            features = tf.math.l2_normalize(backbone(pixels, training=False), axis=-1)
            logits = _SCALE * features @ tf.transpose(tf.math.l2_normalize(head.value, axis=-1))
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        optimiser.apply(tape.gradient(loss, variables, unconnected_gradients="zero"))

    rng = np.random.default_rng(seed)
    with progress.bar("Fine-tuning", epochs * batches, "batch") as bar:
        for _ in range(epochs):
            for rows in np.array_split(rng.permutation(len(photos)), batches):
                step(photos.inputs(rows), photos.labels[rows])
                bar.update()
