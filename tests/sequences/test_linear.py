import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg, optimize, stats
from sklearn.base import clone
from statsmodels.tsa.api import VAR
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import ptheta
from ptheta import StateSpace, VectorAR
from ptheta.models.sequences.linear import kalman
from ptheta.models.sequences.linear.em import Linear, executor_of
from ptheta.models.sequences.linear.leaps import gradient
from ptheta.models.sequences.linear.starts import PARTS


def random_model(m, d, seed=0, **arguments):
    rng = np.random.default_rng(seed)
    transition = rng.normal(size=(m, m))
    transition *= 0.9 / np.abs(np.linalg.eigvals(transition)).max()
    q, r, p = (
        np.cov(rng.normal(size=(size, 3 * size + 2))).reshape(size, size) for size in (m, d, m)
    )
    offsets = {"transition_offset": rng.normal(size=m), "observation_offset": rng.normal(size=d)}
    return StateSpace.from_parameters(
        transition, rng.normal(size=(d, m)), q, r, rng.normal(size=m), p, **offsets, **arguments
    )


def gapped(model, length, share, seed=0):
    data = model.sample(1, length=length, random_state=seed)[0].reshape(length, -1)
    return np.where(np.random.default_rng(seed).random(data.shape) < share, np.nan, data)


def joint_normal(model, length):
    """The mean and covariance of all the states and then all the readings."""
    a, c, m = model.transition_, model.observation_, model.n_states_
    spread = np.linalg.inv(np.eye(length * m) - np.kron(np.eye(length, k=-1), a))
    mean = spread @ np.r_[model.initial_mean_, np.tile(model.transition_offset_, length - 1)]
    shocks = linalg.block_diag(
        model.initial_covariance_, *[model.transition_covariance_] * (length - 1)
    )
    both = np.r_[np.eye(length * m), np.kron(np.eye(length), c)]
    noise = linalg.block_diag(0 * shocks, *[model.observation_covariance_] * length)
    return both @ mean + np.r_[
        0 * mean, np.tile(model.observation_offset_, length)
    ], both @ spread @ shocks @ spread.T @ both.T + noise


@pytest.mark.parametrize(("m", "d"), [(1, 1), (3, 2), (2, 9)])
def test_everything_equals_conditioning_one_joint_normal(m, d):
    model = random_model(m, d)
    data = np.r_[gapped(model, 6, 0.4), np.full((2, d), np.nan)]
    (mean, covariance), known = joint_normal(model, 8), 8 * m + np.flatnonzero(~np.isnan(data))
    values, inner = data[~np.isnan(data)], covariance[np.ix_(known, known)]
    assert model.score(data) == pytest.approx(
        stats.multivariate_normal.logpdf(values, mean[known], inner)
    )
    gain = covariance[:, known] @ np.linalg.inv(inner)
    mean, variance = (
        mean + gain @ (values - mean[known]),
        (covariance - gain @ covariance[known]).diagonal(),
    )
    states = model.smooth(data)
    np.testing.assert_allclose(states.means.ravel(), mean[: 8 * m], atol=1e-9)
    np.testing.assert_allclose(np.einsum("tii->ti", states.covariances).ravel(), variance[: 8 * m])
    np.testing.assert_allclose(model.impute(data).ravel(), mean[8 * m :], atol=1e-9)
    low, high = model.forecast(data[:6], 2).interval(0.9)
    np.testing.assert_allclose(
        [low.ravel(), high.ravel()],
        stats.norm.interval(0.9, mean[-2 * d :], np.sqrt(variance[-2 * d :])),
    )
    drawn = np.reshape(model.impute([data] * 3000, draw=True, random_state=0), (3000, -1))
    np.testing.assert_allclose(drawn.var(axis=0), variance[8 * m :], rtol=0.12, atol=1e-9)
    continued = np.reshape(model.sample(3000, length=2, given=data[:6], random_state=0), (3000, -1))
    np.testing.assert_allclose(continued.var(axis=0), variance[-2 * d :], rtol=0.12)
    assert (
        np.abs(continued.mean(axis=0) - mean[-2 * d :]) < 0.1 * np.sqrt(variance[-2 * d :])
    ).all()
    np.testing.assert_allclose(
        model.sample_paths(data, 300, 0).var(axis=1).ravel(), variance[: 8 * m], rtol=0.35
    )


@pytest.mark.parametrize(("m", "d", "share"), [(1, 1, 0), (4, 3, 0), (4, 3, 0.01), (11, 5, 0.3)])
def test_equals_statsmodels(m, d, share):
    model = random_model(m, d)
    data = [gapped(model, length, share, seed) for seed, length in enumerate([700, 1, 40, 700])]
    filtered, smoothed = model.filter(data), model.smooth(data)
    for at, own in enumerate(data):
        other = KalmanSmoother(d, m, m, tolerance=0)
        other.bind(own.copy())
        other["transition"], other["design"], other["selection"] = (
            model.transition_,
            model.observation_,
            np.eye(m),
        )
        other["state_cov"], other["obs_cov"] = (
            model.transition_covariance_,
            model.observation_covariance_,
        )
        other["state_intercept"], other["obs_intercept"] = (
            model.transition_offset_,
            model.observation_offset_,
        )
        other.initialize_known(model.initial_mean_, model.initial_covariance_)
        expected = other.smooth()
        np.testing.assert_allclose(model.score_steps(data)[at], expected.llf_obs, atol=1e-8)
        np.testing.assert_allclose(model.predict(own), expected.forecasts.T, atol=1e-8)
        for found, name in (filtered, "filtered"), (smoothed, "smoothed"):
            np.testing.assert_allclose(
                found.means[at], getattr(expected, f"{name}_state").T, atol=1e-8
            )
            np.testing.assert_allclose(
                found.covariances[at], getattr(expected, f"{name}_state_cov").T, atol=1e-8
            )


@pytest.mark.parametrize("share", [0, 0.3])
def test_em_never_falls_and_reaches_the_truth(share):
    truth = random_model(2, 3)
    data = [gapped(truth, 100, share, seed) for seed in range(8)]
    model = StateSpace(2, max_iter=60, tol=0).fit(data)
    assert (np.diff(model.log_likelihoods_) > -1e-10).all() and model.score(data) > truth.score(
        data
    )
    assert model.log_likelihoods_[-1] == pytest.approx(model.score(data) / 100, abs=1e-3)


def test_em_finds_the_maximum_for_a_local_level():
    data = StateSpace.from_parameters(1, 1, 1500, 15000, 1000, 1).sample(
        1, length=100, random_state=1
    )[0]
    given = {"transition": 1, "observation": 1, "initial_mean": 0, "initial_covariance": 1e7}
    model = StateSpace(**given, fixed=list(given)).fit(data)
    best = optimize.minimize(
        lambda logs: -StateSpace.from_parameters(1, 1, *np.exp(logs), 0, 1e7).score(data), [7, 9]
    )
    np.testing.assert_allclose(
        [model.transition_covariance_.item(), model.observation_covariance_.item()],
        np.exp(best.x),
        rtol=0.03,
    )


def test_the_number_of_states_is_found():
    turn = 0.95 * np.array([[np.cos(0.5), -np.sin(0.5)], [np.sin(0.5), np.cos(0.5)]])
    truth = StateSpace.from_parameters(turn, [1, 0], 1, 2)
    assert StateSpace().fit(truth.sample(1, length=1500, random_state=0)).n_states_ == 2


def test_a_million_steps_with_an_outlier():
    data = np.random.default_rng(0).normal(size=10**6)
    data[5] = 1000
    means, covariances = StateSpace.from_parameters(1, 1, 0, 1, 0, 1e6).smooth(data)
    np.testing.assert_allclose(means[::1000, 0], data.mean(), atol=1e-7)
    assert covariances[-1].item() == pytest.approx(1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.eye(2), [[1, 0, 0]], 1, 1), "shape"),
        ((1, 1, -1, 1), "negative variance"),
        (("a", 1, 1, 1), "numbers"),
        ((np.nan, 1, 1, 1), "finite"),
    ],
)
def test_bad_parameters_are_refused(arguments, message):
    with pytest.raises(ptheta.PthetaError, match=message):
        StateSpace.from_parameters(*arguments)


LAGS = np.array([[[0.5, 0.2], [-0.3, 0.4]], [[0.2, 0], [0.1, -0.4]]])


def autoregression(n, seed=0):
    data = np.random.default_rng(seed).multivariate_normal([1, -2], [[1, 0.6], [0.6, 2]], n + 50)
    for t in range(2, len(data)):
        data[t] += LAGS[0] @ data[t - 1] + LAGS[1] @ data[t - 2]
    return data[50:]


@pytest.mark.parametrize("criterion", ["bic", "aic"])
def test_vector_ar_equals_statsmodels(criterion):
    data = autoregression(500)
    model, expected = (
        VectorAR(criterion=criterion, max_order=8).fit(data),
        VAR(data).fit(8, ic=criterion),
    )
    np.testing.assert_allclose(model.coefficients_, expected.coefs, atol=1e-10)
    np.testing.assert_allclose(model.intercept_, expected.intercept)
    np.testing.assert_allclose(model.covariance_, expected.sigma_u_mle)
    assert model.score_steps(data)[model.order_ :].sum() == pytest.approx(expected.llf)
    middle, _, upper = expected.forecast_interval(data, 5)
    forecast, shrink = model.forecast(data, 5), np.sqrt(expected.df_resid / expected.nobs)
    np.testing.assert_allclose(forecast.mean(), middle)
    np.testing.assert_allclose(forecast.interval()[1] - middle, (upper - middle) * shrink)


def test_vector_ar_learns_through_gaps_and_from_short_sequences():
    data = autoregression(4000)
    holed = np.where(np.random.default_rng(0).random(data.shape) < 0.35, np.nan, data)
    for own in holed, list(data.reshape(-1, 5, 2)):
        model = VectorAR().fit(own)
        np.testing.assert_allclose(model.coefficients_, LAGS, atol=0.09)
    assert (np.diff(VectorAR(2).fit(holed).log_likelihoods_) > -1e-10).all()


def test_white_noise_has_order_zero():
    data = np.random.default_rng(0).normal(3, 2, 1000)
    model = VectorAR().fit(data)
    assert model.order_ == 0 and model.score(data) == pytest.approx(
        stats.norm.logpdf(data, data.mean(), data.std()).sum()
    )
    with pytest.raises(ptheta.PthetaError, match="lower order"):
        VectorAR(9).fit(data[:12])


@pytest.mark.parametrize("n_bytes", [1, 5000])
@pytest.mark.parametrize("share", [0, 0.3])
def test_small_blocks_of_steps_change_nothing(n_bytes, share, monkeypatch):
    model = random_model(3, 2, max_iter=1, tol=0)
    data = [gapped(model, n, share, n) for n in (40, 1, 7, 90)]
    data.insert(2, data[0][:0])

    def results():
        by_step = (*model.filter(data), *model.smooth(data), model.score_steps(data))
        by_step += model.impute(data), model.predict(data), model.forecast(data, 2).interval()
        return [*map(np.concatenate, by_step), clone(model).fit(data).score_samples(data)]

    expected = results()
    monkeypatch.setattr(kalman, "_BLOCK_BYTES", n_bytes)
    for own, other in zip(results(), expected, strict=True):
        np.testing.assert_allclose(own, other, atol=1e-9)


def test_scattered_gaps_take_the_memory_of_a_block(monkeypatch):
    monkeypatch.setattr(kalman, "_BLOCK_BYTES", 2**19)
    model = random_model(16, 2, max_iter=1, tol=0)
    data = gapped(model, 8000, 0.3)
    for call in model.score, model.impute, clone(model).fit:
        call(data[:50])
        tracemalloc.start()
        call(data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < len(data) * 16 * 16 * 8 / 2


def test_an_autoregression_without_gaps_has_few_covariances():
    data = np.random.default_rng(0).normal(size=(3000, 3)).cumsum(axis=0)
    system = VectorAR(7).fit(data).system_
    run = kalman.Kalman(system, data, np.array([0, len(data)]))
    assert sum(len(part.matrices) for part in run.smoothed_parts(False, False)) < 30


def test_a_vector_ar_forecasts_from_its_last_steps_as_its_filter_does():
    data = autoregression(300)
    model = VectorAR(2).fit(data)
    np.testing.assert_allclose(
        np.array(model.forecast([data, data[:9]], 3).interval()),
        np.array(model.forecast([data, data[:9], data[:1]], 3).interval())[:, :2],
    )


def test_a_vector_ar_is_least_squares_on_weighted_sequences():
    data, weights = np.split(autoregression(200), [2, 50, 54, 120]), [1, 2, 0.5, 1, 3]
    rows = np.concatenate(
        [
            np.sqrt(weight) * np.c_[own[3:], own[2:-1], own[1:-2], own[:-3], np.ones(len(own) - 3)]
            for own, weight in zip(data[1:], weights[1:], strict=True)
        ]
    )
    model, expected = (
        VectorAR(3).fit(data, None, weights),
        linalg.lstsq(rows[:, 2:], rows[:, :2])[0],
    )
    np.testing.assert_allclose(np.c_[*model.coefficients_, model.intercept_], expected.T)


def test_the_moments_give_the_gradient_through_gaps():
    model, rng = random_model(2, 3), np.random.default_rng(0)
    data, system, bounds = gapped(model, 40, 0.3), model.system_, np.array([0, 15, 40])
    learner = Linear(system, frozenset(), 2, np.full(3, 1e-9))
    slopes = gradient(system, executor_of(data, bounds, None, 1).expect(learner).statistics)
    for name in PARTS:
        shift = 1e-6 * rng.normal(size=getattr(system, name).shape)
        shift = shift + shift.T if name.endswith("covariance") else shift
        up, down = (
            kalman.Kalman(replace(system, **{name: getattr(system, name) + own}), data, bounds)
            for own in (shift, -shift)
        )
        rise = (up.log_steps() - down.log_steps()).sum() / 2
        assert (getattr(slopes, name) * shift).sum() == pytest.approx(rise, rel=1e-5)


def test_leaps_never_fall_and_outclimb_plain_em_in_any_units():
    data = gapped(random_model(3, 2, 1), 200, 0.1)
    model = StateSpace(2).fit(data)
    assert model.converged_ and (np.diff(model.log_likelihoods_) > -1e-10).all()
    assert model.score(data) > StateSpace(2, max_iter=300, tol=0).fit(data).score(data)
    units = np.array([1e-3, 7e4])
    filled = StateSpace(2).fit(data * units).impute(data * units) / units
    np.testing.assert_allclose(filled, model.impute(data), atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: StateSpace(501).fit(np.arange(9.0)), "at most 500 states"),
        (lambda: StateSpace.from_parameters(1, np.ones((1, 10**5)), 1, 1), "at most 500 states"),
        (lambda: StateSpace(1).fit(np.arange(4002.0).reshape(2, -1)), "at most 2,000 readings"),
        (lambda: VectorAR(1001).fit(autoregression(9)), "at most 2,000"),
        (
            lambda: StateSpace.from_parameters(1, np.ones(500), 1, 1).smooth(np.zeros(5000)),
            "at most 4,294 steps",
        ),
    ],
)
def test_limits_are_refused_at_once(call, message):
    with pytest.raises(ptheta.PthetaError, match=message):
        call()
