from collections import Counter
from itertools import product

import numpy as np
import pytest
from helpers import assert_shares

import ptheta
from ptheta import MarkovChain
from ptheta.models.sequences.markov import blending

TEXT = ["abracadabra", "", "barbara", "cab", "abba", "a"]


def by_the_formula(context, symbol, order, strength):
    padded = ["^" * order + own for own in TEXT]
    chance = 0.0
    for length in range(order + 1):
        tail = ("^" * order + context)[len(context) + order - length :]
        after = Counter(
            own[t] for own in padded for t in range(order, len(own)) if own[t - length : t] == tail
        )
        if after:
            back = strength * (length > 0)
            chance = (after[symbol] + back * chance) / (after.total() + back)
    return chance


@pytest.mark.parametrize(("order", "smoothing"), [(0, 1), (1, 0), (2, 0.5), (4, 2)])
def test_equals_its_formula(order, smoothing):
    text = "abrabaddab"
    expected = [by_the_formula(text[:t], text[t], order, smoothing) for t in range(len(text))]
    np.testing.assert_allclose(
        np.exp(MarkovChain(order, smoothing=smoothing).fit(TEXT).score_steps(text)), expected
    )


@pytest.mark.parametrize("order", [0, 1, 3, "auto"])
def test_gaps_and_forecasts_equal_the_enumeration(order):
    model = MarkovChain(order).fit(TEXT * 2 + ["dcd"])
    every = np.array(list(product("abcdr", repeat=6)))
    mass = np.exp(model.score_samples(list(every)))
    assert mass.sum() == pytest.approx(1)
    patterns = ["a??a?a", "?b???r", "abrac?", "?brac?", "??????"]
    gapped = [[None if letter == "?" else letter for letter in own] for own in patterns]
    scores, filled = model.score_samples(gapped), model.impute(gapped)
    for own, score, guess in zip(gapped, scores, filled, strict=True):
        shares = mass * np.all(
            [(every[:, t] == own[t]) | (own[t] is None) for t in range(6)], axis=0
        )
        assert np.exp(score) == pytest.approx(shares.sum())
        for t in range(6):
            assert shares[every[:, t] == guess[t]].sum() == pytest.approx(
                max(shares[every[:, t] == s].sum() for s in "abcdr")
            )
        drawn = ["".join(row) for row in model.impute([own] * 1500, draw=True, random_state=0)]
        assert_shares(
            drawn, {"".join(every[i]): shares[i] / shares.sum() for i in np.argsort(-shares)[:5]}
        )
    shares = mass * (every[:, 0] == "a") * (every[:, 2] == "r")
    expected = [[shares[every[:, t] == s].sum() / shares.sum() for s in "abcdr"] for t in (3, 4, 5)]
    np.testing.assert_allclose(
        model.forecast(["ab", ["a", None, "r"]][1:], 3).probabilities()[0], expected
    )
    assert_shares(
        model.sample(4000, length=6, random_state=0),
        {"".join(every[i]): mass[i] for i in np.argsort(-mass)[:9]},
    )
    continued = model.sample(4000, length=3, given=[["a", None, "r"]], random_state=0)
    assert_shares([own[0] for own in continued], dict(zip("abcdr", expected[0], strict=True)))


@pytest.mark.parametrize("order", [0, 1, 2, 3])
def test_the_order_is_found(order):
    rng = np.random.default_rng(order)
    table, symbols = rng.dirichlet([1] * 3, (3,) * order).cumsum(axis=-1), [0] * order
    for uniform in rng.random(5000):
        symbols.append(int((table[tuple(symbols[len(symbols) - order :])] < uniform).sum()))
    assert MarkovChain().fit(symbols).order_ == order


@pytest.mark.parametrize("family", [MarkovChain, ptheta.HMM])
def test_unseen_symbols_inside_and_beyond_the_range_are_alike(family):
    inside, beyond, seen = (
        family().fit([0, 2, 0, 2]).score_samples([[0, 1, 2], [0, 3, 2], [0, 2, 2]])
    )
    assert -np.inf < inside == beyond < seen - 5


def test_what_is_not_symbols_is_refused():
    for data, message in ([0.5, 1.7], "real numbers"), (np.eye(3), "one column"), ([[None]], "gap"):
        with pytest.raises(ptheta.PthetaError, match=message):
            MarkovChain().fit(data)


@pytest.mark.parametrize("order", [0, 1, 3])
def test_forecasts_from_the_ends_of_sequences_equal_those_from_their_scores(order):
    model, rng = MarkovChain(order).fit(TEXT * 2), np.random.default_rng(order)
    steps = np.array([*"abcdrabz", None, None], object)
    pasts = [rng.choice(steps, length).tolist() for length in rng.integers(12, size=60)]
    after = model.score_samples([[*own, None, last] for own in pasts for last in "abcdr"])
    expected = np.exp(after.reshape(-1, 5) - model.score_samples(pasts)[:, None])
    np.testing.assert_allclose(model.forecast(pasts, 2).probabilities()[:, 1], expected)


def test_the_blend_is_as_good_as_the_best_on_a_grid():
    rng = np.random.default_rng(0)
    table = np.array([rng.multinomial(12, own) for own in rng.dirichlet([0.3] * 8, 50)])
    owners, counts = table.nonzero()[0], table[table > 0]
    pairs = np.column_stack(np.broadcast_arrays(counts, 1, 1 / 8, 12, np.bincount(owners)[owners]))

    def merit(blend):
        return counts @ np.log(blending.left_out(pairs, *blend))

    grid = product(np.geomspace(0.05, 100, 40), np.linspace(0.001, 0.9, 20))
    assert merit(blending.tuned(pairs)) > max(map(merit, grid)) - 0.02
    with pytest.raises(ptheta.PthetaError, match="at most 64"):
        MarkovChain(65).fit(TEXT)
