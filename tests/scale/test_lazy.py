"""Results that are worked out after the call returns."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import ptheta

ROWS = np.random.default_rng(0).normal(size=(200, 2))


def test_a_later_fit_changes_no_earlier_result():
    model = ptheta.GaussianMixture(1).fit(ROWS)
    expected = model.score_samples(ROWS)
    scores, samples = model.score_samples(da.from_array(ROWS, (50, 2))), model.sample_in_parts(99)
    model.fit(ROWS + 100)
    assert scores.compute(scheduler="sync") == pytest.approx(expected)
    assert np.abs(samples.collect()).max() < 10


def test_accuracy_in_parts_is_that_in_memory():
    labels = (ROWS[:, 0] + ROWS[:, 1] ** 3 > 0).astype(int)
    model = ptheta.NaiveBayes().fit(ROWS, labels)
    expected = model.score(ROWS, labels)
    assert model.score(da.from_array(ROWS, (50, 2)), da.from_array(labels, 50)) == expected
    frame = pd.DataFrame(ROWS, columns=["a", "b"]).assign(y=labels, other=1 - labels)
    model, parts = ptheta.NaiveBayes().fit(frame[["a", "b", "y"]], "y"), dd.from_pandas(frame, 3)
    assert model.score(parts) == pytest.approx(expected)
    assert model.score(parts, "other") == pytest.approx(1 - expected)
    assert model.score(parts, parts["other"]) == pytest.approx(1 - expected)
