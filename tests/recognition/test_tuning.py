"""Tuning f and g on made-up tokens, of which a marked few show the product and the rest clutter."""

import keras
import numpy as np
import pytest

from ca_keras.networks import transformer
from ca_keras.recognition import tuning
from ca_keras.recognition.gallery import Gallery, unit

WIDTH, TOKENS = 24, 12


def pooling():
    """It starts as the mean of all tokens."""
    tokens, block = keras.Input((TOKENS, WIDTH)), transformer.AttentionPooling(2, 4)
    network = keras.Model(tokens, keras.layers.UnitNormalization()(block(tokens)))
    block.probe.assign(np.ones((1, WIDTH)))
    for dense in (block.value, block.mix):
        dense.kernel.assign(np.eye(WIDTH))
    return network


def lesson(network, is_marked, seed, products=36):
    rng, labels = np.random.default_rng(seed), np.repeat(range(products), 4)
    tokens = rng.normal(0, 0.4, (len(labels), TOKENS, WIDTH)).astype(np.float32)
    tokens[:, : 2 if is_marked else None] += rng.normal(0, 0.5, (products, 1, WIDTH))[labels]
    tokens[:, :2, 0] = 3 * is_marked
    gallery = Gallery.of(network(tokens).numpy(), labels)
    return tuning.Lesson(gallery, tokens, np.zeros(len(labels), bool), 0)


def accuracy(vectors):
    vectors = unit(vectors - vectors.mean(axis=0))
    return np.mean((vectors[1::4] @ vectors[::4].T).argmax(axis=1) == np.arange(len(vectors) // 4))


@pytest.mark.parametrize("can_help", [True, False])
def test_tuning_is_used_where_it_helps_and_serves_later_products(can_help):
    network, rng = pooling(), np.random.default_rng(0)
    taught, later = (lesson(network, can_help, seed) for seed in (0, 1))
    rates = [0.03 if w is network.layers[1].key.kernel else 1e-4 for w in network.trainable_weights]
    tuner = tuning.Tuner(network, rates, taught)
    verdict = tuner.judged(6, rng)
    assert bool(verdict.passes) == can_help
    if can_help:
        vectors = tuner.tune(verdict.passes, rng)
        np.testing.assert_allclose(vectors, network(taught.tokens), atol=1e-5)
        assert verdict.after > verdict.before
        assert accuracy(network(later.tokens).numpy()) > accuracy(later.gallery.vectors) + 0.2
