"""Which photos support a shortlist whose products have studio photos, shop photos or both."""

import numpy as np
import pytest
import tensorflow as tf

from ca_keras.recognition import weights
from ca_keras.recognition.evidence import Queries
from ca_keras.recognition.gallery import Gallery
from ca_keras.recognition.metric import Metric
from ca_keras.recognition.support import SupportIndex
from ca_keras.recognition.tuned_metric import TunedPhotos

# Products 0 and 1 have a studio photo and a shop photo, and 2 and 3 only a studio photo.
PRODUCTS, DOMAINS = np.array([0, 0, 1, 1, 2, 3]), np.array([0, 1, 0, 1, 0, 0])
COSINES = np.float32([0.1, 0.6, 0.2, 0.5, 0.3, 0.4])


@pytest.mark.parametrize(
    ("shortlist", "tuned", "replaced"),
    [
        ([0, 1], [0.6, 0.5], [0.6, 0.5]),
        ([2, 3], [0.3, 0.4], [0.3, 0.4]),
        ([0, 2], [0.1, 0.3], [0, 0]),
    ],
)
def test_f_and_g_replace_the_frozen_block_only_on_the_photos_of_stage_one(
    shortlist, tuned, replaced
):
    photos, query = np.eye(6, dtype=np.float16), tf.constant(COSINES[None])
    metric = Metric(np.zeros(6, "f4"), [np.eye(6, dtype="f4")], np.ones(1, "f4")).weights()
    through_g = TunedPhotos(photos, 0, (6,), metric | weights.as_part("tuned", metric))
    gallery = Gallery.of(photos.copy(), PRODUCTS).with_domains(DOMAINS)
    index = SupportIndex(gallery, np.zeros((6, 0, 0), np.uint8), through_g)
    from_a_shop = Queries(query, query, tf.zeros([1, 0, 0]), tf.constant([1]), tuned=query)
    found = index.candidates(from_a_shop, tf.zeros([1, 4]), tf.constant([shortlist])).tuned
    np.testing.assert_allclose(found[0, :, 0], np.transpose([tuned, replaced]), atol=1e-6)
