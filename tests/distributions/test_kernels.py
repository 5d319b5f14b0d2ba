"""Each normal kernel against a naive twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ptheta.distributions import Normal
from ptheta.distributions.bank import component_matrix
from ptheta.distributions.truncated import draw_within

shapes = st.tuples(
    st.integers(1, 300), st.integers(1, 11), st.integers(1, 19), st.integers(0, 2**16)
)


def random_bank(rng, d, k, covariance_type="full"):
    roots = rng.normal(size=(k, d, d))
    full = roots @ roots.mT + np.eye(d)
    diagonal = np.einsum("kii->ki", full)
    covariances = {"full": full, "tied": full[0], "diag": diagonal, "spherical": diagonal[:, 0]}
    return Normal(rng.normal(size=(k, d)) * 3, covariances[covariance_type], covariance_type)


def matrix_of(bank, k):
    return (
        bank.matrices[min(k, len(bank.matrices) - 1)]
        if bank.correlated
        else np.diag(bank.variances[k])
    )


def given_known(mean, covariance, row):
    """The textbook conditional: the log density of the known cells, and the moments of the row."""
    known = ~np.isnan(row)
    if not known.any():
        return 0.0, mean, covariance
    gain = covariance[:, known] @ np.linalg.inv(covariance[np.ix_(known, known)])
    log_density = stats.multivariate_normal.logpdf(
        row[known], mean[known], covariance[np.ix_(known, known)]
    )
    return log_density, mean + gain @ (row - mean)[known], covariance - gain @ covariance[known]


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
@given(shapes, st.sampled_from([0, 0.3]))
def test_log_density_and_prediction(covariance_type, shape, gap_rate):
    n, d, k, seed = shape
    rng = np.random.default_rng(seed)
    bank = random_bank(rng, d, k, covariance_type)
    rows = np.where(rng.random((n, d)) < gap_rate, np.nan, rng.normal(size=(n, d)) * 3)
    direct, boxed = component_matrix(k, n), component_matrix(k, n)
    bank.add_log_prob(bank.prepare(rows), direct)
    predicted = bank.add_log_box(
        np.nan_to_num(rows, nan=-np.inf), np.nan_to_num(rows, nan=np.inf), boxed, predict=True
    )
    np.testing.assert_allclose(boxed[:, :n], direct[:, :n], rtol=1e-9, atol=1e-9)
    for row, component in [
        (n - 1, k - 1),
        *zip(rng.integers(n, size=4), rng.integers(k, size=4), strict=True),
    ]:
        log_density, mean, covariance = given_known(
            bank.means[component], matrix_of(bank, component), rows[row]
        )
        gaps = np.isnan(rows[row])
        assert direct[component, row] == pytest.approx(log_density, rel=1e-9, abs=1e-9)
        np.testing.assert_allclose(
            predicted[row, gaps, :, component], np.c_[mean, np.diag(covariance)][gaps], atol=1e-8
        )


@given(shapes, st.sampled_from([0, 0.3]), st.sampled_from([0.03, 1]))
def test_expected_moments(shape, gap_rate, occupancy):
    n, d, k, seed = shape
    rng = np.random.default_rng(seed)
    bank = random_bank(rng, d, k)
    rows = np.where(rng.random((n, d)) < gap_rate, np.nan, rng.normal(size=(n, d)))
    shares = component_matrix(k, n)
    shares[:, :n] = rng.random((k, n)) * (rng.random((k, n)) < occupancy)
    moments = bank.statistics(bank.prepare(rows), shares)[0]
    expected = np.zeros((d + 1, d + 1))
    for row, share in zip(rows, shares[-1, :n], strict=True):
        if share and not np.isnan(row).all():
            _, mean, covariance = given_known(bank.means[-1], bank.covariances[-1], row)
            offset = np.r_[mean - bank.means[-1], 1]
            expected += share * (np.outer(offset, offset) + np.pad(covariance, (0, 1)))
    np.testing.assert_allclose(np.tril(moments[-1]), np.tril(expected), atol=1e-7)


@given(st.floats(-60, 60), st.floats(-7, 3), st.sampled_from(["closed", "below", "above"]))
def test_one_interval_is_exact_also_far_in_the_tail(start, log_width, kind):
    low, high = (
        -np.inf if kind == "below" else start,
        np.inf if kind == "above" else start + 10**log_width,
    )
    out = component_matrix(1, 1)
    Normal(0, 1).add_log_box(np.array([[low]]), np.array([[high]]), out)
    middle = start if kind != "closed" else (low + high) / 2
    expected = stats.norm.logpdf(middle) - stats.truncnorm.logpdf(middle, low, high)
    assert out[0, 0] == pytest.approx(expected, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(("width", "tolerance"), [(0.1, 1e-6), (0.5, 3e-4), (1, 5e-3)])
def test_correlated_cells_are_close_to_the_true_rectangle(width, tolerance):
    covariance, lower = [[1, 0.7], [0.7, 1]], np.array([[0.3, -0.4]])
    out = component_matrix(1, 1)
    Normal([0, 0], covariance).add_log_box(lower, lower + width, out)
    nodes, weights = np.polynomial.legendre.leggauss(20)
    grid = np.stack(np.meshgrid(*(start + (nodes + 1) * width / 2 for start in lower[0])), axis=-1)
    mass = (
        weights @ stats.multivariate_normal.pdf(grid, [0, 0], covariance) @ weights * width**2 / 4
    )
    assert out[0, 0] == pytest.approx(np.log(mass), abs=tolerance)


def test_importance_weights_average_to_the_probability_of_the_box():
    rng, n = np.random.default_rng(0), 50_000
    bank = random_bank(rng, 3, 1)
    lower, upper = bank.means + np.array([0.5, -np.inf, -1]), bank.means + np.array([np.inf, 0, 2])
    drawn, log_weights = draw_within(
        bank, np.zeros(n, int), lower.repeat(n, 0), upper.repeat(n, 0), rng
    )
    assert ((drawn >= lower) & (drawn <= upper)).all()
    expected = stats.multivariate_normal.cdf(
        upper[0], bank.means[0], bank.covariances[0], lower_limit=lower[0]
    )
    assert np.exp(log_weights).mean() == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("d", "k"), [(29, 12), (42, 19)])
def test_leaving_far_components_early_changes_nothing(d, k):
    rng = np.random.default_rng(d)
    near = random_bank(rng, d, k)
    means = near.means * 9
    means[1] = means[0] + 0.5
    bank, log_weights = Normal(means, near.covariances), np.log(rng.dirichlet(np.ones(k)))
    assert bank._are_far_apart
    rows = bank.draw(rng.integers(k, size=1101), rng)
    rows[::50] *= 3
    joint, weights = bank.score_samples(rows) + log_weights, component_matrix(1, len(rows))[0]
    weights[: len(rows)] = 1
    scores = bank.mixture_pass(rows, log_weights, weights, False).log_prob[: len(rows)]
    np.testing.assert_allclose(scores, np.logaddexp.reduce(joint, axis=1), 1e-12)
    counts = bank.mixture_pass(rows, log_weights, weights, True).counts
    np.testing.assert_allclose(counts, np.exp(joint - scores[:, None]).sum(axis=0), 1e-9)
