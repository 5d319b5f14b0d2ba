import logging

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import people
from scipy import stats
from sklearn import naive_bayes
from sklearn.datasets import load_digits, load_iris

import ptheta
from ptheta import NaiveBayes


def made_up(n, k=3, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(k, size=n)
    shape = n, 6
    rates = rng.gamma(1, 1, (k, 6))[y]
    return y, {
        "normal": rng.normal(size=shape) * (1 + rates) + rates,
        "codes": (rng.integers(5, size=shape) + y[:, None] * (rng.random(shape) < 0.3)) % 5,
        "switches": (rng.random(shape) < rates / (1 + rates)).astype(int),
        "counts": rng.poisson(rates),
    }


TWINS = [
    ("normal", {}, naive_bayes.GaussianNB(var_smoothing=0)),
    ("normal", {"var_smoothing": 0.01}, naive_bayes.GaussianNB(var_smoothing=0.01)),
    ("counts", {"distribution": "gaussian"}, naive_bayes.GaussianNB(var_smoothing=0)),
    ("codes", {}, naive_bayes.CategoricalNB()),
    ("codes", {"distribution": "categorical", "alpha": 0.3}, naive_bayes.CategoricalNB(alpha=0.3)),
    ("switches", {"alpha": 2}, naive_bayes.BernoulliNB(alpha=2)),
    ("counts", {"distribution": "bernoulli"}, naive_bayes.BernoulliNB()),
    ("counts", {"distribution": "multinomial", "alpha": 0.1}, naive_bayes.MultinomialNB(alpha=0.1)),
]


@pytest.mark.parametrize(("kind", "arguments", "peer"), TWINS)
@pytest.mark.parametrize(("n", "k"), [(600, 3), (30_000, 11)])
def test_equals_scikit_learn(kind, arguments, peer, n, k):
    y, rows = made_up(n, k)
    X, weights = rows[kind], np.random.default_rng(0).uniform(0.5, 4, n)
    # scikit-learn leaves the weights out of the variance that it smooths by.
    for own in [None] if "var_smoothing" in arguments else [None, weights]:
        model, expected = NaiveBayes(**arguments).fit(X, y, own), peer.fit(X, y, own)
        np.testing.assert_allclose(
            model.predict_proba(X), expected.predict_proba(X), atol=1e-9, rtol=0
        )
    np.testing.assert_allclose(model.predict_log_proba(X), expected.predict_log_proba(X), atol=1e-8)
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))
    if kind in ("normal", "codes"):
        np.testing.assert_allclose(
            model.predict_joint_log_proba(X), expected.predict_joint_log_proba(X)
        )
    assert model.score(X, y) == expected.score(X, y)


@pytest.mark.parametrize("load", [load_iris, load_digits])
def test_equals_scikit_learn_on_its_own_data(load):
    X, y = load(return_X_y=True)
    expected = naive_bayes.GaussianNB().fit(X, y)
    model = NaiveBayes(var_smoothing=1e-9).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-9, rtol=0)
    np.testing.assert_allclose(model.theta_, expected.theta_, atol=1e-12)
    np.testing.assert_allclose(model.var_, expected.var_ - expected.epsilon_, atol=1e-9)
    assert NaiveBayes().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.88


@pytest.mark.parametrize(
    "form", [scipy.sparse.csr_matrix, scipy.sparse.csc_array, scipy.sparse.coo_array]
)
@pytest.mark.parametrize(
    ("distribution", "peer"),
    [("auto", naive_bayes.MultinomialNB()), ("bernoulli", naive_bayes.BernoulliNB())],
)
def test_sparse_words_equal_scikit_learn(form, distribution, peer):
    y, rows = made_up(500, k=19)
    X = form(rows["counts"] * 0.7)
    model = NaiveBayes(distribution).fit(X, y)
    np.testing.assert_allclose(
        model.predict_proba(X), peer.fit(X, y).predict_proba(X), atol=1e-9, rtol=0
    )
    np.testing.assert_allclose(model.feature_log_prob_, peer.feature_log_prob_)


@pytest.mark.parametrize("distribution", ["multinomial", "bernoulli"])
def test_documents_are_sampled_as_they_are_scored(distribution, tmp_path):
    y, rows = made_up(400, k=2)
    NaiveBayes(distribution).fit(scipy.sparse.csr_array(rows["counts"][:, :2]), y + 5).save(
        tmp_path / "m"
    )
    model, size = ptheta.load(tmp_path / "m"), 2 if distribution == "bernoulli" else 60
    grid = np.indices((size, size, 2)).reshape(3, -1).T + np.array([0, 0, 5])
    mass = np.exp(model.score_samples(grid[:, :2], grid[:, 2]))
    assert mass.sum() == pytest.approx(1)
    np.testing.assert_allclose(np.exp(model.score_samples(grid[::2, :2])), mass[::2] + mass[1::2])
    drawn = pd.DataFrame(model.sample(40_000, random_state=0).toarray()).value_counts(
        normalize=True
    )
    np.testing.assert_allclose(
        drawn.reindex(list(map(tuple, grid)), fill_value=0), mass, atol=0.007
    )
    assert set(model.sample(50, given={"label": 6}).toarray()[:, -1]) == {6}
    with pytest.raises(ptheta.PthetaError, match="word counts"):
        model.impute(grid[:, :2])


@pytest.mark.parametrize("value", [-1, np.nan, np.inf])
def test_what_is_not_a_count_is_named(value):
    with pytest.raises(ptheta.PthetaError, match="row 2 holds"):
        NaiveBayes().fit(scipy.sparse.csr_array([[1.0, 0], [2, value]]), [0, 1])


def test_mixed_columns_with_gaps_equal_the_formula():
    y, rows = made_up(900)
    frame = pd.DataFrame(
        {
            "x": rows["normal"][:, 0],
            "level": np.array(list("abcde"))[rows["codes"][:, 0]],
            "on": rows["switches"][:, 0] > 0,
            "visits": rows["counts"][:, 0],
        }
    )
    frame = frame.astype({"on": "boolean"}).mask(np.random.default_rng(0).random(frame.shape) < 0.2)
    model = NaiveBayes(alpha=0, column_types={"visits": "count"}).fit(frame, y)
    expected = np.zeros((len(y), 3))
    for k, own in frame.groupby(y):
        cells = [
            stats.norm.pdf(frame["x"], own["x"].mean(), own["x"].std(ddof=0)),
            stats.poisson.pmf(frame["visits"], own["visits"].mean()),
            *(
                frame[name].map(own[name].value_counts(normalize=True)).astype(float)
                for name in ("level", "on")
            ),
        ]
        expected[:, k] = np.nanprod(cells, axis=0) * np.mean(y == k)
    np.testing.assert_allclose(np.exp(model.score_samples(frame, y)), expected[range(900), y])
    np.testing.assert_allclose(model.predict_proba(frame), expected / expected.sum(axis=1)[:, None])


@pytest.mark.parametrize(
    "change",
    [
        np.exp,
        lambda x: x.round(2),
        lambda x: x.round(),
        lambda x: np.exp(x / 3).round(2),
        lambda x: (x / 9).round(1),
    ],
)
def test_a_long_matrix_predicts_as_its_joint_distribution_does(change):
    y, rows = made_up(20_000)
    X = change(rows["normal"][:, :2])
    X[::7, 0] = np.nan
    model, new = NaiveBayes().fit(X, y), np.r_[X[:300], [[-1e3, 0.123456], [1e9, np.nan]]]
    expected = model.conditional(new, model.target_).probabilities()
    np.testing.assert_allclose(model.predict_proba(new), expected, atol=1e-9)
    drawn = model.sample(3000, missing=False, random_state=0)[:, :2]
    assert (drawn.min(axis=0) >= 0).all() or np.nanmin(X) < 0
    assert np.array_equal(drawn, drawn.round(2)) == np.array_equal(X, X.round(2), equal_nan=True)


def test_a_rare_value_deep_in_a_long_matrix_is_learned():
    X, y = np.tile([[0], [1]], (20_000, 1)), np.tile([0, 1], 20_000)
    X[31_001] = 3
    assert NaiveBayes(alpha=0.01).fit(X, y).predict_proba([[3]])[0, 1] > 0.99


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_tight_class_beside_a_wide_one_keeps_its_variance(offset):
    X, y = np.array([[0.0], [1], [2], [3], [1e6], [-1e6]]) + offset, np.array([0, 0, 0, 0, 1, 1])
    chunked = NaiveBayes().partial_fit(X[:2], y[:2], classes=[0, 1]).partial_fit(X[2:], y[2:])
    for model in NaiveBayes().fit(X, y), NaiveBayes("gaussian").fit(X, y), chunked:
        np.testing.assert_allclose(model.var_[:, 0], [1.25, 1e12], rtol=1e-6)
        assert model.predict(np.array([[2.0], [40]]) + offset).tolist() == [0, 1]


@pytest.mark.parametrize(("kind", "arguments", "peer"), TWINS)
def test_batches_in_any_order_equal_one_fit(kind, arguments, peer, tmp_path):
    y, rows = made_up(900)
    order = np.lexsort((rows[kind][:, 0], -y))
    X, y, model = rows[kind][order], y[order], NaiveBayes(**arguments)
    for part in np.split(np.arange(900), [1, 3, 200, 500]):
        model.partial_fit(X[part], y[part]).save(tmp_path / "model")
        model = ptheta.load(tmp_path / "model")
    whole = NaiveBayes(**arguments).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), whole.predict_proba(X), atol=1e-9)


def test_levels_classes_and_columns_may_first_appear_in_a_later_batch():
    rows = people(600).sort_values(["job", "rating"], ascending=False)
    rows = rows[["job", "pay", "member", "weight", "planet"]].assign(
        grade=rows["rating"].map(" abcde".__getitem__)
    )
    model = NaiveBayes("gaussian", target="job")
    for part in np.array_split(np.arange(600), 12):
        model.partial_fit(rows.iloc[part])
    whole = NaiveBayes("gaussian", target="job").fit(rows)
    np.testing.assert_allclose(model.score_samples(rows), whole.score_samples(rows))
    assert model.sample(2000, random_state=0)["pay"].isna().mean() == pytest.approx(0.2, abs=0.05)


def test_a_batch_past_the_bounds_of_a_fit_is_learned(caplog):
    rng = np.random.default_rng(0)
    first, second, y = (
        rng.gamma(20, size=(500, 1)),
        rng.normal(-20, 1, (500, 1)),
        np.arange(500) % 2,
    )
    with caplog.at_level(logging.WARNING, "ptheta"):
        model = NaiveBayes().fit(first, y).partial_fit(second, y * 0 + 2)
    np.testing.assert_allclose(
        model.theta_[:, 0], [first[::2].mean(), first[1::2].mean(), second.mean()], rtol=0.01
    )
    assert "plain normal" in caplog.text


def test_batches_keep_rare_and_personal_levels_out(tmp_path):
    towns = pd.DataFrame({"town": [f"town {i % 30}" for i in range(600)]})
    later = pd.DataFrame({"town": ["hamlet", "ann@example.org", *["city"] * 8]})
    model = NaiveBayes().partial_fit(towns, np.arange(600) % 2).partial_fit(later, [1] * 10)
    assert set(model.schema_["town"].levels) == {*towns["town"], "city"}


@pytest.mark.parametrize("size", [1, 32])
def test_batches_judge_text_as_one_fit_does(size):
    order = np.random.default_rng(0).permutation(200)
    towns = [f"town {i % 25}" if i < 190 else f"hamlet {i}" for i in order]
    rows = pd.DataFrame({"name": [f"Ann Smith{i}" for i in order], "town": towns, "y": order % 5})
    model, weights = NaiveBayes("categorical", target="y"), 0.3 + order / 77
    for at in range(0, 200, size):
        model.partial_fit(rows[at : at + size], sample_weight=weights[at : at + size])
    whole = NaiveBayes("categorical").fit(rows, "y", weights)
    assert model.schema_.kinds["name"] == whole.schema_.kinds["name"] == "identifier"
    np.testing.assert_allclose(model.score_samples(rows), whole.score_samples(rows))


def test_a_later_batch_may_need_a_wider_type():
    model = NaiveBayes().partial_fit(np.int8([[1], [2], [3]]), np.int8([0, 0, 0]))
    model.partial_fit(np.array([[500], [600], [700]]), [300] * 3)
    assert model.impute(np.array([[np.nan, 300]])).tolist() == [[600, 300]]
    with pytest.raises(ptheta.PthetaError, match="same type"):
        NaiveBayes().partial_fit([[1], [2]], [True, False]).partial_fit([[3]], [2])


@pytest.mark.parametrize("kind", ["normal", "words"])
def test_rows_with_no_label_help(kind):
    rng, gains = np.random.default_rng(0), []
    for _ in range(5):
        y, centres = np.arange(3000) % 3, rng.normal(size=(3, 40))
        X = (
            rng.normal(0.45 * centres[y])
            if kind == "normal"
            else scipy.sparse.csr_array(rng.poisson(0.2 * np.exp(0.7 * centres[y])))
        )
        few = np.where(np.arange(3000) < 18, y, np.nan)
        gains.append(
            NaiveBayes().fit(X, few).score(X, y) - NaiveBayes().fit(X[:18], y[:18]).score(X, y)
        )
    assert min(gains) > 0.02 and np.mean(gains) > 0.08


def test_rows_with_no_label_are_set_aside_where_they_would_mislead():
    rng = np.random.default_rng(0)
    y = np.arange(4000) % 2
    unrelated = rng.normal(size=(4000, 8)) + 6 * rng.integers(2, size=(4000, 1))
    X, some = np.c_[rng.normal(3 * y), unrelated], np.where(np.arange(4000) < 200, y, np.nan)
    assert NaiveBayes(unlabelled_weight=1).fit(X, some).score(X, y) < 0.7
    assert NaiveBayes().fit(X, some).score(X, y) > 0.88


def test_a_class_with_one_row_or_no_spread_is_not_a_spike():
    X, y = np.array([[0.0], [1], [2], [3], [10], [20], [20]]), [0, 0, 0, 0, 1, 2, 2]
    assert NaiveBayes("gaussian").fit(X, y).predict([[9.5], [20.5]]).tolist() == [1, 2]
