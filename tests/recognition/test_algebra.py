"""With fewer rows than features, the short ways give what the long ones would."""

import numpy as np
import pytest

from ca_keras import algebra
from ca_keras.recognition import photo_evidence
from ca_keras.recognition.gallery import Gallery

ROWS = np.random.default_rng(0).normal(size=(12, 30)).astype(np.float32)


@pytest.mark.parametrize("rows", [ROWS, 0 * ROWS, ROWS[[0, 0, 1]]])
def test_whitening(rows):
    filled = np.pad(rows, [(0, 30), (0, 0)])
    assert algebra.whitening(rows, 0.3) == pytest.approx(algebra.whitening(filled, 0.3), abs=1e-5)


def test_the_linear_head():
    moment = ROWS.T @ ROWS / np.mean(np.sum(ROWS**2, axis=0))
    expected = np.linalg.inv(moment + 5 * (1 + 30 / 12) * np.eye(30))
    found = photo_evidence.solved_head(Gallery.of(ROWS, np.arange(12)), "linear")
    assert found["0"] == pytest.approx(expected, abs=1e-6)
