"""Sizes past the limits are refused before memory is taken."""

import tracemalloc

import numpy as np
import pytest

import ptheta

WIDE = np.zeros((2, 100_001), np.float32)
ROWS = np.random.default_rng(0).normal(size=(40, 3000))
KEYS = np.arange(100_001)[:, None]


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: ptheta.Mixture().fit(WIDE), "100,001 columns; the most is 100,000"),
        (lambda: ptheta.GaussianMixture().fit(WIDE), "100,001 columns"),
        (lambda: ptheta.NaiveBayes().fit(WIDE, [0, 1]), "100,001 columns"),
        (lambda: ptheta.Mixture(column_types="categorical").fit(KEYS), "100,001 levels"),
        (lambda: ptheta.GaussianMixture(20).fit(ROWS), 'covariance_type="diag"'),
        (lambda: ptheta.Independent().fit(ROWS[:, :3]).sample(10**9), "sample_in_parts"),
    ],
)
def test_refused_in_little_memory(work, message):
    with pytest.raises(ptheta.PthetaError, match=message):
        work()
    tracemalloc.start()
    try:
        with pytest.raises(ptheta.PthetaError):
            work()
        assert tracemalloc.get_traced_memory()[1] < 60e6
    finally:
        tracemalloc.stop()
