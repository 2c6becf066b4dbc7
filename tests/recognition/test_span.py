import numpy as np

from ca_keras.recognition.gallery import Gallery, unit
from ca_keras.recognition.span import Span


def span_of(means):
    return Span(Gallery.of(np.float32(means), np.arange(len(means))))


def test_only_the_directions_in_which_products_differ_count():
    means, asked = (
        np.eye(6, dtype=np.float32)[:3],
        np.float32([[1, 0, 0, 0, 0, 9], [1, 1, 0, 0, 0, 0]]),
    )
    found = span_of(means).cosines(asked, np.stack([means[:1]] * 2), None)
    np.testing.assert_allclose(found, [[1], [0.5**0.5]], atol=1e-6)


def test_a_hidden_product_leaves_no_trace_and_many_products_fill_the_space():
    vectors = unit(np.random.default_rng(0).normal(size=(20, 8))).astype(np.float32)
    asked, means = vectors[-1:], vectors[None, :3]
    hidden = span_of(vectors[:5]).cosines(asked, means, np.array([4]))
    np.testing.assert_allclose(hidden, span_of(vectors[:4]).cosines(asked, means, None), atol=1e-5)
    plain = span_of(vectors).cosines(asked, means, np.array([4]))
    np.testing.assert_allclose(plain, asked @ means[0].T, atol=1e-5)
