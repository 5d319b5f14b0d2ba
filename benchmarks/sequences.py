"""HMM beside hmmlearn, pomegranate and dynamax; the Kalman filter beside statsmodels."""

from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from hmmlearn import hmm
from statsmodels.tsa.api import VAR
from statsmodels.tsa.statespace import kalman_smoother
from statsmodels.tsa.statespace.structural import UnobservedComponents

import ptheta
from benchmarks.harness import Row, race, shown, timed
from ptheta.distributions import Normal

# Sequences, steps, states, and the target for symbols.
SHAPES = ((1, 200_000, 4, 3), (5000, 20, 16, 15), (200, 250, 64, 10))
PASSES = 10
N_SYMBOLS = 16
N_COLUMNS = 3


def parameters(k: int, kind: str, seed: int) -> tuple[Any, Any, Any]:
    rng = np.random.default_rng(seed)
    emissions = (
        rng.dirichlet(np.ones(N_SYMBOLS), k)
        if kind == "symbols"
        else Normal(2 * rng.normal(size=(k, N_COLUMNS)), np.tile(np.eye(N_COLUMNS), (k, 1, 1)))
    )
    return np.full(k, 1 / k), (np.eye(k) + rng.dirichlet(np.ones(k), k)) / 2, emissions


def hmmlearn_model(start: Any, transitions: Any, emissions: Any) -> Any:
    settings = {"n_iter": PASSES, "tol": -np.inf, "init_params": "", "implementation": "scaling"}
    if isinstance(emissions, Normal):
        model = hmm.GaussianHMM(len(start), "full", covars_prior=0, **settings)
        model.n_features, model.means_, model.covars_ = (
            N_COLUMNS,
            emissions.means,
            emissions.covariances,
        )
    else:
        model = hmm.CategoricalHMM(len(start), **settings)
        model.emissionprob_ = emissions
    model.startprob_, model.transmat_ = start, transitions
    return model


def pomegranate_fit(start: Any, transitions: Any, emissions: Any, data: Any) -> Callable[[], Any]:
    import torch
    from pomegranate import distributions
    from pomegranate.hmm import DenseHMM

    def single(array: Any) -> Any:
        return torch.tensor(np.asarray(array), dtype=torch.float32)

    is_normal = isinstance(emissions, Normal)
    steps = single(data) if is_normal else torch.tensor(data)

    def fit() -> Any:
        parts = (
            [
                distributions.Normal(single(mean), torch.eye(N_COLUMNS), check_data=False)
                for mean in emissions.means
            ]
            if is_normal
            else [
                distributions.Categorical(single(row[None]), check_data=False) for row in emissions
            ]
        )
        ends = torch.full((len(start),), 1e-6)
        model = DenseHMM(parts, single(transitions), single(start), ends, check_data=False)
        for _ in range(PASSES):
            model.summarize(steps)
            model.from_summaries()
        moves = model.edges.exp()
        return (moves / moves.sum(dim=1, keepdim=True)).numpy()

    return fit


def dynamax_fit(start: Any, transitions: Any, emissions: Any, data: Any) -> Callable[[], Any]:
    """Its own `fit_em` compiles on every call, so its E and M steps are compiled once here."""
    import jax
    from dynamax.hidden_markov_model import CategoricalHMM, GaussianHMM

    k, array = len(start), jax.numpy.asarray
    chain = {"initial_probs": array(start), "transition_matrix": array(transitions)}
    if isinstance(emissions, Normal):
        model = GaussianHMM(k, N_COLUMNS)
        first, kinds = model.initialize(
            emission_means=array(emissions.means),
            emission_covariances=array(emissions.covariances),
            **chain,
        )
    else:
        model = CategoricalHMM(k, 1, N_SYMBOLS)
        first, kinds = model.initialize(emission_probs=array(emissions[:, None]), **chain)
    steps = array(data)

    @jax.jit
    def step(params: Any, state: Any, steps: Any) -> Any:
        statistics = jax.vmap(lambda own: model.e_step(params, own))(steps)[0]
        return model.m_step(params, kinds, statistics, state)

    def fit() -> Any:
        params, state = first, model.initialize_m_step_state(first, kinds)
        for _ in range(PASSES):
            params, state = step(params, state, steps)
        return np.asarray(params.transitions.transition_matrix)

    jax.block_until_ready(step(first, model.initialize_m_step_state(first, kinds), steps))
    return fit


def made_up(n: int, length: int, k: int, kind: str) -> tuple[Any, Any]:
    """(n, length, columns), and parameters other than those that made it."""
    data = ptheta.HMM.from_parameters(*parameters(k, kind, 0)).sample(
        n, length=length, random_state=0
    )
    return np.reshape(data, (n, length, -1)), parameters(k, kind, 1)


def baum_welch_row(n: int, length: int, k: int, kind: str, target: float) -> Row:
    data, start = made_up(n, length, k, kind)
    flat, lengths = data.reshape(n * length, -1), [length] * n
    peers = {
        "hmmlearn": lambda: hmmlearn_model(*start).fit(flat, lengths).transmat_,
        "dynamax": dynamax_fit(*start, data),
    }
    # pomegranate loops over steps in Python, and takes minutes on one long sequence.
    if n > 1:
        peers["pomegranate"] = pomegranate_fit(*start, data)
    model = ptheta.HMM.from_parameters(*start, max_iter=PASSES, tol=0, smoothing=0, reg_covar=0)
    return race(
        f"{PASSES} Baum-Welch passes, {n:,} x {length:,} steps, {k} states, {kind}",
        lambda: model.fit(list(data)).transitions_,
        peers,
        # Two peers work in single precision, and one has priors.
        lambda ours, theirs: bool(np.abs(ours - theirs).mean() < 0.01),
        target,
    )


def baum_welch(data: Path | None) -> Iterator[Row]:
    for kind, (n, length, k, target) in product(("symbols", "normals"), SHAPES):
        yield baum_welch_row(n, length, k, kind, target if kind == "symbols" else 5)


def decoding_rows(n: int, length: int, k: int, kind: str) -> Iterator[Row]:
    data, start = made_up(n, length, k, kind)
    model, peer = ptheta.HMM.from_parameters(*start), hmmlearn_model(*start)
    flat, sequences, shape = (
        data.reshape(n * length, -1),
        list(data),
        f"{n:,} x {length:,} steps, {k} states, {kind}",
    )
    yield race(
        f"Viterbi, {shape}",
        lambda: model.predict(sequences),
        {"hmmlearn": lambda: peer.predict(flat, [length] * n)},
        lambda ours, theirs: np.array_equal(np.concatenate(ours), theirs),
        3,
    )
    if n == 1:
        yield race(
            f"sampling, {shape}",
            lambda: model.sample(1, length=length)[0],
            {"hmmlearn": lambda: peer.sample(length)[0]},
            lambda ours, theirs: abs(ours.mean() - theirs.mean()) < 0.1 + 3 / np.sqrt(length) * 10,
            50,
        )


def decoding(data: Path | None) -> Iterator[Row]:
    for kind, (n, length, k, _) in product(("symbols", "normals"), SHAPES):
        yield from decoding_rows(n, length, k, kind)


def kalman_rows(m: int, d: int, length: int, gaps: float) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    transition, observation = (
        0.95 * np.linalg.qr(rng.normal(size=(m, m)))[0],
        rng.normal(size=(d, m)),
    )
    model = ptheta.StateSpace.from_parameters(transition, observation, 1, 1)
    data = model.sample(1, length=length, random_state=0)[0].reshape(length, d)
    data[rng.random(data.shape) < gaps] = np.nan
    peer = kalman_smoother.KalmanSmoother(d, m, m)
    peer.bind(data.copy())
    peer["transition"], peer["design"], peer["obs_cov"] = transition, observation, np.eye(d)
    peer["selection"] = peer["state_cov"] = np.eye(m)
    peer.initialize_known(np.zeros(m), np.eye(m))
    peer.smoother_output = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV
    shape = f"{length:,} steps, {m} states, {d} readings, {gaps:.0%} gaps"
    jobs = (
        ("filter", model.filter, lambda: peer.filter().filtered_state),
        ("smoother", model.smooth, lambda: peer.smooth().smoothed_state),
    )
    for name, ours, theirs in jobs:
        yield race(
            f"Kalman {name}, {shape}",
            lambda ours=ours: ours(data).means,
            {"statsmodels": theirs},
            lambda own, other: np.allclose(own, other.T, atol=1e-6),
            2,
        )


def kalman(data: Path | None) -> Iterator[Row]:
    for shape in (
        (1, 1, 100, 0),
        (4, 2, 100_000, 0),
        (4, 2, 100_000, 0.2),
        (30, 10, 5000, 0),
        (30, 10, 5000, 0.2),
    ):
        yield from kalman_rows(*shape)
    series = ptheta.StateSpace.from_parameters(0.8, np.eye(5), 1, 1).sample(
        1, length=50_000, random_state=0
    )[0]
    yield race(
        "VectorAR, order by BIC up to 12, 50,000 x 5",
        lambda: ptheta.VectorAR(max_order=12).fit(series).coefficients_,
        {"statsmodels": lambda: VAR(series).fit(12, ic="bic").coefs},
        np.allclose,
        2,
    )
    if data:
        flow = pd.read_csv(data / "sequences/nile/nile.csv.gz")["volume"].to_numpy(float)
        model = ptheta.StateSpace.from_parameters(1, 1, 1469.1, 15099, 0, 1e6)
        peer = UnobservedComponents(flow, "local level")
        yield race(
            "Kalman smoother, the Nile",
            lambda: model.smooth(flow),
            {"statsmodels": lambda: peer.smooth([15099, 1469.1], return_ssm=True)},
            lambda ours, theirs: (
                np.allclose(ours.means, theirs.smoothed_state.T, rtol=1e-9)
                and np.allclose(ours.covariances, theirs.smoothed_state_cov.T, rtol=1e-9)
            ),
            2,
        )


def short_hmm_rows(n: int, length: int, kind: str) -> Iterator[Row]:
    # From a far start, unsmoothed EM on so few steps lets a covariance collapse.
    data, start = made_up(n, length, 3, kind)[0], parameters(3, kind, 0)
    model, peer = ptheta.HMM.from_parameters(*start), hmmlearn_model(*start)
    flat, lengths = data.reshape(n * length, -1), [length] * n
    given, shape = flat if n == 1 else list(data), f"{n} x {length} steps, 3 states, {kind}"
    learner = ptheta.HMM.from_parameters(*start, max_iter=PASSES, tol=0, smoothing=0, reg_covar=0)

    def best_of_five() -> float:
        family, options = (
            (hmm.CategoricalHMM, {})
            if kind == "symbols"
            else (hmm.GaussianHMM, {"covariance_type": "full"})
        )
        fits = (
            family(3, n_iter=500, random_state=seed, implementation="scaling", **options)
            for seed in range(5)
        )
        return max(own.fit(flat, lengths).score(flat, lengths) for own in fits)

    kinds = "categorical" if kind == "symbols" else None
    jobs = {
        "HMM score": (
            lambda: model.score(given) * n,
            lambda: peer.score(flat, lengths),
            np.isclose,
        ),
        "Viterbi": (
            lambda: model.predict(given),
            lambda: peer.predict(flat, lengths),
            lambda ours, theirs: np.array_equal(np.ravel(ours), theirs),
        ),
        "HMM sampling": (
            lambda: model.sample(n, length=length),
            lambda: [peer.sample(length)[0] for _ in lengths],
            lambda ours, theirs: np.size(ours) == np.size(theirs),
        ),
        f"{PASSES} Baum-Welch passes": (
            lambda: learner.fit(given).transitions_,
            lambda: hmmlearn_model(*start).fit(flat, lengths).transmat_,
            np.allclose,
        ),
        "HMM default fit against five restarts": (
            lambda: ptheta.HMM(3, column_types=kinds, random_state=0).fit(given).score(given) * n,
            best_of_five,
            # Ours is smoothed, which costs training likelihood.
            lambda ours, theirs: ours > theirs - 0.1 * len(flat),
        ),
    }
    for job, (ours, theirs, agree) in jobs.items():
        yield race(f"{job}, {shape}", ours, {"hmmlearn": theirs}, agree, 1)


def short_linear_rows() -> Iterator[Row]:
    series, level = (
        ptheta.StateSpace.from_parameters(*own).sample(1, length=100, random_state=0)[0]
        for own in ((0.8, np.eye(3), 1, 0.1), (1, 1, 1, 4))
    )
    var, peer_var = ptheta.VectorAR(2).fit(series), VAR(series).fit(2)
    given = {"transition": 1, "observation": 1, "initial_mean": 0, "initial_covariance": 1e6}
    space = ptheta.StateSpace.from_parameters(1, 1, 1, 4, 0, 1e6)
    peer_space = UnobservedComponents(level, "local level", loglikelihood_burn=0)
    filtered = peer_space.filter([4, 1])

    def fitted_variances() -> list[float]:
        model = ptheta.StateSpace(**given, fixed=list(given)).fit(level)
        return [model.observation_covariance_.item(), model.transition_covariance_.item()]

    def is_near(ours: Any, theirs: Any) -> bool:
        return np.allclose(ours, theirs, rtol=0.02, atol=0.02)

    def is_as_long(ours: Any, theirs: Any) -> bool:
        return len(ours) == len(theirs)

    jobs = {
        "VectorAR(2) fit, 100 x 3": (
            lambda: ptheta.VectorAR(2).fit(series).coefficients_,
            lambda: VAR(series).fit(2).coefs,
            np.allclose,
        ),
        "VectorAR, order by BIC up to 6, 100 x 3": (
            lambda: ptheta.VectorAR(max_order=6).fit(series).coefficients_,
            lambda: VAR(series).fit(6, ic="bic").coefs,
            np.allclose,
        ),
        "VectorAR(2), means of the next 5 steps": (
            lambda: var.forecast(series, 5).mean(),
            lambda: peer_var.forecast(series, 5),
            np.allclose,
        ),
        "VectorAR(2), intervals of the next 5 steps": (
            lambda: sum(var.forecast(series, 5).interval()),
            lambda: sum(peer_var.forecast_interval(series, 5)[1:]),
            np.allclose,
        ),
        "VectorAR(2) sampling, 100 x 3": (
            lambda: var.sample(length=100),
            lambda: peer_var.simulate_var(100),
            is_as_long,
        ),
        "local level fit, 100 steps": (
            fitted_variances,
            lambda: UnobservedComponents(level, "local level").fit(disp=0).params,
            is_near,
        ),
        "local level score, 100 steps": (
            lambda: space.score(level),
            lambda: peer_space.loglike([4, 1]),
            np.isclose,
        ),
        "local level, means of the next 5 steps": (
            lambda: space.forecast(level, 5).mean(),
            lambda: filtered.forecast(5),
            np.allclose,
        ),
        "local level sampling, 100 steps": (
            lambda: space.sample(1, length=100)[0],
            lambda: filtered.simulate(100),
            is_as_long,
        ),
    }
    for job, (ours, theirs, agree) in jobs.items():
        yield race(job, ours, {"statsmodels": theirs}, agree, 1)


def short_sequences(data: Path | None) -> Iterator[Row]:
    for kind, shape in product(("symbols", "normals"), ((1, 100), (20, 15))):
        yield from short_hmm_rows(*shape, kind)
    yield from short_linear_rows()


def against_restarts(
    name: str, training: Any, tests: list[Any], family: Any, **settings: Any
) -> Iterator[Row]:
    """hmmlearn's restart with the best training likelihood, and its best on the test steps."""
    n_steps = sum(map(len, tests))
    for k in 2, 4, "auto":
        seconds, model = timed(
            lambda k=k: ptheta.HMM(k, random_state=0).fit(training), once_if_slow=True
        )
        ours, scores = model.score_samples(tests).sum() / n_steps, []
        for seed in range(5):
            peer = family(model.n_states_, n_iter=500, random_state=seed, **settings).fit(training)
            scores.append((peer.score(training), sum(map(peer.score, tests)) / n_steps))
        chosen, luckiest = max(scores)[1], max(own[1] for own in scores)
        yield Row(
            f"HMM({k}), {name}: held-out nats a step",
            f"{ours:.4f} with {model.n_states_} states in {shown(seconds)}",
            f"hmmlearn {chosen:.4f}; luckiest {luckiest:.4f}",
            target="no worse",
            met=ours >= chosen - 1e-4,
        )
        if training.dtype.kind == "f":
            ours = model.set_params(widening="auto").fit(training).score_samples(tests).sum()
            yield Row(
                'the same with widening="auto"',
                f"{ours / n_steps:.4f}, {model.widening_:.0f} times wider",
                target="no worse",
                met=ours / n_steps >= chosen - 1e-4,
            )


def hidden_states(data: Path | None) -> Iterator[Row]:
    if not data:
        return
    folder = data / "sequences"
    training, *tests = (
        pd.read_csv(folder / f"occupancy/{name}.csv.gz").iloc[:, 1:6].to_numpy()
        for name in ("train", "test", "test2")
    )
    yield from against_restarts(
        "occupancy", training, tests, hmm.GaussianHMM, covariance_type="full"
    )
    genome = np.unique(
        list(ptheta.read_sequences(folder / "lambda_phage/lambda.txt.gz")[0]), return_inverse=True
    )[1][:, None]
    cut = len(genome) * 4 // 5
    yield from against_restarts(
        "lambda phage", genome[:cut], [genome[cut:]], hmm.CategoricalHMM, implementation="scaling"
    )
    tagged, test = (
        ptheta.read_sequences(folder / f"ud_english_ewt/{name}.txt.gz")
        for name in ("train", "test")
    )
    seconds, model = timed(lambda: ptheta.HMM().fit(tagged, "tag"))
    accuracy = np.mean(model.predict(test) == test.table.source["tag"])
    yield Row(
        "HMM, tagging English: accuracy",
        f"{accuracy:.3f} in {shown(seconds)}",
        "NLTK 0.876",
        target="0.89",
        met=accuracy >= 0.89,
    )
    rolls = np.load(folder / "jsb_chorales/jsb_chorales.npz")
    training, test = (
        ptheta.Sequences(rolls[name], lengths=rolls[f"{name}_lengths"])
        for name in ("train", "test")
    )
    seconds, model = timed(lambda: ptheta.HMM(random_state=0).fit(training), once_if_slow=True)
    nats = -model.score_samples(test).sum() / test.n_steps
    yield Row(
        "HMM, Bach chorales: nats a frame",
        f"{nats:.2f} with {model.n_states_} states in {shown(seconds)}",
        "RNN 8.91",
        target="8.9",
        met=nats <= 8.9,
    )


SUITES = {
    "baum-welch": baum_welch,
    "decoding": decoding,
    "kalman": kalman,
    "short-sequences": short_sequences,
    "hidden-states": hidden_states,
}
