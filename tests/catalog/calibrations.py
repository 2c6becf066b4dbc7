"""Comparing calibrations."""

import pytest


def assert_alike(calibration, expected):
    """They agree in every figure, as far as rounding can move a photo or two."""
    own, other = dict(calibration), dict(expected)
    assert own.pop("curve") == [pytest.approx(point, abs=0.02) for point in other.pop("curve")]
    assert own == pytest.approx(other, abs=0.02)
