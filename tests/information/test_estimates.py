import numpy as np
import pytest
from helpers import fitted, people

import ptheta
from ptheta import information as info
from ptheta.distributions import Normal

P = Normal([0, 0, 0], [[1, 0.5, 0], [0.5, 2, 0.3], [0, 0.3, 1]])
Q = Normal([1, 0, -0.5], [[1.5, 0, 0], [0, 1, -0.2], [0, -0.2, 0.8]])


@pytest.mark.parametrize("method", ["classifier", "neighbours"])
@pytest.mark.parametrize(
    ("kind", "exact"), [("kl", info.kl_divergence), ("js", info.js_divergence)]
)
def test_estimates_for_two_normals_are_within_five_percent(method, kind, exact):
    units = np.array([1, 1e6, 1e-6])
    first, second = P.sample(20_000, 0) * units, Q.sample(20_000, 1) * units
    found = info.estimate_divergence(first, second, kind, method=method, random_state=0)
    assert found == pytest.approx(exact(P, Q, random_state=0), rel=0.05)
    assert 0 < found.standard_error < 0.05 * found


@pytest.mark.parametrize("method", ["classifier", "neighbours"])
def test_rounded_samples_of_unequal_size(method):
    rng = np.random.default_rng(0)
    first, second = rng.poisson(3, 2000), rng.poisson(4.5, 6000)
    found = info.estimate_divergence(first, second, method=method, random_state=0)
    assert found == pytest.approx(3 * np.log(3 / 4.5) + 1.5, abs=0.06)


@pytest.mark.parametrize("other", [people(800, seed=1), people(800), people(12, seed=2)])
def test_the_same_source_has_not_drifted(other):
    found = info.drift(people(800), other, random_state=0)
    assert not found.has_drifted and repr(found).startswith("No difference")


def test_drift_names_the_columns_that_changed():
    later = people(800, seed=1)
    later = later.assign(
        weight=later["weight"] + 6, planet=np.where(later["member"], "Mars", "Earth")
    )
    found = info.drift(people(800), later[later.columns[::-1]], random_state=0)
    assert found.columns.query("drifted")["column"].tolist() == ["planet", "weight"]
    assert found.has_drifted and "new levels 0.0% -> " in repr(found) and 0.2 < found.js < 0.6


def test_drift_sees_a_broken_relation():
    later = people(800, seed=1)
    found = info.drift(
        people(800), later.assign(weight=later["weight"].to_numpy()[::-1]), random_state=0
    )
    assert found.has_drifted and not found.columns["drifted"].any()


def test_two_models_are_compared_by_their_likelihoods():
    found = info.drift(fitted(ptheta.Mixture), fitted(ptheta.Independent), random_state=0)
    assert found.has_drifted and found.kl.method == "Monte Carlo" and 0 < found.js < 1


def test_drift_sees_many_levels_shrink_and_an_empty_column_fill():
    rng = np.random.default_rng(0)
    first, second = (
        {"c": rng.integers(k, size=n).astype(str), "e": [fill] * n}
        for k, n, fill in ((300, 9000, np.nan), (100, 1000, 1.0))
    )
    columns = info.drift(first, second, column_types={"c": "categorical"}, random_state=0).columns
    assert columns["drifted"].all() and columns["js_bits"].tolist() == pytest.approx(
        [1, 0.42], abs=0.06
    )
