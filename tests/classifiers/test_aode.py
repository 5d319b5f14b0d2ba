from itertools import product

import numpy as np
import pandas as pd
import pytest

import ptheta
from ptheta import AODE
from ptheta.models.classifiers.discretising import mdl_cuts

SIZES = [2, 3, 4, 2]


def table(n=150, k=3, gaps=0.0, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(k, size=n)
    X = np.column_stack([(rng.geometric(0.6, n) + y * j) % size for j, size in enumerate(SIZES)])
    return np.where(rng.random(X.shape) < gaps, np.nan, X), y


def by_the_formula(X, y, row, m, limit):
    classes, known = np.unique(y), np.flatnonzero(~np.isnan(row))
    same, seen = row == X, ~np.isnan(X)

    def children(rows, skipped):
        return np.prod(
            [
                ((rows & same[:, j]).sum() + m / SIZES[j]) / ((rows & seen[:, j]).sum() + m)
                for j in known
                if j != skipped
            ]
        )

    parents = [i for i in known if same[:, i].sum() >= limit]
    votes = [
        sum(
            (((y == c) & same[:, i]).sum() + m / (len(classes) * SIZES[i]))
            / (seen[:, i].sum() + m)
            * children((y == c) & same[:, i], i)
            for i in parents
        )
        if parents
        else np.mean(y == c) * children(y == c, None)
        for c in classes
    ]
    return np.array(votes) / sum(votes)


@pytest.mark.parametrize(
    ("m", "limit", "gaps", "k"),
    [(1, 1, 0, 2), (0.4, 45, 0.3, 3), (3, 999, 0.2, 3), (1, 1, 0.2, 19)],
)
def test_equals_its_formula(m, limit, gaps, k):
    (X, y), new = table(k=k, gaps=gaps), table(40, gaps=0.4, seed=1)[0]
    found = AODE(m=m, frequency_limit=limit).fit(X, y).predict_proba(new)
    np.testing.assert_allclose(
        found, [by_the_formula(X, y, row, m, limit) for row in new], atol=1e-12
    )


@pytest.mark.parametrize("priors", ["empirical", [0.1, 0.2, 0.7]])
def test_the_joint_sums_to_one_and_agrees_with_predictions(priors):
    model = AODE(priors=priors).fit(*table(gaps=0.2))
    grid = np.array(list(product(*map(range, SIZES), range(3))))
    mass = np.exp(model.score_samples(grid)).reshape(-1, 3)
    assert mass.sum() == pytest.approx(1)
    np.testing.assert_allclose(
        model.predict_proba(grid[::3, :-1]), mass / mass.sum(axis=1)[:, None]
    )
    np.testing.assert_allclose(
        mass.sum(axis=0), model.class_prior_, atol=0.03 * (priors == "empirical") + 1e-9
    )


def test_cuts_are_those_that_pay():
    assert mdl_cuts(np.array([[9.0, 0], [8, 0], [0, 7], [0, 9], [9, 0]])) == [2, 4]
    assert mdl_cuts(np.array([[5.0, 4], [4, 5], [5, 5]])) == []
    # Pure halves gain 5.5 nats at a cost of 2.5; mixed ones gain 1.0 at 4.8.
    assert mdl_cuts(np.array([[4.0, 0], [0, 4]])) == [1]
    assert mdl_cuts(np.array([[3.0, 1], [1, 3]])) == []


def test_numbers_are_cut_where_the_class_changes():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(3000) < 0.3, 0, rng.lognormal(size=3000))
    model = AODE().fit(np.c_[x, rng.normal(size=3000)], (x > 1) & (x < 3))
    assert model.tables_.sizes.tolist() == [3, 1]
    new = np.c_[[0, 0.9, 1.1, 2.9, 3.1, 1e9], np.zeros(6)]
    assert model.predict(new).tolist() == [False, False, True, True, False, False]


def test_a_table_too_large_is_refused_naming_its_columns():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"sku": np.arange(90_000), "size": rng.integers(3, size=90_000)})
    with pytest.raises(ptheta.PthetaError, match=r"GB.*'sku' \(90,000\), 'size' \(3\)"):
        AODE(column_types="categorical").fit(rows, rng.integers(2, size=90_000))
