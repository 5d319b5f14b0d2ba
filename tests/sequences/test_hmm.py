from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import assert_shares
from hmmlearn import hmm as peer
from scipy import stats
from scipy.special import logsumexp

import ptheta
from ptheta import HMM
from ptheta.distributions import Categorical, Normal, Poisson


def chances(rng, *shape, zeros=0.0):
    table = rng.gamma(1, size=shape) * (rng.random(shape) >= zeros)
    table[..., 0] += table.sum(axis=-1) == 0
    return table / table.sum(axis=-1, keepdims=True)


def every_path(start, transitions, log_emitted):
    """All paths, and the log of each one's joint probability with the steps."""
    paths = np.array(list(product(range(len(start)), repeat=len(log_emitted))))
    with np.errstate(divide="ignore"):
        moves = np.log(start)[paths[:, 0]] + np.log(transitions)[paths[:, :-1], paths[:, 1:]].sum(
            axis=1
        )
    return paths, moves + log_emitted[range(len(log_emitted)), paths].sum(axis=1)


def marginals(paths, log_joint, k):
    shares = np.exp(log_joint - log_joint.max())
    return np.einsum("p,ptk->tk", shares / shares.sum(), paths[..., None] == np.arange(k))


@pytest.mark.parametrize("seed", range(24))
def test_inference_equals_the_enumeration_of_all_paths(seed):
    rng = np.random.default_rng(seed)
    k, length = (3, 6) if seed % 6 else (9, 4)
    start, transitions = chances(rng, k, zeros=0.3), chances(rng, k, k, zeros=0.4 * (seed % 2))
    means, rates, table = rng.normal(0, 2, k), rng.gamma(3, size=k), chances(rng, k, 2)
    model = HMM.from_parameters(
        start,
        transitions,
        {"x": Normal(means, np.ones(k)), "n": Poisson(rates), "c": Categorical(table, ["a", "b"])},
    )
    steps = model.sample(1, length=length, random_state=seed)[0]
    # Far outliers on both sides make the states that were ruled out matter again.
    steps["x"] += (seed % 3 == 0) * rng.choice([-1000, 0, 1000], length)
    cells = [
        stats.norm.logpdf(steps[["x"]], means),
        stats.poisson.logpmf(steps[["n"]], rates),
        np.log(table.T[(steps["c"] == "b").to_numpy(int)]),
    ]
    gaps = rng.random(steps.shape) < 0.25
    steps, log_emitted = (
        steps.mask(gaps),
        sum(own * ~gap[:, None] for own, gap in zip(cells, gaps.T, strict=True)),
    )
    paths, log_joint = every_path(start, transitions, log_emitted)
    prefixes = [every_path(start, transitions, log_emitted[: t + 1]) for t in range(length)]
    np.testing.assert_allclose(
        model.score_steps(steps).cumsum(), [logsumexp(own[1]) for own in prefixes], atol=1e-9
    )
    np.testing.assert_allclose(
        model.filter(steps), [marginals(*own, k)[-1] for own in prefixes], atol=1e-8
    )
    smoothed = marginals(paths, log_joint, k)
    np.testing.assert_allclose(model.smooth([steps[:2], steps])[1], smoothed, atol=1e-8)
    assert model.predict(steps).tolist() == paths[log_joint.argmax()].tolist()
    np.testing.assert_allclose(
        model.impute(steps)["x"][gaps[:, 0]], (smoothed @ means)[gaps[:, 0]], atol=1e-7
    )
    ahead = smoothed[-1] @ transitions @ transitions
    np.testing.assert_allclose(
        model.forecast(steps, 2).probabilities("c")[1], ahead @ table, atol=1e-8
    )
    shares = np.exp(log_joint - logsumexp(log_joint))
    likely = {tuple(path): share for path, share in zip(paths, shares, strict=True) if share > 0.02}
    assert_shares(list(map(tuple, model.sample_paths(steps, 600, random_state=0).T)), likely)
    moves = np.zeros((k, k))
    np.add.at(moves, (paths[:, :-1], paths[:, 1:]), shares[:, None])
    model.set_params(max_iter=1, tol=0, smoothing=0, fixed="emissions").fit(
        steps.assign(x=steps["x"].fillna(0)) if gaps[:, 0].all() else steps
    )
    left = moves.sum(axis=1) > 1e-6
    np.testing.assert_allclose(
        model.transitions_[left], moves[left] / moves[left].sum(axis=1)[:, None], atol=1e-7
    )


@pytest.mark.parametrize(
    ("k", "lengths"), [(4, [3000]), (17, [1, 20, 64, 65] * 40), (64, [130] * 5)]
)
@pytest.mark.parametrize("kind", ["symbols", "full", "diag"])
def test_equals_hmmlearn(k, lengths, kind):
    rng = np.random.default_rng(k)
    start, transitions = chances(rng, k), chances(rng, k, k)
    if kind == "symbols":
        emissions, other = (
            chances(rng, k, 7),
            peer.CategoricalHMM(k, n_iter=2, tol=-1, init_params=""),
        )
        other.emissionprob_ = emissions
    else:
        covariances = np.tile(
            [[1, 0.3], [0.3, 2]] if kind == "full" else [1, 2], (k, 1, 1)
        ).squeeze()
        emissions = Normal(rng.normal(size=(k, 2)), covariances, kind)
        other = peer.GaussianHMM(k, kind, covars_prior=0, n_iter=2, tol=-1, init_params="")
        other.means_, other.covars_ = emissions.means, covariances
    other.startprob_, other.transmat_ = start, transitions
    model = HMM.from_parameters(
        start, transitions, emissions, max_iter=2, tol=0, smoothing=0, reg_covar=0
    )
    data = model.sample(len(lengths), length=lengths, random_state=0)
    flat = np.concatenate(data).reshape(sum(lengths), -1)
    for _ in range(2):
        assert model.score_samples(data).sum() == pytest.approx(
            other.score(flat, lengths), rel=1e-10
        )
        np.testing.assert_allclose(
            np.concatenate(model.smooth(data)), other.predict_proba(flat, lengths), atol=1e-8
        )
        np.testing.assert_array_equal(
            np.concatenate(model.predict(data)), other.predict(flat, lengths)
        )
        if not hasattr(model, "n_iter_"):
            model.fit(ptheta.Sequences(flat, lengths=lengths)), other.fit(flat, lengths)
    np.testing.assert_allclose(model.transitions_, other.transmat_, atol=1e-9)


@pytest.mark.parametrize(
    ("stay", "apart"), [(0.9, 0.3), (0.9999, 0.01)], ids=["forgets", "remembers"]
)
@pytest.mark.parametrize("kind", ["symbols", "normals"])
def test_a_long_sequence_in_pieces_equals_hmmlearn(stay, apart, kind):
    transitions = stay * np.eye(16) + (1 - stay) / 16
    shares = 0.5 + apart * np.linspace(-1, 1, 16)
    settings = {"n_iter": 1, "init_params": "", "implementation": "scaling"}
    if kind == "symbols":
        emissions, other = np.c_[shares, 1 - shares], peer.CategoricalHMM(16, **settings)
        other.emissionprob_ = emissions
    else:
        emissions, other = Normal(10 * shares, np.ones(16)), peer.GaussianHMM(16, **settings)
        other.means_, other.covars_ = emissions.means, np.ones((16, 1))
    other.startprob_, other.transmat_ = np.full(16, 1 / 16), transitions
    model = HMM.from_parameters(
        other.startprob_, transitions, emissions, max_iter=1, tol=0, smoothing=0
    )
    lengths = [7, 21_000, 300]
    data = model.sample(length=lengths, random_state=0)
    model.fit(data), other.fit(np.concatenate(data)[:, None], lengths)
    assert model.log_likelihoods_[0] * sum(lengths) == pytest.approx(
        other.monitor_.history[0], rel=1e-12
    )
    np.testing.assert_allclose(model.transitions_, other.transmat_, atol=1e-11)
    np.testing.assert_allclose(model.start_, other.startprob_, atol=1e-11)
    found, expected = (
        (model.emission_table(), other.emissionprob_)
        if kind == "symbols"
        else (model.means_, other.means_)
    )
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_mixtures_in_each_state_equal_hmmlearn_and_are_learned():
    start, transitions, weights = [0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], [[0.3, 0.7], [0.5, 0.5]]
    truth = HMM.from_parameters(start, transitions, Normal([-6, 0, 3, 9], [1, 1, 1, 1]), weights)
    data = truth.sample(1, length=3000, random_state=0)[0]
    other = peer.GMMHMM(2, 2)
    other.startprob_, other.transmat_, other.weights_ = start, transitions, weights
    other.means_, other.covars_ = np.reshape([-6, 0, 3, 9], (2, 2, 1)), np.ones((2, 2, 1))
    assert truth.score(data) == pytest.approx(other.score(data[:, None]))
    model = HMM(2, n_components=2, random_state=0).fit(data)
    assert model.score(data) > truth.score(data) and (np.diff(model.log_likelihoods_) > -1e-5).all()
    filled = truth.impute(np.tile([-6, -6, np.nan, -6], 500), draw=True, random_state=0)[2::4]
    assert np.mean(filled < -3) == pytest.approx(0.3, abs=0.07)


@pytest.mark.parametrize("stay", [1.0, 0.9])
def test_a_million_steps_with_zeros_and_an_outlier(stay):
    model = HMM.from_parameters([1, 0], [[0.5, 0.5], [1 - stay, stay]], Normal([0, 3], [1, 1]))
    data = model.sample(1, length=10**6, random_state=0)[0]
    data[[0, 500_000]] = 1000, -1000
    smoothed = model.smooth(data)
    np.testing.assert_allclose(smoothed.sum(axis=1), 1, atol=1e-9)
    assert smoothed[0].tolist() == pytest.approx([1, 0]) and smoothed[500_000, 0] == pytest.approx(
        float(stay < 1)
    )
    assert -3e6 < model.score(data) < -2e6 and model.predict(data)[0] == 0


@pytest.mark.parametrize("data", [[0, 0.1, -0.1, 0.05, 50], [[0.5], [1.5], [9.0]]])
@pytest.mark.parametrize("smoothing", [0, 1])
def test_every_transition_row_sums_to_one(data, smoothing):
    model = HMM(2, smoothing=smoothing, random_state=0).fit(data)
    np.testing.assert_allclose(model.transitions_.sum(axis=1), 1)
    assert np.isfinite(model.score(data))


def test_an_impossible_step_is_named():
    model = HMM.from_parameters([1, 0], [[0.5, 0.5], [0, 1]], np.eye(2))
    data = [[0, 1], [0, 1, 0]]
    assert model.score_samples(data).tolist() == pytest.approx([np.log(0.5), -np.inf])
    for call in model.fit, model.predict, model.smooth, model.filter, model.forecast, model.impute:
        with pytest.raises(ptheta.PthetaError, match="sequence 2, step 3"):
            call(data)


def test_zeros_survive_em_and_fixed_parts_stay():
    model = HMM.from_parameters([1, 0], [[0.5, 0.5], [0, 1]], [[0.5, 0.5], [0.5, 0.5]])
    np.testing.assert_allclose(model.smooth([0, 1]), [[1, 0], [0.5, 0.5]])
    model.fit([[0, 1], [0, 0, 1, 1]])
    assert model.start_[1] == model.transitions_[1, 0] == 0
    model = HMM(emissions=[[1, 0], [0.3, 0.7]], start=[0.2, 0.8], fixed="start").fit(
        [0, 0, 1, 1, 0]
    )
    assert model.emission_table().iloc[0, 1] == 0 and model.start_.tolist() == [0.2, 0.8]
    words = [
        np.repeat([0.0, 5, 10], n) + np.random.default_rng(n).normal(size=3 * n)
        for n in range(5, 15)
    ]
    onward = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]
    model = HMM(start=[1, 0, 0], transitions=onward, random_state=0).fit(words)
    np.testing.assert_allclose(model.means_.ravel(), [0, 5, 10], atol=0.4)


def test_fifty_thousand_tosses_of_a_fair_coin():
    model = HMM.from_parameters([0.3, 0.7], [[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5]] * 2)
    assert model.score(np.arange(50_000) % 2) == pytest.approx(-34657.359, abs=1e-3)


TRUTH = HMM.from_parameters(
    [0.5, 0.3, 0.2],
    [[0.9, 0.08, 0.02], [0.05, 0.9, 0.05], [0.1, 0.1, 0.8]],
    {
        "x": Normal([0, 2, 5], [1, 1, 2]),
        "n": Poisson([1, 6, 3]),
        "c": Categorical([[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]], ["a", "b"]),
    },
)


def test_the_number_of_states_and_their_parameters_are_found():
    data, test = (TRUTH.sample(30, length=60, random_state=seed) for seed in (0, 1))
    gapped = [
        own.mask(np.random.default_rng(at).random(own.shape) < 0.15) for at, own in enumerate(data)
    ]
    model = HMM(random_state=0).fit(gapped)
    assert model.n_states_ == 3 and model.schema_.kinds["n"] == "count"
    assert model.score(test) > TRUTH.score(test) - 1.5


def test_states_that_differ_only_a_little_but_last_are_found():
    truth = HMM.from_parameters(
        [0.5, 0.5], [[0.997, 0.003], [0.003, 0.997]], [[0.3, 0.2, 0.2, 0.3], [0.2, 0.3, 0.3, 0.2]]
    )
    data = truth.sample(1, length=10_000, random_state=0)
    assert HMM(2, random_state=0).fit(data).score(data) > truth.score(data)


def test_known_states_are_counted():
    model = HMM(smoothing=0).fit(["aab", "ba"], ["HHC", "CH"])
    assert model.states_.tolist() == ["C", "H"] and model.predict("aba").tolist() == ["H", "C", "H"]
    np.testing.assert_allclose(model.transitions_, [[0, 1], [0.5, 0.5]])
    np.testing.assert_allclose(model.emission_table(), [[0, 1], [1, 0]], atol=1e-12)
    with pytest.raises(ptheta.PthetaError, match="Sequence 2 has 2 steps, but 1 states"):
        HMM().fit(["aab", "ba"], ["HHC", "C"])


@pytest.mark.parametrize("n_named", [3, 2])
def test_a_few_known_states_name_them_all(n_named):
    data = TRUTH.sample(20, length=60, random_state=0)
    states = np.array(["calm", "busy", "state 2"])[np.concatenate(TRUTH.predict(data))]
    table = pd.concat(data, keys=range(20)).reset_index(names=["who", "t"]).assign(truth=states)
    is_known = (np.arange(1200) % 29 == 0) & table["truth"].isin(
        ["calm", "busy", "state 2"][:n_named]
    )
    table = table.assign(state=table["truth"].where(is_known)).sample(frac=1, random_state=0)
    truth = table.pop("truth")
    model = HMM(3, random_state=0).fit(ptheta.Sequences(table, by="who", order="t"), "state")
    assert np.mean(model.predict(table) == truth) > 0.95


def test_an_unseen_word_is_tagged_by_its_spelling():
    rng = np.random.default_rng(0)
    tags = rng.choice(["ADV", "NAME", "VERB"], (300, 5))
    styles = {"ADV": "{}ly", "NAME": "X{}", "VERB": "{}ing"}
    words = [
        [styles[tag].format("".join(rng.choice(list("abcdef"), 5))) for tag in own] for own in tags
    ]
    model = HMM().fit(words[:200], tags[:200].tolist())
    assert np.mean(np.array(model.predict(words[200:])) == tags[200:]) > 0.98
    assert (model.score_steps([["Xqq"]])[0] < -20).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_states": 0}, "n_states"),
        ({"n_states": 4097}, "at most 4,096"),
        ({"n_states": 2, "n_components": 10**9}, "at most 4,096"),
        ({"widening": 0.5}, "at least 1"),
        ({"n_states": 3, "start": [0.5, 0.5]}, "must agree"),
        ({"transitions": [[0.5, 0.6], [1, 0]]}, "sum to 1"),
        ({"start": [1, 0], "transitions": np.eye(3)}, "shape"),
        ({"fixed": "transitions"}, "none is given"),
        ({"fixed": "means"}, "cannot be 'means'"),
        ({"emissions": [[0.5, 0.5]] * 2}, "cannot produce sequence 1, step 3"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises(ptheta.PthetaError, match=message):
        HMM(**arguments).fit([0, 1, 2])


def regimes(seed, drift):
    rng = np.random.default_rng(seed)
    is_high = (rng.random(1500) < 0.02).cumsum() % 2
    noise = rng.normal(size=(2, 1500, 2))
    return 12 * is_high[:, None] * [1, -1] + noise[0] + drift * noise[1].cumsum(axis=0)


def test_states_that_drift_are_widened_and_predict_later_steps_better():
    gains = []
    for seed in range(4):
        past, future = np.split(regimes(seed, drift=0.3), [1000])
        model, tight = (HMM(4, widening=own, random_state=0).fit(past) for own in ("auto", 1))
        np.testing.assert_allclose(model.covariances_, model.widening_ * tight.covariances_)
        gains.append((model.score(future) - tight.score(future)) / len(future))
    assert np.mean(gains) > 0.5 and HMM(4, random_state=0).fit(past).widening_ == 1
    model, tight = (HMM(2, widening=own, random_state=0).fit(past) for own in (3, 1))
    np.testing.assert_allclose(
        model.partial_fit(future).covariances_, 3 * tight.partial_fit(future).covariances_
    )


def test_states_that_stay_put_are_not_widened():
    late = np.r_[regimes(0, drift=0), np.random.default_rng(0).normal(40, 1, (200, 2))]
    late[::7, 0] = np.nan
    assert HMM(3, widening="auto", random_state=0).fit(late).widening_ == 1
    # Many sequences come in no order.
    many = np.split(regimes(0, drift=0.3), 15)
    assert HMM(2, widening="auto", random_state=0).fit(many).widening_ == 1
