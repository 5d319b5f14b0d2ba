"""One model of each family, in threads and in other processes, gives what it gives alone."""

import multiprocessing
import pickle
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from operator import methodcaller

import numpy as np
import pandas as pd
import pytest
from helpers import measurements, people, visits
from pictures import lamps
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import ptheta
from ptheta.core.progress import is_muted, muted
from ptheta.core.threads import map_items

pytestmark = pytest.mark.xdist_group("sharing")

SHORT = {"max_iter": 4, "tol": 0, "random_state": 0}
VISITS = ptheta.Sequences(visits(4), by="who", order="day")
READINGS = ptheta.Sequences(visits(4)[["who", "pulse", "weight"]], by="who")
WORDS = np.random.default_rng(0).choice(list("abcdef"), (40, 6)).tolist()
CLASSICAL = {
    # With enough rows for its own threads to start.
    "GaussianMixture": (ptheta.GaussianMixture(2, n_jobs=2, **SHORT), measurements(40_000)),
    "Mixture": (ptheta.Mixture(2, n_init=1, **SHORT), people(200)),
    "AODE": (ptheta.AODE(target="job"), people(200)),
    "HMM": (ptheta.HMM(2, **SHORT), VISITS),
    "StateSpace": (ptheta.StateSpace(2, **SHORT), READINGS),
    "MarkovChain": (ptheta.MarkovChain(2), WORDS),
    "LDA": (ptheta.LDA(2, **SHORT), WORDS),
    "PCFG": (ptheta.PCFG("S -> S S [0.3] | 'x' [0.7]", **SHORT), [["x"] * n for n in range(1, 9)]),
    "PixelGaussian": (ptheta.PixelGaussian(random_state=0), lamps(60)),
}
NEURAL = {
    name: (getattr(ptheta, name)(max_steps=5, hidden=8, random_state=0), people(60))
    for name in ("NADE", "NormalizingFlow", "VAE", "RBM")
}
CASES = CLASSICAL | NEURAL


def fitted(name):
    model, data = CASES[name]
    return clone(model).fit(data)


def outcome(model, name):
    drawn = model.sample(3, random_state=1)
    shown = drawn.to_csv() if isinstance(drawn, pd.DataFrame) else str([*drawn])
    return np.asarray(model.score_samples(CASES[name][1])).tolist(), shown


@cache
def alone(name):
    model = fitted(name)
    return model, outcome(model, name)


@pytest.fixture
def threads():
    """They take turns often, so that any shared state shows."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(3) as pool:
        yield pool
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("name", CASES)
def test_threads_fit_at_once_and_share_a_model(threads, name):
    model, expected = alone(name)
    # A copy has worked out nothing yet, so the threads race to do that too.
    shared = pickle.loads(pickle.dumps(model))
    models = [*threads.map(fitted, [name] * 3), *[shared] * 3]
    assert all(own == expected for own in threads.map(partial(outcome, name=name), models))
    assert ConvergenceWarning not in [category for _, _, category, *_ in warnings.filters]


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_fit_and_score_after_their_parent_has(method):
    names = [*CLASSICAL, *["NADE"] * (method == "fork")]
    expected = {name: alone(name) for name in names}
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        for name, (model, (scores, drawn)) in expected.items():
            template, data = CASES[name]
            theirs = pool.submit(methodcaller("fit", data), template).result(120)
            assert outcome(theirs, name) == (scores, drawn)
            found = pool.submit(methodcaller("score_samples", data), model).result(120)
            assert found.tolist() == scores


def test_helping_threads_share_the_callers_settings():
    def settings(item):
        np.linalg.eigh(np.eye(100))
        return is_muted(), np.geterr()["divide"]

    with muted(), np.errstate(divide="ignore"):
        assert set(map_items(settings, range(20), n_jobs=3)) == {(True, "ignore")}
