"""GaussianMixture beside scikit-learn and pomegranate."""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pomegranate.distributions import Normal
from pomegranate.gmm import GeneralMixtureModel
from sklearn import mixture
from sklearn.cluster import KMeans

import ptheta
from benchmarks.harness import Row, race, shown, timed, timed_at_best

# Rows, columns, components, and the ratio to beat.
SHAPES = [
    (200_000, 2, 5, 20),
    (150_000, 5, 8, 6),
    (100_000, 16, 16, 6),
    (50_000, 33, 20, 3),
    (30_000, 64, 32, 3),
]
SEPARATIONS = {"separate ": 30, "overlapping ": 4}
ITERATIONS = 20


def clusters(n: int, d: int, k: int, separation: float, seed: int = 0) -> np.ndarray:
    """Correlated clusters of unequal sizes, whose centres are about `separation` deviations
    apart.
    """
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(k, d)) * separation / np.sqrt(2 * d)
    labels = rng.choice(k, n, p=rng.dirichlet(np.full(k, 5.0)))
    rows = rng.normal(size=(n, d))
    for label in range(k):
        mixing = np.eye(d) + rng.normal(size=(d, d)) * 0.3 / np.sqrt(d)
        rows[labels == label] = rows[labels == label] @ mixing + centres[label]
    return rows


def _pomegranate(means: np.ndarray, covariances: np.ndarray, weights: Any = None) -> Any:
    """In single precision and without input checks, where it is fastest."""
    parts = [
        Normal(torch.tensor(mean).float(), torch.tensor(covariance).float(), check_data=False)
        for mean, covariance in zip(means, covariances, strict=True)
    ]
    priors = None if weights is None else torch.tensor(weights).float()
    model = GeneralMixtureModel(parts, priors, max_iter=ITERATIONS, check_data=False)
    model.tol = -np.inf
    return model


def _fit_from_one_start(name: str, rows: np.ndarray, k: int, target: float) -> Row:
    single = torch.tensor(rows).float()
    # From a poor start a component starves, which pomegranate does not survive.
    means = KMeans(k, n_init=1, max_iter=5, random_state=0).fit(rows).cluster_centers_
    identities = np.tile(np.eye(rows.shape[1]), (k, 1, 1))
    start = {"weights_init": np.full(k, 1 / k), "means_init": means, "precisions_init": identities}
    start |= {"max_iter": ITERATIONS, "tol": 0, "reg_covar": 1e-6}

    def agree(ours: Any, theirs: Any) -> bool:
        if isinstance(theirs, GeneralMixtureModel):
            return abs(ours.score(rows) - theirs.log_probability(single).mean().item()) < 1e-2
        return np.allclose(ours.covariances_, theirs.covariances_, atol=1e-6)

    peers = {
        "scikit-learn": lambda: mixture.GaussianMixture(
            k, init_params="random_from_data", **start
        ).fit(rows),
        "pomegranate": lambda: _pomegranate(means, identities).fit(single),
    }
    job = f"fit, {ITERATIONS} iterations, {name}{_label(rows, k)}"
    return race(job, lambda: ptheta.GaussianMixture(k, **start).fit(rows), peers, agree, target)


def _label(rows: np.ndarray, k: int) -> str:
    return f"{len(rows):,} x {rows.shape[1]}, K = {k}"


def fits(data: Path | None) -> Iterator[Row]:
    for n, d, k, target in SHAPES:
        # Overlap is ptheta's worst case: no row can be skipped in any component.
        for name, separation in SEPARATIONS.items():
            yield _fit_from_one_start(name, clusters(n, d, k, separation), k, target)


def _default_fit(name: str, rows: np.ndarray, k: int, target: float = 2) -> Row:
    """Means over three seeds."""
    seeds = range(3)
    theirs = [
        timed_at_best(partial(mixture.GaussianMixture(k, random_state=seed).fit, rows))
        for seed in seeds
    ]
    ours = [
        timed(partial(ptheta.GaussianMixture(k, random_state=seed).fit, rows)) for seed in seeds
    ]
    seconds, peer_seconds = (np.mean([time for time, _ in runs]) for runs in (ours, theirs))
    score, peer_score = (
        np.mean([model.score(rows) for _, model in runs]) for runs in (ours, theirs)
    )
    ratio = peer_seconds / seconds
    return Row(
        f"default fit, {name}{_label(rows, k)}",
        f"{shown(seconds)}, log p {score:.4f}",
        f"scikit-learn {shown(peer_seconds)}, {peer_score:.4f}",
        ratio,
        f"{target:g}x",
        ratio >= target and score >= peer_score - 1e-6,
    )


def defaults(data: Path | None) -> Iterator[Row]:
    for n, d, k, _ in SHAPES[::2]:
        for name, separation in SEPARATIONS.items():
            yield _default_fit(name, clusters(n, d, k, separation), k)
    if data:
        magic = ptheta.read(data / "tables/magic/train.csv.gz").drop(columns="class")
        yield _default_fit("magic ", magic.to_numpy(), 10)


def scores(data: Path | None) -> Iterator[Row]:
    for (n, d, k, _), (name, separation) in product(SHAPES[::2], SEPARATIONS.items()):
        rows = clusters(n, d, k, separation)
        peer = mixture.GaussianMixture(k, max_iter=2, random_state=0).fit(rows)
        model = ptheta.GaussianMixture.from_parameters(
            peer.weights_, peer.means_, peer.covariances_
        )
        other = _pomegranate(peer.means_, peer.covariances_, peer.weights_)
        peers = {
            "scikit-learn": partial(peer.score_samples, rows),
            "pomegranate": partial(other.log_probability, torch.tensor(rows).float()),
        }
        yield race(
            f"score_samples, {name}{_label(rows, k)}",
            partial(model.score_samples, rows),
            peers,
            _close,
            3,
        )


def _close(ours: Any, theirs: Any) -> bool:
    return np.allclose(ours, np.asarray(theirs), atol=1e-2)


def small(data: Path | None) -> Iterator[Row]:
    if not data:
        return
    rows = ptheta.read(data / "tables/old_faithful/faithful.csv.gz").to_numpy(float)
    yield _default_fit("Old Faithful ", rows, 2, target=1)
    peer = mixture.GaussianMixture(2, random_state=0).fit(rows)
    model = ptheta.GaussianMixture.from_parameters(peer.weights_, peer.means_, peer.covariances_)
    for method in "score_samples", "predict", "predict_proba", "bic":
        ours, theirs = (partial(getattr(each, method), rows) for each in (model, peer))
        yield race(f"{method}, Old Faithful", ours, {"scikit-learn": theirs}, _close, 1)

    def alike(ours: Any, theirs: Any) -> bool:
        return np.allclose(ours.mean(axis=0), theirs[0].mean(axis=0), rtol=0.15)

    yield race(
        "sample 272 rows, Old Faithful",
        partial(model.sample, 272),
        {"scikit-learn": partial(peer.sample, 272)},
        alike,
        1,
    )


def memory(data: Path | None) -> Iterator[Row]:
    for n, d, k in (1_000_000, 2, 5), (100_000, 16, 16), (30_000, 64, 32), (300_000, 64, 32):
        rows = clusters(n, d, k, separation=4)
        for family in ptheta.GaussianMixture, ptheta.Mixture:
            model = family(k, max_iter=3, tol=0, random_state=0)
            model.fit(rows[:2000])
            tracemalloc.start()
            model.fit(rows)
            copies = tracemalloc.get_traced_memory()[1] / rows.nbytes
            tracemalloc.stop()
            job = f"extra memory, {family.__name__}.fit, {_label(rows, k)}"
            yield Row(job, f"{copies:.2f} of the input", target="1", met=copies <= 1)


SUITES = {"fits": fits, "defaults": defaults, "scores": scores, "small": small, "memory": memory}
