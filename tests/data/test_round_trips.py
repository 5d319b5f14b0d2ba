"""Properties of schemas: cells survive them, and text that is nearly all values is never levels."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptheta
from ptheta.core.records import from_json, to_json
from ptheta.data.inference import infer_schema
from ptheta.data.table import Table

DAYS = st.dates(dt.date(1900, 1, 1), dt.date(2200, 1, 1))
MOMENTS = st.integers(0, 4 * 10**9).map(lambda s: dt.datetime(1970, 1, 1) + dt.timedelta(0, s))
HUNDREDTHS = st.integers(-(10**7), 10**7).map(lambda n: n / 100)
CELLS = [
    (st.integers(-(2**40), 2**40), pa.int64()),
    (st.integers(0, 255), pa.uint8()),
    (HUNDREDTHS, pa.float64()),
    (st.booleans(), pa.bool_()),
    (st.sampled_from(["a", "B", "é 中", "=1", "007"]), pa.string()),
    (DAYS, pa.date32()),
    (MOMENTS, pa.timestamp("us")),
    (st.times().map(lambda time: time.replace(microsecond=0, fold=0)), pa.time64("us")),
    (st.integers(-(10**6), 10**6).map(lambda s: dt.timedelta(0, s)), pa.duration("us")),
]


@st.composite
def tables(draw):
    n_rows, columns = draw(st.integers(1, 12)), {}
    for at, (cells, kind) in enumerate(
        draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3))
    ):
        rest = draw(st.lists(cells | st.none(), min_size=n_rows, max_size=n_rows))
        columns[f"c{at}"] = pa.array([draw(cells), *rest], kind)
    return pa.table(columns)


def through_a_stored_schema(rows):
    schema, values = infer_schema(Table(rows), None, None)
    arrays = {}
    schema = from_json(json.loads(json.dumps(to_json(schema, arrays))), arrays)
    learned = [name for name, kind in schema.kinds.items() if kind != "identifier"]
    return schema.assemble(schema.write(values, np.random.default_rng(0))), learned


@settings(max_examples=80)
@given(tables())
def test_cells_survive_a_stored_schema(table):
    back, learned = through_a_stored_schema(table)
    assert back.select(learned).equals(table.select(learned))
    frame = table.to_pandas()
    back, learned = through_a_stored_schema(frame)
    pd.testing.assert_frame_equal(back[learned], frame[learned], check_exact=True)


@given(tables(), st.sampled_from(["csv", "tsv", "parquet"]))
def test_a_file_gives_the_values_of_its_table(tmp_path_factory, table, ending):
    path = tmp_path_factory.getbasetemp() / f"rows.{ending}"
    schema, values = infer_schema(Table(table), None, None)
    ptheta.write(table, path)
    again = schema.training_values(Table(ptheta.read(path)))
    for own, expected in zip(again, values, strict=True):
        np.testing.assert_array_equal(own, expected)


def kind_of(cells):
    return infer_schema(Table({"x": cells}), None, None)[0].columns[0].kind


@given(
    st.sampled_from([st.integers(0, 1), st.integers(-999, 999), HUNDREDTHS, DAYS]).flatmap(
        lambda cells: st.lists(cells, min_size=3, max_size=60)
    ),
    st.sampled_from(["-", "unknown", "#DIV/0!", "<5", "12 kg", "1..2", "2024-02-30"]),
    st.integers(0, 60),
)
def test_one_stray_cell_is_always_named(values, stray, at):
    cells = [str(value) for value in values]
    cells.insert(at := min(at, len(cells)), stray)
    with pytest.raises(ptheta.PthetaError, match=f"'{stray}' in row {at + 1}"):
        kind_of(cells)


@pytest.mark.parametrize(
    ("cells", "named"),
    [
        (["1.5", "(2.5)"] * 9, r"'\(2.5\)' in row 2"),
        (["1.5", "2.5", "3,25"] * 9, "'3,25' in row 3"),
        (["1.5", "2.5", "07"] * 9, "'07' in row 3"),
        (["2024-01-31", "2024-02-01", "Feb 3, 2024"] * 9, "'Feb 3, 2024' in row 3"),
        (["January 31st, 2024", "March 2nd, 2024"] * 9, "should hold dates"),
        ([*map(str, range(20)), *["-"] * 30], "'-' in row 21"),
        (["1"] * 4321 + ["one"] + ["2"] * 5000, "'one' in row 4322"),
    ],
)
def test_other_spellings_are_named(cells, named):
    with pytest.raises(ptheta.PthetaError, match=named):
        kind_of(cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["2", "3", "4", "5more"],
        [*map(str, range(2, 11)), *"JQKA"],
        ["1.2.10", "1.3.11", "2.1.12"],
        ["01234", "10115", "99999"],
        ["true"] * 10 + ["false"] * 10 + ["maybe"],
        ["Spring 2024", "Fall 2024", "Spring 2025"],
    ],
)
def test_levels_that_resemble_values_stay_levels(cells):
    assert kind_of(cells * 9) == "categorical"
