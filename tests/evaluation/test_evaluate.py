from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import fitted, measurements, people, visits

import ptheta
from ptheta.report.html import render


def anonymous(n=1000, seed=0):
    return people(n, seed).drop(columns="email")


def noisy(rows, size):
    rng, numbers = np.random.default_rng(0), rows.select_dtypes("number")
    return rows.assign(
        **(numbers + rng.normal(size=numbers.shape) * size * numbers.std().to_numpy())
    )


def shuffled(rows):
    return pd.DataFrame(
        {
            name: rows[name].sample(frac=1, random_state=seed).to_numpy()
            for seed, name in enumerate(rows)
        }
    )


@pytest.mark.parametrize("has_holdout", [True, False])
@pytest.mark.parametrize(
    ("make", "verdict"),
    [
        (lambda real: anonymous(seed=2), "resembles the real data"),
        (lambda real: real, "copies its training data"),
        (lambda real: noisy(real, 0.001), "copies its training data"),
        (lambda real: noisy(real, 0.05), "copies its training data"),
        (lambda real: pd.concat([real[:50], anonymous(950, seed=2)]), "copies its training data"),
        (shuffled, "loses dependence"),
        (lambda real: anonymous(seed=2).assign(age=30), "distorts its columns"),
    ],
    ids=["fresh", "copy", "faint noise", "noise", "some copies", "shuffled", "one column"],
)
def test_verdicts(make, verdict, has_holdout):
    real = anonymous()
    evaluation = ptheta.evaluate(
        real, make(real), holdout=anonymous(seed=1) if has_holdout else None, random_state=0
    )
    assert evaluation.verdict == verdict and repr(evaluation).startswith(
        f"The synthetic data {verdict}."
    )


@pytest.mark.parametrize("n", [10, 60, 300])
@pytest.mark.parametrize("seed", range(3))
def test_fresh_real_rows_are_never_accused(n, seed):
    assert (
        ptheta.evaluate(measurements(n, seed), measurements(n, seed + 10), random_state=0).verdict
        == "resembles the real data"
    )


def test_repeats_that_real_rows_have_too_are_not_copying():
    real, other = np.random.default_rng(0).integers(3, size=(2, 500, 4))
    evaluation = ptheta.evaluate(real, other, random_state=0)
    assert (
        evaluation["exact_copies"].synthetic > 0.95
        and evaluation.verdict == "resembles the real data"
    )


def test_real_names_beside_new_values_are_copying():
    evaluation = ptheta.evaluate(
        people(300), people(300, seed=1).assign(email=people(300)["email"]), random_state=0
    )
    assert (
        evaluation.verdict == "copies its training data"
        and evaluation["copied_identifiers"].synthetic == 1
    )


def test_a_collapsed_generator_is_precise_but_not_diverse():
    fresh = measurements(seed=2)
    evaluation = ptheta.evaluate(measurements(), fresh[fresh["height"] < 1.5], random_state=0)
    assert "lacks diversity" in evaluation.findings
    assert evaluation["precision"].synthetic > 0.9 and evaluation["recall"].synthetic < 0.7


@pytest.mark.parametrize(
    ("target", "measure"),
    [("job", "target_accuracy"), ("tall", "target_auc"), ("weight", "target_r2")],
)
def test_training_on_synthetic_rows(target, measure):
    real, fresh, holdout = (
        anonymous(seed=seed).assign(tall=lambda rows: rows["height"] > 172) for seed in range(3)
    )
    good, bad = (
        ptheta.evaluate(real, rows, holdout=pl.from_pandas(holdout), target=target, random_state=0)[
            measure
        ]
        for rows in (fresh, shuffled(real))
    )
    assert good.synthetic == pytest.approx(good.real, abs=0.07) and bad.synthetic < good.real - 0.15


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_and_the_page_needs_nothing_else(tmp_path):
    name, level = '<script>alert("身高")</script>', '"><img src=x onerror=1>'
    rows = (
        anonymous(200).rename(columns={"height": name}).replace({"clerk": level, "miner": "矿工"})
    )
    board = ptheta.compare(rows, ["mixture"], random_state=0)
    evaluation = ptheta.evaluate(rows, board, show_data=True, random_state=0)
    evaluation.save(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert all(text in page.text for text in (name, level, "矿工"))
    assert not page.attributes & {"src", "href", "onerror"}
    for shown in (
        page,
        Page(board.best._repr_html_()),
        Page(board._repr_html_()),
        Page(evaluation._repr_html_()),
    ):
        assert shown.tags and not shown.tags & {"script", "img", "link"}
    assert name in Page(board.best._repr_mimebundle_()["text/html"]).text


def test_the_names_of_states_and_series_stay_text():
    name, state = "<script>pulse</script>", '"><img src=x onerror=1>'
    rows = visits(6)[["who", "pulse", "mood"]].dropna().rename(columns={"pulse": name})
    steps = ptheta.Sequences(rows.replace({"low": state}), by="who")
    model = ptheta.HMM().fit(steps, "mood")
    page = Page(render(ptheta.evaluate(steps, model, show_data=True, random_state=0).report))
    assert name in page.text and state in page.text
    assert not page.tags & {"script", "img"} and "onerror" not in page.attributes


def test_the_report_numbers_the_odd_rows_and_shows_them_only_if_asked(tmp_path):
    rows = people(300)
    rows.loc[41, "weight"] = 987.654
    for show_data in False, True:
        evaluation = ptheta.evaluate(
            rows, fitted(ptheta.Mixture), show_data=show_data, random_state=0
        )
        evaluation.save(tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text()
        assert ("987.654" in page) == ("example.org" in page) == show_data
        assert evaluation.report.unlikely_rows[0]["row"] == "42"


@pytest.mark.parametrize(
    ("synthetic", "options", "message"),
    [
        (
            anonymous(50).drop(columns="age"),
            {},
            "In the synthetic table: The data has no column 'age'",
        ),
        (anonymous(3), {}, "synthetic table has 3 rows"),
        (anonymous(50), {"target": "jbo"}, "Did you mean 'job'"),
    ],
)
def test_mistakes_are_named(synthetic, options, message):
    with pytest.raises(ptheta.PthetaError, match=message):
        ptheta.evaluate(anonymous(50), synthetic, **options)


@pytest.mark.parametrize(
    ("n", "correlation", "n_others"), [(200, 0.9, 0), (3000, 0.5, 0), (1000, 0.9, 45)]
)
def test_one_lost_correlation_is_noticed(n, correlation, n_others):
    rng = np.random.default_rng(0)
    pair = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], n)
    real = pd.DataFrame(np.c_[rng.normal(size=(n, n_others)), pair])
    assert ptheta.evaluate(real, shuffled(real), random_state=0).verdict == "loses dependence"


def test_a_copy_of_a_table_with_repeated_rows_is_a_copy():
    real = pd.concat([measurements(300)] * 3)
    assert ptheta.evaluate(real, real, random_state=0).verdict == "copies its training data"


def test_sentinels_do_not_make_other_rows_equal():
    real, other = np.random.default_rng(0).normal(size=(2, 1000, 2))
    real[:10] = other[:10] = 999_999
    assert ptheta.evaluate(real, other, random_state=0)["exact_copies"].synthetic == 0.01
