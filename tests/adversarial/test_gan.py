import logging

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import fitted
from scipy import stats

import ptheta
from ptheta import GAN
from ptheta.fitting.plan import Plan
from ptheta.fitting.trainer import train
from ptheta.models.adversarial.layout import Layout
from ptheta.models.adversarial.losses import Game
from ptheta.models.adversarial.networks import Rivals
from ptheta.models.neural.packing import Packing

CENTRES = 2 * np.column_stack([f(np.arange(8) * np.pi / 4) for f in (np.cos, np.sin)])


def ring(n, deviation=0.02):
    rng = np.random.default_rng(0)
    return CENTRES[rng.integers(8, size=n)] + deviation * rng.normal(size=(n, 2))


class AgainstAFixedGenerator(Game):
    def turns(self):
        return super().turns()[:1]

    def judge(self, rows, weights, batch_size):
        measures = super().judge(rows, weights, batch_size)
        return measures | {"loss": -measures["js_divergence"]}


def test_against_a_fixed_generator_the_discriminator_nears_the_ideal_one():
    rng = np.random.default_rng(0)
    network = Rivals(Layout(Packing([], 1), (32, 32), 1, [], "minimax"), rng)
    network.generator = torch.nn.Identity()
    real, fake = stats.norm(1, 0.6), stats.norm(0, 1)
    data = real.rvs((20_000, 1), rng).astype(np.float32)
    history = train(AgainstAFixedGenerator(network, 0), data, None, Plan(800, 512, 0.01, 0), 0)[0]
    x = np.linspace(-6, 6, 1201)
    ideal = real.pdf(x) / (real.pdf(x) + fake.pdf(x))
    found = network.logits(torch.tensor(x[:, None]).float()).sigmoid().detach().numpy()
    assert np.abs(found - ideal)[np.abs(x) < 2].max() < 0.04
    middle = (real.pdf(x) + fake.pdf(x)) / 2
    divergence = sum(stats.entropy(own.pdf(x), middle) for own in (real, fake)) / 2
    assert history.measures["js_divergence"][-1] == pytest.approx(divergence, abs=0.02)


def test_every_mode_of_a_ring_is_covered_in_any_units():
    units, shift = np.array([1e-3, 1e6]), np.array([5, -1e7])
    model = GAN(random_state=0).fit(ring(5000) * units + shift)
    drawn = (model.sample(4000, random_state=0) - shift) / units
    distances = np.linalg.norm(drawn[:, None] - CENTRES, axis=2)
    near = distances.argmin(axis=1)[distances.min(axis=1) < 0.06]
    assert len(near) > 0.8 * 4000 and np.bincount(near, minlength=8).min() > 250
    assert not model.collapsed_


@pytest.mark.parametrize("loss", ["minimax", "non-saturating", "wasserstein"])
def test_each_loss_learns_a_correlation(loss):
    rows = np.random.default_rng(0).multivariate_normal([0, 0], [[1, -0.8], [-0.8, 1]], 3000)
    model = GAN(loss=loss, max_steps=800, hidden=32, random_state=0).fit(rows)
    assert np.corrcoef(model.sample(3000, random_state=0).T)[0, 1] == pytest.approx(-0.8, abs=0.1)
    assert model.history_.measures["js_divergence"][-1] < 0.05


def test_collapse_is_reported(caplog):
    with caplog.at_level(logging.WARNING, "ptheta"):
        model = GAN(max_steps=16, learning_rate=1e-6, random_state=0).fit(ring(3000))
    assert model.collapsed_ and "collapsed" in caplog.text and not fitted(GAN).collapsed_


@pytest.mark.parametrize("context", [None, "kind", ["kind", "size"]])
def test_asked_for_a_level_it_gives_that_level_and_its_numbers(context, tmp_path):
    rng = np.random.default_rng(0)
    kind = rng.choice(list("abc"), 3000, p=[0.1, 0.3, 0.6])
    rows = pd.DataFrame(
        {"kind": kind, "size": rng.integers(1, 40, 3000), "x": rng.normal(6.0 * (kind == "a"))}
    )
    GAN(context=context, max_steps=1200, hidden=48, random_state=0).fit(rows).save(tmp_path / "gan")
    model = ptheta.load(tmp_path / "gan")
    for drawn in (
        model.sample(500, given={"kind": "a"}, random_state=0),
        model.sample(given=pd.DataFrame({"kind": ["a"] * 500}), random_state=0),
    ):
        assert (drawn["kind"] == "a").all() and drawn["x"].median() == pytest.approx(6, abs=0.7)
    free = model.sample(4000, random_state=0)
    assert (free["kind"] == "a").mean() == pytest.approx(0.1, abs=0.03)
    assert set(model.impute(pd.DataFrame({"kind": None, "size": 9, "x": [6.0, 6.5]}))["kind"]) == {
        "a"
    }
