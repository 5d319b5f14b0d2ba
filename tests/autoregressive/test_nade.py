import logging
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_shares, people

import ptheta
from ptheta import NADE
from ptheta.core import optional
from ptheta.models.autoregressive import inference
from ptheta.models.autoregressive.layout import Habits, Layout, Rule
from ptheta.models.autoregressive.network import Network


def census(n=6000, seed=0):
    """Made like Adult: a code that fixes a name, and relationships that follow sex, age and pay."""
    rng = np.random.default_rng(seed)
    age, years = rng.integers(17, 76, n), rng.integers(5, 15, n)
    sex = rng.choice(["Female", "Male"], n)
    married = rng.random(n) < np.clip((age - 15) / 40, 0, 0.7)
    rich = rng.random(n) < 0.02 + 0.3 * married + 0.015 * (years - 5)
    return pd.DataFrame(
        {
            "age": age,
            "school": [f"grade {year}" for year in years],
            "years": years,
            "sex": sex,
            "relationship": np.where(married, np.where(sex == "Male", "Husband", "Wife"), "Single"),
            "income": np.where(rich, ">50K", "<=50K"),
        }
    )


@cache
def census_model():
    return NADE(random_state=0).fit(census())


def test_given_rich_women_there_are_wives_and_no_husbands():
    real = census(200_000).query("sex == 'Female' and income == '>50K'")
    drawn = census_model().sample(5000, given={"sex": "Female", "income": ">50K"}, random_state=0)
    assert (drawn["relationship"] == "Wife").mean() == pytest.approx(
        (real["relationship"] == "Wife").mean(), abs=0.06
    )
    assert (drawn["relationship"] == "Husband").mean() < 0.01


def test_given_a_range_of_ages_each_occurs_with_its_share_of_marriages():
    drawn = census_model().sample(5000, given={"age": ptheta.between(30, 40)}, random_state=0)
    assert set(drawn["age"]) == set(range(30, 41))
    assert (drawn["relationship"] != "Single").mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("change", [{"age": 500}, {"sex": "Mael"}])
def test_a_wrong_cell_costs_at_least_five_nats(change):
    rows = census(50, seed=1)
    assert (
        census_model().score_samples(rows.assign(**change)) < census_model().score_samples(rows) - 5
    ).all()


def test_rows_with_gaps_score_above_complete_ones():
    rows = census(500, seed=1)
    assert (
        census_model().score(rows.mask(np.random.default_rng(0).random(rows.shape) < 0.2))
        > census_model().score(rows) + 1
    )


@pytest.mark.parametrize("given", [None, {"years": 9}, {"school": ["grade 6", "grade 7"]}])
def test_a_column_that_fixes_another_does_so_in_samples(given):
    drawn = census_model().sample(20_000, given=given, random_state=0)
    assert (drawn["school"] == "grade " + drawn["years"].astype(str)).all()


def test_comes_near_the_true_entropy_and_copies_nothing():
    fresh = census(seed=2)
    assert (
        census_model().score(fresh)
        > ptheta.Independent().fit(census()).score(fresh) + np.log(10) + 0.4
    )
    evaluation = ptheta.evaluate(census(), census_model(), holdout=fresh, random_state=0)
    assert (
        evaluation.verdict == "resembles the real data"
        and evaluation["detection_auc"].synthetic < 0.55
    )


@pytest.mark.parametrize("n_orders", [1, 3])
def test_samples_and_scores_use_the_same_orders(n_orders):
    rng = np.random.default_rng(0)
    rows = (rng.random((500, 1)) + rng.random((500, 5)) > 1).astype(np.uint8)
    # Barely trained, so that its orders disagree.
    model = NADE(n_orders=n_orders, max_steps=30, learning_rate=0.1, random_state=0).fit(rows)
    every = list(product([0, 1], repeat=5))
    mass = np.exp(model.score_samples(np.array(every)))
    assert mass.sum() == pytest.approx(1, abs=1e-9)
    assert_shares(
        list(map(tuple, model.sample(50_000, random_state=0).tolist())),
        dict(zip(every, mass, strict=True)),
    )


@pytest.mark.parametrize(("n_columns", "head"), [(7, 8), (45, 0)])
def test_the_running_sum_equals_predicting_one_column_at_a_time(n_columns, head):
    rng = np.random.default_rng(0)
    sizes = rng.choice([2, 5, 30], n_columns)
    locations = [np.linspace(-2, 2, size) if rng.random() < 0.5 else None for size in sizes]
    rule = Rule(1, 4, rng.random((sizes[1], sizes[4])) < 0.3)
    network = (
        Network(
            Layout([np.zeros(size) for size in sizes], locations, [rule], 16, head), Habits(), rng
        )
        .double()
        .requires_grad_(False)
    )
    for parameter in network.parameters():
        parameter += torch.from_numpy(rng.normal(0, 0.2, parameter.shape))
    states, order = rng.integers(-1, sizes, (20, n_columns)), rng.permutation(n_columns)
    known, expected = np.full_like(states, -1), np.zeros(20)
    for column in order:
        ((_, table),) = inference.given_the_rest(network, known, {column: np.arange(20)})
        chances = table[range(20), states[:, column]]
        expected += np.log(chances) * (states[:, column] >= 0)
        known[:, column] = states[:, column]
    np.testing.assert_allclose(
        inference.log_probs(network, states, [order])[0], expected, atol=1e-8
    )


def test_learns_a_wide_table():
    rng = np.random.default_rng(0)
    chain = np.cumsum(rng.random((900, 60)) < 0.1, axis=1) % 2
    model = NADE(hidden=96, max_steps=500, random_state=0).fit(chain[:600])
    best = 60 * (0.1 * np.log(0.1) + 0.9 * np.log(0.9))
    assert best - 3.5 < model.score(chain[600:]) < best + 1


def test_takes_a_thousand_columns():
    rows = np.random.default_rng(0).integers(2, size=(64, 1000))
    model = NADE(hidden=8, max_steps=3, n_orders=1, random_state=0).fit(rows)
    assert model.score(model.sample(10, random_state=0)) == pytest.approx(
        -1000 * np.log(2), rel=0.05
    )


def test_without_torch_the_way_to_get_it_is_named(monkeypatch, caplog):
    monkeypatch.setattr(optional, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"ptheta\[neural\]"):
        NADE().fit(people(20))
    with caplog.at_level(logging.WARNING, "ptheta"):
        assert isinstance(ptheta.fit(people(300), random_state=0), ptheta.Mixture)
    assert "NADE is left out" in caplog.text
