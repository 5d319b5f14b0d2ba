from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_shares, fitted, people
from scipy.special import logsumexp

from ptheta import RBM, BoltzmannMachine
from ptheta.models.boltzmann import partition
from ptheta.models.boltzmann.layout import Layout
from ptheta.models.boltzmann.machine import Machine
from ptheta.models.neural.noise import Fresh
from ptheta.models.neural.packing import Packing


def prototypes(n, n_columns=30, shares=(0.6, 0.3, 0.1), flips=0.05, seed=0):
    centres = np.random.default_rng(0).random((len(shares), n_columns)) < 0.5
    rng = np.random.default_rng(seed + 1)
    rows = centres[rng.choice(len(shares), n, p=shares)] ^ (rng.random((n, n_columns)) < flips)
    return rows.astype(np.uint8), centres


def random_machine(packing, hidden, is_lateral=False, deviation=0.7):
    rng = np.random.default_rng(0)
    machine = Machine(Layout(packing, hidden, is_lateral), rng).double().requires_grad_(False)
    machine.start_at(
        torch.tensor(rng.normal(size=packing.n_features))
        * (torch.arange(packing.n_features) < packing.n_features - packing.n_numbers)
    )
    for name, parameter in machine.named_parameters():
        parameter += torch.tensor(
            rng.normal(0, 0.2 if name == "log_scales" else deviation, parameter.shape)
        )
    return machine


SHAPES = pytest.mark.parametrize(
    ("hidden", "is_lateral"), [((4,), False), ((3, 2), False), ((4,), True), ((8,), False)]
)


def harmonies(machine, features):
    """(hidden states, rows), from the energy alone."""
    states = torch.tensor(list(product([-0.5, 0.5], repeat=machine.layout.n_hidden)))[
        :, None
    ].double()
    return states[:, 0], machine.harmony(features, machine.fields(features), states).numpy()


@SHAPES
@pytest.mark.parametrize("n_numbers", [0, 1])
def test_log_z_and_gibbs_sampling_follow_the_energy(hidden, is_lateral, n_numbers):
    machine, rng = (
        random_machine(Packing([3, 2, 2], n_numbers), hidden, is_lateral),
        np.random.default_rng(0),
    )
    grids = [np.arange(-15, 15, 0.05)] * n_numbers
    rows = torch.tensor(list(product(range(3), range(2), range(2), *grids))).double()
    states, logs = harmonies(machine, machine.heads.read(rows).features)
    total = logsumexp(logs) + n_numbers * np.log(0.05)
    assert partition.enumerated(machine, rng)[0].estimate == pytest.approx(total, abs=1e-6)
    chains = torch.zeros(20_000, states.shape[1]).double()
    for _ in range(40):
        chains = machine.sweep(chains, Fresh(chains, rng))
    expected = np.exp(logsumexp(logs, 1) - logsumexp(logs))
    assert_shares(
        list(map(tuple, chains.tolist())),
        dict(zip(map(tuple, states.tolist()), expected, strict=True)),
    )


@pytest.mark.parametrize(
    ("packing", "hidden"),
    [
        (Packing([2] * 40, 0), (20,)),
        (Packing([2] * 9 + [5], 4), (12,)),
        (Packing([2] * 20, 0), (8, 6)),
    ],
)
def test_annealing_brackets_the_enumerated_log_z(packing, hidden):
    machine, rng = random_machine(packing, hidden, deviation=0.5), np.random.default_rng(0)
    exact, pool = partition.enumerated(machine, rng)
    features = machine.draw_visible(machine.outputs(pool[::64]), Fresh(pool[::64], rng))
    found = partition.bracketed(machine, features, 256, 500, rng)[0]
    assert found.estimate == pytest.approx(exact.estimate, abs=0.1)
    assert found.lower - 0.02 < exact.estimate < found.upper + 0.02 < found.lower + 0.5


def test_a_trained_machine_of_twenty_units_is_within_a_tenth_of_a_nat():
    model = RBM(hidden=20, max_steps=600, random_state=0).fit(prototypes(3000, 120, flips=0.2)[0])
    exact = partition.enumerated(model._network(), np.random.default_rng(0))[0].estimate
    assert model.likelihood_kind_ == "estimate"
    assert model.log_partition_.estimate == pytest.approx(exact, abs=0.1)


@pytest.mark.parametrize(
    "model",
    [
        RBM(hidden=8),
        RBM(hidden=8, persistent=False),
        BoltzmannMachine(hidden=(6, 3)),
        BoltzmannMachine(hidden=[6], lateral=True),
    ],
    ids=["persistent", "contrastive", "deep", "lateral"],
)
def test_samples_visit_every_mode_as_the_scores_say(model):
    rows, centres = prototypes(3000, 12)
    model.set_params(max_steps=800, random_state=0).fit(rows)
    every = np.array(list(product([0, 1], repeat=12)), np.uint8)
    mass = np.exp(model.score_samples(every))

    def modes(rows):
        return (rows[:, None] != centres).sum(axis=2).argmin(axis=1)

    shares = np.bincount(modes(every), mass)
    assert mass.sum() == pytest.approx(1) and model.likelihood_kind_ == "exact"
    assert_shares(modes(model.sample(5000, random_state=0)), dict(enumerate(shares)))
    if model.persistent:
        np.testing.assert_allclose(shares, [0.6, 0.3, 0.1], atol=0.06)
    given = pd.DataFrame({0: [1] * 5000, 1: 0})
    meets = (every[:, :2] == [1, 0]).all(axis=1)
    clamped = np.bincount(modes(every), mass * meets) / mass[meets].sum()
    for drawn in (
        model.sample(given=given, random_state=0),
        model.sample(5000, given={0: 1, 1: 0}, random_state=0),
    ):
        np.testing.assert_allclose(
            np.bincount(modes(drawn), minlength=3) / 5000, clamped, atol=0.04
        )


def test_a_large_machine_samples_far_apart_modes_in_its_own_shares():
    rows, centres = prototypes(4000, 60, flips=0.1)
    model = RBM(hidden=21, max_steps=800, random_state=0).fit(rows)
    drawn = model.sample(3000, random_state=0)
    machine = model._network()
    exact = machine.outputs(partition.enumerated(machine, np.random.default_rng(0))[1]).numpy() > 0
    found, expected = (
        np.bincount((own[:, None] != centres).sum(axis=2).argmin(axis=1), minlength=3) / len(own)
        for own in (drawn, exact)
    )
    np.testing.assert_allclose(found, expected, atol=0.07)
    assert model.likelihood_kind_ == "estimate" and found.min() > 0.02
    after = model.gibbs(np.repeat(centres[2:], 200, axis=0).astype(np.uint8), 3, random_state=0)
    assert 0.05 < (after != centres[2]).mean() < 0.25


@pytest.mark.parametrize("family", [RBM, BoltzmannMachine])
def test_six_copies_of_a_row_get_six_equal_scores(family):
    rows = people(1, seed=3).loc[[0] * 6]
    model = fitted(family)
    scores = model.score_samples(rows)
    np.testing.assert_allclose(scores, scores[0], rtol=1e-12)
    np.testing.assert_allclose(model.free_energy(rows), -scores - model.log_partition_.estimate)


def test_an_interrupt_while_annealing_keeps_the_model(monkeypatch):
    bracketed = partition.bracketed

    def interrupted(*arguments):
        monkeypatch.setattr(partition, "bracketed", bracketed)
        raise KeyboardInterrupt

    monkeypatch.setattr(partition, "bracketed", interrupted)
    rows = prototypes(300)[0]
    model = RBM(hidden=40, max_steps=16).fit(rows)
    assert model.history_.stopped == "interrupted" and np.isfinite(model.score(rows))


def test_a_small_machines_conditional_is_the_ratio_of_its_scores():
    rows = prototypes(300)[0]
    model, few = RBM(hidden=6, max_steps=60, random_state=0).fit(rows), rows[:20].copy()
    scores = []
    for few[:, 0] in 0, 1:
        scores.append(model.score_samples(few))
    expected = 1 / (1 + np.exp(scores[0] - scores[1]))
    np.testing.assert_allclose(model.conditional(few, 0).mean(), expected, atol=1e-4)
