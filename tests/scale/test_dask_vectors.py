"""Labels and weights that come as Dask collections of their own."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import ptheta
from ptheta.core.errors import DataError

X = np.random.default_rng(0).normal(size=(300, 2))
FRAME = pd.DataFrame(X, columns=["a", "b"])
Y = pd.Series(np.where(X[:, 0] > 0, "up", "down"), name="way")
WEIGHTS = np.arange(300) % 3 + 1
SPLIT = dd.from_pandas(FRAME, npartitions=3)


@pytest.mark.parametrize(
    "rows",
    [SPLIT, SPLIT.reset_index(drop=True), da.from_array(X, (100, 1)), SPLIT.to_dask_array()],
    ids=["frame", "another index", "array", "unknown lengths"],
)
@pytest.mark.parametrize(
    "labels",
    [dd.from_pandas(Y, npartitions=3), da.from_array(Y.to_numpy(str), 100)],
    ids=["series", "vector"],
)
def test_rows_meet_their_labels_and_weights_by_position(rows, labels):
    whole = FRAME if hasattr(rows, "columns") else X
    shared = ptheta.NaiveBayes().fit(rows, labels, da.from_array(WEIGHTS, 100))
    expected = ptheta.NaiveBayes().fit(whole, Y, WEIGHTS)
    assert shared.classes_.tolist() == ["down", "up"]
    np.testing.assert_allclose(shared.predict_proba(whole), expected.predict_proba(whole))


def test_labels_in_other_partitions_are_matched_or_refused():
    expected = ptheta.NaiveBayes().fit(X, Y).predict_proba(X)
    for rows, labels, whole in (
        (SPLIT, dd.from_pandas(Y, npartitions=5), FRAME),
        (da.from_array(X, (100, 2)), da.from_array(Y.to_numpy(str), 70), X),
    ):
        found = ptheta.NaiveBayes().fit(rows, labels).predict_proba(whole)
        np.testing.assert_allclose(found, expected)
    for size in 70, 110:
        with pytest.raises(DataError, match="same rows in each partition"):
            ptheta.NaiveBayes().fit(SPLIT, da.from_array(Y.to_numpy(str), size))


@pytest.mark.parametrize("value", [dask.delayed(X), SPLIT["a"].sum()], ids=["delayed", "scalar"])
def test_a_single_delayed_value_is_refused(value):
    with pytest.raises(DataError, match="not a single delayed value"):
        ptheta.Independent().fit(value)
