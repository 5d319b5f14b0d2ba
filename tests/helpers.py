"""Made-up tables with known structure, and models at settings that are quick to fit."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import ptheta
from ptheta.api.catalogue import TABLE_MODELS
from ptheta.data.table import Table

QUICK = {
    "GaussianMixture": {"n_components": 3},
    "Mixture": {"n_components": 4},
    "NADE": {"max_steps": 120, "hidden": 32},
    "NormalizingFlow": {"kind": "maf", "max_steps": 40, "hidden": 16, "n_layers": 2},
    "VAE": {"max_steps": 60, "hidden": 32, "n_score_draws": 32},
    "RBM": {"max_steps": 60, "hidden": 5, "n_gibbs_steps": 1},
    "BoltzmannMachine": {"max_steps": 60, "hidden": (4, 2), "n_gibbs_steps": 1},
    "Autoencoder": {"max_steps": 60, "hidden": 32},
    "GAN": {"max_steps": 30, "hidden": 32},
}
THOROUGH = {
    "NADE": {"max_steps": 700, "hidden": 64},
    "NormalizingFlow": {"max_steps": 400, "hidden": 32},
    "VAE": {"max_steps": 800, "hidden": 64, "n_score_draws": 64},
    "RBM": {"max_steps": 1500, "hidden": 10},
    "BoltzmannMachine": {"max_steps": 1500, "hidden": (8, 2)},
    "Autoencoder": {"max_steps": 800, "hidden": 64, "n_latents": 10},
    "GAN": {"max_steps": 1200, "hidden": 64},
}


def models_where(able=lambda abilities: True):
    chosen = [family for family in TABLE_MODELS if able(family.abilities)]
    return pytest.mark.parametrize("family", chosen, ids=lambda family: family.__name__)


every_model = models_where()
mixed_models = models_where(lambda abilities: abilities.columns == "any")
scoring_models = models_where(lambda abilities: abilities.likelihood)
mixed_scoring_models = models_where(
    lambda abilities: abilities.likelihood and abilities.columns == "any"
)


class _AsTableModel:
    """A classifier under the contract of all models. Its label is `job`, or one that it hides."""

    def fit(self, X, y=None, sample_weight=None):
        table = Table.of(X)
        return super().fit(
            X, "job" if "job" in table.names else np.arange(table.n_rows) % 2 > 0, sample_weight
        )

    def sample(self, *arguments, **options):
        rows = super().sample(*arguments, **options)
        return rows if self.target_ == "job" else Table(rows).without(self._position).source

    def score(self, X, y=None):
        return self.score_samples(X).mean()


class NaiveBayes(_AsTableModel, ptheta.NaiveBayes):
    pass


class AODE(_AsTableModel, ptheta.AODE):
    pass


def quick(family, **arguments):
    family = {ptheta.NaiveBayes: NaiveBayes, ptheta.AODE: AODE}.get(family, family)
    return family(**{"random_state": 0, **QUICK.get(family.__name__, {}), **arguments})


def people(n=1500, seed=0):
    """Every kind of column. `pay` is missing exactly where `job` is "none"."""
    rng = np.random.default_rng(seed)
    job = rng.choice(["clerk", "miner", "none"], n, p=[0.5, 0.3, 0.2])
    height = rng.normal(170, 8, n) + 6 * (job == "miner")
    return pd.DataFrame(
        {
            "email": [f"person{seed}x{i}@example.org" for i in range(n)],
            "job": job,
            "age": rng.integers(18, 70, n),
            "height": height.round(1),
            "weight": 0.9 * height - 85 + rng.normal(0, 5, n),
            "pay": np.where(job == "none", np.nan, rng.lognormal(8, 0.6, n).round(2)),
            "gain": np.where(rng.random(n) < 0.8, 0, rng.lognormal(6, 1, n)).astype(int),
            "visits": rng.poisson(2, n),
            "rating": rng.choice([1, 2, 3, 4, 5], n, p=[0.05, 0.2, 0.5, 0.2, 0.05]),
            "member": rng.random(n) < 0.3,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "planet": "Earth",
        }
    )


def measurements(n=1500, seed=0):
    """Three real columns in two clusters, with gaps in the last."""
    rng = np.random.default_rng(seed)
    height = rng.normal(0, 1, n) + 5 * (rng.random(n) < 0.4)
    weight = 0.8 * height + rng.normal(-1, 0.7, n)
    pay = np.where(rng.random(n) < 0.1, np.nan, rng.normal(0, 2, n))
    return pd.DataFrame({"height": height, "weight": weight, "pay": pay})


def table_for(family, n=1500, seed=0):
    return (people if family.abilities.columns == "any" else measurements)(n, seed)


def thorough(family, **arguments):
    return quick(family, **THOROUGH.get(family.__name__, {}) | arguments)


@cache
def fitted(family):
    return thorough(family).fit(table_for(family))


def verdicts(model, rows):
    """A repeatable number for each row: its score, or what the model has in place of one."""
    if model.abilities.likelihood:
        return model.score_samples(rows)
    return (model.discriminate if hasattr(model, "discriminate") else model.reconstruction_error)(
        rows
    )


def assert_shares(drawn, probabilities, sigmas=4.5):
    """The frequency of each value is within sampling error of its probability."""
    counts = pd.Series(drawn).value_counts()
    for value, p in probabilities.items():
        error = np.sqrt(max(p * (1 - p), 2 / len(drawn)) / len(drawn))
        assert abs(counts.get(value, 0) / len(drawn) - p) < sigmas * error, value


def visits(n=12, seed=0):
    """A long table: weekly visits of n people, who are well or ill for some weeks at a time."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(20, 40, n)
    weeks = np.concatenate([np.arange(length) for length in lengths])
    ill = (rng.random(len(weeks)) < 0.12).cumsum() % 2
    table = pd.DataFrame(
        {
            "who": np.repeat([f"patient {seed}x{i}" for i in range(n)], lengths),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * weeks, "D"),
            "mood": np.where(
                rng.random(len(ill)) < 0.1 + 0.7 * ill,
                "low",
                rng.choice(["fine", "good"], len(ill)),
            ),
            "pulse": rng.normal(62 + 18 * ill, 4),
            "weight": rng.normal(70 - 3 * ill, 2),
            "calls": rng.poisson(1 + 4 * ill),
        }
    )
    return table.assign(
        **{name: table[name].mask(rng.random(len(ill)) < 0.08) for name in ("mood", "pulse")}
    )
