import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import people
from hypothesis import given
from hypothesis import strategies as st

import ptheta
from ptheta import Independent
from ptheta.data.inference import infer_schema
from ptheta.data.table import Table
from ptheta.data.tally import Tally
from ptheta.data.warp import SHAPES, fit_warps

RNG = np.random.default_rng(0)


def column_of(cells, name="x", declared=None):
    return infer_schema(Table({name: cells}), declared and {name: declared}, None)[0].columns[0]


def test_every_kind_is_recognised():
    assert Independent().fit(people()).schema_.kinds == {
        "email": "identifier",
        "job": "categorical",
        "age": "integer",
        "height": "real",
        "weight": "real",
        "pay": "real",
        "gain": "integer",
        "visits": "count",
        "rating": "integer",
        "member": "binary",
        "joined": "date",
        "planet": "constant",
    }


def test_numeric_arrays_have_binary_columns_and_never_identifiers():
    rows = np.c_[np.arange(200), np.arange(200) % 2]
    assert Independent().fit(rows).schema_.kinds == {0: "integer", 1: "binary"}


@pytest.mark.parametrize(
    ("name", "cells", "identifies"),
    [
        ("contact", ["ann@example.org", "bo@example.org"] * 50, True),
        ("x", [f"+1 555 010 {i % 15:04}" for i in range(300)], True),
        ("customer_name", [f"Name {i % 40}" for i in range(2000)], True),
        ("customerId", np.arange(2000) % 400 * 7, True),
        ("ID", np.arange(1, 9), True),
        ("row", np.arange(500), True),
        ("note", [f"this is what case {i} was about" for i in range(15)], True),
        ("ssn", pd.Categorical(np.arange(300) + 10**8), True),
        ("ref", np.arange(15) + 2**60, True),
        (
            "kin",
            [f"Ann {name}" for name in ("Ash", "Bay", "Cox", "Day", "Eve")] + [None] * 99,
            True,
        ),
        ("patient", [f"P{i % 40}" for i in range(320)], True),
        ("minutes_on_phone", np.arange(500) % 97, False),
        ("Name", ["setosa", "versicolor", "virginica"] * 50, False),
        ("country_name", [f"Land {i % 40}" for i in range(2000)], False),
        ("store_id", np.arange(2000) % 12, False),
        ("year", np.arange(1871, 1971), False),
        ("price", RNG.permutation(10**6)[:500], False),
        ("paid", np.arange(500) % 97, False),
        ("x", list("abc"), False),
    ],
)
def test_identifiers(name, cells, identifies):
    assert (column_of(cells, name).kind == "identifier") == identifies


@pytest.mark.parametrize(
    ("cells", "step"),
    [
        (RNG.normal(0, 5, 500).round(2), 0.01),
        (RNG.normal(0, 5, 500).round(1).astype(np.float32), 0.1),
        (RNG.integers(100, 200, 500) * 25, 25),
        (RNG.integers(0, 90, 500) * np.pi, np.pi),
        (np.r_[RNG.integers(1, 50, 2000) * 10_000, 16_000], 10_000),
        (RNG.normal(size=500), 0),
        (RNG.normal(size=500).astype(np.float32), 0),
        (RNG.normal(size=500) * 1e-30, 0),
    ],
)
def test_grids(cells, step):
    assert column_of(cells).scale.step == pytest.approx(step, rel=1e-9, abs=0)


def test_heaps_are_found_and_a_smooth_peak_is_not_one():
    hours = RNG.normal(42, 12, 20_000).round().clip(1)
    assert not len(column_of(hours[hours > 1]).scale.heaps)
    hours[:8000], hours[8000:10_000] = 40, 45
    assert column_of(hours[hours > 1]).scale.heaps.tolist() == [40, 45]


@pytest.mark.parametrize("n", [50, 500, 5000])
def test_a_normal_has_no_walls(n):
    assert all(column_of(RNG.normal(size=n)).scale.is_plain for _ in range(30))


@given(
    st.integers(0, 10**6),
    st.sampled_from(["normal", "lognormal", "uniform", "standard_cauchy"]),
    st.sampled_from([None, 0, 2]),
    st.integers(2, 800),
)
def test_values_survive_the_scale_and_the_warp(seed, law, decimals, n):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random(n) < 0.3, 0, getattr(rng, law)(size=n) * 20)
    values = values if decimals is None else values.round(decimals)
    scale = column_of(values).scale
    states, positions, penalties = scale.locate(values)
    body = states == scale.body
    assert not penalties.any()
    np.testing.assert_allclose(scale.heaps[states[~body]], values[~body], atol=scale.step / 2)
    for warp in fit_warps(Tally.of(positions, None), scale, SHAPES).values() if body.any() else ():
        images, log_slopes = warp.forward_inside(positions[body])
        assert np.isfinite(images + log_slopes).all()
        np.testing.assert_allclose(
            scale.value_at(warp.inverse(images)),
            values[body],
            atol=1e-7 + scale.step / 2 * (scale.step > 10.0 ** -(decimals or 0)),
        )


def typed_frame(n=120):
    whole, gaps = RNG.integers(0, 120, n), np.arange(n) % 9 == 0
    moments = pd.Series(
        pd.Timestamp("2023-03-01") + pd.to_timedelta(RNG.integers(0, 3 * 10**7, n), "s")
    )
    words = pd.Series(RNG.choice(["lo", "mid", "hi"], n)).mask(gaps)
    return pd.DataFrame(
        {
            "int8": whole.astype(np.int8),
            "uint64": whole.astype(np.uint64),
            "float32": (whole / 8).astype(np.float32),
            "Int32": pd.Series(whole, dtype="Int32").mask(gaps),
            "Float64": pd.Series(whole / 10, dtype="Float64").mask(gaps),
            "boolean": pd.Series(whole > 50, dtype="boolean").mask(gaps),
            "object": words.astype(object),
            "string": words.astype("string"),
            "ordered": pd.Categorical(words, ["lo", "mid", "hi", "unused"], ordered=True),
            "codes": pd.Categorical(whole % 3),
            "cut": pd.cut(whole, [-1, 40, 80, 120]),
            "arrow": pd.Series(whole, dtype="int64[pyarrow]").mask(gaps),
            "nanoseconds": moments.astype("datetime64[ns]").mask(gaps),
            "zoned": moments.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
            "duration": moments - moments.min(),
            "period": moments.dt.to_period("Q"),
            "time": moments.dt.time,
            "date": moments.dt.date,
            "decimal": [Decimal(int(value)) / 4 for value in whole],
            "spelt": moments.dt.strftime("%d/%m/%Y"),
            "money": [f"${value}.50" for value in whole],
            "empty": np.nan,
        }
    )


def test_pandas_types_survive_a_file(tmp_path):
    rows = typed_frame()
    Independent().fit(rows).save(tmp_path / "model")
    model = ptheta.load(tmp_path / "model")
    drawn = model.sample(400, random_state=0)
    filled = model.impute(rows, mask=RNG.random(rows.shape) < 0.2)
    for made in drawn, filled:
        assert made.dtypes.to_dict() == rows.dtypes.to_dict()
        assert model.score_samples(made).min() > model.score_samples(rows).min() - 30
    assert [type(drawn[name][0]) for name in ("time", "date", "decimal")] == [
        dt.time,
        dt.date,
        Decimal,
    ]
    assert (
        drawn["spelt"].str.fullmatch(r"\d\d/\d\d/\d{4}").all()
        and drawn["money"].str.fullmatch(r"\$\d+\.50?").all()
    )
    assert filled.drop(columns="empty").notna().all().all() and drawn["empty"].isna().all()


@pytest.mark.parametrize("container", [pl.from_arrow, lambda table: table], ids=["polars", "arrow"])
def test_arrow_and_polars_types_survive(container):
    rows = container(pa.Table.from_pandas(typed_frame().drop(columns=["cut", "period", "codes"])))
    if isinstance(rows, pl.DataFrame):
        rows = rows.with_columns(pl.col("string").cast(pl.Enum(["hi", "mid", "lo"])))
    model = Independent().fit(rows)
    assert model.sample(50).schema == rows.schema == model.impute(rows).schema


def test_any_container_scores_alike():
    rows = people(300)
    model = Independent().fit(rows)
    for other in (
        pl.from_pandas(rows),
        pa.Table.from_pandas(rows),
        rows.to_numpy(),
        rows.astype(str).where(rows.notna()),
    ):
        np.testing.assert_allclose(model.score_samples(other), model.score_samples(rows))


def test_impute_leaves_large_integers_and_mixed_objects_alone():
    rows = pd.DataFrame(
        {
            "big": pd.array([2**62 + 1, 2**62 + 3, None] * 5),
            "mixed": pd.Series([1, "a", None] * 5, dtype=object),
        }
    )
    filled = Independent().fit(rows).impute(rows)
    assert filled["big"].isin([2**62 + 1, 2**62 + 3]).all() and filled["big"][:2].tolist() == [
        2**62 + 1,
        2**62 + 3,
    ]
    assert filled["mixed"][:2].tolist() == [1, "a"] and filled["mixed"].notna().all()


def test_declared_types_overrule_the_guess():
    whole = RNG.integers(0, 5, 300)
    rows = pd.DataFrame(
        dict.fromkeys(["real", "integer", "count", "categorical", "identifier"], whole)
    )
    model = Independent(column_types={name: name for name in rows}).fit(rows)
    assert model.schema_.kinds == {name: name for name in rows}
    drawn = model.sample(2000, random_state=0)
    assert (
        (drawn["real"] % 1 > 0).any()
        and drawn["count"].max() > 4
        and set(drawn["categorical"]) == set(whole)
    )


@pytest.mark.parametrize(
    ("cells", "declared", "message"),
    [
        ([*map(str, range(100, 160)), "12o"], None, "should hold numbers, but has '12o' in row 61"),
        (
            [f"2024-01-{day:02}" for day in range(1, 29)] + ["2024-02-30"],
            None,
            "should hold dates.*row 29",
        ),
        ([*map(str, range(100, 160)), *["-"] * 20], None, "should hold numbers, but has '-'"),
        (["01/02/2024", "03/04/2024"], None, "could mean"),
        (["a", "b"], "real", "should hold numbers"),
        ([1.5, 2], "integer", "row 1 holds 1.5"),
        ([-1, 2], "count", "row 1 holds -1"),
        ([1, 2, 3], "binary", "3 values"),
        ([1, 2], "date", "holds numbers"),
        ([1, 2], "categorcal", "Did you mean 'categorical'"),
        ([[1], [2]], None, "Flatten"),
        ([1e200, 1.0], None, "beyond"),
    ],
)
def test_cells_that_do_not_fit_are_named(cells, declared, message):
    with pytest.raises(ptheta.PthetaError, match=message):
        column_of(cells, declared=declared)


def test_codes_and_levels_that_look_like_numbers_stay_text():
    assert column_of(["01", "02", "10"] * 9).levels == ("01", "02", "10")
    assert column_of(["1", "2", "3", "more"] * 9).kind == "categorical"


def test_a_stray_address_is_never_kept():
    cells = ["none", "post", "other"] * 30 + ["ann@example.org"]
    unused = pd.Categorical(cells[:90], cells[-4:])
    assert all("ann@" not in repr(column_of(own)) for own in (cells, unused))


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS", "W"])
def test_dates_keep_their_calendar(frequency):
    rows = pd.DataFrame({"day": pd.date_range("2000-01-01", periods=120, freq=frequency)})
    model = Independent().fit(rows)
    drawn = model.sample(300, given={"day": ptheta.between("2001-02-10")}, random_state=0)["day"]
    assert drawn.isin(pd.date_range("2001-02-10", "2200-01-01", freq=frequency)).all()
    assert model.score(rows) == pytest.approx(
        -np.log(120 * model.schema_["day"].scale.step), abs=0.3
    )


def test_impute_keeps_cells_that_arrow_cannot_hold_and_follows_a_masks_index():
    days = pd.Series(pd.date_range("2020-01-01", periods=60))
    rows = pd.DataFrame(
        {
            "cut": pd.cut(days, 3),
            "period": days.dt.to_period("M").astype("category"),
            "x": RNG.normal(size=60),
        }
    )
    mask = pd.DataFrame(False, rows.index, rows.columns)
    mask.iloc[0] = True
    model = Independent().fit(rows)
    filled = model.impute(rows, mask=mask[::-1])
    pd.testing.assert_frame_equal(filled[1:], rows[1:])
    assert filled["x"][0] != rows["x"][0] and model.impute(rows.assign(x=pd.NaT))["x"].notna().all()
