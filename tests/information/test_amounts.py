import math
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import fitted, measurements, people
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.spatial.distance import jensenshannon
from sklearn.metrics import mutual_info_score

import ptheta
from ptheta import information as info
from ptheta.distributions import Bernoulli, Categorical, Normal, Poisson, Uniform

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
share = st.one_of(st.just(0.0), st.floats(1e-300, 1e6))
pairs = st.lists(st.tuples(share, share), min_size=1, max_size=12).map(
    lambda rows: np.array(rows).T
)
distributions = pairs.filter(lambda both: both.any(axis=1).all())


def test_the_known_cases():
    p, uniform = [1 / 8, 1 / 8, 1 / 4, 1 / 2], [0.25] * 4
    assert info.entropy(p, base=2) == pytest.approx(1.75)
    assert info.cross_entropy(p, uniform, base=2) == pytest.approx(2)
    assert info.kl_divergence(p, uniform, base=2) == pytest.approx(0.25)
    np.testing.assert_allclose(info.self_information(p, base=2), [3, 3, 2, 1])
    assert info.js_divergence([0, 0, 1], [5e-324, 0, 1]) == pytest.approx(0, abs=1e-300)
    assert info.kl_divergence([1, 1], [1, 0]) == math.inf


@seeded
@given(distributions)
def test_the_identities(both):
    p, q = both
    kl, js = info.kl_divergence(p, q), info.js_divergence(p, q, base=2)
    assert kl >= 0 and info.kl_divergence(p, p) == 0
    assert info.cross_entropy(p, q) == pytest.approx(info.entropy(p) + kl, abs=1e-12)
    assert kl == pytest.approx(stats.entropy(p, q), abs=1e-12)
    assert 0 <= js <= 1 and js == pytest.approx(info.js_divergence(q, p, base=2), abs=1e-15)


@seeded
@given(st.lists(st.integers(0, 5), min_size=2, max_size=40), st.integers(0, 2**32 - 1))
def test_maximum_likelihood_minimises_kl_from_the_data(data, seed):
    rng, counts = np.random.default_rng(seed), Counter(data)
    best, levels = Categorical(smoothing=0).fit(data), sorted(counts)
    assert info.kl_divergence(counts, best) == pytest.approx(0, abs=1e-12)
    assert info.kl_divergence(counts, Categorical(rng.dirichlet([1] * len(levels)), levels)) >= 0
    fit = Poisson(smoothing=0).fit(data)
    other = Poisson(fit.rates * rng.lognormal() + 1e-6)
    assert info.kl_divergence(counts, fit) <= info.kl_divergence(counts, other) + 1e-12
    assert info.cross_entropy(counts, other) == pytest.approx(-other.score(data))


def test_every_form_of_counts_agrees():
    text, expected = "abracadabra", stats.entropy([5, 2, 2, 1, 1])
    forms = (
        text,
        text.encode(),
        list(text),
        Counter(text),
        pd.Series(list(text)),
        [[5, 2], [2, 1], [1, 0]],
    )
    for form in (
        *forms,
        pd.Series(list(text)).value_counts(),
        Categorical(smoothing=0).fit(list(text)),
    ):
        assert info.entropy(form) == pytest.approx(expected)
    assert info.kl_divergence({"a": 1, "b": 3}, {"b": 6, "a": 2}) == 0
    assert info.js_divergence("aab", "bcc") == pytest.approx(
        jensenshannon([2, 1, 0], [0, 1, 2]) ** 2
    )
    assert info.self_information(text, "a") == pytest.approx(math.log(11 / 5))
    assert info.self_information(0.25, base=2) == 2
    np.testing.assert_allclose(info.self_information([0.5, 0.25], base=2), [1, 2])


def test_rows_are_never_taken_for_counts():
    column = pd.Series([0, 1, 1, None, 0, 1, 1], name="x").sample(frac=1, random_state=0)
    words, expected = column.map({0: "a", 1: "b"}), stats.entropy([2, 4])
    counted = words.value_counts().reset_index()
    for form in (
        column.astype("category"),
        words.to_frame(),
        pl.from_pandas(words),
        counted,
        pl.from_pandas(counted),
        info.joint_table(column),
    ):
        assert info.entropy(form) == pytest.approx(expected)
    for amount, form in (
        (info.entropy, column),
        (info.mutual_information, column.to_frame().assign(y=1)),
    ):
        with pytest.raises(ptheta.PthetaError, match="observations or counts"):
            amount(form)


@pytest.mark.parametrize(
    ("p", "q", "message"),
    [
        ([0.5, -0.1, 0.6], [1, 1, 1], "negative.*entry 2"),
        ({"a": np.nan}, {"a": 1}, "NaN.*'a'"),
        ([0, 0], [1, 1], "no probability"),
        ([], [], "no probability"),
        ([1, 1], [1, 1, 1], "supports do not match"),
        ({"a": 1, "b": 1}, {"a": 1, "c": 1}, "does not list 'b'"),
        ({"a": 1}, [1], "supports do not match"),
        ([1, 1], Normal(0, 1), "supports do not match"),
        ([1, 1, 1], Bernoulli(0.5), "supports do not match"),
        (Poisson(2), Normal(0, 1), "discrete and the other continuous"),
        (Normal(0, 1), Normal([0, 0], np.eye(2)), "supports do not match"),
        (Normal([0, 1], [1, 1]), Normal(0, 1), "2 distributions"),
    ],
)
def test_what_is_not_a_pair_of_distributions_is_refused(p, q, message):
    with pytest.raises(ptheta.PthetaError, match=message):
        info.kl_divergence(p, q)


def test_closed_forms_equal_peers_and_integrals():
    covariance = np.array([[2, 0.6], [0.6, 1]])
    assert info.entropy(Normal([0, 0], covariance)) == pytest.approx(
        stats.multivariate_normal(cov=covariance).entropy()
    )
    assert info.entropy(Poisson(7)) == pytest.approx(stats.poisson(7).entropy())
    assert info.entropy(Bernoulli([[0.3] * 40])) == pytest.approx(
        40 * stats.bernoulli(0.3).entropy()
    )
    assert info.entropy(Uniform(1, 5)) == pytest.approx(math.log(4))
    p, q = stats.norm(0, 1), stats.norm(1, 2)
    expected = integrate.quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -12, 12)[0]
    found = info.kl_divergence(Normal(0, 1), Normal(1, 4))
    assert found == pytest.approx(expected) and (found.standard_error, found.method) == (
        0,
        "closed form",
    )
    counts = np.arange(80)
    expected = stats.entropy(stats.poisson.pmf(counts, 2), stats.poisson.pmf(counts, 5))
    assert info.kl_divergence(Poisson(2), Poisson(5)) == pytest.approx(expected)
    assert info.kl_divergence(Uniform(0, 2), Uniform(0, 1)) == math.inf


def test_monte_carlo_is_within_its_error_of_the_closed_form():
    rows = measurements().dropna()
    p, q = (
        ptheta.GaussianMixture(1).fit(rows),
        ptheta.GaussianMixture(1).fit(rows[rows.columns[::-1]] * 1.4),
    )
    twice = ptheta.GaussianMixture.from_parameters(
        [0.5] * 2, [*p.means_] * 2, [*p.covariances_] * 2, columns=list(rows)
    )
    for amount, arguments in [
        (info.entropy, ()),
        (info.kl_divergence, (q,)),
        (info.cross_entropy, (q,)),
        (info.mutual_information, ("height", "weight")),
    ]:
        exact, drawn = amount(p, *arguments), amount(twice, *arguments, random_state=0)
        assert (exact.method, drawn.method) == ("closed form", "Monte Carlo")
        assert abs(drawn - exact) < 4 * drawn.standard_error < 0.05
    assert pickle.loads(pickle.dumps(drawn)).standard_error == drawn.standard_error and "±" in repr(
        drawn
    )
    grid = np.linspace(-15, 15, 3001)
    expected = jensenshannon(stats.norm.pdf(grid), stats.norm.pdf(grid, 1, 2)) ** 2
    found = info.js_divergence(Normal(0, 1), Normal(1, 4), random_state=0)
    assert abs(found - expected) < 4 * found.standard_error < 0.01


def test_a_discrete_model_is_summed_exactly():
    rows = people()[["job", "member", "rating"]]
    model = ptheta.Independent(smoothing=0).fit(rows)
    apart = sum(info.entropy(rows[name].value_counts()) for name in rows)
    assert info.entropy(model) == pytest.approx(apart) and info.entropy(model).method == "exact"
    joint = info.joint_table(rows)
    assert info.kl_divergence(joint, model) == pytest.approx(apart - info.entropy(joint))
    assert info.mutual_information(model, "job", "rating") == pytest.approx(0, abs=1e-12)


def test_models_that_record_a_column_differently_still_compare():
    rng = np.random.default_rng(0)
    fine, coarse = (
        ptheta.Independent().fit(rng.normal(0, 10, (5000, 1)).round(digits)) for digits in (12, 0)
    )
    assert info.kl_divergence(fine, coarse, random_state=0) < 0.01
    assert info.js_divergence(fine, coarse, random_state=0) < 0.01
    model = fitted(ptheta.Mixture)
    assert info.kl_divergence(model, model) == 0
    assert 0.3 < info.kl_divergence(model, fitted(ptheta.Independent), random_state=0) < 1.5
    with pytest.raises(ptheta.PthetaError, match="only one of the models learned 'job'"):
        info.kl_divergence(model, fitted(ptheta.GaussianMixture))


def test_tables_and_mutual_information():
    rows = people()[["job", "rating", "member"]].assign(tall=people()["height"] > 172)
    cross = pd.crosstab(rows["job"], rows["tall"])
    expected = mutual_info_score(rows["job"], rows["tall"])
    joint = info.joint_table(rows)
    for arguments in (
        (cross,),
        (cross.to_numpy(),),
        (rows["job"], rows["tall"]),
        (rows, "job", "tall"),
        (joint, "tall", "job"),
    ):
        assert info.mutual_information(*arguments) == pytest.approx(expected)
    np.testing.assert_allclose(info.marginal_table(joint, "job"), cross.sum(axis=1) / len(rows))
    np.testing.assert_allclose(info.marginal_table(cross.to_numpy(), 1), cross.sum() / len(rows))
    np.testing.assert_allclose(info.marginal_table(cross, "tall"), cross.sum() / len(rows))
    by_job = pd.crosstab(rows["job"], rows["tall"], normalize="index")
    np.testing.assert_allclose(info.conditional_table(rows, "tall", given="job"), by_job)
    np.testing.assert_allclose(info.conditional_table(cross.to_numpy().T, 0, given=1), by_job)
    np.testing.assert_allclose(
        info.conditional_table(ptheta.NaiveBayes(alpha=0).fit(rows, "job"), "tall", "job"), by_job
    )
    assert info.conditional_entropy(rows, "tall", "job") == pytest.approx(
        info.entropy(cross.sum()) - expected
    )
    within = rows.groupby("member").apply(
        lambda own: len(own) * mutual_info_score(own["job"], own["tall"])
    )
    assert info.mutual_information(rows, "job", "tall", given="member") == pytest.approx(
        within.sum() / len(rows)
    )
    with pytest.raises(ptheta.PthetaError, match="hardly repeat"):
        info.mutual_information(people(), "weight", "job")


def test_labels_of_any_kind_with_gaps_and_weights():
    rng = np.random.default_rng(0)
    x, y, z, weights = rng.integers(4, size=(4, 300))
    gapped = [None if own == 3 else str(own) for own in x]
    kept = np.repeat(np.flatnonzero(x != 3), weights[x != 3])
    for first in gapped, pd.Series(gapped, dtype="category"), pl.Series(gapped):
        assert info.mutual_information(first, y, sample_weight=weights) == pytest.approx(
            mutual_info_score(x[kept], y[kept])
        )
    cube = np.histogramdd(np.c_[x, y, z], 4)[0]
    within = sum(
        np.mean(z == own) * mutual_info_score(x[z == own], y[z == own]) for own in range(4)
    )
    for found in (
        info.mutual_information(cube, 0, 1, given=2),
        info.mutual_information(x, y, given=z),
    ):
        assert found == pytest.approx(within)
    assert info.entropy([1e308] * 4, base=2) == pytest.approx(2)
    with pytest.raises(ptheta.PthetaError, match="No row"):
        info.mutual_information([None, "a"], ["b", None])
