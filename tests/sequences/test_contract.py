"""What every model of sequences promises."""

import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import visits
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

import ptheta
from ptheta import Sequences
from ptheta.api.catalogue import SEQUENCE_MODELS

every_model = pytest.mark.parametrize("family", SEQUENCE_MODELS, ids=lambda family: family.__name__)
COLUMNS = {
    "symbols": ["mood"],
    "real": ["pulse", "weight"],
    "any": ["mood", "pulse", "weight", "calls"],
}


def table_for(family, n=12, seed=0):
    return visits(n, seed)[["who", "day", *COLUMNS[family.abilities.columns]]]


def list_for(family, n=12, seed=0):
    frames = [own.iloc[:, 2:] for _, own in table_for(family, n, seed).groupby("who", sort=False)]
    return [
        own["mood"].tolist()
        if family.abilities.columns == "symbols"
        else own[["pulse", "weight"]].to_numpy()
        for own in frames
    ]


def quick(family, **arguments):
    steps = {"max_iter": 15, "tol": 0} if "tol" in family().get_params() else {}
    return family(2, **{"random_state": 0, **steps, **arguments})


@cache
def fitted(family):
    return quick(family).fit(Sequences(table_for(family), by="who", order="day"))


@every_model
def test_it_is_an_estimator(family):
    model, table = fitted(family), table_for(family, seed=1)
    with pytest.raises(NotFittedError):
        clone(model).score(table)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).score_samples(table), model.score_samples(table)
    )
    size = "order" if "order" in model.get_params() else "n_states"
    for data in list_for(family), Sequences(table_for(family), by="who", order="day"):
        assert np.isfinite(
            GridSearchCV(quick(family), {size: [1, 2]}, cv=2, error_score="raise")
            .fit(data)
            .best_score_
        )


@every_model
def test_a_file_loads_whole_and_format_1_still_opens(family, tmp_path):
    model = fitted(family)
    model.save(tmp_path / "model")
    loaded = ptheta.load(tmp_path / "model")
    assert (
        vars(loaded).keys() == vars(model).keys()
        and b"patient" not in (tmp_path / "model").read_bytes()
    )
    pd.testing.assert_frame_equal(loaded.sample(3, random_state=0), model.sample(3, random_state=0))
    assert not loaded.sample(3).equals(loaded.sample(3))
    first = Path(__file__).parent.parent / "fixtures/format-1" / family.__name__
    rows = pd.read_parquet(first.with_suffix(".parquet"))
    np.testing.assert_allclose(
        ptheta.load(first.with_suffix(".ptheta")).score_steps(rows), rows["log_prob"], atol=1e-6
    )


@every_model
@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_long_table_in_any_order_gives_the_same(family, container):
    table = table_for(family)
    order = np.argsort(-table["day"].to_numpy(np.int64), kind="stable")
    shuffled, model = container(table.iloc[order].reset_index(drop=True)), fitted(family)
    np.testing.assert_allclose(
        model.score_steps(shuffled), model.score_steps(table)[order], atol=1e-9
    )
    filled = model.impute(shuffled)
    assert type(filled) is type(shuffled)
    expected = model.impute(table).iloc[order].reset_index(drop=True)
    pd.testing.assert_frame_equal(
        filled if container is pd.DataFrame else filled.to_pandas(), expected
    )
    drawn = quick(family).fit(Sequences(shuffled, by="who", order="day")).sample(2, length=3)
    assert type(drawn) is type(shuffled) and drawn.shape == (6, table.shape[1])


@every_model
def test_samples_and_forecasts_carry_on_the_timeline(family):
    model, table = fitted(family), table_for(family, 2, seed=1)
    drawn = model.sample(2, length=[3, 2])
    assert list(drawn) == list(table) and drawn["who"].tolist() == [1, 1, 1, 2, 2]
    assert drawn["day"].diff().dt.days.tolist()[1:] == [7, 7, -14, 7]
    following = table.groupby("who")["day"].max() + pd.Timedelta(days=7)
    for later in model.sample(given=table, length=2), model.forecast(table, 2).to_frame():
        assert later.groupby("who")["day"].min().to_dict() == following.to_dict()


@every_model
def test_empty_and_one_step_sequences_keep_their_place(family):
    data = list_for(family)
    odd = [data[0][:0], data[0][:1], data[1], data[0][:0]]
    model = quick(family).fit(data + odd)
    scores = model.score_samples(odd)
    assert scores[[0, 3]].tolist() == [0, 0] and scores[2] == pytest.approx(model.score([data[1]]))
    lengths = list(map(len, odd))
    for name in "score_steps", "impute", "predict", "filter", "smooth":
        if hasattr(model, name):
            result = getattr(model, name)(odd)
            assert list(map(len, getattr(result, "means", result))) == lengths
    assert len(model.forecast(odd, 2).mode()) == 4 and model.score_samples([]).shape == (0,)
    assert list(map(len, model.sample(length=[0, 1, 3]))) == [0, 1, 3] and model.sample(0) == []
    assert list(map(len, model.sample(given=odd, length=2))) == [2] * 4
    assert model.score_samples([data[0][:0]]).tolist() == [0]
    with pytest.raises(ptheta.PthetaError, match="nothing to learn"):
        quick(family).fit([[], []])


@every_model
def test_it_samples_what_it_scores(family):
    """Refitting to its own samples gains only what noise does."""
    drawn = fitted(family).sample(60, length=50, missing=False, random_state=0)
    again = quick(family, **({"n_init": 2} if family is ptheta.HMM else {})).fit(
        Sequences(drawn, by="who", order="day")
    )
    assert abs(again.score(drawn) - fitted(family).score(drawn)) / 50 < 0.02


@every_model
@pytest.mark.parametrize("draw", [False, True])
def test_impute_fills_every_gap_and_changes_nothing_else(family, draw):
    table = table_for(family, 3, seed=2)
    mask = table.iloc[:, 2:].notna() & (np.arange(len(table)) % 5 == 0)[:, None]
    filled, hidden = (
        fitted(family).impute(table, draw=draw, mask=mask),
        (table.isna() | mask).astype(bool)[list(table)],
    )
    assert filled.notna().all().all()
    pd.testing.assert_frame_equal(filled.mask(hidden), table.mask(hidden))
    blank = table.assign(**dict.fromkeys(table.columns[2:], np.nan))
    np.testing.assert_allclose(fitted(family).score_samples(blank), 0, atol=1e-9)
    assert 0.02 < fitted(family).sample(20, random_state=0).iloc[:, 2].isna().mean() < 0.2


@every_model
def test_whole_weights_equal_repeated_sequences_and_threads_change_nothing(family):
    data, weights = list_for(family), np.arange(12) % 3
    start = {}
    if family is ptheta.HMM:
        start = {
            "emissions": ptheta.distributions.Normal([[60, 70], [80, 70]], [np.eye(2) * 30] * 2),
            "reg_covar": 0,
        }
    if family is ptheta.StateSpace:
        start = {
            "observation": 1,
            "transition_covariance": 1,
            "observation_covariance": 9,
            "initial_mean": 70,
            "initial_covariance": 99,
        }
    repeated = [own for own, weight in zip(data, weights, strict=True) for _ in range(weight)]
    expected = quick(family, n_jobs=1, **start).fit(repeated).score_samples(data)
    np.testing.assert_allclose(
        quick(family, **start).fit(data, sample_weight=weights).score_samples(data),
        expected,
        rtol=1e-6,
    )


@pytest.mark.parametrize("family", [ptheta.HMM, ptheta.VectorAR, ptheta.StateSpace])
def test_units_only_shift_the_density_and_surprise_is_ordered(family):
    data = list_for(family)
    scaled = [own * [1e-6, 1e6] + [0, 1e12] for own in data]
    counts = np.array([(~np.isnan(own)).sum(axis=0) for own in data])
    model = quick(family).fit(data)
    shifted = quick(family).fit(scaled).score_samples(scaled) + counts @ np.log([1e-6, 1e6])
    np.testing.assert_allclose(shifted, model.score_samples(data), rtol=1e-5)
    scores = model.score_samples(
        [np.array([[70, 70], [far, 70], [70, 70]]) for far in (90, 1e3, 1e9, 1e100, 1e300)]
    )
    assert np.isfinite(scores).all() and (np.diff(scores) < 0).all()
    with pytest.raises(ptheta.PthetaError, match="infinity"):
        model.score(np.array([[np.inf, 1]]))
    constant = quick(family).fit(np.c_[np.concatenate(data)[:, 1], np.full(sum(map(len, data)), 5)])
    np.testing.assert_allclose(constant.sample(length=50)[:, 1], 5, rtol=1e-4)


def test_compare_finds_the_family_that_made_the_data():
    turn = [[0.9, 0.1], [0.1, 0.9]]
    regimes = ptheta.HMM.from_parameters(
        [0.5, 0.5], turn, ptheta.distributions.Normal([0, 8], [1, 1])
    )
    board = ptheta.compare(Sequences(regimes.sample(12, length=40, random_state=0)), random_state=0)
    assert [entry.model for entry in board][::3] == ["HMM", "MarkovChain"] and "bits/step" in repr(
        board
    )
    assert board.entries[0].bits == pytest.approx(2.05 + 0.47, abs=0.3)
    walk = np.random.default_rng(0).normal(size=300).cumsum()
    assert type(ptheta.fit(Sequences(walk), random_state=0)) in (ptheta.VectorAR, ptheta.StateSpace)
    assert type(ptheta.fit(Sequences("aababbbaaabb" * 20), random_state=0)) is ptheta.MarkovChain
    assert ptheta.fit(Sequences("ab")).score("ab") < 0


@pytest.mark.parametrize(
    "data", [["ab", "ba"], [[1, 2], [3]], [np.eye(2)] * 3, [pd.DataFrame({"a": [1]})]]
)
def test_an_ambiguous_list_is_refused(data):
    for call in ptheta.fit, ptheta.compare, lambda own: ptheta.evaluate(own, own):
        with pytest.raises(ptheta.PthetaError, match=r"ptheta\.Sequences"):
            call(data)


def test_the_report_draws_states_but_no_real_values_unless_asked(tmp_path):
    table, model = table_for(ptheta.HMM), fitted(ptheta.HMM)
    private, shown = (
        ptheta.evaluate(table, model, show_data=own, random_state=0) for own in (False, True)
    )
    for evaluation, has_lines in (private, False), (shown, True):
        real = evaluation.report.dynamics.traces[0]
        assert real.runs and bool(real.lines) == has_lines
    np.testing.assert_array_equal(private.report.dynamics.transitions, model.transitions_)
    shown.save(tmp_path / "report.html")
    assert "transitions" in (
        page := (tmp_path / "report.html").read_text()
    ) and "nan" not in page.replace("dominant", "")


def test_copied_and_shuffled_sequences_are_found_out():
    rng = np.random.default_rng(0)
    real = Sequences(
        ptheta.MarkovChain(1).fit("aaaabbbbccccddddacbd").sample(40, length=60, random_state=0)
    )
    assert "copies" in ptheta.evaluate(real, list(real), random_state=0).verdict
    shuffled = ["".join(rng.permutation(list(own))) for own in real]
    assert "dependence" in ptheta.evaluate(real, shuffled, random_state=0).verdict
