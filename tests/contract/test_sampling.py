"""Samples are valid data, conditions hold, and gaps are ordinary."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import (
    assert_shares,
    every_model,
    fitted,
    measurements,
    mixed_models,
    people,
    quick,
    scoring_models,
    table_for,
    thorough,
)
from scipy import stats

import ptheta


@every_model
@pytest.mark.parametrize(
    "container",
    [lambda rows: rows, pl.from_pandas, pa.Table.from_pandas],
    ids=["pandas", "polars", "arrow"],
)
def test_samples_and_imputations_keep_the_container_and_types(family, container, tmp_path):
    rows = container(table_for(family, 200))
    quick(family).fit(rows).save(tmp_path / "model")
    model = ptheta.load(tmp_path / "model")
    for made in model.sample(50), model.impute(rows), model.impute(rows, draw=True):
        assert type(made) is type(rows)
        if isinstance(rows, pd.DataFrame):
            pd.testing.assert_series_equal(made.dtypes, rows.dtypes)
        else:
            assert made.schema == rows.schema


@every_model
def test_arrays_give_arrays(family):
    rows = measurements(200).to_numpy(np.float32)
    drawn = quick(family).fit(rows).sample(7)
    assert drawn.shape == (7, 3) and drawn.dtype == np.float32


@mixed_models
def test_samples_are_valid_values(family):
    drawn, real = fitted(family).sample(20_000, random_state=0), people()
    assert (drawn[["age", "gain", "visits"]] >= 0).all().all() and drawn["pay"].min() >= 0
    assert drawn["height"].equals(drawn["height"].round(1)) and drawn["pay"].equals(
        drawn["pay"].round(2)
    )
    assert drawn["joined"].equals(drawn["joined"].dt.normalize())
    assert set(drawn["rating"]) == {1, 2, 3, 4, 5} and set(drawn["planet"]) == {"Earth"}
    assert (drawn["gain"] == 0).mean() == pytest.approx((real["gain"] == 0).mean(), abs=0.03)
    assert (drawn["pay"] == 0).mean() < 1e-3


@every_model
def test_a_constant_column_samples_as_it_is(family):
    drawn = quick(family).fit(np.array([[1.0, 5], [2, 5], [3, 5], [4, 5]])).sample(100)
    assert (drawn[:, 1] == 5).all()


@every_model
def test_rows_come_in_random_order(family):
    heights = fitted(family).sample(4000, random_state=0)["height"]
    assert abs(heights.autocorr()) < 0.07


@mixed_models
def test_gaps_fall_where_real_ones_do(family):
    drawn = fitted(family).sample(3000, random_state=0)
    assert drawn["pay"].isna().equals(drawn["job"] == "none")
    assert fitted(family).sample(500, missing=False).notna().all().all()
    assert "none" not in set(
        fitted(family).sample(500, given={"pay": ptheta.between(0)}, random_state=0)["job"]
    )


@every_model
def test_gaps_follow_numbers_and_each_other(family):
    rows = measurements().assign(
        pay=lambda rows: rows["pay"].fillna(0.1).where(rows["height"] < 2.5)
    )
    rows["twin"] = np.where(
        rows["pay"].isna(), np.nan, np.random.default_rng(0).normal(size=len(rows))
    )
    drawn = quick(family).fit(rows).sample(3000, random_state=0)
    assert drawn["pay"].isna().equals(drawn["twin"].isna())
    assert (drawn["pay"].isna() == (drawn["height"] >= 2.5)).mean() > (
        0.97 if family.abilities.likelihood else 0.94
    )


@mixed_models
def test_conditions_hold_in_every_row(family):
    given = {
        "job": ["clerk", "miner"],
        "age": ptheta.between(30, 40),
        "height": 171.3,
        "gain": [0, ptheta.between(500, 900)],
        "visits": ptheta.between(low=4),
        "rating": ptheta.between(high=2),
        "member": True,
        "joined": ptheta.between("2021-01-01", pd.Timestamp("2021-01-31")),
    }
    drawn = fitted(family).sample(1000, given=given, random_state=0)
    assert len(drawn) == 1000 and set(drawn["job"]) == {"clerk", "miner"}
    assert set(drawn["age"]) == set(range(30, 41)) and set(drawn["height"]) == {171.3}
    assert ((drawn["gain"] == 0) | drawn["gain"].between(500, 900)).all()
    assert drawn["visits"].min() == 4 and set(drawn["rating"]) == {1, 2} and drawn["member"].all()
    assert drawn["joined"].between("2021-01-01", "2021-01-31").all()


@every_model
@pytest.mark.parametrize("names", [["height"], ["height", "weight"]])
def test_a_condition_gives_what_filtering_samples_gives(family, names):
    model = fitted(family)
    free = model.sample(60_000, missing=False, random_state=0)
    ranges = {
        name: free[name].quantile([0.45, 0.9] if name == "height" else [0.2, 0.65]).tolist()
        for name in names
    }
    kept = free[np.all([free[name].between(*ends) for name, ends in ranges.items()], axis=0)]
    drawn = model.sample(
        4000,
        given={name: ptheta.between(*ends) for name, ends in ranges.items()},
        missing=False,
        random_state=1,
    )
    tolerance = 0.1 if family.abilities.conditions == "approximate" else 0.05
    for name in "height", "weight", "pay":
        assert stats.ks_2samp(drawn[name], kept[name]).statistic < tolerance, name


@mixed_models
def test_a_rare_level_as_a_condition_gives_exactly_n_rows(family):
    rows = pd.DataFrame(
        {"kind": ["rare"] + ["a", "b", "c"] * 333, "x": np.random.default_rng(0).normal(size=1000)}
    )
    assert (
        quick(family).fit(rows).sample(500, given={"kind": "rare"})["kind"].tolist()
        == ["rare"] * 500
    )


@mixed_models
def test_shares_of_levels_are_kept(family):
    levels = np.repeat(list("abcde"), [990, 990, 990, 990, 40])
    drawn = thorough(family).fit(pd.DataFrame({"level": levels})).sample(10_000, random_state=0)
    sigmas = 4.5 if family.abilities.likelihood else 7
    assert_shares(drawn["level"], dict.fromkeys("abcd", 0.2475) | {"e": 0.01}, sigmas)


@mixed_models
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"job": "z"}, "'job' has no level 'z'. Choose from 'clerk'"),
        ({"job": "Clerk"}, "Did you mean 'clerk'"),
        ({"jbo": "clerk"}, "no column 'jbo'. Did you mean 'job'"),
        ({"job": []}, "allows no value"),
        ({"job": ptheta.between("a", "d")}, "no order"),
        ({"age": -3}, "'age' cannot be -3"),
        ({"age": 30.5}, "'age' cannot be 30.5"),
        ({"age": "old"}, "'age' needs a finite number"),
        ({"age": ptheta.between(40, 30)}, "No value of 'age'"),
        ({"age": ptheta.between(30.2, 30.8)}, "No value of 'age'"),
        ({"age": None}, "not a gap"),
        ({"rating": 6}, "'rating' cannot be 6"),
        ({"planet": "Mars"}, "'planet' has no level 'Mars'"),
        ({"joined": 5}, "needs a date"),
        ({"email": "a@example.org"}, "identifier"),
        (pd.DataFrame({"job": ["clerk", "minor"]}), "'minor' in row 2. Did you mean 'miner'"),
        (pd.DataFrame({"jbo": ["clerk"]}), "no column 'jbo'"),
    ],
)
def test_an_impossible_condition_fails_at_once(family, given, message):
    with pytest.raises(ptheta.PthetaError, match=message):
        fitted(family).sample(given=given)


@every_model
def test_a_frame_of_conditions_gives_a_row_for_each(family):
    rows = table_for(family, 300, seed=2)
    given = rows[[name for name in ("email", "job", "height") if name in rows]].set_axis(
        range(1000, 1300)
    )
    drawn = fitted(family).sample(given=given, random_state=0)
    pd.testing.assert_frame_equal(drawn[given.columns], given)
    assert list(drawn) == list(rows) and drawn["weight"].nunique() == 300


@every_model
@pytest.mark.parametrize("draw", [False, True])
def test_impute_fills_every_gap_and_changes_nothing_else(family, draw):
    rows = table_for(family, 200, seed=3).drop(columns="email", errors="ignore")
    mask = np.random.default_rng(0).random(rows.shape) < 0.3
    before = rows.copy()
    filled = fitted(family).impute(rows, mask=mask, draw=draw, random_state=0)
    pd.testing.assert_frame_equal(rows, before)
    assert filled.notna().all().all()
    hidden = rows.isna() | mask
    pd.testing.assert_frame_equal(filled.mask(hidden), rows.mask(hidden))
    assert (filled["weight"] != rows["weight"]).equals(hidden["weight"])


@scoring_models
@pytest.mark.parametrize("column", ["weight", "height"])
def test_conditional_describes_what_impute_draws(family, column):
    model, row = fitted(family), table_for(family).dropna().head(1).assign(**{column: np.nan})
    drawn = model.impute(row.loc[row.index.repeat(6000)], draw=True, random_state=0)[column]
    conditional = model.conditional(row.drop(columns=column), column)
    assert conditional.mean()[0] == pytest.approx(drawn.mean(), abs=0.07 * drawn.std())
    assert model.impute(row)[column].item() == pytest.approx(conditional.mean()[0], abs=0.051)
    for share, quantile in zip(
        [0.1, 0.5, 0.9], conditional.quantile([0.1, 0.5, 0.9])[0], strict=True
    ):
        assert (drawn < quantile).mean() - 0.03 < share < (drawn <= quantile).mean() + 0.03


@every_model
def test_a_guess_follows_the_rest_of_its_row(family):
    rows = table_for(family, 300, seed=5)
    errors = fitted(family).impute(rows.assign(weight=np.nan))["weight"] - rows["weight"]
    # A classifier sees the rest of the row only through its label, or in bins cut for that.
    share = 0.98 if family.abilities.supervised else 0.85
    assert (
        np.sqrt((errors**2).mean()) < share * rows["weight"].std() or family is ptheta.Independent
    )


@mixed_models
@pytest.mark.parametrize("column", ["job", "age", "visits", "rating", "member", "joined"])
def test_conditional_probabilities_follow_the_scores(family, column):
    model, rows = fitted(family), people(3, seed=4)
    conditional = model.conditional(rows, column)
    table = conditional.probabilities()
    np.testing.assert_allclose(table.sum(axis=1), 1, atol=1e-6)
    modes = [list(conditional.levels).index(mode) for mode in conditional.mode()]
    np.testing.assert_allclose(
        table[range(3), modes], table.max(axis=1), rtol=0.05 if family.abilities.likelihood else 0.5
    )
    if family.abilities.marginalises_gaps:
        every = rows.loc[rows.index.repeat(table.shape[1])].assign(
            **{column: np.tile(conditional.levels, 3)}
        )
        joint = np.exp(model.score_samples(every)).reshape(table.shape)
        np.testing.assert_allclose(table, joint / joint.sum(axis=1, keepdims=True), atol=1e-4)


@mixed_models
def test_what_a_column_does_not_have_is_refused(family):
    rows = people(3)
    with pytest.raises(ptheta.PthetaError, match="no mean"):
        fitted(family).conditional(rows, "job").mean()
    with pytest.raises(ptheta.PthetaError, match="too many values"):
        fitted(family).conditional(rows, "weight").probabilities()
    with pytest.raises(ptheta.PthetaError, match="not learned"):
        fitted(family).conditional(rows, "email")


@mixed_models
@pytest.mark.parametrize(
    "make", [lambda days: pd.to_datetime(days), lambda days: pd.to_datetime(days).date, list]
)
def test_three_dates_and_a_gap_come_back_as_dates(family, make):
    rows = pd.DataFrame({"day": make(["2024-01-01", "2024-03-05", None, "2024-07-19"])})
    drawn = quick(family).fit(rows).sample(200, random_state=0)["day"]
    assert drawn.dtype == rows["day"].dtype and 0 < drawn.isna().mean() < 0.5
    assert {type(day) for day in drawn.dropna()} == {type(rows["day"][0])}
    assert pd.to_datetime(drawn).dropna().between("2022-01-01", "2027-01-01").all()


@mixed_models
def test_a_sentinel_is_sampled_as_it_is(family):
    ages = np.r_[np.random.default_rng(0).integers(18, 80, 390), [999_999] * 10]
    drawn = quick(family).fit(ages[:, None]).sample(4000, random_state=0)
    assert set(drawn[drawn > 150]) == {999_999}
