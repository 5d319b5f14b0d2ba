import gzip
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import quick
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from large import orders, points, started_gaussians, warmed

import ptheta
from ptheta.api.catalogue import TABLE_MODELS
from ptheta.cli.main import run
from ptheta.core.errors import DataError
from ptheta.data.parts import files, parts
from ptheta.data.parts.excerpt import excerpt
from ptheta.models import contract

ORDERS = orders()


@pytest.fixture(params=["orders.csv", "orders.csv.gz", "orders.parquet", "folder"])
def path(request, tmp_path):
    if request.param != "folder":
        ptheta.write(ORDERS, tmp_path / request.param)
        return tmp_path / request.param
    for number, rows in enumerate(np.array_split(np.arange(len(ORDERS)), 11)):
        ORDERS.iloc[rows, :: 1 - 2 * (number % 2)].to_parquet(
            tmp_path / f"part.{number}.parquet", index=False
        )
    (tmp_path / "_SUCCESS").touch()
    return tmp_path


@pytest.fixture
def parquet(tmp_path):
    ORDERS.to_parquet(tmp_path / "orders.parquet", row_group_size=700)
    return tmp_path / "orders.parquet"


def test_the_parts_are_the_file(path):
    found = ptheta.scan(path)
    assert len(list(found)) > 2
    pd.testing.assert_frame_equal(found.collect(), ORDERS, check_dtype=False)


def test_a_sorted_file_shows_its_last_row(path):
    model = ptheta.Mixture(3, random_state=0).fit(path)
    assert "west" in model.schema_["shop"].levels and model.schema_["price"].scale.decimals == 3
    assert model.score(path) == pytest.approx(model.score(ORDERS))
    assert model.score(ORDERS) > ptheta.Mixture(3, random_state=0).fit(ORDERS).score(ORDERS) - 0.05
    assert model.score_samples(path)[-1] > -100


@given(st.integers(0, 2999), st.sampled_from([-1e6, 1e6, 0.5, 7, np.nan]))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
def test_an_excerpt_is_fair_and_holds_the_odd_row(row, value):
    cells = np.column_stack([np.arange(3000.0), np.arange(3000) % 1000 * 10])
    cells[row, 1] = value
    pieces = [lambda own=own: own for own in np.split(cells, [100, 100, 1700])]
    found = excerpt(parts.Parts(pieces, [None] * 4))[0].source
    assert row in found[:, 0] and len(found) < 640 and abs(found[:, 0].mean() - 1500) < 120


def test_from_the_same_start_it_is_the_fit_in_memory(path):
    start = ptheta.Mixture(3, random_state=0).fit(ORDERS)
    streamed, whole = warmed(start).fit(path), warmed(start).fit(ORDERS)
    np.testing.assert_allclose(streamed.lower_bounds_, whole.lower_bounds_, rtol=1e-10)
    np.testing.assert_allclose(
        streamed.score_samples(ORDERS), whole.score_samples(ORDERS), atol=1e-8
    )


def test_weights_are_a_column(tmp_path):
    rows, weights = pd.DataFrame(points(), columns=list("abc")), np.arange(5000) % 4 * 0.7
    rows.assign(w=weights).to_parquet(tmp_path / "rows.parquet")
    streamed = started_gaussians().fit(tmp_path / "rows.parquet", sample_weight="w")
    whole = started_gaussians().fit(rows, sample_weight=weights)
    np.testing.assert_allclose(streamed.covariances_, whole.covariances_, atol=1e-8)
    found = streamed.score(tmp_path / "rows.parquet", sample_weight="w")
    assert found == pytest.approx(whole.score(rows, sample_weight=weights))
    line = f"fit {tmp_path}/rows.parquet --model gaussian-mixture --set n_components=3 --weights w"
    assert run([*line.split(), "-o", f"{tmp_path}/m", "--report", f"{tmp_path}/r.html"]) == 0


@pytest.mark.parametrize("family", TABLE_MODELS, ids=lambda family: family.__name__)
def test_every_model_of_tables_learns_from_all_of_a_file(family, parquet):
    if family is ptheta.GaussianMixture:
        ORDERS.drop(columns="shop").to_parquet(parquet)
    model = family(target="shop") if family.abilities.supervised else quick(family)
    drawn = model.fit(parquet).sample(2000, random_state=0)
    assert family.abilities.likelihood is None or abs(drawn["weight"].mean() - 10) < 2.5
    assert "shop" not in drawn or "west" in model.schema_["shop"].levels


def test_classifiers_count_every_row(parquet):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.choice(list("abc"), (4000, 3)), columns=list("xyz")).assign(
        n=ORDERS["weight"]
    )
    rows.loc[::7, "y"] = None
    for model, data in [
        (ptheta.NaiveBayes("gaussian"), rows),
        (ptheta.AODE(), rows[list("xyz")]),
        (
            ptheta.NaiveBayes("gaussian", unlabelled_weight=0.5, tol=0, max_iter=3),
            rows.assign(x=rows["x"].mask(rows["z"] == "a")),
        ),
        (ptheta.BayesClassifier(ptheta.Independent(), priors="balanced"), rows[list("xyz")]),
    ]:
        data.to_parquet(parquet)
        expected = model.fit(data, "x").predict_proba(data)
        np.testing.assert_allclose(
            model.fit(parquet, "x").predict_proba(parquet), expected, atol=1e-8
        )


def test_a_classifier_is_scored_on_a_file(parquet):
    model = ptheta.NaiveBayes().fit(parquet, "shop")
    assert model.score(parquet, "shop") == pytest.approx(model.score(ORDERS, ORDERS["shop"]))


def test_families_are_chosen_on_the_excerpt(parquet):
    model = ptheta.compare(parquet, ["independent", "mixture"], random_state=0).best
    assert isinstance(model, ptheta.Mixture) and model.memory_.weight == len(ORDERS)


def test_types_are_settled_for_the_whole_file(tmp_path):
    days = pd.date_range("2020-01-01", periods=13).repeat(600)
    notes = np.where(np.arange(len(days)) % 50, "", 'two\nlines; "quoted"')
    rows = pd.DataFrame(
        {"day": days, "amount": np.r_[np.arange(7799), 0.5], "note": notes, "code": "7"}
    )
    rows.loc[7799, "code"] = "007"
    text = "A title\n\n" + rows.to_csv(sep=";", decimal=",", date_format="%d/%m/%Y", index=False)
    (tmp_path / "a.csv.gz").write_bytes(
        gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig"))
    )
    (tmp_path / "b.csv").write_bytes(text.encode("utf-16"))
    for name, encoding in ("a.csv.gz", "utf-8"), ("b.csv", "utf-16"):
        found, whole = (
            way(tmp_path / name, encoding=encoding) for way in (ptheta.scan, ptheta.read)
        )
        pd.testing.assert_frame_equal(found.collect(), whole, check_dtype=False)
    assert whole["day"].equals(rows["day"].astype(whole["day"].dtype))


@pytest.mark.parametrize("late", ["01234", "12345678901234567890123", "1.5", "1,000"])
def test_a_late_cell_decides_as_it_does_in_memory(late, tmp_path):
    cells = np.arange(10_000, 40_000).astype(str).astype(object)
    cells[25_001] = late
    pd.DataFrame({"a": cells, "b": 1}).to_csv(path := tmp_path / "late.csv", index=False)
    whole = ptheta.read(path)
    assert ptheta.scan(path).collect()["a"].tolist() == whole["a"].tolist()


def test_an_error_counts_rows_from_the_start_of_the_file(tmp_path):
    rows = ORDERS.astype({"price": object})
    rows.loc[3456, "price"] = "n.a."
    rows.to_csv(tmp_path / "bad.csv", index=False)
    with pytest.raises(DataError, match=r"'n\.a\.' in row 3457"):
        ptheta.Mixture(1).fit(tmp_path / "bad.csv")
    ORDERS.to_csv(tmp_path / "other.csv", index=False, columns=["shop"])
    with pytest.raises(DataError, match=r"other\.csv.*differ in their columns"):
        ptheta.Mixture(1).fit(tmp_path)


def test_folders_that_name_a_column_give_it(tmp_path):
    ORDERS.to_parquet(tmp_path / "by_shop", partition_cols=["shop"], index=False)
    found = ptheta.scan(tmp_path / "by_shop").collect()
    assert (
        found.groupby("shop")["items"].sum().to_dict()
        == ORDERS.groupby("shop")["items"].sum().to_dict()
    )


def test_samples_in_parts_differ_and_keep_their_keys_apart(tmp_path):
    model = ptheta.Independent().fit(ORDERS.assign(order_id=np.arange(len(ORDERS))))
    drawn = model.sample_in_parts(2500, size=1000, given={"shop": "east"}, random_state=0)
    for name in "out.csv", "out.parquet", "out.jsonl":
        ptheta.write(drawn, tmp_path / name)
        found = ptheta.read(tmp_path / name)
        pd.testing.assert_frame_equal(found, drawn.collect(), check_dtype=False)
    assert len(found) == 2500 and found["order_id"].is_unique and found["weight"].dropna().is_unique
    assert set(found["shop"]) == {"east"}


def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_KEPT_IN_MEMORY", 1)
    monkeypatch.setattr(files, "PART_CELLS", 30_000)
    peaks = []
    for n in 30_000, 30_000, 150_000:
        pd.DataFrame(points(n), columns=list("abc")).to_parquet(tmp_path / "rows.parquet")
        tracemalloc.start()
        model = ptheta.Mixture(2, shape="linear", max_iter=2, tol=0).fit(tmp_path / "rows.parquet")
        ptheta.write(model.impute(tmp_path / "rows.parquet"), tmp_path / "out.parquet")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_the_shell_gives_what_it_gives_in_memory(path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("out"))
    monkeypatch.setattr(contract, "_SAMPLED_AT_ONCE", 400)
    assert run(["fit", str(path), "--model", "naive-bayes", "--target", "shop", "-o", "m"]) == 0
    ptheta.write(ORDERS, "whole.parquet")
    model = ptheta.load("m")
    for command, column, expected in [
        ("score", "log_prob", model.score_samples(ORDERS)),
        ("predict", "p_east", model.predict_proba(ORDERS)[:, 0]),
        ("impute", "weight", model.impute(ORDERS)["weight"]),
    ]:
        for output in "out.csv", "out.parquet":
            assert run([command, "m", str(path), "-o", output]) == 0
            np.testing.assert_allclose(ptheta.read(output)[column], expected, rtol=1e-9)
    assert run(["sample", "m", "-n", "350", "-o", "new.csv"]) == 0
    assert ptheta.read("new.csv").shape == (350, 4)
