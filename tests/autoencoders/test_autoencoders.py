import numpy as np
import pytest
import torch
from helpers import fitted, people
from scipy import stats

import ptheta
from ptheta import VAE, Autoencoder
from ptheta.models.autoencoders.layout import Layout
from ptheta.models.autoencoders.networks import Variational
from ptheta.models.neural.noise import Fresh
from ptheta.models.neural.packing import Packing


def factors(n, seed=0, n_columns=8, noise=0.3):
    """Rows of a linear-Gaussian model with two latents, and their covariance."""
    loadings = np.random.default_rng(0).normal(size=(2, n_columns))
    rng = np.random.default_rng(seed + 1)
    rows = rng.normal(size=(n, 2)) @ loadings + noise * rng.normal(size=(n, n_columns))
    return rows, loadings.T @ loadings + noise**2 * np.eye(n_columns)


@torch.no_grad()
def test_the_bound_lies_under_and_closes_on_a_linear_gaussian_likelihood():
    rng = np.random.default_rng(0)
    network = Variational(Layout(Packing([], 4), (8,), 2, n_components=1), rng).double()
    network.decoder.activation = lambda hidden: hidden
    network.decoder.weights[-1][4:] = 0
    origin, *units = network.outputs(torch.eye(3, 2).double().roll(1, 0)).numpy()
    loadings = (units - origin)[:, :4]
    exact = stats.multivariate_normal(
        origin[:4], loadings.T @ loadings + np.diag(np.exp(2 * origin[4:]))
    )
    rows = torch.tensor(exact.rvs(1000, random_state=0))
    batch, noise = network.heads.read(rows), Fresh(rows, rng)
    bounds = [float(network.log_marginal(batch, n, noise).mean()) for n in (1, 8, 1024)]
    gaps = exact.logpdf(rows).mean() - np.array(bounds)
    assert gaps[0] > gaps[1] > gaps[2] > -0.002 and gaps[0] > 0.2 and gaps[2] < 0.005


def test_a_trained_vae_nears_the_truth_and_keeps_its_latents_in_use():
    (rows, covariance), fresh = factors(5000), factors(1000, seed=1)[0]
    model = VAE(max_steps=1000, prior="normal", n_training_draws=1, random_state=0).fit(rows)
    exact = stats.multivariate_normal(cov=covariance).logpdf(fresh).mean()
    assert exact - 0.25 < model.elbo(fresh).mean() < model.score(fresh) < exact + 0.02
    assert model.history_.measures["active_latents"][-1] >= 2
    hidden = fresh.copy()
    hidden[:, :2] = np.nan
    best = fresh[:, 2:] @ np.linalg.solve(covariance[2:, 2:], covariance[2:, :2])
    assert np.abs(model.impute(hidden)[:, :2] - best).mean() < 0.06


def test_beta_trades_detail_for_a_shorter_code():
    rows = factors(2000)[0]
    low, high = (VAE(beta=beta, max_steps=300, random_state=0).fit(rows) for beta in (0.3, 4.0))
    assert (
        low.history_.measures["kl_divergence"][-1] > high.history_.measures["kl_divergence"][-1] + 1
    )


def test_scores_repeat_whatever_rows_are_beside_them():
    model, rows = fitted(VAE), people(60, seed=2)
    np.testing.assert_allclose(model.score_samples(rows[::-3]), model.score_samples(rows)[::-3])


def test_an_autoencoder_rebuilds_usual_rows_and_not_odd_ones():
    (rows, covariance), fresh = factors(3000, noise=0.05), factors(300, seed=1, noise=0.05)[0]
    model = Autoencoder(n_latents=2, max_steps=800, random_state=0).fit(rows)
    codes, odd = model.transform(fresh), np.random.default_rng(0).permuted(fresh, axis=0)
    assert codes.shape == (300, 2) and np.abs(model.inverse_transform(codes) - fresh).mean() < 0.12
    assert np.quantile(model.reconstruction_error(fresh), 0.95) < np.quantile(
        model.reconstruction_error(odd), 0.05
    )
    drawn = model.sample(5000, random_state=0)
    np.testing.assert_allclose(np.cov(drawn.T), covariance, atol=0.25, rtol=0.1)
    with pytest.raises(ptheta.PthetaError, match=r"shape \(rows, 2\)"):
        model.inverse_transform(np.zeros((3, 5)))


def test_what_was_never_seen_has_a_large_error():
    model, row = fitted(Autoencoder), people(1, seed=1)
    odd = [
        row.assign(job="pilot"),
        row.assign(planet="Mars"),
        row.assign(weight=1e4),
        row.assign(weight=1e6),
    ]
    errors = [model.reconstruction_error(own)[0] for own in odd]
    assert (
        min(errors) > np.quantile(model.reconstruction_error(people(200)), 0.95)
        and errors[3] > errors[2]
    )


def test_an_empty_column_comes_back_empty():
    rows = people(60).assign(pay=np.nan)
    model = Autoencoder(max_steps=5).fit(rows)
    assert model.inverse_transform(model.transform(rows))["pay"].isna().all()
