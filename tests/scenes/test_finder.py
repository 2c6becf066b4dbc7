"""The finder's network, its tiles, its fitting and its crops."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from ca_keras.catalog import augmenting, pasting
from ca_keras.data import decoding, encoded, images
from ca_keras.networks import loading, owl
from ca_keras.recognition import finder_fitting, overlap, scenes
from ca_keras.recognition.finder import LEAST_LOGIT, Finder, Proposals
from tests import checkpoints, helpers, shelves


def test_owl_gives_the_boxes_and_logits_of_transformers(tmp_path):
    # OwlViTForObjectDetection of transformers 5.27 on this checkpoint and image.
    expected = [
        [0.44502, 0.10266, 0.71595, 0.37914, 2.20348],
        [0.72007, 0.53424, 1.02171, 0.73365, 0.64913],
    ]
    owl.network(checkpoints.write_owl(tmp_path / "owl"), ["can", "box"]).save(tmp_path / "f.keras")
    boxes, logits, _ = loading.load(tmp_path / "f.keras")(checkpoints.ramps(16))
    np.testing.assert_allclose(np.column_stack([boxes[0], logits[0]])[[1, 10]], expected, atol=1e-4)


@pytest.mark.parametrize(("cells", "passes"), [(4, 1), (12, 5)])
def test_only_small_products_ask_for_tiles(cells, passes):
    finder, seen = Finder(shelves.finder(cells)), []
    run, finder._run = finder._run, lambda pixels: seen.append(1) or run(pixels)
    pixels = np.zeros(finder.shape, np.uint8)
    pixels[: len(pixels) // 4, -len(pixels) // 4 :] = 200
    boxes, _ = finder(pixels, 100)
    assert len(seen) == passes
    assert len(boxes) > 0
    assert np.min(boxes[:, 0]) > 0.69 > 0.31 > np.max(boxes[:, 3])


@pytest.mark.parametrize("boxed", [40, 8])
def test_fitting_finds_what_the_prompts_miss_also_where_few_products_have_boxes(boxed):
    rng, corners = np.random.default_rng(0), np.c_[np.arange(200) / 200, np.zeros(200)]
    boxes, is_product = np.hstack([corners, corners + 0.004]).astype("f4"), np.arange(200) < 40

    def proposals():
        features = rng.normal(size=(200, 32)) + 1.5 * is_product[:, None]
        return Proposals(boxes, np.full(200, -3, "f4"), features.astype("f4"), np.zeros(200, "f4"))

    weights = finder_fitting.fit([(proposals(), boxes[:boxed]) for _ in range(4)], False)
    is_found = Finder(shelves.finder(), weights).logits(proposals()).numpy() > LEAST_LOGIT
    assert is_found[:40].mean() > 0.6
    assert is_found[40:].mean() < 0.02


def test_pasted_products_lie_in_their_boxes():
    pack = np.full((30, 30, 3), 255, np.uint8)
    pack[5:25, 10:20] = 250, 0, 0
    for pixels, boxes in pasting.scenes([augmenting.cut_out(pack)], 120, np.random.default_rng(0)):
        x, y = (60 * (boxes[:, :2] + boxes[:, 2:])).astype(int).T
        assert len(boxes)
        assert (pixels[y, x, 0] > 140).all()


def test_a_found_box_is_cut_as_an_enrolled_one_also_from_a_rotated_photo(tmp_path):
    pixels, _ = shelves.scene({1: 0, 6: 1, 7: 2})
    exif = Image.Exif()
    exif[0x0112] = 6
    data = helpers.encoded(np.rot90(pixels).copy(), "JPEG", exif=exif)
    (tmp_path / "photo.jpg").write_bytes(data)
    crops, edges = decoding.decode_boxes(
        tf.constant(data), tf.constant([[0.25, 0.0, 0.8, 0.4], [1, 1, 1, 1]]), (16, 16, 3)
    )
    assert edges.numpy().tolist() == [[40, 0, 128, 51], [159, 127, 160, 128], [0, 0, 160, 128]]
    box = encoded.boxed(str(tmp_path / "photo.jpg"), (40, 0, 88, 51))
    np.testing.assert_array_equal(crops[0], next(images.decode_each([box], (16, 16, 3))))


def test_a_box_around_or_inside_a_likelier_one_is_outdone():
    boxes = tf.constant([[0.0, 0, 4, 4], [0, 0, 4, 2], [0, 0, 9, 4], [5, 0, 9, 4], [10, 0, 11, 1]])
    found = scenes._is_outdone(boxes, tf.constant([2.0, 1, 1, 3, -5]))
    assert found.numpy().tolist() == [False, True, True, False, False]


def test_each_true_box_is_matched_once_and_by_the_surest():
    truth = np.array([[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]])
    found = np.array([[1, 0, 10, 10], [0, 0, 10, 10], [20, 0, 24, 10], [41, 0, 50, 10]])
    scores = np.array([0.9, 0.8, 0.7, 0.6])
    rows = overlap.matched(found, scores, truth)
    assert rows.tolist() == [0, -1, -1, 2]
    assert overlap.average_precision(scores, rows >= 0, 3) == pytest.approx((1 + 0.5) / 3)
    assert overlap.matched(found[:0], scores[:0], truth).size == 0


def test_a_small_product_in_a_corner_goes_before_large_clutter_but_after_a_large_stranger():
    boxes = tf.constant([[0.0, 0.0, 0.3, 0.3], [0.2, 0.2, 0.8, 0.8], [0.2, 0.2, 0.8, 0.8]])
    product, clutter, stranger = scenes._salience(boxes, tf.constant([1.0, -0.6, 0.0])).numpy()
    assert clutter < product < stranger
