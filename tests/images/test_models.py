"""Each family against its oracle."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from pictures import lamps, small
from scipy.special import logsumexp
from scipy.stats import chisquare, multivariate_normal

import ptheta
from ptheta.data.images.form import Form
from ptheta.models.neural.noise import Fresh
from ptheta.models.pixels.layout import Layout
from ptheta.models.pixels.networks.families import build
from ptheta.models.pixels.networks.head import Head

rasters = pytest.mark.parametrize("kind", ["gated", "recurrent"])


def shaken(kind, form, depth=3, widths=(6,)):
    """A network whose weights are far from where they start."""
    rng = np.random.default_rng(0)
    network = build(Layout(kind, form, 2, widths, depth), rng).requires_grad_(False)
    for weights in network.parameters():
        weights += 0.1 * torch.from_numpy(rng.standard_normal(weights.shape, np.float32))
    return network


def every_image(n_levels, *shape):
    cells = np.array(list(itertools.product(range(n_levels), repeat=np.prod(shape))), np.uint8)
    return cells.reshape(-1, *shape).astype(bool if n_levels == 2 else np.uint8)


@pytest.mark.parametrize("family", [ptheta.PixelCNN, ptheta.PixelRNN])
@pytest.mark.parametrize("space", [(2, 3, 3), (2, 2, 1, 3), (256, 1, 2)], ids=str)
def test_probabilities_sum_to_one_and_samples_follow_them(family, space):
    everything, rng = every_image(*space), np.random.default_rng(0)
    training = everything[rng.integers(len(everything), size=60) // 3]
    model = small(family, 20).fit(ptheta.Images(training, rng.random(60) < 0.3))
    given = ptheta.Images(everything, np.ones(len(everything), bool))
    assert logsumexp(model.score_samples(given)) == pytest.approx(0, abs=1e-4)
    chances = np.exp(model.score_samples(everything))
    assert chances.sum() == pytest.approx(1, abs=1e-4)
    drawn = model.sample(20_000, random_state=0).array.reshape(20_000, -1)
    codes = drawn @ space[0] ** np.arange(drawn.shape[1])[::-1]
    groups = np.empty(len(chances), int)
    groups[np.argsort(chances)] = np.minimum(20 * np.sort(chances).cumsum(), 19)
    expected, found = np.bincount(groups, chances), np.bincount(groups[codes], minlength=20)
    used = expected > 0
    assert chisquare(found[used], expected[used] / expected.sum() * 20_000).pvalue > 0.001


@rasters
def test_a_pixel_sees_every_earlier_pixel_and_no_other(kind):
    network = shaken(kind, Form.of_mode(6, 7, "colour"), depth=4).double()
    x, context = torch.linspace(-0.9, 0.9, 126).double().view(1, 6, 7, 3), torch.ones(1, 2).double()
    slopes = torch.autograd.functional.jacobian(lambda x: network(x, context).sum(-1), x)
    np.testing.assert_array_equal(slopes.abs().sum(-1).view(42, 42) > 0, np.tri(42, k=-1))


def test_a_colour_pixel_sums_to_one_in_each_channel_given_the_earlier():
    head, rng = Head(Form.of_mode(1, 1, "colour"), 3), np.random.default_rng(0)
    outputs = torch.from_numpy(rng.normal(0, 0.5, head.width))
    levels = torch.linspace(-1, 1, 256).double()
    chances = head.chances(Fresh.of_size(60_000, rng), (1, 1), 1.0)[:, 0, 0].double()
    drawn = head.draw(outputs.expand(60_000, -1), chances)
    for red in 0, 255:
        pixels = torch.cartesian_prod(levels[red, None], levels, levels)
        joint = head.log_prob(outputs.expand(len(pixels), -1), pixels).exp()
        own = drawn[(drawn[:, 0] - levels[red]).abs() < 1e-6]
        assert len(own) / len(drawn) == pytest.approx(joint.sum().item(), abs=0.004)
        np.testing.assert_allclose(
            own.mean(0), joint @ pixels / joint.sum(), atol=3 / len(own) ** 0.5
        )


@rasters
@pytest.mark.parametrize("mode", ["binary", "grey", "colour"])
def test_cached_sampling_is_the_naive_loop(kind, mode):
    network, context = shaken(kind, Form.of_mode(7, 6, mode)), torch.tensor([[1.0, 0], [0, -1]])
    chances = network.head.chances(Fresh(context, np.random.default_rng(0)), (7, 6), 1.0)
    naive = torch.zeros(2, *network.form.shape)
    for i, j in np.ndindex(7, 6):
        naive[:, i, j] = network.head.draw(network(naive, context)[:, i, j], chances[:, i, j])
    torch.testing.assert_close(network.sweep(context, chances), naive, atol=1e-6, rtol=0)


@rasters
@pytest.mark.parametrize("mode", ["binary", "colour"])
def test_a_sweep_of_many_images_keeps_known_pixels_and_draws_the_rest_given_them(kind, mode):
    network, rng = shaken(kind, Form.of_mode(5, 9, mode), widths=(7,)), np.random.default_rng(0)
    context = torch.from_numpy(rng.standard_normal((70, 2), np.float32))
    chances = network.head.chances(Fresh(context, rng), (5, 9), 1.0)
    x = network.scaled(
        torch.from_numpy(rng.integers(network.form.n_levels, size=chances.shape[:4]))
    )
    hidden = torch.from_numpy(rng.random((70, 5, 9, 1)) < 0.6)
    swept = network.sweep(context, chances, x.masked_fill(hidden, torch.nan))
    expected = torch.where(hidden, network.head.draw(network(swept, context), chances), x)
    # Rounding error can tip a value that lies between two levels.
    assert ((swept - expected).abs() > 1e-6).float().mean() < 1e-3


def test_completing_the_last_pixels_is_exact():
    everything = every_image(2, 2, 2)
    model = small(ptheta.PixelCNN, 40).fit(everything[[0, 3, 12, 13, 13, 14] * 10])
    chances = np.exp(model.score_samples(everything[12:]))
    filled = model.impute(everything[[12] * 4000], mask=[[0, 0], [1, 1]], draw=True, random_state=0)
    found = np.bincount(filled[:, 1] @ [2, 1], minlength=4) / 4000
    np.testing.assert_allclose(found, chances / chances.sum(), atol=0.025)


def test_glow_inverts_and_knows_its_jacobian():
    network = shaken("glow", Form.of_mode(4, 4, "colour"), 2, (4, 4)).double()
    points, context = (
        torch.linspace(-2, 2, 48).double().sin().view(1, 4, 4, 3),
        torch.ones(1, 2).double(),
    )
    latents, log_slope = network(points, context)
    torch.testing.assert_close(network.inverse(latents, context), points)
    slopes = torch.autograd.functional.jacobian(lambda x: network(x, context)[0], points)
    torch.testing.assert_close(slopes.view(48, 48).slogdet()[1], log_slope[0])


@pytest.mark.parametrize("family", [ptheta.VAE, ptheta.VAEGAN])
@pytest.mark.parametrize("space", [(2, 2, 2), (256, 1, 1)], ids=str)
def test_a_bound_lies_a_little_below_how_often_samples_come(family, space):
    everything, rng = every_image(*space), np.random.default_rng(0)
    model = small(family, 120, n_score_draws=2000 if space[0] == 2 else 50).fit(
        everything[rng.binomial(len(everything) - 1, rng.beta(2, 2, 300))]
    )
    bounds = np.exp(model.score_samples(everything))
    assert 0.6 < bounds.sum() < 1.15
    drawn = model.sample(20_000, random_state=0).reshape(20_000, -1)
    shares = np.bincount(drawn @ space[0] ** np.arange(drawn.shape[1])[::-1], minlength=len(bounds))
    assert np.abs(shares.cumsum() / 20_000 - bounds.cumsum() / bounds.sum()).max() < 0.1


def test_glow_dequantises_into_each_level_with_the_density_it_states():
    network = shaken("glow", Form.of_mode(3, 2, "grey"), 1)
    levels = torch.tensor([0, 1, 77, 128, 254, 255]).view(1, 3, 2, 1)

    def dequantised(normal):
        noise = SimpleNamespace(normal=lambda *_: normal.view(1, 1, 8))
        return network._dequantised(network.scaled(levels), noise)

    normal = torch.linspace(-1.5, 1.5, 8)
    points, log_density = dequantised(normal)
    assert torch.equal(torch.bucketize(points[:, :3].contiguous(), network.edges), levels)
    slopes = torch.autograd.functional.jacobian(lambda own: dequantised(own)[0].flatten(), normal)
    expected = multivariate_normal(np.zeros(8)).logpdf(normal) - slopes.slogdet()[1]
    assert log_density.item() == pytest.approx(expected.item(), abs=1e-3)


def test_a_flow_gives_back_each_image():
    images = lamps(20, "colour")
    model = small(ptheta.NormalizingFlow).fit(images)
    np.testing.assert_array_equal(back := model.inverse_transform(model.transform(images)), images)
    pd.testing.assert_frame_equal(back.attributes, images.attributes)


def factor_images(n, seed=0):
    """Two attributes that never come together, and three factors."""
    truth, rng = np.random.default_rng(9), np.random.default_rng(seed)
    effects, loadings = truth.normal(0, 12, (2, 36)), truth.normal(0, 10, (3, 36))
    flags = np.eye(3, 2, dtype=bool)[rng.integers(3, size=n)]
    levels = (
        128 + flags @ effects + rng.standard_normal((n, 3)) @ loadings + rng.normal(0, 3, (n, 36))
    )
    frame = pd.DataFrame(flags, columns=["beard", "bow"])
    return ptheta.Images(levels.round().clip(0, 255).reshape(n, 4, 3, 3), frame), effects, loadings


def test_pixel_gaussian_is_the_dense_gaussian():
    (images, effects, loadings), test = factor_images(3000), factor_images(50, seed=1)[0]
    model = ptheta.PixelGaussian(random_state=0).fit(images)
    assert 3 <= model.rank_ <= 4 and model.doubt_ == 0 and not model.mirror_
    factors = model.components_.reshape(model.rank_, -1).astype(float)
    covariance = factors.T @ factors + np.diag(model.noise_variance_.ravel())
    np.testing.assert_allclose(
        covariance, loadings.T @ loadings + 9 * np.eye(36), atol=25, rtol=0.1
    )

    plain = test.where({"beard": False, "bow": False})
    vectors = model.transform(plain[:1]) * (np.arange(model.rank_ + 4) >= model.rank_)
    mean = model.images_.painter.decode(*np.hsplit(vectors, [model.rank_])).ravel()
    values = plain.array.reshape(len(plain), -1)
    dense = multivariate_normal(mean, covariance)
    np.testing.assert_allclose(model.score_samples(plain), dense.logpdf(values), rtol=1e-6)
    jitter = np.random.default_rng(0).random((4000, 36)) - 0.5
    recorded = model.images_.score_samples(plain[:1], as_recorded=True)
    assert recorded[0] == pytest.approx(dense.logpdf(values[0] + jitter).mean(), abs=0.03)

    mask = np.random.default_rng(0).random((4, 3)) < 0.6
    hid = np.repeat(mask.ravel(), 3)
    slopes = np.linalg.solve(covariance[~hid][:, ~hid], covariance[~hid][:, hid])
    filled = model.impute(plain, mask=mask).array.reshape(len(plain), -1)
    assert np.abs(filled[:, hid] - mean[hid] - (values - mean)[:, ~hid] @ slopes).max() <= 0.501
    draws = model.impute(plain[[0] * 4000], mask=mask, draw=True, random_state=0).array
    left = covariance[hid][:, hid] - covariance[hid][:, ~hid] @ slopes
    np.testing.assert_allclose(np.cov(draws.reshape(4000, -1)[:, hid].T), left, atol=1.5, rtol=0.1)

    both = model.sample(4000, given={"beard": True, "bow": True}, random_state=0)
    np.testing.assert_allclose(both.mean().ravel(), 128 + effects.sum(axis=0), atol=4)
    np.testing.assert_allclose(
        np.cov(both.array.reshape(4000, -1).T), covariance, atol=30, rtol=0.1
    )


def test_independent_pixels_and_weights():
    images, counts = lamps(50).select(), np.arange(50) % 3
    model = ptheta.PixelGaussian(0).fit(images, sample_weight=counts)
    repeated = images[np.repeat(np.arange(50), counts)]
    np.testing.assert_allclose(model.mean_, repeated.mean())
    np.testing.assert_allclose(
        model.score_samples(images),
        ptheta.PixelGaussian(0).fit(repeated).score_samples(images),
        rtol=1e-5,
    )


def test_a_level_of_one_image_does_not_hold_that_image():
    pixels = np.random.default_rng(0).integers(256, size=(41, 8, 8), dtype=np.uint8)
    model = ptheta.PixelGaussian(0).fit(ptheta.Images(pixels, ["rare"] + ["a", "b"] * 20))
    mean = model.sample(given={"label": "rare"}, temperature=0).array
    assert np.abs(mean - pixels.mean(axis=0)).max() < 3


def test_unknown_attributes_are_summed_out():
    images = factor_images(300)[0]
    model, first = ptheta.PixelGaussian(1).fit(images), images.array[:1]
    ways = pd.DataFrame(itertools.product([False, True], repeat=2), columns=["beard", "bow"])
    prior = model.images_.attributes.guide.model.score_samples(ways)
    joint = model.score_samples(ptheta.Images(first.repeat(4, 0), ways)) + prior
    assert model.score_samples(first)[0] == pytest.approx(logsumexp(joint))
    half = ptheta.Images(first, {"beard": [True]})
    assert model.score_samples(half)[0] == pytest.approx(
        logsumexp(joint[2:]) - logsumexp(prior[2:])
    )


def test_a_number_is_an_attribute_too():
    rng = np.random.default_rng(0)
    ages = rng.integers(20, 80, 400).astype(float)
    pixels = (2 * ages[:, None, None] + rng.normal(0, 2, (400, 3, 3))).round()
    ages[::9] = np.nan
    known = ptheta.Images(pixels, {"age": ages, "name": [f"person {i}" for i in range(400)]})
    model = ptheta.PixelGaussian(random_state=0).fit(known[~np.isnan(ages)])
    drawn = model.sample(200, given={"age": ptheta.between(30, 40)}, random_state=0)
    assert list(drawn.attributes) == ["age"] and drawn.attributes["age"].between(30, 40).all()
    assert drawn.mean().mean() == pytest.approx(2 * drawn.attributes["age"].mean(), abs=2)
    assert np.abs(model.edit(known, {"age": 50}).array.mean(axis=(1, 2)) - 100).max() < 6
