"""Made-up data of each kind, and models that start from given parameters."""

import copy

import numpy as np
import pandas as pd

import ptheta
from ptheta.distributions import Normal

GRAMMAR = "S -> S S [0.3] | A [0.4] | 'x' [0.3]\nA -> 'x' [0.5] | 'y' [0.5]"


def orders(n=4000, seed=0):
    """Sorted by shop. The last row has a shop of its own, the largest price and the only gap."""
    rng = np.random.default_rng(seed)
    shop = np.sort(rng.integers(3, size=n))
    frame = pd.DataFrame(
        {
            "shop": np.array(["north", "east", "south"])[shop],
            "weight": rng.normal(10 * shop, 1 + shop),
            "price": (20 + rng.lognormal(shop / 2, 0.4)).round(2),
            "items": rng.poisson(2 + shop),
        }
    )
    frame.iloc[-1] = "west", np.nan, 99.125, 3
    return frame


def points(n=5000, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 3)) + 3 * np.sort(rng.integers(3, size=(n, 1)), axis=0)


def started_gaussians(**arguments):
    start = {
        "weights_init": np.full(3, 1 / 3),
        "means_init": np.arange(9.0).reshape(3, 3),
        "precisions_init": np.tile(np.eye(3), (3, 1, 1)),
    }
    return ptheta.GaussianMixture(3, **start | {"tol": 0, "max_iter": 6} | arguments)


def warmed(model):
    return copy.deepcopy(model).set_params(warm_start=True, tol=0, max_iter=4)


def walks(n=150, seed=0):
    """A long table of sequences of 20 steps."""
    truth = ptheta.HMM.from_parameters(
        [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], {"x": Normal([0, 4], [1, 1])}
    )
    steps = pd.concat(truth.sample(n, length=20, random_state=seed), ignore_index=True)
    return steps.assign(who=np.repeat(np.arange(n), 20))


def started_hmm(**arguments):
    emissions = {"x": Normal([1, 2], [3, 3])}
    return ptheta.HMM(
        **{"tol": 0, "max_iter": 5} | arguments,
        transitions=np.full((2, 2), 0.5),
        emissions=emissions,
    )


def documents(n=900, seed=0):
    topics, rng = (
        np.random.default_rng(9).dirichlet(np.full(120, 0.05), 4),
        np.random.default_rng(seed),
    )
    return [
        [f"w{word}" for word in rng.choice(120, 40, p=own)]
        for own in rng.dirichlet([0.2] * 4, n) @ topics
    ]


def sentences(n=120, seed=0):
    truth = ptheta.PCFG.from_string("S -> S S [0.35] | 'x' [0.5] | 'y' [0.15]")
    return [own for own in truth.sample(n, random_state=seed) if len(own) < 12]
