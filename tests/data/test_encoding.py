"""The encoding's kernels against plain formulas."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ptheta
from ptheta.data.encoding import Encoding
from ptheta.data.inference import infer_schema
from ptheta.data.scale import LOG_UNSEEN, Scale
from ptheta.data.table import Table
from ptheta.data.tally import Tally
from ptheta.data.warp import Warp

seeds = st.integers(0, 2**16)


@given(seeds, st.integers(1, 60))
def test_quantiles_are_those_of_interpolation(seed, n):
    rng = np.random.default_rng(seed)
    tally = Tally.of(rng.normal(size=n).round(1), rng.random(n) + 0.1)
    shares, through = np.sort(np.r_[0, rng.random(9), 1]), np.cumsum(tally.counts)
    expected = np.interp(shares * through[-1], through - tally.counts / 2, tally.values)
    assert tally.quantiles(shares) == pytest.approx(expected, abs=1e-9)
    ends = np.column_stack([tally.values - 0.05, tally.values + 0.05]).ravel()
    spread = np.interp(shares * through[-1], np.repeat(np.r_[0, through], 2)[1:-1], ends)
    assert tally.quantiles(shares, 0.1) == pytest.approx(spread, abs=1e-9)


def test_positions_count_the_grid_without_its_heaps():
    scale = Scale(heaps=np.array([0.0, 6.0]), step=2.0, lowest=0.0, highest=10.0, spread=4.0)
    states, positions, penalties = scale.locate(np.array([0, 2, 4, 6, 8, 14, -2, np.nan]))
    assert states.tolist() == [0, 2, 2, 1, 2, 2, 0, -1]
    np.testing.assert_array_equal(positions, [np.nan, 0, 1, np.nan, 2, 3, np.nan, np.nan])
    assert penalties.tolist() == [0, 0, 0, 0, 0, LOG_UNSEEN - 1, LOG_UNSEEN - 0.5, 0]


@pytest.mark.parametrize(("low", "high"), [(0, np.inf), (-np.inf, 3), (0, 3), (-np.inf, np.inf)])
def test_the_inverse_of_a_warp_is_its_formula(low, high):
    inner, outer = np.array([-2.0, 0.5, 4.0]), np.array([-1.0, 0.0, 2.0])
    warp, images = Warp(low, high, 0.0, 0.7, inner, outer), np.linspace(-40, 40, 301)
    unbounded = 0.5 + images * np.where(images < 0, 2.5, 1.75)
    expected = np.logaddexp(unbounded, low / 0.7) - np.logaddexp(0, unbounded - high / 0.7)
    np.testing.assert_allclose(warp.inverse(images), np.clip(0.7 * expected, low, high), 1e-12)
    assert np.isnan(warp.inverse(np.array([np.nan]))).all()


@given(seeds, st.integers(30, 400), st.sampled_from(["linear", "quantile"]))
def test_all_columns_at_once_are_each_on_its_own(seed, n, shape):
    rng = np.random.default_rng(seed)
    reals = rng.normal(size=(3, n))
    rows = np.column_stack([reals[0], np.exp(reals[1]).round(2), np.maximum(reals[2], 0)])
    rows[rng.random(rows.shape) < 0.1] = np.nan
    schema, values = infer_schema(Table(rows), None, None)
    encoding = Encoding.fit(schema, values, None, [shape])[shape]
    cells, offset = encoding.cells(values), np.zeros(n)
    for j, warp in encoding.warps.items():
        scale, slot = encoding.scale(j), encoding.slots[j].numbers
        states, positions, _ = scale.locate(values[j])
        half, known = 0.5 * bool(scale.step), ~np.isnan(positions)
        for ends, shift in (cells.lower, -half), (cells.upper, half):
            np.testing.assert_allclose(ends[known, slot], warp.forward(positions + shift)[known])
            assert np.isinf(ends[~known, slot]).all()
        offset += -np.log(scale.step) * (states >= 0) if half else warp.forward_inside(positions)[1]
    np.testing.assert_allclose(cells.offset, offset, atol=1e-12)


@pytest.mark.parametrize("family", [ptheta.GaussianMixture, ptheta.Mixture, ptheta.NaiveBayes])
def test_frames_of_numbers_give_the_arrays_results(family):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=9000), rng.integers(40, size=9000)])
    labels, rows[::7, 1] = rows[:, 0] > 0, np.nan
    frame = pd.DataFrame({"a": rows[:, 0], "b": pd.array(rows[:, 1], "Int32")})
    sized = {} if family is ptheta.NaiveBayes else {"n_components": 2}
    expected = family(**sized, random_state=0).fit(rows, labels).score_samples(rows)
    for own in frame, frame.astype(float), pl.from_pandas(frame):
        model = family(**sized, random_state=0).fit(own, labels)
        np.testing.assert_allclose(model.score_samples(own), expected, atol=1e-7)
        np.testing.assert_allclose(model.score_samples(own[:3]), expected[:3], atol=1e-7)
        assert not np.isnan(model.impute(own[:9]).to_numpy().astype(float)).any()
        assert np.isnan(rows[0, 1]) and pd.isna(own["b"][0])


def test_truth_words_are_not_numbers():
    model = ptheta.Independent().fit({"x": np.random.default_rng(0).normal(size=50)})
    with pytest.raises(ptheta.PthetaError, match="should hold numbers"):
        model.score_samples({"x": ["true"]})


def test_blank_rows_of_a_spreadsheet_are_not_sampled():
    rows = np.random.default_rng(0).normal(size=(200, 3))
    rows[::5] = np.nan
    assert not np.isnan(ptheta.Mixture(1).fit(rows).sample(500)).any()


def test_gaps_of_a_wide_table_follow_their_neighbours():
    rows = np.random.default_rng(0).normal(size=(120, 160))
    rows[:40, 150:152] = np.nan
    gaps = np.isnan(ptheta.Independent().fit(rows).sample(300, random_state=0))
    assert 60 < gaps[:, 150].sum() < 140
    assert (gaps[:, 150] == gaps[:, 151]).all()


@pytest.mark.parametrize("names", [["x", "n"], ["x", "n", "kind", "is_new"]])
def test_a_record_is_a_frame_of_one_row(names):
    rng = np.random.default_rng(0)
    columns = {"x": rng.normal(size=90), "n": rng.integers(50, size=90)}
    frame = pd.DataFrame(columns | {"kind": list("abc") * 30, "is_new": [True, False] * 45})[names]
    model, whole = ptheta.Mixture(2, random_state=0).fit(frame), frame[:1].to_dict("records")[0]
    for record in whole, *(whole | {name: gap} for name in names for gap in (None, np.nan)):
        row = pd.DataFrame(record, index=[0])
        assert model.score_samples(record) == model.score_samples(row)
        pd.testing.assert_frame_equal(model.impute(record), model.impute(row))
